"""The mean and variance of a Gaussian process's output under normal inputs (Oakley and O'Hagan 2002, 2004).

With a squared-exponential kernel and a linear trend, every integral is that of a normal density.
"""

from dataclasses import dataclass, replace

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.gp.model import Factors, Hyperparameters, Trend
from cardiuq.gp.threads import one_thread

_LEAST_NUGGET = 1e-9
"""A smaller nugget leaves no digits in the variance, a quadratic form in the inverse correlation matrix."""


@dataclass(frozen=True)
class Moments:
    """The output's expected `mean` and `variance`, and the emulator's standard deviation of that mean."""

    mean: float
    mean_sd: float
    variance: float


@one_thread()
def normal_moments(
    x: FloatArray, y: FloatArray, hyperparameters: Hyperparameters, mean: FloatArray, covariance: FloatArray
) -> Moments:
    """Return the moments for inputs of this `mean` and `covariance`, given runs `y` at (n, n_inputs) `x`."""
    if hyperparameters.kernel != "squared_exponential":
        raise ValueError("Only the squared-exponential kernel has these moments in closed form.")
    noise = hyperparameters.nugget
    hyperparameters = replace(hyperparameters, nugget=max(noise, _LEAST_NUGGET))
    # In these coordinates the kernel is exp(-|u - v|^2 / 2), and the inputs are independent with variances s.
    metric = hyperparameters.turning / hyperparameters.length_scales
    s, axes = np.linalg.eigh(metric.T @ covariance @ metric)
    u = (x - mean) @ metric @ axes
    trend, level = Trend.of(x, hyperparameters.mean), 0.0 if hyperparameters.mean == "zero" else y.mean()
    correlation = np.exp(-_pairs(u, np.ones(len(s)), np.ones(len(s))) / 2)
    factors = Factors.of(correlation, hyperparameters.nugget, trend(x), y - level)

    # Means and covariances, over the inputs, of the correlations k with the runs and the trend's basis h.
    k_mean = np.exp(-(np.log1p(s).sum() + u**2 @ (1 / (1 + s))) / 2)
    excess = np.log1p(s**2 / (1 + 2 * s)).sum() - _pairs(u, s**2 / (1 + s) / (1 + 2 * s), s / (1 + 2 * s))
    kk = np.outer(k_mean, k_mean) * np.expm1(np.minimum(excess / 2, 700))
    h_mean = trend(mean[None])[0]
    kh = k_mean[:, None] * (u / (1 + s)) @ (metric @ axes).T @ covariance @ trend.directions
    hh = trend.directions.T @ covariance @ trend.directions
    spread, centre = np.block([[kk, kh], [kh.T, hh]]), np.append(k_mean, h_mean)

    # The posterior covariance is variance * (kernel - |explained' (k, h)|^2 + |unsure' (k, h)|^2).
    inverse = factors.solve(np.eye(len(x)))
    explained = np.vstack([inverse, np.zeros((len(h_mean), len(x)))])
    unsure = np.vstack([-inverse @ factors.q, np.linalg.inv(factors.t)])
    weights, overall = (
        np.append(factors.solve(factors.residual), factors.beta),
        np.exp(-np.log1p(2 * s).sum() / 2),
    )
    of_mean = overall - np.sum((centre @ explained) ** 2) + np.sum((centre @ unsure) ** 2)
    unknown = 1 - overall - np.sum(explained * (spread @ explained)) + np.sum(unsure * (spread @ unsure))
    return Moments(
        float(level + centre @ weights),
        float(np.sqrt(factors.variance * max(of_mean, 0))),
        float(weights @ spread @ weights + factors.variance * (max(unknown, 0) + noise)),
    )


def _pairs(u: FloatArray, own: FloatArray, cross: FloatArray) -> FloatArray:
    """Return the sum over inputs of own (u_i^2 + u_j^2) - 2 cross u_i u_j, for each two rows i and j."""
    squares = u**2 @ own
    return squares[:, None] + squares - 2 * (u * cross) @ u.T
