"""The surface that parts two kinds of run, by Bayesian logistic regression on a quadratic.

A linear fit first shows which inputs matter. They set the prior of the quadratic's coefficients, whose
posterior is taken to be normal (Laplace's method). That is crude for runs that separate cleanly, so its
spread is then scaled to suit the runs that were left out of each of ten refits.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_ndtr, ndtr

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.emulate.polynomials import Polynomials, total_degree
from cardiuq.gp.threads import one_thread

_MOST_BENT_INPUTS = 14
_BENDS = (0.15, 1.0)
"""The sizes tried for the quadratic part, as shares of the linear part."""
_FOLDS = 10


@dataclass(frozen=True, eq=False)
class Boundary:
    """Points lie beyond it where the `terms` times `coefficients` sum to more than 0.

    `spread` (n_terms, n_terms) times a standard normal vector is the coefficients' error. `left_out` is each
    run's chance of lying beyond, as predicted without it.
    """

    polynomials: Polynomials
    terms: IntArray
    coefficients: FloatArray
    spread: FloatArray
    left_out: FloatArray

    @classmethod
    @one_thread()
    def fit(cls, x: FloatArray, beyond: BoolArray) -> Boundary:
        polynomials, fold, fits = Polynomials.spanning(x), np.arange(len(x)) % _FOLDS, []
        scales, sign = np.geomspace(0.2, 20, 41), np.where(beyond, 1, -1)
        for bend in _BENDS:
            scores = np.empty(len(x))
            for rows in fold == np.unique(fold)[:, None]:
                scores[rows] = cls._laplace(polynomials, x[~rows], beyond[~rows], bend).score(x[rows])
            likelihoods = log_ndtr(sign * scores / scales[:, None]).sum(axis=1)
            fits.append((likelihoods.max(), bend, scales[likelihoods.argmax()], scores))
        _, bend, scale, scores = max(fits, key=lambda fit: fit[0])
        whole = cls._laplace(polynomials, x, beyond, bend)
        return replace(whole, spread=scale * whole.spread, left_out=ndtr(scores / scale))

    @classmethod
    def _laplace(cls, polynomials: Polynomials, x: FloatArray, beyond: BoolArray, bend: float) -> Boundary:
        d = x.shape[1]
        linear = np.eye(d + 1, d, -1, dtype=np.int64)
        slopes, spread = logistic(polynomials.basis(x, linear).T, beyond, np.r_[1e4, np.full(d, 10.0)])
        squares = (slopes**2 + (spread**2).sum(axis=1))[1:]
        weight, bent = np.sqrt(squares / squares.sum()), np.argsort(-squares)[:_MOST_BENT_INPUTS]
        pairs = total_degree(len(bent), 2)[len(bent) + 1 :] @ linear[1:][bent]
        shares = [np.prod(weight**each, axis=1) for each in (linear[1:], pairs)]
        prior = 4 * squares.sum() * np.r_[shares[0] / shares[0].sum(), bend**2 * shares[1] / shares[1].sum()]
        terms = np.vstack([linear, pairs])
        found = logistic(polynomials.basis(x, terms).T, beyond, np.r_[1e4, prior])
        return cls(polynomials, terms, *found, np.empty(0))

    def score(self, x: FloatArray) -> FloatArray:
        """Return how far beyond each point lies, in standard deviations of the boundary's place."""
        both = self.levels(x, np.column_stack([self.coefficients, self.spread]))
        return both[:, 0] / np.linalg.norm(both[:, 1:], axis=1)

    def chance(self, x: FloatArray) -> FloatArray:
        return ndtr(self.score(x))

    @one_thread()
    def levels(self, x: FloatArray, coefficients: FloatArray) -> FloatArray:
        """Return the quadratic, (n, k), for each of (n_terms, k) sets of coefficients."""
        blocks = np.array_split(x, len(x) // 1024 + 1)
        return np.vstack([self.polynomials.basis(block, self.terms).T @ coefficients for block in blocks])

    def draws(self, n: int, rng: np.random.Generator) -> FloatArray:
        """Return (n_terms, n) coefficients of other boundaries that suit the runs, in mirrored pairs."""
        errors = self.spread @ rng.standard_normal((len(self.spread), n // 2))
        return self.coefficients[:, None] + np.hstack([errors, -errors])


def logistic(
    basis: FloatArray, target: FloatArray | BoolArray, prior: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the likeliest coefficients, given their `prior` variances, and a root of their covariance."""
    coefficients = np.zeros(basis.shape[1])
    for _ in range(100):
        chance = expit(basis @ coefficients)
        curvature = basis.T * (chance * (1 - chance)) @ basis + np.diag(1 / prior)
        step = np.linalg.solve(curvature, basis.T @ (target - chance) - coefficients / prior)
        change = np.abs(basis @ step).max()
        coefficients += step / max(change / 20, 1)
        if change < 0.01:
            break
    return coefficients, np.linalg.inv(np.linalg.cholesky(curvature)).T
