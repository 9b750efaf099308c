"""Prior distributions of single parameters."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
lazy from scipy.special import ndtr, ndtri

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError


class Prior(Protocol):
    """The distribution of one parameter. Every method keeps its argument's shape."""

    log: ClassVar[bool]
    """Whether emulators and plots should work with the parameter's logarithm."""

    def quantile(self, u: FloatArray) -> FloatArray:
        """Map probabilities to parameter values."""

    def cdf(self, x: FloatArray) -> FloatArray:
        """Map parameter values to probabilities."""

    def log_density(self, x: FloatArray) -> FloatArray:
        """Return the log density, -inf outside the support."""


@dataclass(frozen=True)
class Uniform:
    """A prior under which every value from `low` to `high` is equally plausible."""

    low: float
    high: float
    log: ClassVar[bool] = False

    def __post_init__(self) -> None:
        _require_ordered(self.low, self.high)
        if not math.isfinite(self.high - self.low):
            raise InputError("A uniform prior needs a finite `low` and `high`.", key=("high",))

    def quantile(self, u: FloatArray) -> FloatArray:
        return np.clip(self.low + (self.high - self.low) * np.asarray(u), self.low, self.high)

    def cdf(self, x: FloatArray) -> FloatArray:
        return np.clip((np.asarray(x) - self.low) / (self.high - self.low), 0, 1)

    def log_density(self, x: FloatArray) -> FloatArray:
        return np.where((self.low <= x) & (x <= self.high), -math.log(self.high - self.low), -np.inf)


@dataclass(frozen=True)
class Normal:
    """A normal prior. `mean` and `sd` are those before `low` and `high` truncate it."""

    mean: float
    sd: float
    low: float | None = None
    high: float | None = None
    log: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not math.isfinite(self.mean):
            raise InputError(f"`mean` must be a finite number, not {self.mean:g}.", key=("mean",))
        _require_positive("sd", self.sd, "To fix a value, leave it out of the parameters.")
        _require_ordered(*self.bounds)
        if not self._tail()[2] > math.log(1e-300):
            raise InputError(
                "`low` and `high` leave none of the distribution. Check them against `mean` and `sd`.",
                key=("low" if self.low is not None else "high",),
            )

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high

    def _tail(self) -> tuple[float, float, float]:
        """Return a sign, the probability below the bounds, and the log probability between them.

        Probabilities near 1 lose their digits, so bounds above the mean are mirrored (sign -1).
        """
        sign = -1.0 if self.bounds[0] > self.mean else 1.0
        scores = (sign * (bound - self.mean) / self.sd for bound in self.bounds)
        below, above = sorted(math.erfc(-score / math.sqrt(2)) / 2 for score in scores)
        return sign, below, math.log(above - below) if above > below else -math.inf

    def quantile(self, u: FloatArray) -> FloatArray:
        sign, below, log_mass = self._tail()
        share = np.asarray(u) if sign > 0 else 1 - np.asarray(u)
        probability = np.clip(below + share * math.exp(log_mass), np.finfo(float).tiny, 1 - 2.0**-53)
        return np.clip(self.mean + sign * self.sd * ndtri(probability), *self.bounds)

    def cdf(self, x: FloatArray) -> FloatArray:
        sign, below, log_mass = self._tail()
        share = np.clip(
            (ndtr(sign * (np.asarray(x) - self.mean) / self.sd) - below) / math.exp(log_mass), 0, 1
        )
        return share if sign > 0 else 1 - share

    def log_density(self, x: FloatArray) -> FloatArray:
        low, high = self.bounds
        constant = math.log(self.sd * math.sqrt(2 * math.pi)) + self._tail()[2]
        score = (np.asarray(x) - self.mean) / self.sd
        return np.where((low <= x) & (x <= high), -(score**2) / 2 - constant, -np.inf)


class _Logarithmic:
    """A prior defined by the distribution of the parameter's logarithm."""

    log: ClassVar[bool] = True

    @property
    def of_logarithm(self) -> Prior:
        raise NotImplementedError

    @property
    def bounds(self) -> tuple[float, float]:
        raise NotImplementedError

    def quantile(self, u: FloatArray) -> FloatArray:
        return np.clip(np.exp(self.of_logarithm.quantile(u)), *self.bounds)

    def cdf(self, x: FloatArray) -> FloatArray:
        return self.of_logarithm.cdf(_logarithm(x))

    def log_density(self, x: FloatArray) -> FloatArray:
        logarithm = _logarithm(x)
        return np.where(np.asarray(x) > 0, self.of_logarithm.log_density(logarithm) - logarithm, -np.inf)


@dataclass(frozen=True)
class LogUniform(_Logarithmic):
    """A prior under which halving and doubling are equally plausible."""

    low: float
    high: float

    def __post_init__(self) -> None:
        _require_positive("low", self.low, "For a range that includes 0, use a uniform prior.")
        Uniform(self.low, self.high)

    @property
    def of_logarithm(self) -> Prior:
        return Uniform(*_logarithm(np.array(self.bounds)))

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high


@dataclass(frozen=True)
class LogNormal(_Logarithmic):
    """A log-normal prior. `mean` and `sd` are of the value itself, before `low` and `high` truncate it."""

    mean: float
    sd: float
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        _require_positive("mean", self.mean, "For a value that can be negative, use a normal prior.")
        _require_positive("sd", self.sd, "To fix a value, leave it out of the parameters.")
        if self.low is not None and self.low < 0:
            raise InputError(
                f"`low` is {self.low:g}, but a lognormal value is positive. Remove it.", key=("low",)
            )
        _require_ordered(*self.bounds)
        self.of_logarithm  # noqa: B018  (building it checks the truncation)

    @property
    def of_logarithm(self) -> Prior:
        variance = math.log1p((self.sd / self.mean) ** 2)
        return Normal(
            math.log(self.mean) - variance / 2, math.sqrt(variance), *_logarithm(np.array(self.bounds))
        )

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low or 0.0, math.inf if self.high is None else self.high


PRIORS: dict[str, Any] = {
    "uniform": Uniform,
    "loguniform": LogUniform,
    "normal": Normal,
    "lognormal": LogNormal,
}
"""Each prior by its name in a study file."""


def _logarithm(x: FloatArray) -> FloatArray:
    """The logarithm, kept finite at and below zero."""
    return np.log(np.maximum(x, np.finfo(float).tiny))


def _require_ordered(low: float, high: float) -> None:
    if not low < high:
        raise InputError(
            f"`low` ({low:g}) must be below `high` ({high:g}). Swap or widen them.", key=("low",)
        )


def _require_positive(name: str, value: float, hint: str) -> None:
    if not 0 < value < math.inf:
        raise InputError(f"`{name}` must be a finite number above 0, not {value:g}. {hint}", key=(name,))
