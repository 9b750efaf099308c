"""The loop that feeds cells through a compiled step, refilling each lane as its cell finishes."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from cardiuq.cell.rosenbrock import (
    BLOCK,
    DENSE,
    FIRST_STAGE,
    FIRST_STATE,
    FRESH,
    LEFT,
    LEVEL,
    STAGES,
    TAKEN,
    TOLERANCE,
    VALUE,
)
from cardiuq.compiler.vector_math import LANES
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.jit import jit


def _type_call(_: Any, function: Any, workspace: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[1])(context, builder, args[1]).data
        builder.call(
            builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [data.type]).as_pointer()), [data]
        )

    return types.void(function, workspace), generate


# Calls the machine code at an address on a workspace, from within compiled code.
call: Callable[[int, FloatArray], None] = cast(Any, intrinsic)(_type_call)


def _type_address_of(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda context, builder, signature, args: builder.ptrtoint(
        args[0], ir.IntType(64)
    )


def _type_pointer_to(_: Any, address: Any, example: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(example)(types.int64, example), generate


address_of: Callable[[Any], int] = cast(Any, intrinsic)(_type_address_of)
pointer_to: Callable[[int, Any], Any] = cast(Any, intrinsic)(_type_pointer_to)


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
        call(function, work)
        for lane in range(width):
            for j, row in enumerate(out_of):
                results[first + lane, j] = work[row, lane]
    return results


@jit
def _doubled(array: FloatArray) -> FloatArray:
    larger = np.empty((2 * array.shape[0], array.shape[1]))
    for i in range(array.shape[0]):
        for j in range(array.shape[1]):
            larger[i, j] = array[i, j]
    return larger


@jit
def _step_until_due(step: int, work: FloatArray, once: bool) -> None:
    """Step until some lane ends its segment or fails. An idle lane has NaN left, and is never due."""
    due = False
    while not due:
        call(step, work)
        due = once
        for lane in range(LANES):
            due |= work[LEFT, lane] <= 0


@jit
def _log_step(entry: FloatArray, work: FloatArray, lane: int, end: float, watched: IntArray) -> None:
    entry[1], entry[2] = end - work[LEFT, lane] - work[TAKEN, lane], work[TAKEN, lane]
    for j in range(len(watched)):
        first = FIRST_STATE + BLOCK * watched[j]
        value = work[first + VALUE, lane]
        for power in range(3):
            c = 0.0
            for stage in range(STAGES):
                c += DENSE[power, stage] * work[first + FIRST_STAGE + stage, lane]
            entry[4 + 4 * j + power] = c
            value -= c
        entry[3 + 4 * j] = value


@jit
def advance(
    step: int,
    work: FloatArray,
    cells: FloatArray,
    rows: IntArray,
    todo: IntArray,
    durations: FloatArray,
    levels: FloatArray,
    tolerance: FloatArray,
    watched: IntArray,
) -> tuple[BoolArray, FloatArray]:
    """Take the cells `todo` through segments of constant stimulus, and say which got to the end.

    `cells` holds each cell's values for the workspace `rows`; a cell that fails is left as it was.
    `durations` has a row for each cell, or one for all. Also returned is a log with a row for each step:
    the cell, the start and length in ms, and four coefficients for each `watched` state.
    """
    finished = np.zeros(len(cells), dtype=np.bool_)
    log, logged = np.empty((256 * len(todo) if len(watched) else 0, 3 + 4 * len(watched))), 0
    held, segment, ends = np.full(LANES, -1), np.full(LANES, 0), np.zeros(LANES)
    for lane in range(LANES):
        work[LEFT, lane] = -1.0
    queued, idle = 0, 0
    while True:
        for lane in range(LANES):
            if not work[LEFT, lane] <= 0:
                continue
            segment[lane] += 1
            cell, failed = held[lane], work[LEFT, lane] < 0
            if not failed and segment[lane] == len(levels):
                finished[cell] = True
                for j in range(len(rows)):
                    cells[cell, j] = work[rows[j], lane]
            if failed or finished[cell]:
                if queued == len(todo):
                    work[LEFT, lane], held[lane], idle = np.nan, -1, idle + 1
                    continue
                cell = held[lane] = todo[queued]
                segment[lane], ends[lane], work[TOLERANCE, lane], queued = 0, 0.0, tolerance[cell], queued + 1
                for j in range(len(rows)):
                    work[rows[j], lane] = cells[cell, j]
            work[LEFT, lane] = durations[min(cell, len(durations) - 1), segment[lane]]
            work[LEVEL, lane] = levels[segment[lane]]
            ends[lane] += work[LEFT, lane]
            for row, value in FRESH:
                work[row, lane] = value
        if idle == LANES:
            return finished, log[:logged]
        _step_until_due(step, work, len(watched) > 0)
        for lane in range(LANES if len(watched) else 0):
            if held[lane] >= 0 and work[TAKEN, lane] > 0:
                if logged == len(log):
                    log = _doubled(log)
                log[logged, 0] = held[lane]
                _log_step(log[logged], work, lane, ends[lane], watched)
                logged += 1


@jit
def sort_log(log: FloatArray, n_cells: int, j: int) -> tuple[IntArray, FloatArray]:
    """Return the offsets and pieces that make `Curves` of the log's `j`th watched state."""
    offsets, pieces = np.zeros(n_cells + 2, dtype=np.int64), np.empty((len(log), 6))
    for i in range(len(log)):
        offsets[int(log[i, 0]) + 2] += 1
    for cell in range(n_cells):
        offsets[cell + 2] += offsets[cell + 1]
    for i in range(len(log)):
        at = offsets[int(log[i, 0]) + 1]
        offsets[int(log[i, 0]) + 1] += 1
        for column in range(6):
            pieces[at, column] = log[i, 1 + column + (4 * j if column >= 2 else 0)]
    return offsets[:-1], pieces
