"""Least squares on monomials, with the number of terms chosen by the data."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from cardiuq.core.arrays import FloatArray, IntArray

_MOST_TERMS = 400


@cache
def _recipe(n_inputs: int, degree: int) -> list[tuple[IntArray, IntArray]]:
    """For each degree above 1, which monomial of the degree below and which input make each monomial."""
    recipe = []
    below: dict[tuple[int, ...], int] = {(index,): index for index in range(n_inputs)}
    for order in range(2, degree + 1):
        terms = sorted(combinations_with_replacement(range(n_inputs), order), key=lambda term: term[::-1])
        recipe.append(
            (np.array([below[term[:-1]] for term in terms]), np.array([term[-1] for term in terms]))
        )
        below = {term: index for index, term in enumerate(terms)}
    return recipe


def monomials(x: FloatArray, degree: int) -> FloatArray:
    """Return (n_terms, n_points), by degree; within a degree, those of the first inputs come first."""
    columns = np.ascontiguousarray(x.T)
    blocks = [np.ones((1, len(x))), columns]
    for below, last in _recipe(x.shape[1], degree):
        blocks.append(blocks[-1][below] * columns[last])
    return np.concatenate(blocks)


def whitening(x: FloatArray) -> FloatArray:
    """Return the matrix that gives uncorrelated coordinates of variance 1, from the widest axis down."""
    _, singular, axes = np.linalg.svd(x - x.mean(axis=0), full_matrices=len(x) < x.shape[1])
    spread = np.pad(singular, (0, x.shape[1] - len(singular))) / np.sqrt(len(x))
    return axes.T / np.maximum(spread, 1e-9 * spread[0] + 1e-14)


@dataclass(frozen=True, eq=False)
class Regression:
    """A polynomial for each output. `variance` is that of its errors at points that it did not see."""

    centre: FloatArray
    axes: FloatArray
    degree: int
    coefficients: FloatArray
    variance: FloatArray

    @classmethod
    def of(cls, x: FloatArray, y: FloatArray) -> Regression:
        centre, axes = x.mean(axis=0), whitening(x)
        most = min(_MOST_TERMS, len(x) // 2)
        degrees = [1, *[degree for degree in range(2, 5) if comb(x.shape[1] + degree, degree) <= most][-2:]]
        terms, fits = monomials((x - centre) @ axes, degrees[-1]), []
        seen, unseen = terms[:, len(x) // 6 :], terms[:, : len(x) // 6]
        level, gram = y.mean(axis=0), seen @ seen.T
        gram[np.diag_indices_from(gram)] = gram.diagonal() * (1 + 1e-10) + 1e-10
        cross = seen @ (y[len(x) // 6 :] - level)
        for degree in degrees:
            count = comb(x.shape[1] + degree, degree)
            coefficients = cho_solve(cho_factor(gram[:count, :count]), cross[:count])
            coefficients[0] += level
            errors = np.abs(unseen[:count].T @ coefficients - y[: len(x) // 6])
            # The mean absolute error is little moved by a few points beyond a cliff.
            fits.append(cls(centre, axes, degree, coefficients, np.pi / 2 * errors.mean(axis=0) ** 2))
        floor = 1e-10 * y.var(axis=0) + 1e-300
        return min(fits, key=lambda fit: np.log(fit.variance + floor).mean() + 0.05 * fit.degree)

    def __call__(self, x: FloatArray) -> FloatArray:
        return monomials((x - self.centre) @ self.axes, self.degree).T @ self.coefficients
