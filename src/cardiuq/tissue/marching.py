"""The loop that calls the compiled step, and notes crossings and probes between calls."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.jit import jit

LOG_SLACK = 2**16
"""A log has room for this many crossings, and one more for each slot."""


def _type_call(_: Any, function: Any, arguments: Any, step: Any, first: Any, last: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [context.make_array(signature.args[1])(context, builder, args[1]).data, *args[2:]]
        kind = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.int64(function, arguments, types.int64, types.int64, types.int64), generate


_call: Callable[[int, IntArray, int, int, int], int] = cast(Any, intrinsic)(_type_call)


@jit
def march(
    function: int,
    arguments: IntArray,
    step: int,
    stop: int,
    first: int,
    last: int,
    voltage: NDArray,
    blocks: NDArray[np.int32],
    crossed: NDArray[np.int32],
    levels: NDArray,
    counts: NDArray[np.int32],
    log: NDArray[np.int32],
    log_steps: FloatArray,
    logged: int,
    probes: NDArray[np.int32],
    traces: NDArray,
) -> tuple[int, int]:
    """Advance the blocks `first:last` until `stop`, or a full log. Return the step and the log's length.

    `counts` has the crossings so far of each lane of each block: odd while it is excited, and -1 if empty.
    The log gains each crossing's slot and number, and its time in steps. `traces` ends at the step `stop`.
    """
    lanes = counts.shape[1]
    while step < stop:
        old, new = step % 2, 1 - step % 2
        for k in range(_call(function, arguments, step, first, last)):
            block = crossed[k]
            for lane in range(lanes):
                number, place = counts[block, lane], blocks[block, 0] + lane
                excited = number % 2 == 1
                before, after, level = voltage[old, place], voltage[new, place], levels[number % 2]
                if number >= 0 and (before >= level) == excited and (after >= level) != excited:
                    log[logged, 0], log[logged, 1] = block * lanes + lane, number
                    log_steps[logged] = step + np.float64(level - before) / np.float64(after - before)
                    counts[block, lane] = number + 1
                    logged += 1
        for k in range(len(probes)):
            traces[len(traces) + step - stop, k] = voltage[new, probes[k]]
        step += 1
        if logged > LOG_SLACK:
            break
    return step, logged


@jit
def weighted_sums(voltage: NDArray, places: NDArray[np.int32], weights: FloatArray) -> IntArray:
    """Sum in whole numbers, so that the order of the terms makes no difference."""
    sums = np.zeros(len(weights), np.int64)
    for k in range(len(weights)):
        total = 0
        for i in range(len(places)):
            total += np.int64(weights[k, i] * voltage[places[i]])
        sums[k] = total
    return sums
