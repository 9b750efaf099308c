"""Implausibility (Craig et al. 1997; Vernon et al. 2010), and one wave's constraint.

    I = |observed - predicted| / sqrt(s^2 + s e + e^2)

Here s^2 is the variance of observation and discrepancy together, and e^2 is the emulator's. The usual formula
lacks the term s e. Without it a small e moves the region's edge by only e^2 / s, far less than the emulator's
error, so each wave shaves off matching points. With it the edge moves out by at least e times half the
threshold. The two agree when either error dwarfs the other, and never differ by more than 19%.

An emulator's variance costs far more than its mean, and can only lower I. So each point's I is bracketed, and
the variance is computed only where the bracket leaves the answer open.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
lazy from scipy.special import chdtri

from cardiuq.calibrate.scatter import Scatter
from cardiuq.calibrate.settings import HistoryMatchingSettings
from cardiuq.calibrate.wave import Wave
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.errors import InputError
from cardiuq.core.observations import Observations
from cardiuq.emulate.emulator import Emulator
from cardiuq.emulate.failure import FailureModel
from cardiuq.gp.threads import one_thread

_CHUNK = 2**15


@dataclass(frozen=True)
class Measure:
    """Makes one implausibility of several: the `nth` worst, or `norm_scale` times their Euclidean norm."""

    nth: int = 1
    norm_scale: float | None = None

    @classmethod
    def of(cls, settings: HistoryMatchingSettings, n_outputs: int) -> Measure:
        """The multivariate norm is scaled so that the threshold cuts off the same tail as for one output."""
        if settings.measure == "multivariate":
            cutoff = chdtri(n_outputs, math.erfc(settings.threshold / math.sqrt(2)))
            return cls(norm_scale=settings.threshold / math.sqrt(cutoff))
        if settings.measure == "nth_worst" and settings.nth > n_outputs:
            raise InputError(
                f"`nth` is {settings.nth}, but only {n_outputs} outputs are observed. Lower it.",
                key=("history_matching", "nth"),
            )
        return cls(settings.nth if settings.measure == "nth_worst" else 1)

    def __call__(self, each: FloatArray) -> FloatArray:
        """Reduce (n_outputs, n_points) to (n_points,)."""
        if self.norm_scale is not None:
            return self.norm_scale * np.sqrt(sum(row**2 for row in each))
        return each.max(axis=0) if self.nth == 1 else np.sort(each, axis=0)[-self.nth]

    def matters(self, upper: FloatArray, level: FloatArray | float) -> BoolArray:
        """Where an output of implausibility at most `upper` could help to lift the whole above `level`."""
        return upper > (level if self.norm_scale is None else 0)


@dataclass(frozen=True)
class Comparison:
    """An emulator set against the observation of its output. `mean` is always the emulator's latent mean."""

    emulator: Emulator
    value: float
    variance: float
    threshold: float
    scatter: Scatter = field(default_factory=Scatter)

    def mean(self, x: FloatArray) -> FloatArray:
        return self.emulator.posterior.mean(x)

    def __call__(self, mean: FloatArray, latent_variance: FloatArray | float) -> FloatArray:
        """Return the implausibility, which falls as `latent_variance` grows.

        A warped emulator's errors are lopsided, so its standard deviation is measured on the side of the
        observation, from the end of its interval of `threshold` standard deviations.
        """
        warp = self.emulator.warp
        gap = self.value - warp.inverse(mean)
        sd = np.sqrt(latent_variance)
        if warp.scale:
            end = warp.inverse(mean + np.sign(gap) * self.threshold * sd)
            sd = np.abs(end - warp.inverse(mean)) / self.threshold
        variance = self.variance + self.scatter.variance(self.value - gap)
        return np.abs(gap) / np.sqrt(variance + variance**0.5 * sd + sd**2)

    def exact(self, x: FloatArray) -> FloatArray:
        return self(self.mean(x), self.emulator.latent_variance(x))


@dataclass(frozen=True)
class Constraint:
    """What one wave rules out, for scaled points. An emulator that was left out counts as 0."""

    comparisons: Sequence[Comparison]
    measure: Measure
    failure: FailureModel | None = None

    @classmethod
    def of(cls, wave: Wave, observations: Observations, measure: Measure, threshold: float) -> Constraint:
        comparisons = [
            Comparison(wave.emulators[name], value, variance, threshold, wave.scatter.get(name, Scatter()))
            for name, value, variance in zip(
                observations.outputs, observations.value, observations.variance, strict=True
            )
            if wave.emulators[name].usable
        ]
        # The output that most runs miss goes first, and spares the others most of the points.
        comparisons.sort(key=lambda c: np.mean(np.abs(c.emulator.y - c.value) <= threshold * c.variance**0.5))
        return cls(comparisons, measure, wave.failure)

    @one_thread()
    def within(self, x: FloatArray, level: float) -> BoolArray:
        """Return `score(x) <= level`, at a fraction of the cost."""
        inside = np.empty(len(x), dtype=bool)
        for start in range(0, len(x), _CHUNK):
            inside[start : start + _CHUNK] = self._within(x[start : start + _CHUNK], level)
        if self.failure is not None:
            inside[inside] = ~self.failure.rules_out(x[inside])
        return inside

    @one_thread()
    def score(self, x: FloatArray, floor: FloatArray | float = 0.0) -> FloatArray:
        """Return the greater of the implausibility and `floor`; inf where the failure model rules out."""
        score = np.full(len(x), floor, dtype=float)
        for start in range(0, len(x), _CHUNK):
            rows = slice(start, start + _CHUNK)
            score[rows] = self._score(x[rows], score[rows])
        if self.failure is not None:
            score[self.failure.rules_out(x)] = np.inf
        return score

    def _blank(self, n: int) -> FloatArray:
        return np.zeros((3, max(len(self.comparisons), self.measure.nth), n))

    def _within(self, x: FloatArray, level: float) -> BoolArray:
        means, lower, upper = self._blank(len(x))
        alive = np.arange(len(x))
        for j, compare in enumerate(self.comparisons):
            means[j, alive] = mean = compare.mean(x[alive])
            upper[j, alive] = most = compare(mean, 0.0)
            rows = alive[self.measure.matters(most, level)]
            lower[j, rows] = compare(means[j, rows], compare.emulator.latent_variance(x[rows], bound=True))
            alive = alive[self.measure(lower.take(alive, axis=1)) <= level]
        for j, compare in enumerate(self.comparisons):
            rows = alive[
                (self.measure(upper.take(alive, axis=1)) > level)
                & self.measure.matters(upper[j, alive], level)
            ]
            lower[j, rows] = upper[j, rows] = compare(
                means[j, rows], compare.emulator.latent_variance(x[rows])
            )
            alive = alive[self.measure(lower.take(alive, axis=1)) <= level]
        inside = np.zeros(len(x), dtype=bool)
        inside[alive] = True
        return inside

    def _score(self, x: FloatArray, score: FloatArray) -> FloatArray:
        means, lower, upper = self._blank(len(x))
        for j, compare in enumerate(self.comparisons):
            means[j] = compare.mean(x)
            upper[j] = compare(means[j], 0.0)
        for next_worst in np.argsort(-upper, axis=0):
            for j, compare in enumerate(self.comparisons):
                rows = np.flatnonzero((next_worst == j) & self.measure.matters(upper[j], score))
                if len(rows):
                    lower[j, rows] = compare(means[j, rows], compare.emulator.latent_variance(x[rows]))
            score = np.maximum(score, self.measure(lower))
        return score


class Scorer(Protocol):
    """A constraint on scaled points; `Constraint` describes the methods."""

    def score(self, x: FloatArray, floor: float = ...) -> FloatArray: ...

    def within(self, x: FloatArray, level: float) -> BoolArray: ...


def within_all(checks: Sequence[tuple[Scorer, float]], x: FloatArray) -> BoolArray:
    """Return which points meet every constraint at its own level, asking them in the order given."""
    inside = np.ones(len(x), dtype=bool)
    for constraint, level in checks:
        inside[inside] = constraint.within(x[inside], level)
    return inside
