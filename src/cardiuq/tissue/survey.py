"""What one beat of a single cell, solved by the cell engine, shows about how to step a model in tissue."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.sparse.csgraph import connected_components

from cardiuq.cell.curves import Curves
from cardiuq.cell.solver import Solver
from cardiuq.compiler.equations import PACE
from cardiuq.compiler.graph import Node, evaluate, reachable
from cardiuq.compiler.jacobian import Matrix, jacobian
from cardiuq.compiler.model import VOLTAGE, CellModel
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.tissue.reaction import Group

# The stimulus, in spans of the voltage per ms, and then the wait for the rest of the beat.
KICK, KICK_MS, _WAIT_MS = 0.45, 1.2, 800.0
_TOLERANCE, _SETTLING_MS, _MOST_SAMPLES, _RISES = 1e-5, 20.0, 300, 21
# States advance together if they exchange this much in the longest step; one that changes by less creeps.
_COUPLING, _CREEP = 0.02, 2e-4


@dataclass(frozen=True)
class Survey:
    """`samples` is (n_samples, n_states), starting with the initial state."""

    parameters: FloatArray
    samples: FloatArray
    settled: BoolArray
    """Which samples are well clear of the upstroke."""
    voltage: Curves
    """Empty if the cell could not be solved."""

    def inputs(self, states: Sequence[Node]) -> dict[Hashable, FloatArray | float]:
        values: dict = dict(enumerate(self.parameters)) | {PACE: 0.0}
        return values | {state.name: column for state, column in zip(states, self.samples.T, strict=True)}


def survey(solver: Solver, parameters: FloatArray) -> Survey:
    span, cells, n = solver.model.range.span, solver.start(parameters[None]), len(solver.states)
    _, curves = solver.advance(cells, [KICK_MS, _WAIT_MS], [KICK * span, 0.0], _TOLERANCE, range(n))
    every = len(curves[0].pieces) // _MOST_SAMPLES + 1
    times = curves[0].pieces[::every, 0]
    beat = np.stack([curve.pieces[::every, 2] for curve in curves], axis=1)
    # A sudden rise from rest stands for an upstroke that only another stimulus would give.
    rising = np.repeat(cells.memory[:, :n], _RISES, axis=0)
    rising[:, 0] += span * np.linspace(0, 0.99, _RISES)
    settled = np.concatenate([np.arange(_RISES) == 0, times > _SETTLING_MS])
    return Survey(parameters, np.concatenate([rising, beat]), settled, curves[0])


def own_values(model: CellModel, n_parameters: int) -> FloatArray:
    """Return the parameters that change nothing."""
    own = replace(model, changes=tuple(change for change in model.changes if change.number is not None))
    values = np.ones(n_parameters)
    for change in model.changes:
        if change.mode == "sets" and change.parameter is not None:
            values[change.parameter] = own.values[change.name]
    return values


def group_states(
    states: Sequence[Node], rates: Sequence[Node], beat: Survey, longest_ms: float
) -> tuple[list[Group], FloatArray]:
    """Return the groups of the states after the first, and the slowest rate of relaxation of each state."""
    n, inputs = len(states), beat.inputs(states)
    slopes = {(i, j): slope for (i, j), slope in jacobian(rates, states).items() if i and j}
    sizes = {
        at: np.nan_to_num(np.abs(value), posinf=0.0)
        for at, value in zip(slopes, evaluate(list(slopes.values()), inputs), strict=True)
    }
    needs = _needs(slopes, states)
    linear = [i not in needs.get((i, i), ()) for i in range(n)]
    linked = np.zeros((n, n), bool)
    for i, j in slopes:
        markov = linear[i] and linear[j] and (j, j) in slopes and not {i, j} & (needs[i, j] | needs[j, j])
        exchange = np.sqrt(np.max(sizes[i, j] * sizes.get((j, i), 0.0))) * longest_ms
        linked[i, j] = (markov and j not in needs.get((i, i), ())) or exchange > _COUPLING
    labels = connected_components(linked, directed=False)[1]
    largest = np.abs(beat.samples).max(axis=0)
    creeping = [
        np.all(np.abs(rate) * longest_ms <= _CREEP * np.abs(values))
        for rate, values in zip(evaluate(rates, inputs), beat.samples.T, strict=True)
    ]
    groups = []
    for label in np.unique(labels[1:]):
        members = np.flatnonzero(labels == label).tolist()
        own = [(i, j) for i, j in slopes if i in members]
        gated = all(j not in members or not needs[i, j] & set(members) for i, j in own)
        stiffness = max(np.max(sizes.get((i, i), 0.0)) for i in members) * longest_ms
        creeps = all(creeping[i] for i in members)
        groups.append(Group(tuple(members), gated, float(stiffness), tuple(largest[members]), creeps))
    return groups, np.array([np.min(sizes.get((i, i), 0.0)) for i in range(n)])


def _needs(slopes: Matrix, states: Sequence[Node]) -> dict[tuple[int, int], frozenset[int]]:
    """Return the states that each slope depends on."""
    needs = {state: frozenset([i]) for i, state in enumerate(states)}
    for node in reachable(slopes.values()):
        needs.setdefault(node, frozenset().union(*(needs[arg] for arg in node.args)))
    return {at: needs[slope] for at, slope in slopes.items()}


def hard_voltages(states: Sequence[Node], rates: Sequence[Node], beat: Survey, span: float) -> FloatArray:
    """Return voltages over and beyond a beat, and the singles nearest to each at which a divisor is 0."""
    inputs, voltage = beat.inputs(states), states[0]
    sweep = np.linspace(beat.samples[:, 0].min() - 0.25 * span, beat.samples[:, 0].max() + 0.4 * span, 101)
    found = [sweep]
    for divisor in (node.args[0] for node in reachable(rates) if node.op == "recip" and not node.static):
        if [node for node in reachable([divisor]) if not (node.static or node.args)] != [voltage]:
            continue
        around = sweep
        for _ in range(5):
            changes = np.flatnonzero(np.diff(evaluate([divisor], inputs | {VOLTAGE: around})[0] > 0))
            if not len(changes):
                break
            around = np.linspace(around[changes[0]], around[changes[0] + 1], 101)
        else:
            nearest = np.float32(around[50])
            found.append(nearest + np.arange(-3.0, 4.0) * max(abs(np.spacing(nearest)), 1e-9 * span))
    return np.concatenate(found)
