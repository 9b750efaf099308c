"""The loop that feeds cells through the lanes of a compiled step, refilling each lane as its cell finishes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from cardiuq.cell.rosenbrock import (
    BLOCK,
    DENSE,
    FIRST_STAGE,
    FIRST_STATE,
    LAST_ERROR,
    LAST_STEP,
    LEFT,
    LEVEL,
    PROPOSED,
    STAGES,
    TAKEN,
    TOLERANCE,
    VALUE,
)
from cardiuq.compiler.vector_math import LANES
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.jit import jit

_FIRST_STEP_MS = 0.05
_SHORTEST_STEP_MS = 1e-13
# Steps allowed between two edges of the stimulus: a fixed number, and more for each ms covered.
_STEPS, _STEPS_PER_MS = 20_000, 200


@intrinsic
def _call(_: Any, function: Any, workspace: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[1])(context, builder, args[1]).data
        builder.call(
            builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [data.type]).as_pointer()), [data]
        )

    return types.void(function, workspace), generate


def workspace(rows: int) -> FloatArray:
    """Return (rows, LANES) zeros, aligned for vector loads."""
    raw = np.zeros((rows + 1) * LANES)
    skip = -raw.ctypes.data // raw.itemsize % LANES
    return raw[skip : skip + rows * LANES].reshape(rows, LANES)


@jit
def apply(
    function: int, work: FloatArray, into: IntArray, values: FloatArray, out_of: IntArray
) -> FloatArray:
    """Call a function on each row of `values`, written to the rows `into`; return the rows `out_of`."""
    results = np.empty((len(values), len(out_of)))
    for first in range(0, len(values), LANES):
        width = min(LANES, len(values) - first)
        for lane in range(width):
            for j, row in enumerate(into):
                work[row, lane] = values[first + lane, j]
        _call(function, work)
        for lane in range(width):
            for j, row in enumerate(out_of):
                results[first + lane, j] = work[row, lane]
    return results


@jit
def _begin_segment(work: FloatArray, lane: int, duration: float, level: float) -> None:
    work[LEFT, lane], work[LEVEL, lane], work[PROPOSED, lane] = duration, level, _FIRST_STEP_MS
    work[TAKEN, lane], work[LAST_STEP, lane], work[LAST_ERROR, lane] = 1.0, 1e-300, 1.0


@jit
def _doubled(array: FloatArray) -> FloatArray:
    larger = np.empty((2 * array.shape[0], array.shape[1]))
    for i in range(array.shape[0]):
        for j in range(array.shape[1]):
            larger[i, j] = array[i, j]
    return larger


@jit
def advance(
    step: int,
    work: FloatArray,
    cells: FloatArray,
    rows: IntArray,
    todo: IntArray,
    durations: FloatArray,
    levels: FloatArray,
    tolerance: float,
    watched: IntArray,
) -> tuple[BoolArray, FloatArray, int]:
    """Take the cells `todo` through segments of constant stimulus, and say which got to the end.

    `cells` holds each cell's values for the workspace `rows`; a cell that fails is left as it was.
    `durations` has a row for each cell, or one for all. Also returned is a log with a row for each step:
    the cell, the start and length in ms, and four coefficients for each `watched` state.
    """
    finished = np.zeros(len(cells), dtype=np.bool_)
    log, logged = np.empty((256 * len(todo) if len(watched) else 1, 3 + 4 * len(watched))), 0
    cell, segment = np.full(LANES, -1), np.zeros(LANES, dtype=np.int64)
    ends, begun = np.zeros(LANES), np.zeros(LANES, dtype=np.int64)
    steps, queued, busy = 0, 0, 0
    while True:
        # Lanes need care only at the end of a segment, and now and then to see if they are stuck.
        for lane in range(LANES):
            if work[LEFT, lane] > 0 and cell[lane] >= 0:
                covered = durations[cell[lane] % len(durations), segment[lane]] - work[LEFT, lane]
                if (
                    work[PROPOSED, lane] > _SHORTEST_STEP_MS
                    and steps - begun[lane] < _STEPS + _STEPS_PER_MS * covered
                ):
                    continue
            elif cell[lane] >= 0:
                segment[lane] += 1
                finished[cell[lane]] = segment[lane] == len(levels)
            if cell[lane] >= 0 and (finished[cell[lane]] or work[LEFT, lane] > 0):
                for j in range(len(rows) if finished[cell[lane]] else 0):
                    cells[cell[lane], j] = work[rows[j], lane]
                cell[lane], busy = -1, busy - 1
            if cell[lane] < 0:
                if queued == len(todo):
                    continue
                cell[lane], segment[lane], ends[lane] = todo[queued], 0, 0.0
                queued, busy = queued + 1, busy + 1
                for j, row in enumerate(rows):
                    work[row, lane] = cells[cell[lane], j]
                work[TOLERANCE, lane] = tolerance
            duration = durations[cell[lane] % len(durations), segment[lane]]
            _begin_segment(work, lane, duration, levels[segment[lane]])
            ends[lane], begun[lane] = ends[lane] + duration, steps
        if busy == 0:
            return finished, log[:logged], steps
        _call(step, work)
        steps += 1
        if len(watched) == 0:
            continue
        if logged + LANES > len(log):
            log = _doubled(log)
        for lane in range(LANES):
            if cell[lane] >= 0 and work[TAKEN, lane] > 0:
                length = work[TAKEN, lane]
                log[logged, 0], log[logged, 1], log[logged, 2] = (
                    cell[lane],
                    ends[lane] - work[LEFT, lane] - length,
                    length,
                )
                for j, state in enumerate(watched):
                    first = FIRST_STATE + BLOCK * state
                    value = work[first + VALUE, lane]
                    for power in range(3):
                        c = 0.0
                        for stage in range(STAGES):
                            c += DENSE[power, stage] * work[first + FIRST_STAGE + stage, lane]
                        log[logged, 4 + 4 * j + power] = c
                        value -= c
                    log[logged, 3 + 4 * j] = value
                logged += 1
