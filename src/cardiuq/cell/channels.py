"""A cell in which some currents flow through a finite number of channels that open at random.

The channels of each state are counted, and move exactly over each of the solver's steps. A current is its
usual self plus what the counts' departure from their mean adds, which is held during a step. So the solver's
accuracy is kept, and with many channels the cell is the deterministic one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, partial, reduce
from itertools import count, product
from typing import Any

import numpy as np
from numba import carray, types

from cardiuq.cell import chains, lanes, rosenbrock
from cardiuq.cell.rosenbrock import BLOCK, FIRST_STATE, LEVEL, PROPOSED, TAKEN, VALUE
from cardiuq.cell.solver import Cells, Solver
from cardiuq.compiler.emit import Routine, row
from cardiuq.compiler.equations import PACE
from cardiuq.compiler.gating import Chain, channel_chains, find_gating
from cardiuq.compiler.graph import Graph, Node, evaluate, substitute
from cardiuq.compiler.model import CellModel, System
from cardiuq.compiler.vector_math import LANES
from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.files import digest
from cardiuq.core.jit import callback

_ACTIVE_STEP_MS, _RESTING_STEP_MS = 1.0, 10.0
Pattern = tuple[tuple[str, float], ...]


def joint_patterns(parts: Sequence[Chain]) -> list[Pattern]:
    """Return what the gates count as in each joint state."""
    states = product(*(chain.values for chain in parts))
    return [tuple(pair for values in state for pair in values.items()) for state in states]


def current_in(current: Node, pattern: Pattern) -> Node:
    graph = current.graph
    return substitute([current], {graph.input(name): graph.number(value) for name, value in pattern})[0]


@dataclass(frozen=True)
class NoisyModel(CellModel):
    """It has a further state for each pattern in which a noisy current flows: its excess share."""

    noisy: tuple[tuple[str, tuple[Pattern, ...]], ...] = ()

    @cached_property
    def fingerprint(self) -> str:
        return digest([super().fingerprint, self.noisy])

    def system(self, *, pace_is_rate: bool = False) -> System:
        plain = super().system(pace_is_rate=pace_is_rate)
        extra = [plain.graph.input(f"{name}#{k}") for name, each in self.noisy for k in range(len(each))]
        zeros = [plain.graph.number(0.0)] * len(extra)
        parts = ((plain.states, extra), (plain.rates, zeros), (plain.initial, zeros))
        states, rates, initial = ([old[0], *new, *old[1:]] for old, new in parts)
        return System(states, rates, initial, plain.variables)

    def edits(self) -> dict[int, Callable[[Node], Node]]:
        def add_noise(name: str, patterns: Sequence[Pattern], current: Node) -> Node:
            graph = current.graph
            parts = (
                graph.input(f"{name}#{k}") * current_in(current, each) for k, each in enumerate(patterns)
            )
            return current + graph.total(parts)

        terms = self.equations.variables
        return super().edits() | {
            terms[name].term: partial(add_noise, name, each) for name, each in self.noisy
        }


@dataclass(frozen=True)
class NoisySolver(Solver):
    """The last parameters are the number of channels of each noisy current, and a key for random numbers."""

    baseline: tuple[float, ...] = ()

    @classmethod
    def of(cls, solver: Solver, currents: Sequence[str], baseline: FloatArray) -> NoisySolver:
        model, noisy = solver.model, []
        nodes = model.equations.lower(Graph())
        for name in currents:
            parts = channel_chains(find_gating(model, solver.system, name), solver.system, baseline)
            current = nodes[model.equations.variables[name].term]
            flowing = (each for each in joint_patterns(parts) if current_in(current, each).number != 0)
            noisy.append((name, tuple(dict.fromkeys(flowing))))
        own = {field.name: getattr(model, field.name) for field in fields(model)}
        n_parameters = solver.n_parameters + len(currents) + 1
        return cls(NoisyModel(**own, noisy=tuple(noisy)), n_parameters, solver.pace_is_rate, tuple(baseline))

    def _chains(self, system: System) -> list[list[Chain]]:
        excess = {state: system.graph.number(0.0) for state in system.states if "#" in str(state.name)}
        found = []
        for name, _ in self._noisy:
            plain = replace(system, variables={name: substitute([system.variables[name]], excess)[0]})
            found.append(channel_chains(find_gating(self.model, plain, name), plain, np.array(self.baseline)))
        return found

    @property
    def _noisy(self) -> Sequence[tuple[str, tuple[Pattern, ...]]]:
        assert isinstance(self.model, NoisyModel)
        return self.model.noisy

    @cached_property
    def _own_chains(self) -> list[list[Chain]]:
        return self._chains(self.system)

    def build(self) -> tuple[Any, dict[str, Any]]:
        """Add `rates`, which lists each chain's transitions, and tables of the rows that `_step` needs."""
        system = self.model.system(pace_is_rate=self.pace_is_rate)
        program, notes = rosenbrock.build(system, self.n_parameters, self.model.range)
        graph, first = system.graph, rosenbrock.first_parameter(len(system.states))
        value_row = {state.name: FIRST_STATE + BLOCK * i + VALUE for i, state in enumerate(system.states)}
        rows = {state: row(graph, value_row[state.name]) for state in system.states}
        rows |= {graph.input(i): row(graph, first + i, static=True) for i in range(self.n_parameters)}
        rows[graph.input(PACE)] = row(graph, LEVEL)
        free, key = count(notes["rows"]), first + self.n_parameters - 1
        clock, moves, links = next(free), [], []
        stores: dict[int, Node] = {}
        carried = [*range(first, key + 1), clock]
        for index, ((name, flowing), parts) in enumerate(zip(self._noisy, self._chains(system), strict=True)):
            patterns = joint_patterns(parts)
            own = [next(free) for _ in range(2 * len(patterns))]  # The counts, then the mean shares.
            carried, stride = carried + own, len(patterns)
            for chain in parts:
                n, stride = len(chain.values), stride // len(chain.values)
                matrix = [next(free) for _ in range(n * n)]
                stores |= {
                    matrix[i * n + j]: substitute([rate], rows)[0] for (i, j), rate in chain.rates.items()
                }
                moves.append([own[0], len(patterns), stride, matrix[0], n])
            total = key - len(self._noisy) + index
            links += [
                [value_row[f"{name}#{flowing.index(each)}"], own[k], own[len(patterns) + k], total, 0]
                for k, each in enumerate(patterns)
                if each in flowing
            ]
        table = [[len(moves), len(links), key, clock, round(self.model.range.resting)], *moves, *links]
        notes |= {"rows": next(free), "static": [*notes["static"], *carried], "table": table}
        return {**program, "rates": [Routine(stores)]}, notes

    def kernel(self) -> tuple[int, FloatArray]:
        """The row before the workspace tells `_step` where to find the rest."""
        notes, table = self._code.notes, self._table
        work = lanes.workspace(notes["rows"] + 1)
        addresses = [self._code.address("step"), self._code.address("rates"), table.ctypes.data]
        work[0].view(np.int64)[:5] = [*addresses, len(table), notes["rows"]]
        return _step_address(), work[1:]

    @cached_property
    def _table(self) -> IntArray:
        return np.array(self._code.notes["table"], dtype=np.int64)

    def start(self, points: FloatArray) -> Cells:
        """Share the channels out at random, by the gates' initial values."""
        cells, word = super().start(points), np.zeros(1, np.uint64)
        inputs: dict = dict(zip(self.states, cells.memory.T, strict=False))
        column = {number: index for index, number in enumerate(self._rows.tolist())}
        firsts = dict.fromkeys(self._table[1 : 1 + self._table[0, 0], 0].tolist())
        for index, (first, parts) in enumerate(zip(firsts, self._own_chains, strict=True)):
            each = [np.array(np.broadcast_arrays(*evaluate(chain.occupancy, inputs))) for chain in parts]
            means = reduce(lambda a, b: (a[:, None] * b).reshape(-1, len(points)), each).T
            at, n = column[first], means.shape[1]
            cells.memory[:, at : at + 2 * n] = np.hstack([0 * means, means])
            for memory, point in zip(cells.memory, points, strict=True):
                chains.reseed(word, point[-1], 2.0**52 + index)
                chains.share_out(
                    point[index - len(firsts) - 1], memory[at + n : at + 2 * n], memory[at : at + n], word
                )
        return cells


def _step(pointer: Any) -> None:
    """Take the solver's step, then move the channels of each lane over the time that it gained."""
    header = carray(lanes.pointer_to(lanes.address_of(pointer) - 8 * LANES, np.int64(0)), 5)
    work, table = (
        carray(pointer, (header[4], LANES)),
        carray(lanes.pointer_to(header[2], np.int64(0)), (header[3], 5)),
    )
    n_moves, _, key, clock, resting = table[0]
    for lane in range(LANES):
        is_resting = work[FIRST_STATE + VALUE, lane] < resting and work[LEVEL, lane] == 0
        work[PROPOSED, lane] = min(work[PROPOSED, lane], _RESTING_STEP_MS if is_resting else _ACTIVE_STEP_MS)
    lanes.call(header[0], work)
    lanes.call(header[1], work)
    word = np.zeros(1, np.uint64)
    for index, (first, size, stride, matrix, n) in enumerate(table[1 : 1 + n_moves]):
        space = np.empty((3, n, n))
        for lane in range(LANES):
            if work[TAKEN, lane] > 0:
                chains.reseed(word, work[key, lane], work[clock, lane] * n_moves + index)
                rates = work[matrix : matrix + n * n].reshape(n, n, LANES)[:, :, lane]
                chances = chains.transition_matrix(rates, work[TAKEN, lane], space)
                counts, means = work[first : first + size, lane], work[first + size : first + 2 * size, lane]
                chains.move(counts, means, chances, stride, word)
    for lane in range(LANES):
        work[clock, lane] += work[TAKEN, lane] > 0
        for link in table[1 + n_moves :]:
            work[link[0], lane] = 0.0
        for link in table[1 + n_moves :]:
            work[link[0], lane] += work[link[1], lane] / work[link[3], lane] - work[link[2], lane]


@cache
def _compiled_step() -> Any:
    return callback(_step, types.void(types.CPointer(types.float64)))


def _step_address() -> int:
    return _compiled_step().address


def counts_of(
    channels: Mapping[str, float | str], parameters: Sequence[str], points: FloatArray
) -> FloatArray:
    """Return each point's whole number of channels of each current."""
    columns = [
        points[:, parameters.index(n)] if isinstance(n, str) else np.full(len(points), n)
        for n in channels.values()
    ]
    return np.maximum(np.round(np.column_stack(columns)), 1)
