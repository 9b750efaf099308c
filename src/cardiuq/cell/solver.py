"""Advancing a batch of cells in time with a model's compiled kernel."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cardiuq.cell import lanes, rosenbrock
from cardiuq.cell.curves import Curves
from cardiuq.cell.rosenbrock import BLOCK, FIRST_STATE, LARGEST, VALUE
from cardiuq.compiler import machine
from cardiuq.compiler.equations import TIME
from cardiuq.compiler.model import CellModel, System
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray

# What a state that starts at 0 is taken to have reached, until it does reach more.
_SMALLEST_SIZE = 1e-9


@dataclass(frozen=True)
class Cells:
    """A batch in mid-protocol: for each cell, the states, the largest size of each so far, then constants."""

    memory: FloatArray
    alive: BoolArray
    time_ms: FloatArray
    care: FloatArray
    """A factor of at most 1 on each cell's tolerance."""

    def __len__(self) -> int:
        return len(self.alive)

    def __getitem__(self, rows: IntArray | BoolArray) -> Cells:
        return Cells(self.memory[rows], self.alive[rows], self.time_ms[rows], self.care[rows])

    def only(self, wanted: BoolArray) -> Cells:
        """Return the same cells, of which only the wanted will be advanced."""
        return replace(self, alive=self.alive & wanted)

    def updated(self, wanted: BoolArray, other: Cells) -> Cells:
        """Return these cells, with the wanted ones as they are in `other`."""
        return Cells(
            np.where(wanted[:, None], other.memory, self.memory),
            np.where(wanted, other.alive, self.alive),
            np.where(wanted, other.time_ms, self.time_ms),
            np.where(wanted, other.care, self.care),
        )


@dataclass(frozen=True)
class Solver:
    """The kernel of one model, in which `n_parameters` are left open."""

    model: CellModel
    n_parameters: int
    pace_is_rate: bool

    @cached_property
    def system(self) -> System:
        return self.model.system(pace_is_rate=self.pace_is_rate)

    @cached_property
    def _code(self) -> machine.MachineCode:
        return machine.load(
            ["step", self.model.fingerprint, self.n_parameters, self.pace_is_rate], self.build
        )

    def build(self) -> tuple[Any, dict[str, Any]]:
        # A graph of its own, so that the code does not depend on what else has been built.
        system = self.model.system(pace_is_rate=self.pace_is_rate)
        return rosenbrock.build(system, self.n_parameters, self.model.range)

    def kernel(self) -> tuple[int, FloatArray]:
        """Return the address of the step, and a workspace for it."""
        return self._code.address("step"), lanes.workspace(self._code.notes["rows"])

    @property
    def states(self) -> list[Hashable]:
        return self._code.notes["states"]

    @cached_property
    def _rows(self) -> IntArray:
        blocks = FIRST_STATE + BLOCK * np.arange(len(self.states))
        return np.concatenate([blocks + VALUE, blocks + LARGEST, self._code.notes["static"]]).astype(np.int64)

    def start(self, points: FloatArray) -> Cells:
        """Return cells in their initial state, one for each row of (n_cells, n_parameters)."""
        n, code = len(self.states), self._code
        parameters = rosenbrock.first_parameter(n) + np.arange(self.n_parameters)
        work = lanes.workspace(code.notes["rows"])
        memory = lanes.apply(
            code.address("start"), work, parameters, np.array(points, float, order="C"), self._rows
        )
        memory[:, n : 2 * n] = np.maximum(np.abs(memory[:, :n]), _SMALLEST_SIZE)
        return Cells(
            memory, np.isfinite(memory[:, :n].sum(axis=1)), np.zeros(len(memory)), np.ones(len(memory))
        )

    def drift(self, before: Cells, after: Cells) -> FloatArray:
        """Return each cell's greatest change of a state, as a share of that state's largest size so far."""
        n = len(self.states)
        change = np.abs(after.memory[:, :n] - before.memory[:, :n]) / after.memory[:, n : 2 * n]
        return change[:, [name != TIME for name in self.states]].max(axis=1)

    def advance(
        self,
        cells: Cells,
        durations_ms: ArrayLike,
        levels: ArrayLike,
        tolerance: float,
        watch: Sequence[int] = (),
    ) -> tuple[Cells, list[Curves]]:
        """Go through segments of constant stimulus; return the cells, and the curve of each watched state.

        `durations_ms` is (n_segments,) or (n_cells, n_segments). Curves start at time 0, and are empty for
        a cell that is not alive at the end.
        """
        memory, watched = cells.memory.copy(), np.array(watch, dtype=np.int64)
        schedule = np.array(durations_ms, float, order="C", ndmin=2), np.array(levels, float)
        step, work = self.kernel()
        alive, log = np.zeros(len(cells), dtype=bool), np.empty((0, 3 + 4 * len(watch)))
        # A cell that fails gets one more try, with shorter steps and just off any 0/0 point it began on.
        for attempt in (tolerance, tolerance / 100):
            todo = np.flatnonzero(cells.alive & ~alive)
            if len(todo):
                memory[todo, 0] += 1e-8 * self.model.range.span * (attempt < tolerance)
                finished, steps = lanes.advance(
                    step, work, memory, self._rows, todo, *schedule, attempt * cells.care, watched
                )
                kept = steps if finished[todo].all() else steps[finished[steps[:, 0].astype(int)]]
                log = np.concatenate([log, kept]) if len(log) else kept
                alive |= finished
        curves = [Curves(*lanes.sort_log(log, len(cells), j)) for j in range(len(watch))]
        return Cells(memory, alive, cells.time_ms + schedule[0].sum(axis=1), cells.care), curves
