"""The predictive distribution: a mixture with one component for each posterior draw.

    reality     | draw ~ Normal(mean, emulator + discrepancy + numerical)
    measurement | draw = mean + sqrt(those + noise) * an error of unit scale

Quantiles, densities and variances are those of the mixture itself, so only the draws bring sampling error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats
from scipy.special import logsumexp

from cardiuq.calibrate.bayes.settings import LikelihoodSettings
from cardiuq.core.arrays import BoolArray, FloatArray, TextArray

SOURCES = ("parameters", "emulator", "discrepancy", "measurement", "numerical")
EMULATED = "emulated"
"""The status of a draw that was not simulated."""
_BISECTIONS = 40


@dataclass(frozen=True, eq=False)
class Predictive:
    """One model's predictions. The arrays are (n_draws, n_outputs), and all but the first two are variances.

    `mean` is `simulated` plus the expected discrepancy. Both are NaN where a run failed.
    """

    simulated: FloatArray
    mean: FloatArray
    emulator: FloatArray
    discrepancy: FloatArray
    numerical: FloatArray
    noise: FloatArray
    outputs: tuple[str, ...]
    status: TextArray
    errors: LikelihoodSettings

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Predictive:
        return cls(
            **{name: dataset[name].values for name in _ARRAYS},
            outputs=tuple(dataset["output"].values.tolist()),
            status=dataset["status"].values.astype(object),
            errors=LikelihoodSettings(**{key: dataset.attrs[key] for key in _ERROR_KEYS}),
        )

    def dataset(self) -> xr.Dataset:
        arrays = {name: (("sample", "output"), getattr(self, name)) for name in _ARRAYS}
        attrs = self.errors.model_dump(include=set(_ERROR_KEYS))
        return xr.Dataset(
            {**arrays, "status": ("sample", self.status)}, {"output": list(self.outputs)}, attrs
        )

    @property
    def was_run(self) -> BoolArray:
        return np.asarray(self.status != EMULATED, dtype=bool)

    def marginal(self, output: str, *, measured: bool) -> Marginal:
        at = self.outputs.index(output)
        variance = self.emulator[:, at] + self.discrepancy[:, at] + self.numerical[:, at]
        if not measured:
            return Marginal(self.mean[:, at], np.sqrt(variance), _unit_error("gaussian", 0))
        error = _unit_error(self.errors.distribution, self.errors.degrees_of_freedom)
        return Marginal(self.mean[:, at], np.sqrt(variance + self.noise[:, at]), error)

    def variances(self, output: str) -> dict[str, float]:
        """Split a measurement's variance among the `SOURCES`, by the law of total variance."""
        at = self.outputs.index(output)
        ok = ~np.isnan(self.mean[:, at])
        if not ok.any():
            return dict.fromkeys(SOURCES, np.nan)
        parts = {
            name: getattr(self, name)[ok, at].mean() for name in ("emulator", "discrepancy", "numerical")
        }
        noise, nu = self.noise[ok, at].mean(), self.errors.degrees_of_freedom
        if self.errors.distribution == "student_t" and noise:
            noise += (noise + sum(parts.values())) * (2 / (nu - 2) if nu > 2 else np.inf)
        parts |= {"parameters": self.mean[ok, at].var(), "measurement": noise}
        return {name: parts[name] for name in SOURCES}


_ARRAYS = [each.name for each in fields(Predictive)][:6]
_ERROR_KEYS = ("distribution", "degrees_of_freedom")
Weighted = Sequence[tuple[float, Predictive]]
"""Models with weights that sum to 1."""


@dataclass(frozen=True, eq=False)
class Marginal:
    """One output's components. A `scale` of 0 is a point."""

    centre: FloatArray
    scale: FloatArray
    error: Any

    def below(self, value: FloatArray | float) -> FloatArray:
        """Return each component's probability of lying at or below a value; NaN where the run failed."""
        gap = value - self.centre
        with np.errstate(divide="ignore", invalid="ignore"):
            z = np.where((gap == 0) & (self.scale == 0), np.inf, gap / self.scale)
        return self.error.cdf(z)

    def log_density(self, value: float) -> float:
        """A draw whose run failed gives the value no density."""
        ok = ~np.isnan(self.centre)
        z = (value - self.centre[ok]) / self.scale[ok]
        terms = self.error.logpdf(z) - np.log(self.scale[ok])
        return float(logsumexp(terms) - np.log(len(ok))) if ok.any() else -np.inf


@cache
def _unit_error(distribution: str, degrees_of_freedom: float) -> Any:
    if distribution == "student_t":
        return stats.t(degrees_of_freedom)
    return stats.laplace(scale=0.5**0.5) if distribution == "laplace" else stats.norm()


def among_successes(models: Weighted, output: str) -> list[tuple[float, Predictive]]:
    """Return the models' weights given that the run gives this output."""
    shares = [
        weight * np.isfinite(each.mean[:, each.outputs.index(output)]).mean() for weight, each in models
    ]
    return [(share / sum(shares), each) for share, (_, each) in zip(shares, models, strict=True) if share > 0]


def quantiles(models: Weighted, output: str, levels: FloatArray, *, measured: bool) -> FloatArray:
    """Return quantiles among the draws that give the output, by bisection."""
    parts = [
        (weight, each.marginal(output, measured=measured)) for weight, each in among_successes(models, output)
    ]
    if not parts:
        return np.full(len(levels), np.nan)

    def below(values: FloatArray) -> FloatArray:
        return np.sum(
            [weight * np.nanmean(each.below(values[:, None]), axis=1) for weight, each in parts], axis=0
        )

    low = np.full(len(levels), min(np.nanmin(each.centre) for _, each in parts))
    high = np.full(len(levels), max(np.nanmax(each.centre) for _, each in parts))
    reach = max(each.scale[~np.isnan(each.centre)].max() for _, each in parts)
    while reach > 0 and ((below(low) > levels) | (below(high) < levels)).any():
        low, high, reach = low - reach, high + reach, 2 * reach
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        under = below(middle) < levels
        low, high = np.where(under, middle, low), np.where(under, high, middle)
    return high


def moments(models: Weighted, output: str) -> tuple[float, dict[str, float]]:
    """Return the mean, and a measurement's variance by source. Among several models, `models` is one."""
    parts = among_successes(models, output)
    if not parts:
        return np.nan, dict.fromkeys([*SOURCES, *["models"] * (len(models) > 1)], np.nan)
    weights = np.array([weight for weight, _ in parts])
    means = np.array([np.nanmean(each.mean[:, each.outputs.index(output)]) for _, each in parts])
    splits, mean = [each.variances(output) for _, each in parts], float(weights @ means)
    split = {name: float(weights @ [each[name] for each in splits]) for name in SOURCES}
    return mean, split | ({"models": float(weights @ (means - mean) ** 2)} if len(models) > 1 else {})


def log_density(models: Weighted, output: str, value: float) -> float:
    """Return the log predictive density of a measurement."""
    terms = [each.marginal(output, measured=True).log_density(value) for _, each in models]
    with np.errstate(divide="ignore"):
        return float(logsumexp(terms, b=[weight for weight, _ in models]))
