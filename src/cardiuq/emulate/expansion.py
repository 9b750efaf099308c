"""A polynomial chaos with known coefficients, and prediction from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.emulate.polynomials import Polynomials, factors, products
from cardiuq.gp.kernels import BLOCK, padded
from cardiuq.gp.model import spans
from cardiuq.gp.threads import one_thread


@dataclass(frozen=True, eq=False)
class Expansion:
    """The sum of `coefficients` (n_terms,) times `terms` (n_terms, n_inputs), the constant first.

    It comes with the fits that validate it: `refits` is (n_folds, n_terms), and run `i` had no part in
    `refits[fold[i]]`. The polynomials are orthonormal, so moments and Sobol indices are sums of squares.
    """

    polynomials: Polynomials
    terms: IntArray
    coefficients: FloatArray
    refits: FloatArray
    fold: IntArray

    @property
    def mean(self) -> float:
        return float(self.coefficients[0])

    @property
    def variance(self) -> float:
        return float(np.sum(self.coefficients[1:] ** 2))

    @property
    def degree(self) -> int:
        return int(self.terms.sum(axis=1).max())

    def __call__(self, x: FloatArray) -> FloatArray:
        return self.over_blocks(x, lambda values: self.coefficients @ values)

    def left_out(self, x: FloatArray) -> FloatArray:
        """Return the prediction of each run, at `x`, by the refit that did not see it."""
        return np.einsum("ij,ji->i", self.refits[self.fold], self.polynomials.basis(x, self.terms))

    @cached_property
    def _factors(self) -> IntArray:
        return factors(self.terms)

    @one_thread()
    def over_blocks(self, x: FloatArray, reduce: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Reduce the terms' values in whole blocks, so that a point's arithmetic is the same in any batch."""
        result, degree = np.empty(len(x) + BLOCK), int(self.terms.max())
        for first in range(0, len(x), 16 * BLOCK):
            points = x[first : first + 16 * BLOCK]
            table = self.polynomials.table(np.pad(points, ((0, -len(points) % BLOCK), (0, 0))), degree)
            for start in range(0, len(points), BLOCK):
                values = products(table[..., start : start + BLOCK], self._factors)
                result[first + start : first + start + BLOCK] = reduce(values)
        return result[: len(x)]


class ExpansionPredictor:
    """An expansion with the runs that validate it. It answers as a Gaussian process's `Posterior` does.

    The variance is s^2 (1 + h(x)), as in regression, where h is the leverage of the terms that most refits
    keep. s^2 comes from the refits' errors, so it includes those of truncation and of choosing the terms.
    """

    @one_thread()
    def __init__(self, x: FloatArray, y: FloatArray, expansion: Expansion) -> None:
        self.x, self.y, self.expansion = x, y, expansion
        values = expansion.polynomials.basis(x, expansion.terms)
        self._left_out = expansion.left_out(x)
        # With a single fit, no run shaped it.
        self._usual = np.flatnonzero(
            (expansion.refits != 0).mean(axis=0) > 0.5 if len(expansion.refits) > 1 else []
        )
        if len(self._usual) > 0.8 * len(x):  # A multiplied-out product, whose terms are far from free.
            largest = np.argsort(-np.abs(expansion.coefficients), kind="stable")
            self._usual = np.union1d(0, largest[: len(x) // 5])
        usual = values[self._usual]
        spread, axes = np.linalg.eigh(usual @ usual.T)
        self._whitening = (axes / np.sqrt(np.maximum(spread, 1e-14 * len(x)))).T
        self._inflation = 1 / np.maximum(1 - self._leverage(values), 1e-6)
        self._noise = max(float(np.mean((y - self._left_out) ** 2 / self._inflation)), 1e-280)
        effect = expansion.coefficients**2 @ (expansion.terms > 0) + 1e-300
        self._metric = (effect / effect.max()) ** 0.25 / spans(x)
        self.rows = self.reduced(x)

    def mean(self, x: FloatArray) -> FloatArray:
        return self.expansion(x)

    def variance(self, x: FloatArray) -> FloatArray:
        return self._noise * (1 + self.expansion.over_blocks(x, self._leverage))

    def variance_bound(self, x: FloatArray) -> FloatArray:
        return self.variance(x)

    def reduced(self, x: FloatArray) -> FloatArray:
        """Return points with the inputs stretched by how much they matter."""
        return padded(x * self._metric)

    def leave_one_out(self) -> tuple[FloatArray, FloatArray]:
        return self._left_out, self._noise * self._inflation

    def _leverage(self, values: FloatArray) -> FloatArray:
        whitened = self._whitening @ values[self._usual]
        return np.einsum("ij,ij->j", whitened, whitened)
