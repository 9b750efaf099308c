"""Statistics of a propagated sample, with their sampling and emulator errors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.sensitivity.analysis import Z, group_sizes, student
from cardiuq.sensitivity.screen import Verdict
from cardiuq.sensitivity.settings import Threshold

if TYPE_CHECKING:
    from cardiuq.emulate.emulator import Emulator
    from cardiuq.gp.moments import Moments

FIELDS = ("", "_low", "_high", "_sampling_error", "_emulator_error")
"""A statistic is these five numbers: its value, the ends of its 95% interval, and two standard errors."""
Statistic = tuple[float, float, float, float, float]
UNDEFINED: Statistic = (np.nan,) * 5
Feature = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True, eq=False)
class Doubt:
    """What is known of the error of a sample that was drawn from an emulator.

    `centres` are its predictions at the samples, before its error was drawn. `simulated` (n,) are the runs,
    and `redrawn` (n, k) are draws for each from an emulator that had not seen it. With no such runs, n is 0.
    If all runs gave one value, `agreeing` is their number.
    """

    centres: FloatArray
    simulated: FloatArray
    redrawn: FloatArray
    agreeing: int = 0

    def error(self, feature: Feature, values: FloatArray) -> float:
        """Return the standard error, due to the emulator, in the mean of a feature of the sample's `values`.

        By the emulator's own account, its errors average out over as many places as it has runs, unless so
        few samples are in doubt that they could all be wrong together. The runs give a second opinion: how
        far, and how surely, the same mean is off on them. The largest counts.
        """
        known = np.isfinite(values)
        change, n = feature(values[known]) - feature(self.centres[known]), len(self.simulated)
        together = np.sqrt(np.pi / 2) * np.abs(change).mean()
        if not n:
            return float(together)
        missed = feature(self.simulated) - feature(self.redrawn).mean(axis=1)
        own = min(together, np.sqrt(np.mean(change**2) / n))
        return float(max(own, np.sqrt(np.mean(missed**2) / n), abs(missed.mean())))


@dataclass(frozen=True, eq=False)
class Prediction:
    """One output at the samples: NaN where it is expected to fail, and all NaN unless the verdict is ok."""

    values: FloatArray
    verdict: Verdict = field(default_factory=Verdict)
    source: str = "simulator"
    doubt: Doubt | None = None
    emulator: Emulator | None = None
    moments: Moments | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    """One output's values, in groups, with NaN for failures. Statistics are of the others, at least two.

    Groups of a design are independent. Those of given samples are consecutive, which allows for a chain's
    memory.
    """

    values: FloatArray
    doubt: Doubt | None = None

    @cached_property
    def known(self) -> FloatArray:
        return np.sort(self.values[np.isfinite(self.values)])

    @cached_property
    def _starts(self) -> IntArray:
        return np.cumsum([0, *group_sizes(len(self.values))[:-1]])

    @property
    def _z(self) -> float:
        return float(student(len(self._starts) - 1))

    def _mean_of(self, feature: Feature) -> tuple[float, float, float]:
        """Return a feature's mean, and its sampling and emulator errors."""
        known = np.isfinite(self.values)
        features = feature(np.where(known, self.values, self.known[0]))
        mean, groups = features[known].mean(), len(self._starts)
        excess = np.add.reduceat(np.where(known, features - mean, 0), self._starts)
        sampling = np.sqrt(groups / (groups - 1) * np.sum(excess**2)) / known.sum()
        return mean, sampling, self.doubt.error(feature, self.values) if self.doubt else 0.0

    def _reach(self, sampling: float, emulator: float) -> float:
        return float(np.hypot(self._z * sampling, Z * emulator))

    def mean(self) -> Statistic:
        mean, *errors = self._mean_of(lambda y: y)
        return mean, mean - self._reach(*errors), mean + self._reach(*errors), errors[0], errors[1]

    def sd(self) -> Statistic:
        centre, sd = self.known.mean(), (self.known - self.known[0]).std(ddof=1)
        variance, *errors = self._mean_of(lambda y: (y - centre) ** 2)
        sampling, emulator = np.array(errors) / (2 * variance or 1)
        ratio = np.exp(min(self._reach(sampling, emulator), 700))
        return sd, sd / ratio, sd * ratio, sd * sampling, sd * emulator

    def quantile(self, probability: float) -> Statistic:
        """The interval of the share below the quantile is read back through the quantile function (Woodruff).

        An end that lies beyond the sample is infinite.
        """
        value = float(np.quantile(self.known, probability))
        _, sampling, emulator = self._mean_of(lambda y: (y <= value).astype(float))
        # A share is known to one sample in each group at best, which the groups may hide by chance.
        sampling = max(
            sampling, min(1, np.sqrt(len(self.known) * probability * (1 - probability))) / len(self.known)
        )
        reach = self._reach(sampling, emulator)
        ends = probability + np.array([-reach, reach])
        low, high = np.quantile(self.known, np.clip(ends, 0, 1))
        slope = (high - low) / np.ptp(np.clip(ends, 0, 1))
        low, high = np.where((ends < 0) | (ends > 1), [-np.inf, np.inf], [low, high])
        return value, low, high, slope * sampling, slope * emulator

    def probability(self, event: Threshold) -> Statistic:
        """The interval is Wilson's, at the sample size that has these errors, so it is never empty."""
        above = -np.inf if event.above is None else event.above
        below = np.inf if event.below is None else event.below
        share, sampling, emulator = self._mean_of(lambda y: ((above < y) & (y < below)).astype(float))
        n = min(len(self.known), self.doubt.agreeing if self.doubt and self.doubt.agreeing else np.inf)
        reach = self._reach(max(sampling, 1 / n), emulator)
        room = max(Z**2 / n, reach) if share in (0, 1) else reach**2 / (share * (1 - share))
        half = np.sqrt(room * share * (1 - share) + room**2 / 4)
        low, high = np.clip((share + room / 2 + np.array([-half, half])) / (1 + room), 0, 1)
        return share, min(low, share), max(high, share), sampling, emulator
