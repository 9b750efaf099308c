"""A polynomial chaos that is a constant plus a product of one polynomial in each input.

Factors that multiply give every order of interaction at once, which takes more terms than a sparse fit can
find. The product has only a few coefficients for each input. They are fitted one input at a time, each with a
normal prior whose variance is learned too (MacKay's update), so that useless ones vanish.
"""

from dataclasses import dataclass

import numpy as np

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.emulate.polynomials import Polynomials

DEGREE = 12
_MOST_SWEEPS = 40
_MOST_TERMS = 2000


def better_product(
    polynomials: Polynomials, x: FloatArray, y: FloatArray, fold: IntArray, error: float
) -> tuple[IntArray, FloatArray] | None:
    """Return a product's terms and its refits without each fold, if they beat this mean square `error`."""
    table = polynomials.table(x, DEGREE)
    whole = Product.fit(table, y)
    if not np.mean((y - whole.at(table)) ** 2) < 0.7 * error:
        return None
    terms, parts = whole.largest_terms(), [fold != index for index in range(fold.max() + 1)]
    refits = np.array([Product.fit(table[..., rows], y[rows]).coefficients(terms) for rows in parts])
    left_out = np.einsum("ij,ji->i", refits[fold], polynomials.basis(x, terms))
    return (terms, refits) if np.mean((y - left_out) ** 2) < 0.8 * error else None


@dataclass(frozen=True, eq=False)
class Product:
    """`offset` plus the product of the inputs' `factors`, (n_inputs, DEGREE + 1) orthonormal coefficients."""

    offset: float
    factors: FloatArray

    @classmethod
    def fit(cls, table: FloatArray, y: FloatArray) -> Product:
        """`table` is `Polynomials.table` at the runs, and `y` should have a mean near 0."""
        size, n_inputs, n = table.shape
        # The product is taken to reach 0 at the end of the shorter tail.
        offset = min(y.min(), -1e-9) if np.mean(y**3) >= 0 else max(y.max(), 1e-9)
        target, factors, values = y / -offset + 1, np.eye(1, size).repeat(n_inputs, 0), np.ones((n_inputs, n))
        prior, noise = np.tile(0.3 / np.arange(1.0, size + 1) ** 3, (n_inputs, 1)), target.var() + 1e-20
        for _ in range(_MOST_SWEEPS):
            before = noise
            later, earlier = np.vstack([np.cumprod(values[:0:-1], axis=0)[::-1], np.ones(n)]), np.ones(n)
            for i in range(n_inputs):
                basis = table[:, i] * (earlier * later[i])
                prior[i, 0] = 1e3
                covariance = np.linalg.inv(basis @ basis.T / noise + np.diag(1 / prior[i]))
                factors[i] = covariance @ (basis @ target) / noise
                settled = np.maximum(1 - covariance.diagonal() / prior[i], 1e-9)
                prior[i] = factors[i] ** 2 / settled + 1e-3 * noise / n
                values[i] = factors[i] @ table[:, i]
                earlier *= values[i]
                noise = 1.2 * np.mean((target - factors[i] @ basis) ** 2) + 1e-12
            if abs(noise / before - 1) < 0.01:
                break
        factors[0] *= -offset
        return cls(offset, factors)

    def at(self, table: FloatArray) -> FloatArray:
        return self.offset + np.einsum("ik,kin->in", self.factors, table).prod(axis=0)

    def coefficients(self, terms: IntArray) -> FloatArray:
        """Return those of the multiplied-out product, for terms with the constant first."""
        coefficients = self.factors[np.arange(terms.shape[1]), terms].prod(axis=1)
        coefficients[0] += self.offset
        return coefficients

    def largest_terms(self) -> IntArray:
        """Return the constant, and then the terms of the largest coefficients."""
        terms, sizes = np.zeros((1, 0), dtype=np.int64), np.ones(1)
        for factor in np.abs(self.factors):
            sizes = np.outer(sizes, factor / (factor.max() or 1)).ravel()
            kept = np.argsort(-sizes, kind="stable")[: min(_MOST_TERMS, np.sum(sizes >= 1e-6))]
            terms, sizes = np.column_stack([terms[kept // len(factor)], kept % len(factor)]), sizes[kept]
        return np.vstack([np.zeros(terms.shape[1], dtype=np.int64), terms[terms.any(axis=1)]])
