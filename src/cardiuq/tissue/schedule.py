"""The order in which a rank's blocks take their steps.

A round of several steps sweeps the blocks once, each step a halo behind the one before, so that a block takes
them all while it is in the cache. Near another rank's stripe the later steps must wait for that rank, and are
taken one at a time after the sweep. Every order gives the same numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cardiuq.core.arrays import IntArray

SEND, RECEIVE = -1, -2
"""In place of a range of blocks: start the exchange of that step's halos, and wait for it."""
_CACHE_BYTES, _MOST_STEPS, _TILE = 500_000, 32, 128


@dataclass(frozen=True)
class Stripe:
    """A range of the whole domain's blocks, empty ones included, and whether others lie on each side."""

    first: int
    last: int
    left: bool
    right: bool

    def zones(self, halo: int, step: int) -> tuple[int, int, int, int]:
        """Return the bounds between border, late blocks, sweep, late blocks and border at a step."""
        inner = self.first + halo * self.left
        outer = max(self.last - halo * self.right, inner)
        low = min(inner + step * halo * self.left, outer)
        return inner, low, max(outer - step * halo * self.right, low), outer


def plan_round(stripes: Sequence[Stripe], numbers: IntArray, halo: int, n_steps: int) -> IntArray:
    """Return rows of a step of the round and a range of the blocks that `numbers` lists in order."""
    rows = np.array(list(_round(stripes, halo, n_steps)), np.int64).reshape(-1, 3)
    work = rows[:, 1] >= 0
    rows[work, 1:] = np.searchsorted(numbers, rows[work, 1:])
    return rows[~work | (rows[:, 1] < rows[:, 2])]


def steps_in_round(halo: int, bytes_per_block: float) -> int:
    return int(np.clip((_CACHE_BYTES / bytes_per_block - _TILE) / halo - 1, 1, _MOST_STEPS))


def _round(stripes: Sequence[Stripe], halo: int, n_steps: int) -> Iterator[tuple[int, int, int]]:
    shared = any(stripe.left or stripe.right for stripe in stripes)
    for step in range(n_steps):
        zones = [stripe.zones(halo, step) for stripe in stripes]
        for stripe, (inner, _, _, outer) in zip(stripes, zones, strict=True):
            yield from ((step, stripe.first, inner), (step, outer, stripe.last))
        yield from [(step, SEND, 0)] * shared
        for stripe, (inner, low, high, outer) in zip(stripes, zones, strict=True):
            yield from ((step, inner, low), (step, high, outer)) if step else _sweep(stripe, halo, n_steps)
        yield from [(step, RECEIVE, 0)] * shared


def _sweep(stripe: Stripe, halo: int, n_steps: int) -> Iterator[tuple[int, int, int]]:
    ranges = [stripe.zones(halo, step)[1:3] for step in range(n_steps)]
    for front in range(stripe.first, stripe.last + n_steps * halo, _TILE):
        for step, (low, high) in enumerate(ranges):
            start = front - step * halo
            yield step, max(start, low), max(min(start + _TILE, high), 0)
