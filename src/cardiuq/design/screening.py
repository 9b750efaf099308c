"""Designs on the unit cube that vary inputs in a pattern: factorial, Saltelli and Morris."""

from itertools import combinations

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError

MOST_POINTS = 10_000_000


def full_factorial(levels: int | list[int], dimensions: int) -> FloatArray:
    """Return every combination of the inputs' levels, shape (product of levels, dimensions).

    Levels lie at the middles of equal intervals, so they are finite under any prior.
    """
    counts = np.broadcast_to(levels, dimensions)
    if counts.min() < 1 or np.prod(counts, dtype=float) > MOST_POINTS:
        raise InputError(
            f"A full factorial design needs 1 to {MOST_POINTS:,} points, and this has "
            f"{np.prod(counts, dtype=float):,.0f}. Change the levels, or use a fractional design."
        )
    return (np.indices(counts.tolist()).reshape(dimensions, -1).T + 0.5) / counts


def fractional_factorial(dimensions: int, resolution: int = 4) -> FloatArray:
    """Return a regular fraction of the two-level factorial design, with levels 0.25 and 0.75.

    At `resolution` 3 no main effect is confounded with another, at 4 none with a two-input interaction
    either, and at 5 no two-input interaction with another. Each column is a product of the columns of a
    smaller full design, written as a bit mask: the first that is no product of `resolution - 2` or fewer
    earlier columns.
    """
    if not (3 <= resolution <= 5 and 1 <= dimensions <= (100 if resolution == 5 else 1000)):
        raise InputError("Choose resolution 3 or 4 with up to 1,000 inputs, or 5 with up to 100.")
    masks: list[int] = []
    taken, mask = {0}, 0
    while len(masks) < dimensions:
        mask += 1
        if mask not in taken:
            for size in range(resolution - 2):
                taken.update(mask ^ _product(others) for others in combinations(masks, size))
            masks.append(mask)
    rows = np.arange(2 ** mask.bit_length())
    return 0.25 + 0.5 * (np.bitwise_count(rows[:, None] & np.array(masks)) % 2)


def _product(masks: tuple[int, ...]) -> int:
    product = 0
    for mask in masks:
        product ^= mask
    return product


def saltelli(base: FloatArray) -> FloatArray:
    """Return Saltelli's design, (n * (2 d + 2), d), from (n, 2 d) points that hold a and b side by side.

    Each point gives consecutive rows: a; b; a with each input in turn from b; b with each in turn from a.
    """
    a, b = np.split(base[:, None, :], 2, axis=2)
    swap = np.eye(a.shape[2], dtype=bool)
    return np.concatenate([a, b, np.where(swap, b, a), np.where(swap, a, b)], axis=1).reshape(-1, a.shape[2])


def morris(
    trajectories: int, dimensions: int, rng: np.random.Generator, levels: int | None = None
) -> FloatArray:
    """Return Morris's design, (trajectories * (d + 1), d). Each moves every input once, in any order.

    Starts are stratified, and steps are of a quarter to three quarters. With an even number of `levels`,
    points lie on their middles and every step is a half, which can step right over a periodic or symmetric
    effect.
    """
    if levels is not None and (levels < 2 or levels % 2):
        raise InputError(f"Morris's design needs an even number of levels, not {levels}.")
    cycle = np.arange(trajectories)[:, None] + rng.integers(levels or trajectories, size=dimensions)
    cells = rng.permuted(cycle % (levels or trajectories), axis=0)
    start = (cells + 0.5) / levels if levels else (cells + rng.random(cells.shape)) / trajectories
    end = (start + (0.5 if levels else rng.uniform(0.25, 0.75, cells.shape))) % 1
    turn = rng.permuted(np.tile(np.arange(dimensions), (trajectories, 1)), axis=1)
    moved = turn[:, None] < np.arange(dimensions + 1)[:, None]
    return np.where(moved, end[:, None], start[:, None]).reshape(-1, dimensions)
