"""The loop that calls the compiled step, and notes crossings and probes between calls."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.jit import jit

LOG_SLACK = 2**16
"""A log needs room for this many crossings, and one more for each slot of a range."""
LOGGED = 0


def _type_call(_: Any, function: Any, arguments: Any, step: Any, first: Any, last: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [context.make_array(signature.args[1])(context, builder, args[1]).data, *args[2:]]
        kind = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.int64(function, arguments, types.int64, types.int64, types.int64), generate


def _type_lowest_bit(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


_call: Callable[[int, IntArray, int, int, int], int] = cast(Any, intrinsic)(_type_call)
_lowest_bit: Callable[[int], int] = cast(Any, intrinsic)(_type_lowest_bit)


@jit
def march(
    function: int,
    arguments: IntArray,
    start: int,
    stop: int,
    schedule: IntArray,
    steps_in_round: int,
    voltage: NDArray,
    blocks: NDArray[np.int32],
    crossed: NDArray[np.int32],
    levels: NDArray,
    counts: NDArray[np.int32],
    log: NDArray[np.int32],
    log_steps: FloatArray,
    probes: IntArray,
    traces: NDArray,
) -> Iterator[tuple[int, int]]:
    """Take the steps `start:stop`. Yield `SEND` or `RECEIVE` and a row of voltage, or `LOGGED` and a length.

    A row of `schedule` has a step of the round, a range of blocks and a range of `probes`, whose rows have a
    place and a column of `traces`. `counts` has the crossings so far of each lane of each block: odd while
    it is excited, and -1 if empty. The log gains each crossing's slot and number, and its time in steps.
    """
    logged = 0
    for beginning in range(start, stop, steps_in_round):
        for row in range(len(schedule)):
            step, first = beginning + schedule[row, 0], schedule[row, 1]
            old, new = step & 1, ~step & 1
            if step >= stop:
                continue
            if first < 0:
                yield first, new
                continue
            for k in range(_call(function, arguments, step, first, schedule[row, 2])):
                block, lanes = crossed[k, 0], np.int64(crossed[k, 1])
                while lanes:
                    lane = _lowest_bit(lanes)  # type: ignore[arg-type]
                    lanes &= lanes - 1
                    number, place = counts[block, lane], blocks[block, 0] + lane
                    excited = number & 1 == 1
                    before, after, level = voltage[old, place], voltage[new, place], levels[number & 1]
                    if number >= 0 and (before >= level) == excited and (after >= level) != excited:
                        log[logged, 0], log[logged, 1] = block * counts.shape[1] + lane, number
                        log_steps[logged] = step + np.float64(level - before) / np.float64(after - before)
                        counts[block, lane] = number + 1
                        logged += 1
            for k in range(schedule[row, 3], schedule[row, 4]):
                traces[step - start, probes[k, 1]] = voltage[new, probes[k, 0]]
            if logged > LOG_SLACK:
                yield LOGGED, logged
                logged = 0
    yield LOGGED, logged


@jit
def is_still(counts: NDArray[np.int32], rates: NDArray, limit: float) -> bool:
    """Say whether no node is excited, or changes as fast as `limit`."""
    for slot in range(len(counts)):
        if counts[slot] >= 0 and (counts[slot] & 1 or not abs(rates[slot]) < limit):
            return False
    return True


@jit
def weighted_sums(voltage: NDArray, weights: FloatArray) -> IntArray:
    """Sum in whole numbers, so that the order of the terms makes no difference."""
    sums = np.zeros(len(weights), np.int64)
    for k in range(len(weights)):
        total = np.int64(0)
        for i in range(len(voltage)):
            total += np.int64(weights[k, i] * voltage[i])
        sums[k] = total
    return sums
