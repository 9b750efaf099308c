"""Designs for regions that are known only through samples."""

import numpy as np

from cardiuq.core.arrays import FloatArray, IntArray

_MOST_AT_ONCE = 256


def spread_subset(candidates: FloatArray, n: int, existing: FloatArray | None = None) -> IntArray:
    """Return the rows of `n` candidates that lie far from each other and from `existing` points.

    Each next point is the candidate farthest from those before it. That costs n^2, so a large request is
    first split at the median of its widest coordinate.
    """
    if n > len(candidates):
        raise ValueError(f"Cannot choose {n} of {len(candidates)} candidates.")
    if existing is None:
        existing = candidates[:0]
    if n <= _MOST_AT_ONCE:
        return _farthest_first(candidates, n, existing)
    axis = candidates.var(axis=0).argmax()
    lower, upper = np.split(np.argsort(candidates[:, axis], kind="stable"), [len(candidates) // 2])
    below = existing[:, axis] < candidates[upper[0], axis]
    return np.concatenate(
        [
            lower[spread_subset(candidates[lower], n // 2, existing[below])],
            upper[spread_subset(candidates[upper], n - n // 2, existing[~below])],
        ]
    )


def _farthest_first(candidates: FloatArray, n: int, existing: FloatArray) -> IntArray:
    columns = np.ascontiguousarray(candidates.T)

    def squared_distance(point: FloatArray) -> FloatArray:
        return np.square(columns - point[:, None]).sum(axis=0)

    gap = np.full(len(candidates), np.inf)
    for point in existing:
        np.minimum(gap, squared_distance(point), out=gap)
    chosen = np.empty(n, dtype=np.int64)
    for index in range(n):
        chosen[index] = row = gap.argmax()
        np.minimum(gap, squared_distance(candidates[row]), out=gap)
        gap[row] = -1
    return chosen
