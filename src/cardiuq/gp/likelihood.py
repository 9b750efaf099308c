"""Choosing hyperparameters by restricted maximum likelihood."""

from dataclasses import replace

import numpy as np
from scipy.linalg import blas, lapack
lazy from scipy.optimize import OptimizeResult, minimize

from cardiuq.core.arrays import FloatArray
from cardiuq.gp.kernels import SHAPES, Kernel, correlate_with_slope, padded
from cardiuq.gp.model import Factors, Hyperparameters, Mean, Trend, spans
from cardiuq.gp.threads import one_thread

LENGTH_BOUNDS = (5e-3, 1e4)
"""As multiples of each input's range."""


def nugget_bounds(n: int) -> tuple[float, float]:
    """Below the first, rounding could make the correlation matrix of `n` runs indefinite."""
    return max(n, 300) * float(np.finfo(float).eps), 1e2


def for_runs(hyperparameters: Hyperparameters, n: int) -> Hyperparameters:
    """Return hyperparameters that were found on fewer runs, with a nugget large enough for `n`."""
    return replace(hyperparameters, nugget=max(hyperparameters.nugget, nugget_bounds(n)[0]))


class Likelihood:
    """The restricted likelihood as a function of `theta`: the log length scales, then the log nugget."""

    def __init__(self, x: FloatArray, y: FloatArray, kernel: Kernel, mean: Mean) -> None:
        self._x, self._y, self._shape = x - x.mean(axis=0), y, SHAPES[kernel]
        self._basis = Trend.of(x, mean)(x)
        self._matrix, self._slope = np.zeros((2, len(x), len(x)))

    def value_and_gradient(self, theta: FloatArray) -> tuple[float, FloatArray]:
        """The gradient is tr((a a' / variance - P) dR) / 2, where P projects out the trend and a = P y."""
        factors = self._factorise(theta)
        value = factors.log_likelihood
        low_rank = factors.solve(np.column_stack([factors.q, factors.residual / np.sqrt(factors.variance)]))
        inverse = lapack.dpotri(factors.upper, overwrite_c=True)[0]
        weights = blas.dsyrk(1.0, low_rank, beta=-1.0, c=inverse, overwrite_c=True)
        by_nugget = np.exp(theta[-1]) * weights.trace() / 2
        weights *= self._slope.T
        np.fill_diagonal(weights, 0)
        # The sum of w_ij (x_i - x_j)^2, expanded so that no (n, n, n_inputs) array is needed.
        x = self._x / np.exp(theta[:-1])
        sums = blas.dsymm(1.0, weights, np.column_stack([x, np.ones(len(x))]))
        return value, np.append(sums[:, -1] @ x**2 - (x * sums[:, :-1]).sum(axis=0), by_nugget)

    def _factorise(self, theta: FloatArray) -> Factors:
        rows = padded(self._x / np.exp(theta[:-1]))
        correlate_with_slope(rows, np.ascontiguousarray(rows.T), self._shape, self._matrix, self._slope)
        return Factors.of(self._matrix, np.exp(theta[-1]), self._basis, self._y)


@one_thread()
def maximise_likelihood(
    x: FloatArray,
    y: FloatArray,
    *,
    kernel: Kernel = "matern52",
    mean: Mean = "linear",
    nugget: float | None = None,
    start: Hyperparameters | None = None,
) -> Hyperparameters:
    """Return the best hyperparameters for (n, n_inputs) `x` and (n,) `y`. A given `nugget` is held fixed.

    The search is deterministic, and is the same whatever the units of `x` and `y`. It keeps the axes of a
    `start`.
    """
    axes = None if start is None else start.axes
    x = x if axes is None else x @ axes
    width, n_inputs = spans(x), x.shape[1]
    centred = y if mean == "zero" else y - y.mean()
    likelihood = Likelihood(x / width, centred / (np.abs(centred).max() or 1.0), kernel, mean)
    bounds = np.log(
        [LENGTH_BOUNDS] * n_inputs + [nugget_bounds(len(x)) if nugget is None else (nugget, nugget)]
    )
    guesses = [
        np.log([length * n_inputs**0.5] * n_inputs + [noise])
        for length, noise in ((0.4, 1e-2), (1.0, 1e-5), (0.15, 1e-3))
    ]
    if start is not None:
        guesses = [np.log(np.append(start.length_scales / width, start.nugget))]
    active = None if start is None else start.reduced_to
    if active:
        bounds[active:-1] = np.log(LENGTH_BOUNDS[1])
    guesses = [np.clip(guess, *bounds.T) for guess in guesses]
    # Noise and fine detail explain the same data, so there is often a peak for each. Few runs give more.
    guesses = guesses[: 2 if len(x) > 100 else 3]
    _, theta = max((_climb(likelihood, guess, bounds) for guess in guesses), key=lambda peak: peak[0])
    nugget = nugget or float(np.exp(theta[-1]))
    return Hyperparameters(kernel, mean, np.exp(theta[:-1]) * width, nugget, axes, active)


def _climb(likelihood: Likelihood, guess: FloatArray, bounds: FloatArray) -> tuple[float, FloatArray]:
    # L-BFGS-B's first step is the whole gradient. Scaled like this, it stays near the guess.
    steepness = max(float(np.abs(likelihood.value_and_gradient(guess)[1]).max()), 1.0)
    heights: list[float] = []

    def cost(theta: FloatArray) -> tuple[float, FloatArray]:
        value, gradient = likelihood.value_and_gradient(theta)
        return -value / steepness, -gradient / steepness

    def stop_when_level(intermediate_result: OptimizeResult) -> None:
        heights.append(-intermediate_result.fun * steepness)
        if len(heights) > 4 and heights[-1] - heights[-5] < 0.02:
            raise StopIteration

    options = {"maxiter": 150, "maxcor": 30, "maxls": 8, "ftol": 0.0, "gtol": 5e-3 / steepness}
    peak = minimize(
        cost, guess, jac=True, method="L-BFGS-B", bounds=bounds, callback=stop_when_level, options=options
    )
    return -peak.fun * steepness, peak.x
