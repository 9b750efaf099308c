"""How an emulator's error varies from place to place.

A Gaussian process has one variance for the whole space, so it is too sure beside a kink or a jump and too
unsure elsewhere. A share of its variance is therefore multiplied by the mean square of the standardised
leave-one-out errors of nearby runs. They are weighted by distance^-4, measured in length scales, which adapts
to any density of runs.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.jit import jit
from cardiuq.gp.kernels import BLOCK, squared_distances
from cardiuq.gp.posterior import Posterior

LOCALITIES = (0.0, 0.6, 0.9)
"""The shares of the variance that may be local. Some always stays: a few errors can be small by chance."""
_TOUCHING = 1e-40


class Predictor(Protocol):
    """A Gaussian process or a polynomial chaos, fitted to `y` at `x`. `Posterior` describes the methods."""

    x: FloatArray
    y: FloatArray
    rows: FloatArray

    def mean(self, x: FloatArray) -> FloatArray: ...

    def variance(self, x: FloatArray) -> FloatArray: ...

    def variance_bound(self, x: FloatArray) -> FloatArray: ...

    def reduced(self, x: FloatArray) -> FloatArray: ...

    def leave_one_out(self) -> tuple[FloatArray, FloatArray]: ...


@dataclass(frozen=True, eq=False)
class LocalError:
    """The `squares` of the standardised leave-one-out errors of a process's runs."""

    posterior: Predictor
    squares: FloatArray

    @classmethod
    def of(cls, posterior: Predictor, floor: float) -> LocalError:
        mean, variance = posterior.leave_one_out()
        return cls(posterior, (posterior.y - mean) ** 2 / (variance + floor))

    def factor(self, x: FloatArray) -> FloatArray:
        """Return the local mean square, shape (n_points,)."""
        means = np.empty(len(x))
        _weighted_means(self.posterior.rows, self.squares, self.posterior.reduced(x), means)
        return means

    def from_others(self) -> FloatArray:
        """Return the factor at each run from the other runs' errors, taken as they are."""
        rows = self.posterior.rows
        columns, distances, means = np.ascontiguousarray(rows.T), np.empty(len(rows)), np.empty(len(rows))
        for index, row in enumerate(rows):
            squared_distances(row, columns, distances)
            distances[index] = np.inf
            weights = 1 / np.square(distances + _TOUCHING)
            means[index] = weights @ self.squares / weights.sum()
        return means


def left_out_factors(posterior: Posterior, floor: float) -> FloatArray:
    """Return the factor at each run, as it would be without that run.

    A surprising run also spoils the predictions of its neighbours. Their errors are found afresh without it,
    or it would seem to have been foreseen.
    """
    residuals, variance = posterior.leave_two_out()
    rows = posterior.rows
    weights = np.empty((len(rows), len(rows)))
    columns = np.ascontiguousarray(rows.T)
    for row, distances in zip(rows, weights, strict=True):
        squared_distances(row, columns, distances)
    weights = (weights + _TOUCHING) ** -2
    np.fill_diagonal(weights, 0)
    means = (weights * residuals**2 / (variance + floor)).sum(axis=1) / weights.sum(axis=1)
    return means


def blended(factor: FloatArray, locality: float) -> FloatArray:
    """Return the factor on the whole variance, when only the share `locality` of it takes `factor`."""
    return 1 - locality + locality * factor


@jit
def _weighted_means(runs: FloatArray, values: FloatArray, points: FloatArray, out: FloatArray) -> None:
    for start in range(0, len(points), BLOCK):
        columns = np.ascontiguousarray(points[start : start + BLOCK].T)
        count = columns.shape[1]
        distances, total, weights = np.empty(count), np.zeros(count), np.zeros(count)
        for i in range(len(runs)):
            squared_distances(runs[i], columns, distances)
            value = values[i]
            for j in range(count):
                weight = 1 / (distances[j] + _TOUCHING) ** 2
                total[j] += weight * value
                weights[j] += weight
        out[start : start + count] = total / weights
