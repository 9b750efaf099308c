"""Orthonormal polynomials of independent inputs, and sets of their products.

A *term* is a row of degrees, one for each input; `terms` is (n_terms, n_inputs), with the constant first.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
lazy import chaospy
lazy from scipy.special import roots_legendre

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.priors import LogNormal, LogUniform, Normal, Uniform
from cardiuq.core.space import ParameterSpace
from cardiuq.gp.model import spans

MOST_DEGREE = 30


@dataclass(frozen=True, eq=False)
class Polynomials:
    """Each input's three-term recurrence, as two (n_inputs, MOST_DEGREE + 1) arrays:

    width[k + 1] p[k + 1](x) = (x - centre[k]) p[k](x) - width[k] p[k - 1](x),   p[0] = 1

    `normals` is (n_inputs, 4): the mean, standard deviation and bounds of each normal input, else NaN. If
    `flat`, those inputs are first replaced by their probabilities.
    """

    centre: FloatArray
    width: FloatArray
    normals: FloatArray
    flat: bool = False

    @classmethod
    def of(cls, space: ParameterSpace) -> Polynomials:
        """Return those of the priors, in the space's scaled coordinates, where each is uniform or normal."""
        probabilities = np.array([0.25, 0.75])
        ends = space.to_scaled(space.quantiles(np.outer(probabilities, np.ones(len(space)))))
        centres, widths, normals = [], [], []
        for prior, (low, high) in zip(space.priors.values(), ends.T, strict=True):
            standard = _standardised(prior)
            first, last = standard.quantile(probabilities)
            (centre, width), stretch = _recurrence(standard), (high - low) / (last - first)
            centres.append(low + stretch * (centre - first))
            widths.append(stretch * width)
            origin = low - stretch * first
            if isinstance(standard, Normal):
                normals.append([origin, stretch, *(origin + stretch * np.array(standard.bounds))])
            else:
                normals.append([np.nan] * 4)
        return cls(np.array(centres), np.array(widths), np.array(normals))

    @classmethod
    def spanning(cls, x: FloatArray) -> Polynomials:
        """Return Legendre's on the box around (n, n_inputs) points, whose distribution is not known."""
        centre, width = _recurrence(Uniform(-1, 1))
        middle, half = (x.min(axis=0) + x.max(axis=0))[:, None] / 2, spans(x)[:, None] / 2
        return cls(middle + half * centre, half * width, np.full((x.shape[1], 4), np.nan))

    def variants(self) -> list[Polynomials]:
        """Return these and, if some inputs are normal, Legendre's polynomials of their probabilities.

        Both are orthonormal. The second are bounded, so a kink does not make them swing wildly in the tails.
        """
        normal = np.isfinite(self.normals[:, :1])
        if self.flat or not normal.any():
            return [self]
        centre, width = _recurrence(Uniform(-1, 1))
        centre, width = (
            np.where(normal, (1 + centre) / 2, self.centre),
            np.where(normal, width / 2, self.width),
        )
        return [self, Polynomials(centre, width, self.normals, flat=True)]

    def table(self, x: FloatArray, degree: int) -> FloatArray:
        """Return every input's polynomials at (n, n_inputs) points, shape (degree + 1, n_inputs, n)."""
        table, columns = np.ones((degree + 1, *x.T.shape)), x.T.copy()
        for index in np.flatnonzero(np.isfinite(self.normals[:, 0])) if self.flat else ():
            columns[index] = Normal(*self.normals[index]).cdf(columns[index])
        for k in range(degree):
            following = (columns - self.centre[:, k, None]) * table[k]
            if k:
                following -= self.width[:, k, None] * table[k - 1]
            table[k + 1] = following / self.width[:, k + 1, None]
        return table

    def basis(self, x: FloatArray, terms: IntArray) -> FloatArray:
        """Return the terms' values, shape (n_terms, n)."""
        return products(self.table(x, int(terms.max())), factors(terms))

    def gauss(self, index: int, points: int) -> tuple[FloatArray, FloatArray]:
        """Return the nodes and weights of one input's Gauss rule."""
        recurrence = np.array([self.centre[index, :points], self.width[index, :points] ** 2])
        nodes, weights = chaospy.coefficients_to_quadrature(recurrence)
        return np.ravel(nodes), np.ravel(weights)


def factors(terms: IntArray) -> IntArray:
    """Return the rows of a flattened table to multiply, (most factors, n_terms). Row 0 holds ones."""
    term, column = np.nonzero(terms)
    slot = np.arange(len(term)) - np.searchsorted(term, term)
    rows = np.zeros((slot.max(initial=0) + 1, len(terms)), dtype=np.int64)
    rows[slot, term] = terms[term, column].astype(np.int64) * terms.shape[1] + column
    return rows


def products(table: FloatArray, rows: IntArray) -> FloatArray:
    """Return the values, (n_terms, n), of the terms whose `factors` are `rows`."""
    flat = table.reshape(table.shape[0] * table.shape[1], -1)
    values = flat[rows[0]]
    for more in rows[1:]:
        some = np.flatnonzero(more)
        if 2 * len(some) > len(more):
            values *= flat[more]
        else:
            values[some] *= flat[more[some]]
    return values


def count_terms(n_inputs: int, degree: int) -> int:
    return math.comb(n_inputs + degree, degree)


def total_degree(n_inputs: int, degree: int) -> IntArray:
    """Return every term whose degrees sum to at most `degree`, lowest first."""
    chosen = np.array(list(combinations_with_replacement(range(n_inputs + 1), degree)), dtype=np.int64)
    terms = np.zeros((len(chosen), n_inputs + 1), dtype=np.int8)
    for column in chosen.T:
        terms[np.arange(len(terms)), column] += 1
    return terms[:, 1:].astype(np.int64)


def distinct(terms: IntArray) -> tuple[IntArray, IntArray]:
    """Return the different terms, with the constant first, and the place of each given one among them."""
    keys = np.ascontiguousarray(terms, dtype=np.uint8).view(f"V{terms.shape[1]}").ravel()
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return terms[first], place


def _standardised(prior: object) -> Uniform | Normal:
    if isinstance(prior, LogUniform | LogNormal):
        prior = prior.of_logarithm
    if isinstance(prior, Uniform):
        return Uniform(-1, 1)
    if not isinstance(prior, Normal):
        raise TypeError(f"Polynomial chaos knows the four built-in priors, not {prior!r}.")
    # Beyond 37 standard deviations a bound removes nothing that a float can hold.
    low, high = ((bound - prior.mean) / prior.sd for bound in prior.bounds)
    return Normal(0, 1, low if low > -37 else None, high if high < 37 else None)


@cache
def _recurrence(prior: Uniform | Normal) -> tuple[FloatArray, FloatArray]:
    if isinstance(prior, Normal) and (prior.low, prior.high) != (None, None):
        return _truncated_recurrence(prior)
    distribution = chaospy.Uniform(-1, 1) if isinstance(prior, Uniform) else chaospy.Normal(0, 1)
    centre, square = distribution.ttr(np.arange(MOST_DEGREE + 1))
    return centre, np.sqrt(np.append(1, square[1:]))


def _truncated_recurrence(prior: Normal) -> tuple[FloatArray, FloatArray]:
    """Stieltjes's procedure on values at nodes. chaospy's, on monomials, loses all digits by degree 20."""
    peak = float(np.clip(0, *prior.bounds))
    reach = math.hypot(peak, 19)
    low, high = np.clip(prior.bounds, -reach, reach)
    nodes, weights = roots_legendre(300)
    nodes = low + (high - low) * (nodes + 1) / 2
    current = np.sqrt(weights * np.exp((peak**2 - nodes**2) / 2))
    before, current = np.zeros(len(nodes)), current / np.linalg.norm(current)
    centre, width = np.zeros(MOST_DEGREE + 1), np.ones(MOST_DEGREE + 2)
    for k in range(MOST_DEGREE + 1):
        centre[k] = nodes @ current**2
        following = (nodes - centre[k]) * current - width[k] * before
        width[k + 1] = np.linalg.norm(following)
        before, current = current, following / width[k + 1]
    return centre, width[:-1]
