"""A cell model, and the differential equations that it gives for a set of uncertain parameters."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

from cardiuq.compiler.equations import PACE, TIME, Equations
from cardiuq.compiler.graph import Graph, Node, evaluate, reachable, substitute
from cardiuq.compiler.jacobian import jacobian
from cardiuq.compiler.roles import (
    Voltage,
    find_calcium,
    find_voltage,
    is_linear,
    voltage_units,
    with_voltage_state,
)
from cardiuq.compiler.stimulus import OwnStimulus, take_over_stimulus
from cardiuq.compiler.voltage import MILLIVOLTS, VoltageRange
from cardiuq.core.cache import cached
from cardiuq.core.errors import InputError, Key, suggest
from cardiuq.core.files import digest
lazy from cardiuq.compiler.read import read_equations

MAX_FILE_BYTES, MAX_EQUATIONS = 20_000_000, 20_000
_EQUATION = (re.compile(rb"<(?:\w+:)?eq\b"), re.compile(rb"^[^#=\n]*=", re.MULTILINE))
"""In CellML and in .mmt. They are counted first, since parsing so many would take minutes."""
VOLTAGE = "voltage"


@dataclass(frozen=True)
class Change:
    """Replaces or multiplies a constant or an initial state, by `number` or else by a parameter."""

    name: str
    mode: Literal["scales", "sets"]
    number: float | None = None
    parameter: int | None = None


@dataclass(frozen=True)
class System:
    """dy/dt = f(y) in ms. The first state is `VOLTAGE`, as reported; `TIME` is the last if f needs it.

    The other inputs are `PACE`, and the static parameters, which are named by their position.
    """

    states: Sequence[Node]
    rates: Sequence[Node]
    initial: Sequence[Node]
    variables: Mapping[str, Node]

    @property
    def graph(self) -> Graph:
        return self.states[0].graph


@dataclass(frozen=True)
class CellModel:
    """A model's equations, with the voltage, the stimulus and the units identified."""

    name: str
    source: str
    """A digest of the file."""
    equations: Equations
    voltage: Voltage
    stimulus: OwnStimulus
    calcium: str | None
    time_unit_ms: float
    voltage_factor: float = 1.0
    range: VoltageRange = MILLIVOLTS
    changes: tuple[Change, ...] = ()

    @cached_property
    def fingerprint(self) -> str:
        roles = [astuple(self.voltage), self.stimulus.variable, self.calcium, astuple(self.range)]
        return digest(
            [self.source, roles, self.time_unit_ms, self.voltage_factor, list(map(astuple, self.changes))]
        )

    def changed(self, changes: Sequence[Change]) -> CellModel:
        """Return the model with these changes made, in order, after those that it already has."""
        return replace(self, changes=(*self.changes, *changes))

    @cached_property
    def values(self) -> dict[str, float]:
        """Each constant and initial state that does not depend on a parameter, in the file's own unit."""
        nodes = self._lower(Graph())
        numbers = {name: nodes[position].number for name, position in self._changeable.items()}
        return {name: number for name, number in numbers.items() if number is not None}

    def own_name(self, name: str) -> str:
        """Return the name of the variable that `name` is an alias of, or else `name` itself."""
        variables = self.equations.variables
        aliases = {variable.alias: own for own, variable in variables.items() if variable.alias}
        return name if name in variables else aliases.get(name, name)

    def require_changeable(self, name: str, key: Key) -> None:
        if name in self.stimulus.timing:
            advice = "Use the protocol's cycle_length or stimulus instead."
            raise InputError(
                f"{name} times the file's stimulus, which the protocol controls. {advice}", key=key
            )
        if name in self._changeable:
            return
        if name in self.equations.variables:
            raise InputError(
                f"{name} changes in time. Name a constant, or a state to set its start.", key=key
            )
        same_end = [known for known in self._changeable if known.lower().endswith(f".{name.lower()}")]
        hint = suggest(
            same_end[0] if same_end else name, self._changeable, f"Run `cardiuq inspect {self.name}`."
        )
        raise InputError(f"{self.name} has no constant or state {name!r}. {hint}", key=key)

    def stimulus_rate(self, parameters: Sequence[float] = ()) -> float:
        """Return how much the file's own pulse adds to dV/dt in the initial state."""
        if self.stimulus.pulse is None:
            return 0.0
        system = self.system()
        inputs: dict = dict(enumerate(parameters))
        inputs |= zip((state.name for state in system.states), evaluate(system.initial, inputs), strict=True)
        # Just off the initial voltage, which may be a 0/0 point.
        inputs[VOLTAGE] = inputs[VOLTAGE] + 1e-4
        (rate,) = evaluate(system.rates[:1], inputs | {PACE: [0.0, self.stimulus.pulse.level]})
        return float(rate[1] - rate[0]) if rate.ndim else 0.0

    def system(self, *, pace_is_rate: bool = False) -> System:
        """Build the equations. With `pace_is_rate`, `PACE` is what the stimulus adds to dV/dt."""
        graph, variables = Graph(), self.equations.variables
        nodes = self._lower(graph)
        others = {
            name: state for name, state in self.equations.named("state").items() if name != self.voltage.state
        }
        state = variables[self.voltage.state]
        x, voltage = nodes[state.term], nodes[variables[self.voltage.variable].term] * self.voltage_factor
        slope = jacobian([voltage], [x])[0, 0]
        (offset,) = substitute([voltage], {x: graph.number(0.0)})
        v, time, pace = graph.input(VOLTAGE), graph.input(TIME), graph.input(PACE)
        states = [v, *(nodes[other.term] for other in others.values())]
        initial = [
            slope * nodes[state.initial] + offset,
            *(nodes[other.initial] for other in others.values()),
        ]
        rates = [slope * nodes[state.rate], *(nodes[other.rate] for other in others.values())]
        rates = [rate / self.time_unit_ms for rate in rates]
        replacements = {x: (v - offset) / slope, time: time / self.time_unit_ms}
        added = graph.number(0.0)
        if pace_is_rate and is_linear(rates[0], pace):
            # Going through the model's own stimulus keeps the charge that it gives to an ion.
            replacements[pace] = pace / jacobian(rates[:1], [pace])[0, 0]
        elif pace_is_rate:
            replacements[pace], added = graph.number(0.0), pace
        values = substitute(
            [*rates, *(nodes[variable.term] for variable in variables.values())], replacements
        )
        rates, values = [values[0] + added, *values[1 : len(rates)]], values[len(rates) :]
        if time in reachable(rates):
            states, rates, initial = (
                [*states, time],
                [*rates, graph.number(1.0)],
                [*initial, graph.number(0.0)],
            )
        return System(
            states, rates, initial, dict(zip(variables, values, strict=True)) | {self.voltage.variable: v}
        )

    @cached_property
    def _changeable(self) -> dict[str, int]:
        constants = {name: constant.term for name, constant in self.equations.named("constant").items()}
        return constants | {name: state.initial for name, state in self.equations.named("state").items()}

    def _lower(self, graph: Graph) -> list[Node]:
        return self.equations.lower(graph, self.edits())

    def edits(self) -> dict[int, Callable[[Node], Node]]:
        return {self._changeable[change.name]: partial(self._edit, change.name) for change in self.changes}

    def _edit(self, name: str, node: Node) -> Node:
        graph = node.graph
        for change in self.changes:
            if change.name == name:
                by = (
                    graph.input(change.parameter, static=True)
                    if change.number is None
                    else graph.number(change.number)
                )
                node = by if change.mode == "sets" else node * by
        return node


def read_model(
    path: Path,
    *,
    voltage: str | None = None,
    stimulus: str | None = None,
    calcium: str | None = None,
    time_unit: str | None = None,
    voltage_unit: str | None = None,
    clamped: bool = False,
) -> CellModel:
    """Read a CellML or .mmt file. Whatever is not named is found from the file.

    If it is to be `clamped`, its voltage need be no state.
    """
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit for a model, {MAX_FILE_BYTES // 10**6} MB.")
    source = digest(content := path.read_bytes())
    if len(_EQUATION[path.suffix.lower() == ".mmt"].findall(content)) > MAX_EQUATIONS:
        raise InputError(f"{path} has over {MAX_EQUATIONS:,} equations, the limit for a model.")

    def read() -> bytes:
        return read_equations(path).to_json()

    equations = Equations.from_json(cached("models", [source, path.suffix.lower()], read))
    unit_ms = {"s": 1000.0, "ms": 1.0, "us": 0.001, None: equations.time_unit_ms or 1.0}[time_unit]
    if clamped:
        equations, voltage = with_voltage_state(equations, voltage, voltage_unit)
    equations, own = take_over_stimulus(equations, stimulus, unit_ms)
    found = find_voltage(equations, voltage)
    model = CellModel(path.name, source, equations, found, own, find_calcium(equations, calcium), unit_ms)
    initial = model.system().initial[0].number
    assert initial is not None
    kick = model.stimulus_rate() * own.pulse.duration if own.pulse and abs(initial) <= 5 else 0.0
    factor, scale = voltage_units(equations.variables[found.variable].millivolts, voltage_unit, initial, kick)
    return replace(model, voltage_factor=factor, range=scale)
