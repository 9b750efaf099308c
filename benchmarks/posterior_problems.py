"""Calibration problems whose posterior and evidence are known from mathematics or quadrature."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from cardiuq.calibrate.bayes.forward import LogLikelihood
from cardiuq.core.observations import Observations
from cardiuq.core.priors import LogUniform, Normal, Uniform
from cardiuq.core.space import ParameterSpace


@dataclass(frozen=True)
class Problem:
    """The true posterior's `mean` and `sd`, and the `share` of it where the first parameter is positive."""

    model: object
    space: ParameterSpace
    observations: Observations | None
    mean: np.ndarray
    sd: np.ndarray
    log_evidence: float
    share: float | None = None

    def errors(self, draws):
        """Return the worst error of a mean, in sds, and the worst relative error of an sd."""
        draws = draws[:, : len(self.mean)]
        return np.abs((draws.mean(0) - self.mean) / self.sd).max(), np.abs(draws.std(0) / self.sd - 1).max()


def alike(d, prior):
    return ParameterSpace({f"x{k}": prior for k in range(d)})


def observed(value, sd):
    return Observations([f"y{j}" for j in range(len(value))], value, sd)


def linear(d, m, noise=0.3, seed=0):
    """Random slopes and normal priors."""
    rng = np.random.default_rng(seed)
    centre, width = rng.normal(size=d), np.exp(rng.normal(size=d))
    slopes, sd = rng.normal(size=(m, d)) / width, noise * np.exp(rng.normal(0, 0.5, m))
    value = slopes @ rng.normal(centre, width) + rng.normal(0, sd)
    covariance = np.linalg.inv(np.diag(width**-2.0) + slopes.T / sd**2 @ slopes)
    mean = covariance @ (centre / width**2 + slopes.T @ (value / sd**2))
    evidence = multivariate_normal(slopes @ centre, slopes * width**2 @ slopes.T + np.diag(sd**2)).logpdf(
        value
    )
    space = ParameterSpace({f"x{k}": Normal(centre[k], width[k]) for k in range(d)})
    return Problem(
        lambda x: x @ slopes.T, space, observed(value, sd), mean, covariance.diagonal() ** 0.5, evidence
    )


def modes(d, weights, widths, seed=0):
    """Separate round peaks in a box. Only the first lies where the first parameter is positive."""
    weights, widths = np.array(weights), np.array(widths)
    centres = np.random.default_rng(seed).uniform(-3, 3, (len(weights), d))
    centres[:, 0] = np.where(np.arange(len(weights)), -2.5, 2.5)

    def log_likelihood(x):
        squares = ((x[:, None] - centres) ** 2).sum(axis=2) / widths**2
        return logsumexp(np.log(weights) - squares / 2 - d * np.log(widths * np.sqrt(2 * np.pi)), axis=1)

    mean = weights @ centres
    sd = np.sqrt(weights @ (centres**2 + widths[:, None] ** 2) - mean**2)
    space = alike(d, Uniform(-5, 5))
    return Problem(LogLikelihood(log_likelihood), space, None, mean, sd, -d * np.log(10), weights[0])


def pairs(function, priors, value, sd, copies=1):
    """Independent copies of a problem in two parameters, which quadrature solves."""
    plane, u = ParameterSpace(dict(zip("ab", priors, strict=True))), (np.arange(700) + 0.5) / 700
    grid = plane.quantiles(np.stack(np.meshgrid(u, u), axis=2).reshape(-1, 2))
    errors = (np.column_stack(function(*grid.T)) - value) / sd
    weights = np.exp(-(errors**2).sum(axis=1) / 2) / np.prod(np.sqrt(2 * np.pi) * np.array(sd))
    mean = np.average(grid, 0, weights)
    spread = np.average((grid - mean) ** 2, 0, weights) ** 0.5
    return Problem(
        lambda x: np.column_stack([y for k in range(copies) for y in function(x[:, 2 * k], x[:, 2 * k + 1])]),
        ParameterSpace({f"x{k}": priors[k % 2] for k in range(2 * copies)}),
        observed(np.tile(value, copies), np.tile(sd, copies)),
        np.tile(mean, copies),
        np.tile(spread, copies),
        copies * np.log(weights.mean()),
        np.average(grid[:, 0] > 0, 0, weights),
    )


def banana(copies=1):
    return pairs(lambda a, b: [b - a**2, a], [Uniform(-3, 3), Uniform(-1, 6)], [0, 0.3], [0.05, 1], copies)


def ring(copies=1):
    return pairs(lambda a, b: [np.hypot(a, b)], [Uniform(-2, 2), Uniform(-0.5, 2)], [1.2], [0.02], copies)


def mirrored(copies=1):
    """Each copy doubles the modes, whose weights the prior makes unequal."""
    return pairs(lambda a, b: [a**2, a * b], [Normal(0.4, 1), Normal(0, 1)], [1, 0.5], [0.06, 0.1], copies)


def saturating(copies=1):
    """A Michaelis-Menten curve seen below its knee: a ridge that ends at the prior's bounds."""
    doses, priors = (0.1, 0.2, 0.4), [LogUniform(0.1, 10)] * 2
    return pairs(lambda a, b: [a * u / (b + u) for u in doses], priors, [0.1, 0.19, 0.35], [0.01] * 3, copies)


PROBLEMS = {
    "linear, 3": lambda: linear(3, 5),
    "linear, 12, with 4 observations": lambda: linear(12, 4, 0.05),
    "linear, 30": lambda: linear(30, 40),
    "two modes, 2": lambda: modes(2, [0.3, 0.7], [0.1, 0.1]),
    "light mode, 5": lambda: modes(5, [0.05, 0.95], [0.2, 0.2]),
    "narrow mode, 4": lambda: modes(4, [0.5, 0.5], [0.04, 0.4]),
    "three unequal modes, 10": lambda: modes(10, [0.2, 0.5, 0.3], [0.15, 0.3, 0.2]),
    "eight modes, 6": lambda: mirrored(3),
    "banana, 2": banana,
    "bananas, 10": lambda: banana(5),
    "arc, 2": ring,
    "arcs, 6": lambda: ring(3),
    "ridges, 12": lambda: saturating(6),
}
