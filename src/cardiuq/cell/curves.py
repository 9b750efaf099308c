"""Piecewise cubic curves, one for each run: the solver's dense output, or recorded samples.

Every query takes one time or window for each run, and answers NaN where it is given NaN or finds nothing.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.jit import jit

_VALUE, _HIGHEST, _LOWEST, _STEEPEST, _FALL, _RISE, _REBOUND = range(7)


@dataclass(frozen=True)
class Curves:
    """Run `i` owns the rows `offsets[i]:offsets[i + 1]` of `pieces`, in order of time.

    A row holds a start and a length in ms, then c0 to c3: the value is c0 + c1 s + c2 s^2 + c3 s^3 as s goes
    from 0 to 1. A run may have no rows.
    """

    offsets: IntArray
    pieces: FloatArray

    @classmethod
    def through(cls, time_ms: FloatArray, values: FloatArray) -> Curves:
        """Join samples by straight lines. `values` is (n_runs, n_times); NaN may pad either end of a run."""
        steps = np.diff(values, axis=1)
        runs, starts = np.nonzero(np.isfinite(steps))
        pieces = np.zeros((len(runs), 6))
        pieces[:, 0], pieces[:, 1] = time_ms[starts], np.diff(time_ms)[starts]
        pieces[:, 2], pieces[:, 3] = values[runs, starts], steps[runs, starts]
        return cls(np.searchsorted(runs, np.arange(len(values) + 1)), pieces)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def at(self, time_ms: ArrayLike) -> FloatArray:
        return self._query(_VALUE, time_ms, time_ms)[0]

    def sample(self, start_ms: ArrayLike, after_ms: FloatArray) -> FloatArray:
        """Return the values at the same delays after each run's start, as (n_runs, n_times)."""
        return _sample(self.offsets, self.pieces, self._each(start_ms), after_ms)

    def highest(self, start_ms: ArrayLike, end_ms: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Return the maximum and when it is first reached."""
        return self._query(_HIGHEST, start_ms, end_ms)

    def lowest(self, start_ms: ArrayLike, end_ms: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Return the minimum and when it is first reached."""
        return self._query(_LOWEST, start_ms, end_ms)

    def steepest(self, start_ms: ArrayLike, end_ms: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Return the greatest rate of rise and its time; on a straight piece, the middle."""
        return self._query(_STEEPEST, start_ms, end_ms)

    def falls_to(self, level: ArrayLike, start_ms: ArrayLike, end_ms: ArrayLike) -> FloatArray:
        """Return the first time at which the curve is at or below the level."""
        return self._query(_FALL, start_ms, end_ms, level)[1]

    def rises_to(self, level: ArrayLike, start_ms: ArrayLike, end_ms: ArrayLike) -> FloatArray:
        """Return the first time at which the curve is at or above the level."""
        return self._query(_RISE, start_ms, end_ms, level)[1]

    def rebound(self, start_ms: ArrayLike, end_ms: ArrayLike) -> FloatArray:
        """Return the greatest climb out of a trough that lies within the window, or 0."""
        return self._query(_REBOUND, start_ms, end_ms)[0]

    def _each(self, value: ArrayLike) -> FloatArray:
        return np.full(len(self), value, dtype=float)

    def _query(
        self, kind: int, start: ArrayLike, end: ArrayLike, level: ArrayLike = 0.0
    ) -> tuple[FloatArray, FloatArray]:
        return _query(self.offsets, self.pieces, kind, self._each(start), self._each(end), self._each(level))


Cubic = tuple[float, float, float, float]


@jit
def _value(c: Cubic, s: float) -> float:
    return c[0] + s * (c[1] + s * (c[2] + s * c[3]))


@jit
def _turning_points(c: Cubic, low: float, high: float) -> tuple[float, float]:
    """Return two points that cut [low, high] into three monotonic parts, some perhaps empty."""
    discriminant = c[2] * c[2] - 3 * c[3] * c[1]
    if discriminant <= 0 or abs(c[1]) > 2 * abs(c[2]) + 3 * abs(c[3]):
        return high, high
    q = -(c[2] + math.copysign(math.sqrt(discriminant), c[2]))
    a, b = min(max(q / (3 * c[3]), low), high), min(max(c[1] / q, low), high)
    return min(a, b), max(a, b)


@jit
def _root(c: Cubic, low: float, high: float) -> float:
    """Return where a cubic that is negative at `low` first reaches 0, if it climbs all the way to `high`."""
    for _ in range(12):
        middle = 0.5 * (low + high)
        low, high = (middle, high) if _value(c, middle) < 0 else (low, middle)
    return low + (high - low) * _value(c, low) / (_value(c, low) - _value(c, high))


@jit
def _scan(pieces: FloatArray, kind: int, start: float, end: float, level: float) -> tuple[float, float]:
    """Answer one query on one run, from the piece that holds `start` onwards."""
    sign = -1.0 if kind in (_LOWEST, _FALL) else 1.0
    crossing = kind in (_FALL, _RISE)
    best, when, trough, before = -np.inf, np.nan, np.inf, -np.inf
    for i in range(len(pieces)):
        origin, length = pieces[i, 0], pieces[i, 1]
        if origin >= end and i > 0:
            break
        c = (sign * (pieces[i, 2] - level), sign * pieces[i, 3], sign * pieces[i, 4], sign * pieces[i, 5])
        # Most pieces can be dismissed by a bound, without finding their turning points.
        if kind == _STEEPEST:
            if c[1] + 2 * abs(c[2]) + 3 * abs(c[3]) < best * length:
                continue
        elif kind != _REBOUND and c[0] + max(c[1], 0.0) + abs(c[2]) + abs(c[3]) < (0.0 if crossing else best):
            continue
        low = min(max((start - origin) / length, 0.0), 1.0) if origin < start else 0.0
        high = max((end - origin) / length, low) if origin + length > end else 1.0
        if kind == _STEEPEST:
            inside = min(max(-c[2] / (3 * c[3]), low), high) if c[3] < 0 else 0.5 * (low + high)
            for s in (inside, low, high):
                slope = (c[1] + s * (2 * c[2] + 3 * s * c[3])) / length
                if slope > best:
                    best, when = slope, origin + s * length
            continue
        first, second = _turning_points(c, low, high)
        previous = low
        for s in (low, first, second, high):
            value = _value(c, s)
            if crossing:
                if value >= 0:
                    return level, origin + length * (_root(c, previous, s) if s > previous else s)
            elif kind == _REBOUND:
                if value < before and s > previous:
                    trough = min(trough, value)
                best, when, before = max(best, value - trough, 0.0), end, value
            elif value > best:
                best, when = value, origin + s * length
            previous = s
    return (np.nan if np.isnan(when) else sign * best), when


@jit
def _holding(pieces: FloatArray, time: float) -> int:
    return max(int(np.searchsorted(pieces[:, 0], time, side="right")) - 1, 0)


@jit
def _value_at(pieces: FloatArray, time: float) -> float:
    piece = pieces[_holding(pieces, time)]
    s = (time - piece[0]) / piece[1]
    return _value((piece[2], piece[3], piece[4], piece[5]), s) if -1e-6 <= s <= 1 + 1e-6 else np.nan


@jit
def _query(
    offsets: IntArray, pieces: FloatArray, kind: int, start: FloatArray, end: FloatArray, level: FloatArray
) -> tuple[FloatArray, FloatArray]:
    values, times = np.full(len(start), np.nan), np.full(len(start), np.nan)
    for i in range(len(start)):
        own = pieces[offsets[i] : offsets[i + 1]]
        if len(own) == 0 or not start[i] <= end[i]:
            continue
        if kind == _VALUE:
            values[i] = _value_at(own, start[i])
        else:
            values[i], times[i] = _scan(own[_holding(own, start[i]) :], kind, start[i], end[i], level[i])
    return values, times


@jit
def _sample(offsets: IntArray, pieces: FloatArray, start: FloatArray, after: FloatArray) -> FloatArray:
    values = np.full((len(start), len(after)), np.nan)
    for i in range(len(start)):
        own = pieces[offsets[i] : offsets[i + 1]]
        for j in range(len(after) if len(own) else 0):
            values[i, j] = _value_at(own, start[i] + after[j])
    return values
