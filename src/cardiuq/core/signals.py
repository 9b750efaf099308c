"""A whole trace as an observation, and what simulates one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
lazy from scipy.signal import lfilter

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray

MISFITS = ("rmse", "error", "log_likelihood")
"""The outputs of a protocol that has a recording."""


@dataclass(frozen=True, eq=False)
class Recorded:
    """Samples with Gaussian AR(1) errors. `values` is NaN where one is missing or masked.

    A misfit is two sums: of the squared residuals, and of the squared residuals once decorrelated.
    """

    values: FloatArray
    sd: float | None = None
    """If unknown, it is integrated out under a log-uniform prior."""
    correlation: float = 0.0
    fitted: bool = True

    @cached_property
    def kept(self) -> IntArray:
        return np.flatnonzero(np.isfinite(self.values))

    @cached_property
    def lags(self) -> FloatArray:
        """The correlation of each kept sample's error with that of the one before."""
        return self.correlation ** np.diff(self.kept, prepend=-np.inf)

    def whitened(self, signals: FloatArray) -> FloatArray:
        """Return (n, n_kept) residuals of (n, n_samples) signals, each of variance sd^2."""
        residuals = signals.take(self.kept, axis=1) - self.values[self.kept]
        if not self.correlation:
            return residuals
        return (residuals - self.lags * np.roll(residuals, 1, axis=1)) / np.sqrt(1 - self.lags**2)

    def sums(self, signals: FloatArray) -> FloatArray:
        parts = signals.take(self.kept, axis=1) - self.values[self.kept], self.whitened(signals)
        return np.column_stack([np.square(part).sum(axis=1) for part in parts])

    def misfits(self, sums: FloatArray) -> dict[str, FloatArray]:
        """Return each of `MISFITS`. The error is the RMSE over the range of the data."""
        n, white = len(self.kept), np.maximum(sums[:, 1], 1e-300)
        if self.sd is None:
            density = math.lgamma(n / 2) - math.log(2) - n / 2 * np.log(np.pi * white)
        else:
            density = -(white / self.sd**2 + n * math.log(2 * math.pi * self.sd**2)) / 2
        rmse = np.sqrt(sums[:, 0] / n)
        return dict(zip(MISFITS, (rmse, rmse / self._span, density + self._log_scale), strict=True))

    def like(self, signal: FloatArray, sd: float, rng: np.random.Generator) -> Recorded:
        """Return a made-up recording of a signal, with the same gaps."""
        white, rho = rng.normal(0, sd, len(signal)), self.correlation
        white[1:] *= math.sqrt(1 - rho**2)
        return replace(self, values=signal + lfilter([1], [1, -rho], white) + 0 * self.values)

    @cached_property
    def _span(self) -> float:
        return float(np.ptp(self.values[self.kept])) or np.nan

    @cached_property
    def _log_scale(self) -> float:
        return float(-np.log1p(-(self.lags**2)).sum() / 2)


class Sampled(Protocol):
    """What simulates a row of samples. Those of a failed run are NaN."""

    @property
    def time_ms(self) -> FloatArray: ...

    @property
    def unit(self) -> str: ...

    @property
    def recorded(self) -> Recorded | None: ...

    def signals(self, points: FloatArray) -> FloatArray:
        """Return (n_points, n_samples)."""

    def sums(self, points: FloatArray, recorded: Recorded) -> FloatArray:
        """Return the misfit's two sums, (n_points, 2), without holding every point's trace."""

    def finer(self) -> Sampled:
        """Return the same, solved more accurately."""


class Tracer(Sampled, Protocol):
    """One protocol whose answer is a whole trace."""

    @property
    def length_ms(self) -> float: ...

    @property
    def masked(self) -> BoolArray:
        """The samples that a recording would leave out."""

    @property
    def sampling(self) -> dict[str, Any]:
        """The protocol's keys that a redesign keeps."""

    def redesigned(self, changes: Mapping[str, Any]) -> Tracer:
        """Return the protocol with other keys of its timing, and no recording."""
