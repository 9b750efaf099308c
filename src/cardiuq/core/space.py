"""The uncertain parameters of a study."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
lazy from scipy.special import ndtr, ndtri

from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.errors import InputError
from cardiuq.core.priors import Prior


@dataclass(frozen=True)
class ParameterSpace:
    """Named parameters and their priors. Points have shape (n_points, n_parameters).

    Besides its own units, a point has two sets of coordinates. *Unit* coordinates are prior probabilities,
    so designs are made in them. *Scaled* coordinates are the value, or its logarithm under a log prior,
    shifted and stretched so that the central 98% of the prior spans 0.01 to 0.99; a function that is smooth
    in the parameters stays smooth in them, so emulators work there.

    The priors are independent unless `correlation` gives the matrix of a Gaussian copula. A parameter's unit
    coordinate is then its probability given the parameters before it, so unit coordinates stay independent.
    """

    priors: Mapping[str, Prior]
    correlation: FloatArray | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.correlation is None:
            return
        matrix, key = np.asarray(self.correlation, dtype=float), ("correlations",)
        square = matrix.shape == (len(self), len(self))
        if not (square and np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)):
            raise InputError(
                "The correlations need a symmetric matrix with a row for each parameter and a diagonal of 1.",
                key=key,
            )
        if np.linalg.eigvalsh(matrix)[0] < 1e-10:
            raise InputError(
                "No distribution has all these correlations at once, with 0 for the pairs not listed. "
                "Weaken some, or add the pairs that they imply.",
                key=key,
            )

    @cached_property
    def dependent(self) -> bool:
        return self.correlation is not None and bool(np.tril(self.correlation, -1).any())

    def __len__(self) -> int:
        return len(self.priors)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.priors)

    @property
    def log(self) -> BoolArray:
        """Which parameters have a log prior."""
        return np.array([prior.log for prior in self.priors.values()], dtype=bool)

    @property
    def median(self) -> FloatArray:
        """The point at every prior's median, shape (n_parameters,)."""
        return self.quantiles(np.full((1, len(self)), 0.5))[0]

    def quantiles(self, probabilities: FloatArray) -> FloatArray:
        """Map each column through its own prior's quantile function, whatever the correlations."""
        return self._by_column(probabilities, lambda prior, column: prior.quantile(column))

    def probabilities(self, points: FloatArray) -> FloatArray:
        """Invert `quantiles`."""
        return self._by_column(points, lambda prior, column: prior.cdf(column))

    @cached_property
    def _inverse_factor(self) -> FloatArray:
        return np.linalg.inv(self._factor).astype(float)

    def from_unit(self, u: FloatArray) -> FloatArray:
        return self.quantiles(_mixed(u, self._factor) if self.dependent else u)

    def to_unit(self, points: FloatArray) -> FloatArray:
        own = self.probabilities(points)
        return _mixed(own, self._inverse_factor) if self.dependent else own

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        """Return `n` independent draws from the prior."""
        return self.from_unit(rng.random((n, len(self))))

    def log_density(self, points: FloatArray) -> FloatArray:
        """Return the joint log density, shape (n_points,); -inf outside the prior."""
        density = self._by_column(points, lambda prior, column: prior.log_density(column)).sum(axis=1)
        if self.dependent:
            scores = _normal_scores(self.probabilities(points))
            separate = _product(scores, self._inverse_factor)
            density += (scores**2 - separate**2).sum(axis=1) / 2 - np.log(self._factor.diagonal()).sum()
        return density

    def contains(self, points: FloatArray) -> BoolArray:
        return np.isfinite(self.log_density(points))

    def to_scaled(self, points: FloatArray) -> FloatArray:
        origin, width = self._scaling
        return (self._transformed(points) - origin) / width

    def from_scaled(self, scaled: FloatArray) -> FloatArray:
        origin, width = self._scaling
        points = origin + width * scaled
        with np.errstate(over="ignore"):
            points[:, self.log] = np.exp(points[:, self.log])
        return points

    def scaled_log_density(self, scaled: FloatArray) -> FloatArray:
        """Return the prior's log density with respect to scaled coordinates, shape (n_points,)."""
        origin, width = self._scaling
        log_jacobian = (origin + width * scaled)[:, self.log].sum(axis=1) + np.log(width).sum()
        return self.log_density(self.from_scaled(scaled)) + log_jacobian

    @cached_property
    def _factor(self) -> FloatArray:
        return np.linalg.cholesky(np.asarray(self.correlation, dtype=float))

    @cached_property
    def _scaling(self) -> tuple[FloatArray, FloatArray]:
        low, high = self._transformed(self.quantiles(np.outer([0.01, 0.99], np.ones(len(self)))))
        width = (high - low) / 0.98
        return low - 0.01 * width, width

    def _transformed(self, points: FloatArray) -> FloatArray:
        return self._by_column(points, lambda prior, column: np.log(column) if prior.log else column)

    def _by_column(self, points: FloatArray, apply: Callable[[Prior, FloatArray], FloatArray]) -> FloatArray:
        points = np.asarray(points, dtype=float)
        if points.ndim != 2 or points.shape[1] != len(self):
            raise ValueError(f"Need points of shape (n, {len(self)}), one column for each of {self.names}.")
        result = np.empty_like(points)
        for index, prior in enumerate(self.priors.values()):
            result[:, index] = apply(prior, points[:, index])
        return result


def _normal_scores(probabilities: FloatArray) -> FloatArray:
    return ndtri(np.clip(probabilities, 2.0**-53, 1 - 2.0**-53))


def _product(scores: FloatArray, matrix: FloatArray) -> FloatArray:
    """Return `scores @ matrix.T`. BLAS would round a point differently in batches of other sizes."""
    total = np.zeros(scores.shape)
    for column, weights in zip(scores.T, matrix.T, strict=True):
        total += column[:, None] * weights
    return total


def _mixed(probabilities: FloatArray, matrix: FloatArray) -> FloatArray:
    return ndtr(_product(_normal_scores(probabilities), matrix))
