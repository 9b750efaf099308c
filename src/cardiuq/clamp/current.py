"""A model's current with everything but its gates held, and what an amplifier adds to it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cardiuq.cell.library import load_model
from cardiuq.cell.settings import ModelSettings
from cardiuq.compiler.equations import PACE
from cardiuq.compiler.gating import Block, Gating, find_gating
from cardiuq.compiler.graph import Node, evaluate, reachable, substitute
from cardiuq.compiler.jacobian import jacobian
from cardiuq.compiler.model import VOLTAGE, CellModel, System
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.errors import InputError

BUILT_IN = {path.stem: path for path in Path(__file__).with_name("models").glob("*.mmt")}
_LIMIT_VOLTAGES_MV = np.array([-120.0, -80.3, -40.3, 0.3, 60.0])
_NEWTON_STEPS, _SETTLING_ROUNDS = 3, 30


def load_clamped(settings: ModelSettings, folder: Path = Path()) -> CellModel:
    """Load a cell model, or the model of a current alone."""
    path = BUILT_IN.get(settings.model)
    own = settings.model_copy(update={"model": str(path)}) if path else settings
    model = replace(load_model(own, folder, clamped=True), name=settings.model)
    if model.range.unit != "mV":
        raise InputError(
            f"The voltage of {model.name} is not in mV, so it cannot be clamped.", key=("simulator", "model")
        )
    return model


@dataclass(frozen=True)
class Current:
    """`artefacts` are the leak's conductance and reversal and the series resistance.

    Each is a number, or as text the position of a parameter.
    """

    model: CellModel
    name: str
    n_parameters: int
    held: Collection[str] = ()
    artefacts: tuple[float | str, ...] = (0.0, 0.0, 0.0)

    @cached_property
    def system(self) -> System:
        return self.model.system()

    @cached_property
    def gating(self) -> Gating:
        system = self.system
        found = find_gating(self.model, system, self.name, self.held)
        pairs = zip(system.states[1:], system.initial[1:], strict=True)
        fixed = {state: start for state, start in pairs if state not in found.states}
        fixed[system.graph.input(PACE)] = system.graph.number(0.0)
        blocks = [
            Block(
                block.states,
                dict(zip(block.slopes, substitute(list(block.slopes.values()), fixed), strict=True)),
                substitute(block.inflow, fixed),
            )
            for block in found.blocks
        ]
        return Gating(substitute([found.current], fixed)[0], blocks)

    @property
    def is_linear(self) -> bool:
        """Whether the gates follow linear equations at a constant command voltage."""
        return self.gating.is_linear and self.artefacts[2] == 0

    @cached_property
    def recorded(self) -> tuple[Node, Node]:
        """The membrane's voltage and the whole current, where the input `VOLTAGE` is the command.

        The membrane charges at once, so its voltage solves V + resistance * I(V) = command.
        """
        graph, command = self.system.graph, self.system.states[0]
        conductance, reversal, resistance = (
            graph.input(int(each), static=True) if isinstance(each, str) else graph.number(each)
            for each in self.artefacts
        )
        whole, voltage = self.gating.current + conductance * (command - reversal), command
        slope = jacobian([whole], [command]).get((0, 0), graph.number(0.0))
        steps = 1 if command not in reachable([slope]) else _NEWTON_STEPS
        for _ in range(steps * (resistance.number != 0)):
            value, steepness = substitute([whole, slope], {command: voltage})
            voltage = voltage - (voltage + resistance * value - command) / (1.0 + resistance * steepness)
        return voltage, substitute([whole], {command: voltage})[0]

    def steady(self, points: FloatArray, holding_mv: float) -> FloatArray:
        """Return the gates' steady values, (n_points, n_gates)."""
        starts, states = dict(zip(self.system.states, self.system.initial, strict=True)), self.gating.states
        inputs: dict = dict(enumerate(points.T))
        initial = evaluate([starts[state] for state in states], inputs)
        inputs |= {
            state.name: np.broadcast_to(y, len(points)) for state, y in zip(states, initial, strict=True)
        }
        for _ in range(1 if self.is_linear else _SETTLING_ROUNDS):
            [inputs[VOLTAGE]] = evaluate(self.recorded[:1], inputs | {VOLTAGE: holding_mv})
            for block in self.gating.blocks:
                inputs |= zip((state.name for state in block.states), _settled(block, inputs), strict=True)
        return np.array([inputs[state.name] for state in states]).reshape(len(states), len(points)).T

    @cached_property
    def _rates(self) -> Sequence[Node]:
        """The transitions that parameters alter, and that depend on the voltage alone besides."""
        rates = [rate for block in self.gating.blocks for rate in block.transitions().values()]
        inputs = [
            {node.name for node in reachable([rate]) if node.op == "input"} - {VOLTAGE} for rate in rates
        ]
        return [
            r
            for r, names in zip(rates, inputs, strict=True)
            if names and all(isinstance(n, int) for n in names)
        ]

    def fastest(self, points: FloatArray) -> FloatArray:
        """Return each such transition's greatest rate over the usual voltages, (n_points, n_rates)."""
        inputs: dict = dict(enumerate(points.T[..., None])) | {VOLTAGE: _LIMIT_VOLTAGES_MV}
        rates = [np.max(rate, axis=1) for rate in evaluate(self._rates, inputs)]
        return np.array(rates).reshape(len(rates), len(points)).T

    def within(self, points: FloatArray, limits: tuple[float, float], own: FloatArray) -> BoolArray:
        """The limits stretch to ten times either side of the model's `own` rates."""
        rates, real = self.fastest(points), own > 1e-12 * own.max(initial=0)
        inside = (rates >= np.minimum(limits[0], own / 10)) & (rates <= np.maximum(limits[1], 10 * own))
        return np.asarray(inside[:, real].all(axis=1))


def _settled(block: Block, inputs: dict) -> FloatArray:
    old = np.array([inputs[state.name] for state in block.states]).T
    n, values = old.shape[1], evaluate([*block.inflow, *block.slopes.values()], inputs)
    matrix, right = np.zeros((len(old), n, n)), np.zeros(old.shape)
    for i, value in enumerate(values[:n]):
        right[:, i] = -value
    for (i, j), value in zip(block.slopes, values[n:], strict=True):
        matrix[:, i, j] = value
    if block.is_closed:
        matrix[:, -1], right[:, -1] = 1.0, old.sum(axis=1)
    with np.errstate(all="ignore"):
        if n == 1:
            return (right / matrix[:, 0]).T
        singular = ~np.isfinite(np.linalg.slogdet(matrix)[1])
    matrix[singular], right[singular] = np.eye(n), np.nan
    return np.asarray(np.linalg.solve(matrix, right[..., None])[..., 0].T, dtype=np.float64)
