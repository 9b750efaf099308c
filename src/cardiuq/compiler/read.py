"""Reading CellML and .mmt files with Myokit."""

import os
import warnings
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any
from unittest.mock import patch

from lxml import etree

from cardiuq.compiler.equations import PACE, TIME, Equations, Pulse, Term, Variable
from cardiuq.core.cache import cache_folder
from cardiuq.core.errors import InputError

try:
    import myokit
except OSError:
    # Myokit makes a settings folder in the home directory, which a compute node may not allow.
    with patch.dict(os.environ, HOME=str(cache_folder())):
        import myokit
import myokit.formats.cellml

MAX_STATES = 1000
_DIRECT = {
    **{name: name.lower() for name in ("Sqrt", "Sin", "Cos", "Tan", "ASin", "ACos", "ATan", "Exp", "Log10")},
    **{name: name.lower() for name in ("Floor", "Ceil", "Abs", "Not", "And", "Or", "Equal", "Less")},
    **{"Plus": "add", "Multiply": "mul", "Divide": "div", "Power": "pow", "LessEqual": "at_most"},
}
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"


def read_equations(path: Path) -> Equations:
    """Read a model. The script in an .mmt file is never run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if path.suffix.lower() == ".mmt":
                model, protocol, _ = myokit.parse(path.read_text(encoding="utf-8-sig").splitlines())
                tags = {}
            else:
                model, protocol = myokit.formats.cellml.CellMLImporter().model(str(path)), None
                tags = _cellml_tags(path)
            if model is None or not 0 < model.count_states() <= MAX_STATES:
                raise InputError(f"{path} must hold a model with 1 to {MAX_STATES} differential equations.")
            model.validate()
            return _Translator(model, tags).equations(protocol)
    except RecursionError:
        raise InputError(f"{path}: an expression is nested too deeply. Split it into variables.") from None
    except (myokit.MyokitError, UnicodeDecodeError) as error:
        reason = " ".join(str(error).split())
        hint = " Flatten the model into one file, for example with OpenCOR." if "Imports" in reason else ""
        raise InputError(f"{path} cannot be read as a model: {reason}{hint}") from None


def _cellml_tags(path: Path) -> dict[str, list[str]]:
    """Return each variable's id and ontology terms; Myokit drops the ids and the terms of nested RDF."""
    root = etree.parse(path, etree.XMLParser(resolve_entities=False)).getroot()
    terms = defaultdict(list)
    for description in root.iter(f"{_RDF}Description"):
        for statement in description.iterchildren("{*}is"):
            about = description.get(f"{_RDF}about", "").rpartition("#")[2]
            terms[about].append(statement.get(f"{_RDF}resource", "").rpartition("#")[2])
    tags = {}
    for variable in root.iterfind("{*}component/{*}variable"):
        ids = [value for key, value in variable.items() if etree.QName(key).localname == "id"]
        name = f"{variable.getparent().get('name')}.{variable.get('name')}"
        tags[name] = [tag for identifier in ids for tag in (identifier, *terms[identifier])]
    return tags


def _size_in(unit: Any, target: Any) -> float | None:
    if unit is None or unit.exponents() != target.exponents():
        return None
    return float(f"{unit.multiplier() / target.multiplier():.12g}")


def _unit_text(unit: Any, variable: str) -> str:
    if unit is None:
        return ""
    if variable[0] not in "gG" and myokit.Unit.close(unit, myokit.parse_unit("1/ms")):
        return "1/ms"  # The same as mS/uF, which suits only a conductance.
    # Myokit spells a unit as the first file that it read did, so fix the spelling of the common ones.
    for name in ("mV", "ms", "mM", "uM", "nM", "mS/uF", "nS/pF", "A/F", "mS/cm^2", "uA/cm^2", "1"):
        if myokit.Unit.close(unit, myokit.parse_unit(name)):
            return name
    return str(unit).strip("[]")


class _Translator:
    """Flattens Myokit's expression trees into terms."""

    def __init__(self, model: Any, tags: dict[str, list[str]]) -> None:
        self.model = model
        self.tags = defaultdict(list, tags)
        for label, variable in model.labels():
            self.tags[variable.qname()].append(label)
        self.terms: list[Term] = []
        self.positions: dict[Any, int] = {}

    def equations(self, protocol: Any) -> Equations:
        states = list(self.model.states())
        for state in states:
            self.positions[myokit.Name(state)] = self._add("input", state.qname())
        by_name = {variable.qname(): variable for variable in self.model.variables(deep=True, sort=True)}
        needs = {
            name: sorted(
                ref.var().qname() for ref in variable.rhs().references() if ref not in self.positions
            )
            for name, variable in by_name.items()
        }
        for name in TopologicalSorter(needs).static_order():
            variable = by_name[name]
            bound = variable.binding() in (TIME, PACE)
            value = self._add("input", variable.binding()) if bound else self._term(variable.rhs())
            self.positions[variable.lhs()] = self._add("named", value)
        ordered = [*states, *(variable for variable in by_name.values() if not variable.is_state())]
        variables = {variable.qname(): self._variable(variable) for variable in ordered}
        events = {(e.level(), e.duration()): e.period() or None for e in protocol or () if e.level()}
        pulses = [Pulse(level, duration, period) for (level, duration), period in events.items()]
        time_unit_ms = _size_in(self.model.time_unit(), myokit.units.ms)
        return Equations(self.terms, variables, time_unit_ms, pulses, dict(self.model.meta))

    def _variable(self, variable: Any) -> Variable:
        state = variable.is_state()
        return Variable(
            kind="state" if state else "constant" if variable.is_constant() else "intermediate",
            term=self.positions[myokit.Name(variable)],
            unit=_unit_text(variable.unit(), variable.name()),
            millivolts=_size_in(variable.unit(), myokit.units.mV),
            description=" ".join(variable.meta.get("desc", "").split()),
            tags=[*self.tags[variable.qname()], *filter(None, [variable.meta.get("oxmeta")])],
            alias=variable.meta.get("alias", ""),
            rate=self.positions[variable.lhs()] if state else -1,
            initial=self._add("named", self._term(variable.initial_value())) if state else -1,
        )

    def _add(self, *term: Any) -> int:
        self.terms.append(term)
        return len(self.terms) - 1

    def _negated(self, position: int) -> int:
        return self._add("mul", self._add("number", -1.0), position)

    def _term(self, expression: Any) -> int:
        add, kind = self._add, type(expression).__name__
        if kind == "Number":
            return add("number", expression.eval())
        if kind in ("Name", "Derivative"):
            return self.positions[expression]
        a = [self._term(operand) for operand in expression]
        match kind:
            case "PrefixPlus":
                return a[0]
            case "PrefixMinus":
                return self._negated(a[0])
            case "Minus":
                return add("add", a[0], self._negated(a[1]))
            case "More" | "MoreEqual":
                return add("less" if kind == "More" else "at_most", a[1], a[0])
            case "NotEqual":
                return add("not", add("equal", *a))
            case "Log":
                return add("log", *a) if len(a) == 1 else add("div", add("log", a[0]), add("log", a[1]))
            case "Quotient":
                return add("floor", add("div", *a))
            case "Remainder":
                return add("add", a[0], self._negated(add("mul", a[1], add("floor", add("div", *a)))))
            case "If" | "Piecewise":
                result = a.pop()
                for condition, value in zip(a[-2::-2], a[::-2], strict=True):
                    result = add("select", condition, value, result)
                return result
        return add(_DIRECT[kind], *a)
