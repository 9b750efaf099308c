"""Observation models: how measurements scatter about a simulator's outputs.

    cov(observed - simulated) = D R D + diag(discrepancy_sd^2 + emulator variance) + cov(delta)

D holds each `sd` times any unknown factor, and R the correlations. Residuals are decorrelated into
*innovations* of unit scale, which are Gaussian, Student-t or Laplace.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.linalg import solve_triangular

from cardiuq.calibrate.bayes.discrepancy import Discrepancy, Terms
from cardiuq.calibrate.bayes.settings import LikelihoodSettings, NoiseScale
from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.errors import InputError, Key, suggest
from cardiuq.core.observations import Observations
from cardiuq.core.priors import LogUniform, Prior, Uniform

_MOST_DENSE, _MOST_ENTRIES = 2000, 4_000_000


def without_missing(
    outputs: Sequence[str], value: ArrayLike, sd: ArrayLike, discrepancy_sd: ArrayLike = 0.0
) -> Observations:
    """Return the observations whose value is not NaN."""
    columns = np.array(np.broadcast_arrays(value, sd, discrepancy_sd), dtype=float)
    kept = ~np.isnan(columns[0])
    return Observations([name for name, keep in zip(outputs, kept, strict=True) if keep], *columns[:, kept])


class Likelihood:
    """The density of the observations given outputs, which are (n_points, n_outputs) in the same order.

    `priors` names the terms that are calibrated with the parameters. `known` lists the outputs that settings
    may name although they are not observed.
    """

    def __init__(
        self,
        observations: Observations,
        settings: LikelihoodSettings | None = None,
        discrepancy: Discrepancy | None = None,
        known: Sequence[str] = (),
    ) -> None:
        self.observations, self.settings = observations, (settings := settings or LikelihoodSettings())
        self.discrepancy = discrepancy or Discrepancy({}, observations)
        self._row = {name: index for index, name in enumerate(observations.outputs)}
        self._known, self._claimed = {*known, *self._row}, set[int]()
        unknown = settings.unknown_noise
        scales = unknown if isinstance(unknown, Mapping) else {"noise": NoiseScale()} if unknown else {}
        self.scaled_rows = {
            f"{name}_scale": self._rows(scale.outputs or observations.outputs, ("unknown_noise", name))[1]
            for name, scale in scales.items()
        }
        self.priors: dict[str, Prior] = {
            f"{name}_scale": LogUniform(s.low, s.high) for name, s in scales.items()
        }
        self._claimed.clear()
        self._matrices = [self._matrix(index) for index in range(len(settings.correlated))]
        self._series = {name: self._steps(name) for name in settings.series}
        for name, series in settings.series.items():
            if series.correlation is None:
                self.priors[f"{name}_correlation"] = Uniform(0.0, 0.999)
        self.priors |= self.discrepancy.priors

        dense = {*self.discrepancy.observed[1], *(row for rows, _ in self._matrices for row in rows)}
        self._chained = [name for name, (rows, _) in self._series.items() if dense.isdisjoint(rows)]
        dense.update(*(rows for name, (rows, _) in self._series.items() if name not in self._chained))
        self._dense = np.array(sorted(dense), dtype=np.int64)
        if len(dense) > _MOST_DENSE:
            raise InputError(
                f"At most {_MOST_DENSE} observations can be correlated or share a discrepancy. Thin them.",
                key=("likelihood",),
            )

    def log_density(self, outputs: FloatArray, variance: FloatArray | None, terms: Terms) -> FloatArray:
        """Return the log likelihood times the power, (n_points,). `variance` is that of emulated outputs."""
        errors, log_scale = self.innovations(self.observations.value - outputs, variance, terms)
        if self.settings.distribution == "gaussian":
            height, total = -math.log(2 * math.pi) / 2, np.einsum("ij,ij->i", errors, errors) / 2
        elif self.settings.distribution == "laplace":
            height, total = -math.log(2) / 2, math.sqrt(2) * np.abs(errors).sum(axis=1)
        else:
            nu = self.settings.degrees_of_freedom
            height = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(nu * math.pi) / 2
            total = (nu + 1) / 2 * np.log1p(errors**2 / nu).sum(axis=1)
        return self.settings.power * (errors.shape[1] * height - total - log_scale)

    def innovations(
        self, residuals: FloatArray, variance: FloatArray | None, terms: Terms
    ) -> tuple[FloatArray, FloatArray]:
        """Return decorrelated residuals of unit scale, and half the covariance's log determinant."""
        sd, extra = self._scales(variance, terms)
        scale = np.sqrt(sd**2 + extra)
        if not (self._chained or len(self._dense)):
            return residuals / scale, np.log(scale).sum(axis=1)
        errors, scale = residuals / scale, np.broadcast_to(scale, residuals.shape).copy()
        for name in self._chained:
            rows, decay = self._series[name][0], self._decay(name, terms)
            errors[:, rows], scale[:, rows] = _filtered(
                residuals[:, rows], sd[:, rows], extra[:, rows], decay
            )
        rows = self._dense
        for part in self._parts(len(residuals)):
            factor = np.linalg.cholesky(self._covariance(sd, extra, terms, part))
            errors[part, rows] = solve_lower(factor, residuals[part, rows])
            scale[part, rows] = factor.diagonal(axis1=1, axis2=2)
        return errors, np.log(scale).sum(axis=1)

    def noise(
        self, n: int, variance: FloatArray | None, terms: Terms, rng: np.random.Generator
    ) -> FloatArray:
        """Return `n` draws of observed minus simulated."""
        sd, extra = self._scales(variance, terms)
        white = standard_noise(self.settings, (n, len(self.observations)), rng)
        noise = white * np.sqrt(sd**2 + extra)
        for name in self._chained:
            rows, decay = self._series[name][0], self._decay(name, terms)
            chain = white[:, rows] * np.sqrt(1 - decay**2)
            for index in range(1, len(rows)):
                chain[:, index] += decay[:, index] * chain[:, index - 1]
            noise[:, rows] = sd[:, rows] * chain + np.sqrt(extra[:, rows]) * rng.normal(size=chain.shape)
        for part in self._parts(n):
            factor = np.linalg.cholesky(self._covariance(sd, extra, terms, part))
            noise[part, self._dense] = (factor @ white[part, self._dense][..., None])[..., 0]
        return noise

    def discrepancy_given(
        self, outputs: FloatArray, variance: FloatArray | None, terms: Terms, rng: np.random.Generator
    ) -> FloatArray:
        """Return delta's mean, variance and one draw, given the data: (3, n_points, n_gap_outputs)."""
        sd, extra = self._scales(variance, terms)
        own, rows = self.discrepancy.observed
        result = np.empty((3, len(outputs), len(self.discrepancy.outputs)))
        for part in self._parts(len(outputs), result.shape[2]):
            prior = self.discrepancy.covariance({name: values[part] for name, values in terms.items()})
            cross = np.zeros((len(prior), len(self._dense), prior.shape[1]))
            cross[:, np.searchsorted(self._dense, rows)] = prior[:, own]
            gain = np.linalg.solve(self._covariance(sd, extra, terms, part), cross).transpose(0, 2, 1)
            mean = (gain @ (self.observations.value - outputs[part])[:, self._dense, None])[..., 0]
            left = prior - gain @ cross
            spread, axes = np.linalg.eigh(left)
            draw = axes @ (np.sqrt(np.maximum(spread, 0)) * rng.normal(size=mean.shape))[..., None]
            result[0, part], result[2, part] = mean, mean + draw[..., 0]
            result[1, part] = np.maximum(left.diagonal(axis1=1, axis2=2), 0)
        return result

    def measurement_sd(self, terms: Terms) -> FloatArray:
        """Return each observation's `sd` times its unknown factor, (n_points or 1, n_outputs)."""
        sd = self.observations.sd[None]
        for name, rows in self.scaled_rows.items():
            sd = np.broadcast_to(sd, (len(terms[name]), sd.shape[1])).copy()
            sd[:, rows] *= terms[name][:, None]
        return sd

    def _scales(self, variance: FloatArray | None, terms: Terms) -> tuple[FloatArray, FloatArray]:
        extra = self.observations.discrepancy_sd[None] ** 2
        return self.measurement_sd(terms), extra if variance is None else extra + variance

    def _parts(self, n: int, width: int = 0) -> list[slice]:
        """Split the points so that their covariance matrices fit in memory."""
        size = max(_MOST_ENTRIES // max(width, len(self._dense), 1) ** 2, 1 if self.priors else 64)
        return [slice(first, first + size) for first in range(0, n if len(self._dense) else 0, size)]

    def _covariance(self, sd: FloatArray, extra: FloatArray, terms: Terms, part: slice) -> FloatArray:
        """Return the covariance of the densely coupled observations; one matrix if all points share it."""
        sd, extra = ((array[part] if len(array) > 1 else array)[:, self._dense] for array in (sd, extra))
        terms, eye = {name: values[part] for name, values in terms.items()}, np.eye(len(self._dense))
        total = (sd**2 + extra)[:, :, None] * eye
        blocks = [(rows, matrix[None]) for rows, matrix in self._matrices]
        for name, (rows, steps) in self._series.items():
            if name not in self._chained:
                blocks.append((rows, self._rho(name, terms)[:, :, None] ** np.abs(steps[:, None] - steps)))
        for rows, matrix in blocks:
            at = np.searchsorted(self._dense, rows)
            total = _added(total, at, sd[:, at, None] * sd[:, None, at] * (matrix - np.eye(len(at))))
        own, rows = self.discrepancy.observed
        gap = self.discrepancy.covariance(terms)[:, own[:, None], own]
        return _added(total, np.searchsorted(self._dense, rows), gap)

    def _rho(self, name: str, terms: Terms) -> FloatArray:
        given = self.settings.series[name].correlation
        return np.reshape(terms[f"{name}_correlation"] if given is None else given, (-1, 1))

    def _decay(self, name: str, terms: Terms) -> FloatArray:
        """Return each sample's correlation with the one before it."""
        return self._rho(name, terms) ** np.diff(self._series[name][1], prepend=-np.inf)

    def _rows(self, outputs: Sequence[str], key: Key) -> tuple[IntArray, IntArray]:
        """Return where the observed ones lie among these outputs, and in the observations."""
        key, found = ("likelihood", *key, "outputs"), []
        for index, name in enumerate(outputs):
            if name not in self._known:
                hint = suggest(name, self._known, "Name outputs of the simulator.")
                raise InputError(f"There is no output {name!r}. {hint}", key=key)
            if name in self._row:
                if self._row[name] in self._claimed:
                    raise InputError(f"{name!r} is listed twice. Keep it in one group.", key=key)
                self._claimed.add(self._row[name])
                found.append((index, self._row[name]))
        if not found:
            raise InputError("None of these outputs is observed. Remove the group.", key=key)
        own, rows = np.array(found).T
        return own, rows

    def _matrix(self, index: int) -> tuple[IntArray, FloatArray]:
        group = self.settings.correlated[index]
        matrix, eye = np.array(group.correlation), np.eye(len(group.outputs))
        matrix = matrix if matrix.ndim else eye + matrix * (1 - eye)
        valid = np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)
        if not valid or np.linalg.eigvalsh(matrix)[0] < 1e-10:
            raise InputError(
                "Correlations must be symmetric and positive definite, with a diagonal of 1. Check or "
                "weaken them.",
                key=("likelihood", "correlated", index, "correlation"),
            )
        own, rows = self._rows(group.outputs, ("correlated", index))
        return rows, matrix[np.ix_(own, own)]

    def _steps(self, name: str) -> tuple[IntArray, FloatArray]:
        series = self.settings.series[name]
        times = np.array(series.times or range(len(series.outputs)), dtype=float)
        own, rows = self._rows(series.outputs, ("series", name))
        return rows, times[own] / np.median(np.diff(times))


def standard_noise(
    settings: LikelihoodSettings, shape: tuple[int, ...], rng: np.random.Generator
) -> FloatArray:
    """Return errors of unit scale."""
    if settings.distribution == "student_t":
        return rng.standard_t(settings.degrees_of_freedom, shape)
    return rng.normal(size=shape) if settings.distribution == "gaussian" else rng.laplace(0, 0.5**0.5, shape)


def _added(total: FloatArray, at: IntArray, block: FloatArray) -> FloatArray:
    total = np.broadcast_to(total, (max(len(total), len(block)), *total.shape[1:])).copy()
    total[:, at[:, None], at] += block
    return total


def solve_lower(factor: NDArray[np.floating], right: FloatArray) -> FloatArray:
    """Solve with one triangular factor for all rows of `right`, or with one for each."""
    if len(factor) == 1:
        return solve_triangular(factor[0], right.T, lower=True, check_finite=False).T
    solved = np.empty(right.shape)
    for i in range(right.shape[1]):
        solved[:, i] = (right[:, i] - np.einsum("nj,nj->n", factor[:, i, :i], solved[:, :i])) / factor[
            :, i, i
        ]
    return solved


def _filtered(
    residuals: FloatArray, sd: FloatArray, extra: FloatArray, decay: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the innovations and their scales for AR(1) errors plus independent ones, in linear time."""
    if not extra.any():
        scale = sd * np.sqrt(1 - decay**2)
        return (residuals - sd * decay * np.roll(residuals / sd, 1, axis=1)) / scale, scale
    errors, scale = np.empty((2, *residuals.shape))
    mean, variance = np.zeros((2, len(residuals)))
    for i in range(residuals.shape[1]):
        mean, variance = decay[:, i] * mean, 1 + decay[:, i] ** 2 * (variance - 1)
        scale[:, i] = np.sqrt(sd[:, i] ** 2 * variance + extra[:, i])
        errors[:, i] = (residuals[:, i] - sd[:, i] * mean) / scale[:, i]
        gain = sd[:, i] * variance / scale[:, i]
        mean, variance = mean + gain * errors[:, i], variance - gain**2
    return errors, scale
