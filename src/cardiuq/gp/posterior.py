"""Prediction from a Gaussian process with known hyperparameters."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from cardiuq.core.arrays import FloatArray
from cardiuq.gp.kernels import BLOCK, SHAPES, add_weighted, correlate, padded, transform
from cardiuq.gp.model import Factors, Hyperparameters, Trend
from cardiuq.gp.threads import one_thread


class Posterior:
    """A Gaussian process conditioned on (n, n_inputs) `x` and (n,) `y`.

    Variances are those of a new run, so they include the nugget and the uncertainty in the trend.
    """

    @one_thread()
    def __init__(self, x: FloatArray, y: FloatArray, hyperparameters: Hyperparameters) -> None:
        self.x, self.y, self.hyperparameters = x, y, hyperparameters
        self._shape = SHAPES[hyperparameters.kernel]
        self._trend = Trend.of(x, hyperparameters.mean)
        self._metric = padded(hyperparameters.turning / hyperparameters.length_scales)
        self.rows = self.reduced(x)
        # Subtracting a level first keeps the digits of an output that varies little about a large value.
        self._level = 0.0 if hyperparameters.mean == "zero" else float(y.mean())
        correlation = self._correlation(self.rows, self.rows)
        factors = Factors.of(correlation, hyperparameters.nugget, self._trend(x), y - self._level)
        self.process_variance, self.log_likelihood = factors.variance, factors.log_likelihood
        self._weights = factors.solve(factors.residual)
        self._beta, self._q, self._t_inverse = factors.beta, factors.q, np.linalg.inv(factors.t)
        self._upper = factors.upper
        directions = np.linalg.solve(hyperparameters.turning, self._trend.directions)
        self._directions = padded(directions.T * hyperparameters.length_scales).T

    @one_thread()
    def mean(self, x: FloatArray) -> FloatArray:
        """Return the predictive mean, shape (n_points,). It costs O(n) for each point."""
        result, scratch = np.empty(len(x) + BLOCK), np.empty(BLOCK)
        slopes, intercept = self._directions @ self._beta, self._trend.offset @ self._beta
        for start, columns in self._blocks(x):
            total = np.dot(slopes, columns, out=result[start : start + BLOCK])
            add_weighted(self.rows, self._weights, columns, self._shape, scratch, total)
        return result[: len(x)] + (intercept + self._level)

    def variance(self, x: FloatArray) -> FloatArray:
        """Return the predictive variance, shape (n_points,). It costs O(n^2) for each point."""
        return self.process_variance * self._unexplained(x)

    def variance_bound(self, x: FloatArray) -> FloatArray:
        """Return an upper bound on `variance`, for a fraction of its cost.

        Leaving runs out can only raise the variance, so that of a few of them is a bound.
        """
        if self._coarse is None:
            return self.variance(x)
        return self.process_variance * (1.001 * self._coarse._unexplained(x) + 1e-9)  # room for rounding

    @one_thread()
    def covariance(self, x: FloatArray) -> FloatArray:
        """Return the predictive covariance, shape (n_points, n_points)."""
        rows = self.reduced(x)
        explained, trend = self._project(self._correlation(self.rows, rows), rows.T)
        unexplained = self._correlation(rows, rows) - explained @ explained.T + trend @ trend.T
        np.fill_diagonal(unexplained, np.maximum(unexplained.diagonal(), 0) + self.hyperparameters.nugget)
        return self.process_variance * unexplained

    def reduced(self, x: FloatArray) -> FloatArray:
        """Return points along the axes, in length scales, and padded. `rows` holds the runs in this form."""
        return transform(np.ascontiguousarray(x - self._trend.centre), self._metric)

    def leave_one_out(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and variance of each run as predicted from the others (Dubrule 1983)."""
        projected = self._precision_factor()
        precision = np.maximum(np.einsum("ij,ij->i", projected, projected), 1e-20)
        return self.y - self._weights / precision, self.process_variance / precision

    @one_thread()
    def leave_two_out(self) -> tuple[FloatArray, FloatArray]:
        """Return, at [i, j], the error and the variance in predicting run j from all but runs i and j."""
        projected = self._precision_factor()
        precision = projected @ projected.T
        own = np.maximum(precision.diagonal(), 1e-20)
        pull = precision / own[:, None]
        remaining = np.maximum(own - pull * precision, 1e-12 * own)
        return (self._weights - pull * self._weights[:, None]) / remaining, self.process_variance / remaining

    @one_thread()
    def _precision_factor(self) -> FloatArray:
        """Return F, where F F' is the inverse correlation matrix with the trend projected out."""
        inverse = lapack.dtrtri(self._upper)[0]
        return inverse - inverse @ self._q @ self._q.T

    @cached_property
    def _coarse(self) -> Posterior | None:
        n, size = len(self.x), max(len(self.x) // 5, 3 * len(self._beta), 32)
        if 2 * size > n:
            return None
        rows = np.linspace(0, n - 1, size).astype(int)
        coarse = Posterior(self.x[rows], self.y[rows], self.hyperparameters)
        return coarse if len(coarse._beta) == len(self._beta) else None

    @one_thread()
    def _unexplained(self, x: FloatArray) -> FloatArray:
        result, correlation = np.empty(len(x) + BLOCK), np.empty((len(self.x), BLOCK))
        for start, columns in self._blocks(x):
            correlate(self.rows, columns, self._shape, correlation)
            explained, trend = self._project(correlation, columns)
            result[start : start + BLOCK] = (
                1 - np.einsum("ij,ij->i", explained, explained) + np.einsum("ij,ij->i", trend, trend)
            )
        return np.maximum(result[: len(x)], 0) + self.hyperparameters.nugget

    def _project(self, correlation: FloatArray, columns: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return, a row for each point, the factors of what the runs explain and of what the trend adds."""
        explained = blas.dtrsm(1.0, self._upper, correlation.T, side=1, overwrite_b=True)
        basis = self._trend.offset + columns.T @ self._directions
        return explained, basis @ self._t_inverse - explained @ self._q

    def _correlation(self, rows: FloatArray, others: FloatArray) -> FloatArray:
        correlation = np.empty((len(rows), len(others)))
        correlate(rows, np.ascontiguousarray(others.T), self._shape, correlation)
        return correlation

    def _blocks(self, x: FloatArray) -> Iterator[tuple[int, FloatArray]]:
        """Yield whole blocks of columns, so that a point's arithmetic is the same in any batch."""
        for first in range(0, len(x), 16 * BLOCK):
            rows = self.reduced(x[first : first + 16 * BLOCK])
            for start in range(0, len(rows), BLOCK):
                columns = np.zeros((rows.shape[1], BLOCK))
                columns[:, : len(rows) - start] = rows[start : start + BLOCK].T
                yield first + start, columns
