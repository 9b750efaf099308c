"""Finding a model's voltage and calcium, and the voltage's unit."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from cardiuq.compiler.equations import PACE, Equations
from cardiuq.compiler.graph import Graph, Node
from cardiuq.compiler.jacobian import jacobian
from cardiuq.compiler.voltage import MILLIVOLTS, MILLIVOLTS_FROM_REST, NORMALISED, VoltageRange
from cardiuq.core.errors import InputError, suggest

_VOLTAGE_TAGS = {"membrane_voltage", "membrane_potential"}
_VOLTAGE_NAME = re.compile(r"[vue](_?m)?|(membrane_?)?(voltage|potential)", re.IGNORECASE)
_CALCIUM_TAGS = {"cytosolic_calcium_concentration", "cytosolic_calcium", "Ca_i"}
_CALCIUM_NAME = re.compile(r"ca_?(i|in|cyt|cyto|myo)", re.IGNORECASE)


@dataclass(frozen=True)
class Voltage:
    """The variable that is the voltage, and the state of which it is a linear function (often itself)."""

    variable: str
    state: str


def find_voltage(equations: Equations, name: str | None) -> Voltage:
    """Return the named variable, else the tagged one, else the only state that looks like a voltage."""
    variables, states, inputs = equations.variables, equations.named("state"), equations.inputs()
    nodes = equations.lower(Graph())

    def state_behind(key: str) -> str | None:
        depends = inputs[variables[key].term]
        if len(depends) != 1 or (state := min(depends)) not in states:
            return None
        return state if is_linear(nodes[variables[key].term], nodes[states[state].term]) else None

    if name := name or _tagged(equations, _VOLTAGE_TAGS):
        if name in variables and (state := state_behind(name)):
            return Voltage(name, state)
        hint = suggest(name, states, f"The states are {_listed(states)}.")
        message = f"The voltage must be a state, or a linear function of one, and {name!r} is not. {hint}"
        raise InputError(message, key=("simulator", "voltage"))
    in_volts = [key for key in states if variables[key].millivolts]
    named = [key for key in variables if _VOLTAGE_NAME.fullmatch(_short(key))]
    rescaled = {key: state for key in named if variables[key].millivolts and (state := state_behind(key))}
    if not in_volts and len(rescaled) == 1:
        return Voltage(*rescaled.popitem())
    stimulated = [key for key in states if PACE in inputs[states[key].rate]]
    candidates, any_evidence = list(states), False
    for evidence in (in_volts, stimulated, named):
        if narrower := [key for key in candidates if key in evidence]:
            candidates, any_evidence = narrower, True
    if len(candidates) > 1 or not any_evidence:
        message = (
            f"Cannot tell which state is the voltage. Set simulator.voltage to one of {_listed(candidates)}."
        )
        raise InputError(message, key=("simulator", "model"))
    return Voltage(candidates[0], candidates[0])


def with_voltage_state(
    equations: Equations, name: str | None, unit: str | None
) -> tuple[Equations, str | None]:
    """If the voltage is a constant or a function of time, make it a state that stays at -80 mV."""
    variables, inputs, states = equations.variables, equations.inputs(), equations.named("state")
    tagged = [key for key, variable in variables.items() if _VOLTAGE_TAGS.intersection(variable.tags)]
    likely = [name] if name else tagged or [key for key in variables if _VOLTAGE_NAME.fullmatch(_short(key))]
    if not likely or any(
        key not in variables or inputs[variables[key].term] & states.keys() for key in likely
    ):
        return equations, name
    # Among several, the others must be copies of the first.
    name = min(likely, key=lambda key: variables[key].term)
    if any(variables[name].term not in equations.cone([variables[key].term]) for key in likely):
        raise InputError(
            f"The voltage could be any of {_listed(likely)}. Name it.", key=("simulator", "voltage")
        )
    terms, old, end = list(equations.terms), variables[name], len(equations.terms)
    terms[old.term] = ("input", name)
    terms += [("number", 0.0), ("number", -80 / (1000 if unit == "V" else old.millivolts or 1))]
    changed = {**variables, name: replace(old, kind="state", rate=end, initial=end + 1)}
    return replace(equations, terms=terms, variables=changed), name


def is_linear(node: Node, x: Node) -> bool:
    """Say whether `node` is a x + b, for a static a that is not 0."""
    slope = jacobian([node], [x]).get((0, 0))
    return slope is not None and slope.static


def voltage_units(
    declared_mv: float | None, named: str | None, initial: float, kick: float
) -> tuple[float, VoltageRange]:
    """Return the factor from the file's voltage to the one reported, and that one's range.

    Files label a voltage of 0 to 1 as mV, and one in mV as dimensionless, so the values have a say:
    `initial`, and `kick`, by which the file's stimulus would move the voltage.
    """
    if named == "normalised":
        return 1.0, NORMALISED
    factor = {"V": 1000.0, "mV": 1.0, None: declared_mv}[named]
    if factor is None and -0.12 < initial < -0.03:
        message = f"The voltage starts at {initial:g}, with no unit. Set voltage_unit to V or normalised."
        raise InputError(message, key=("simulator", "model"))
    factor = factor or 1.0
    if abs(initial * factor) > 5:
        return factor, MILLIVOLTS
    in_millivolts = named or factor != 1 or (declared_mv and kick > 5)
    return factor, MILLIVOLTS_FROM_REST if in_millivolts else NORMALISED


def find_calcium(equations: Equations, name: str | None) -> str | None:
    """Return the named variable, else the tagged one, else the only one named like cytosolic calcium."""
    varying = [key for key, variable in equations.variables.items() if variable.kind != "constant"]
    if name is not None and name not in varying:
        message = f"The model has no variable {name!r} that changes in time. {suggest(name, varying)}"
        raise InputError(message.strip(), key=("simulator", "calcium"))
    named = [key for key in varying if _CALCIUM_NAME.fullmatch(_short(key))]
    return name or _tagged(equations, _CALCIUM_TAGS) or (named[0] if len(named) == 1 else None)


def _tagged(equations: Equations, tags: set[str]) -> str | None:
    varying = {key: variable for key, variable in equations.variables.items() if variable.kind != "constant"}
    return next((key for key, variable in varying.items() if tags.intersection(variable.tags)), None)


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _listed(names: Collection[str]) -> str:
    return ", ".join(list(names)[:30]) + (", ..." if len(names) > 30 else "")
