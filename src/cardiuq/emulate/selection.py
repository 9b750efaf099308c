"""Choosing the terms of a polynomial chaos by regression.

Terms join one at a time, each the one that most lowers the residual (orthogonal least squares), and the path
is cut where the corrected leave-one-out error is least (Chapelle, Vapnik and Bengio 2002). The best of many
candidates always looks good by chance, so each also pays the logarithm of its rank in an order of
plausibility.
"""

from dataclasses import dataclass

import numpy as np

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.errors import InputError
from cardiuq.emulate.polynomials import Polynomials, count_terms, distinct, factors, products, total_degree

_MOST_TERMS = 500
_MOST_CANDIDATES = 700
_MOST_PARTNERS = 20
_HIGHEST_DEGREE = 24
_PRICE = 1.25
_EXACT = 1e-22
"""A residual sum of squares below this share of the total is rounding error."""


@dataclass(frozen=True, eq=False)
class Path:
    """The `chosen` rows of a basis and their coefficients. `loss` is the penalised log of the error."""

    chosen: IntArray
    coefficients: FloatArray
    loss: float
    exact: bool = False


@dataclass(frozen=True, eq=False)
class Candidates:
    """`terms`, their `values` (n_terms, n_runs), and each one's `price`; with no prices, all are used."""

    terms: IntArray
    values: FloatArray
    price: FloatArray | None

    def fit(self, y: FloatArray, rows: IntArray | slice = slice(None)) -> Path:
        if self.price is None:
            return _least_squares(self.values[:, rows], y[rows])
        return _forward(np.ascontiguousarray(self.values[:, rows]), y[rows], self.price)


def dense_search(
    polynomials: Polynomials, x: FloatArray, y: FloatArray, degree: int | None
) -> tuple[Candidates, Path]:
    """Fit every term up to `degree` or, if that is None, up to the degree of least leave-one-out error."""
    n, n_inputs = x.shape
    require_runs_for_all_terms(n, n_inputs, degree)
    fits = []
    for each in [degree] if degree else range(1, _HIGHEST_DEGREE + 1):
        if _runs_for_all_terms(n_inputs, each) > n:
            break
        terms = total_degree(n_inputs, each)
        candidates = Candidates(terms, polynomials.basis(x, terms), None)
        fits.append((candidates, candidates.fit(y)))
        if fits[-1][1].exact or np.argmin([path.loss for _, path in fits]) < len(fits) - 3:
            break
    return min(fits, key=lambda fit: fit[1].loss)


def _runs_for_all_terms(n_inputs: int, degree: int) -> float:
    """Enough that each fold of the validation has runs to spare; none suffice for a basis too large."""
    terms = count_terms(n_inputs, degree)
    return terms * 5 // 4 + 2 if terms <= 3000 else np.inf


def require_runs_for_all_terms(n: int, n_inputs: int, degree: int | None) -> None:
    needed, terms = _runs_for_all_terms(n_inputs, degree or 1), count_terms(n_inputs, degree or 1)
    if n < needed:
        limit = "can fit 3,000" if needed == np.inf else f"needs {needed:,} successful runs, not {n:,}"
        raise InputError(
            f"Degree {degree or 1} in {n_inputs} inputs has {terms:,} terms, and least squares {limit}. "
            "Use the sparse fit, or a lower degree.",
            key=("chaos", "fit"),
        )


def sparse_search(
    polynomials: Polynomials, x: FloatArray, y: FloatArray, degree: int | None
) -> tuple[Candidates, Path]:
    """Raise the degree, up to `degree` if given, while the error falls, and return the best fit.

    The candidates are the lowest terms, the last fit's terms and their neighbours, and any other term that
    plainly correlates with its residual. So the full basis, which may have millions of terms, is never held.
    """
    (n, n_inputs), highest = x.shape, degree or _HIGHEST_DEGREE
    table = polynomials.table(x, highest)
    low = total_degree(n_inputs, _degree_within(n_inputs, _MOST_CANDIDATES // 2, highest))
    swept = _degree_within(n_inputs, min(200_000_000 // n, 10**7 // n_inputs) if degree else 4000, highest)
    powers = np.kron(np.arange(swept + 1, min(highest, 8) + 1)[:, None], np.eye(n_inputs, dtype=np.int64))
    rare = np.vstack([total_degree(n_inputs, swept), powers])
    best: tuple[Candidates, Path] | None = None
    kept, weight, residual = low[:1], np.ones(n_inputs), y - y.mean()
    limit, misses = min(2, highest), 0
    for _ in range(16):
        if misses or best is None or best[1].loss > n * np.log(0.05 * y.var() + 1e-300):
            partners = _with_each_input(kept[:_MOST_PARTNERS], highest)
            kept = np.vstack([kept, _striking(table, residual, distinct(np.vstack([rare, partners]))[0])])
        candidates = _candidates(table, kept, low, weight, limit)
        path = candidates.fit(y)
        misses = 0 if best is None or path.loss < best[1].loss - 0.03 * n else misses + 1
        if best is None or path.loss < best[1].loss:
            best = candidates, path
        if path.exact or misses == 2:
            break
        kept, squares = candidates.terms[path.chosen], path.coefficients**2
        residual = y - path.coefficients @ candidates.values[path.chosen]
        weight = squares[1:] @ (kept[1:] > 0) + np.mean(residual**2) / n
        limit = min(limit + 2 + limit // 6, highest)
    assert best is not None
    return best


def _degree_within(n_inputs: int, n_terms: int, highest: int) -> int:
    return max([k for k in range(1, highest + 1) if count_terms(n_inputs, k) <= n_terms], default=1)


def _candidates(
    table: FloatArray, kept: IntArray, low: IntArray, weight: FloatArray, limit: int
) -> Candidates:
    """Return the most plausible terms: of low degree, in few inputs, and in inputs of great `weight`."""
    n_inputs = kept.shape[1]
    rarity = np.log(weight.sum() / weight) / 2 + 0.5
    leading = np.eye(n_inputs, dtype=np.int64)[np.argsort(rarity, kind="stable")[:20]]
    # A function that is even in an input has no odd terms, so neighbours lie one or two degrees away.
    steps = np.vstack([leading, 2 * leading, -leading]).astype(np.int8)
    near = (kept.astype(np.int8)[:, None] + steps).reshape(-1, n_inputs)
    others = np.vstack([low.astype(np.int8), near[near.min(axis=1) >= 0]])
    terms, place = distinct(np.vstack([kept.astype(np.int8), others[others.sum(axis=1) <= limit]]))
    order = np.argsort((terms > 0) @ rarity + 0.7 * terms.sum(axis=1), kind="stable")
    needed = np.isin(order, place[: len(kept)]) | (terms[order].sum(axis=1) == 1)
    rank = np.flatnonzero(needed | (np.arange(len(order)) < _MOST_CANDIDATES + len(kept)))
    terms = terms[order[rank]].astype(np.int64)
    return Candidates(terms, products(table, factors(terms)), _PRICE * np.log1p(rank))


def _with_each_input(terms: IntArray, highest: int) -> IntArray:
    """Return the terms with any one degree raised by 1 or 2. An input may matter only beside another."""
    steps = np.kron([[1], [2]], np.eye(terms.shape[1], dtype=np.int64))
    raised = (terms[:, None] + steps).reshape(-1, terms.shape[1])
    return raised[raised.sum(axis=1) <= highest]


def _striking(table: FloatArray, residual: FloatArray, terms: IntArray) -> IntArray:
    """Return the terms that correlate with the residual too well to be chance."""
    scores, size = np.empty(len(terms)), max(100_000 // len(residual), 16)
    rows = factors(terms)
    for start in range(0, len(terms), size):
        values = products(table, rows[:, start : start + size])
        scores[start : start + size] = (values @ residual) ** 2 / (
            np.einsum("ij,ij->i", values, values) + 1e-300
        )
    order = np.argsort(-scores, kind="stable")[:50]
    return terms[order[scores[order] > (2 * np.log(len(terms)) + 8) * np.mean(residual**2)]]


def _loss(residual: FloatArray, leverage: FloatArray, size: int, trace: float, floor: float) -> float:
    """Return n log of the corrected leave-one-out error. `trace` is that of the inverse Gram matrix."""
    n, left_out = len(residual), residual / np.maximum(1 - leverage, 1e-12)
    return n * float(np.log((left_out @ left_out + floor) * (1 + trace) / (n - size)))


def _least_squares(values: FloatArray, y: FloatArray) -> Path:
    left, singular, right = np.linalg.svd(values.T, full_matrices=False)
    used = singular > 1e-12 * singular[0]
    left, singular, right = left[:, used], singular[used], right[used]
    projection, floor = left.T @ y, _EXACT * len(y) * y.var() + 1e-300
    residual = y - left @ projection
    loss = _loss(residual, (left**2).sum(axis=1), len(singular), (singular**-2).sum(), floor)
    return Path(
        np.arange(len(values)), projection / singular @ right, loss, bool(residual @ residual < floor)
    )


def _forward(values: FloatArray, y: FloatArray, price: FloatArray) -> Path:
    """Each step costs one product of the candidates with a vector, as their norms are updated, not found."""
    n = len(y)
    most = max(min(len(values), _MOST_TERMS, 2 * n // 3), 1)
    q, inverse = np.empty((most, n)), np.zeros((most, most))
    chosen, projection = np.zeros(most, dtype=np.int64), np.empty(most)
    norms, correlation = np.einsum("ij,ij->i", values, values), values @ y
    tiny, floor = 1e-8 * norms + 1e-300, _EXACT * n * y.var() + 1e-300
    residual, leverage = y.copy(), np.zeros(n)
    row, trace, paid, best, size, exact = 0, 0.0, 0.0, np.inf, 1, False
    for k in range(most):
        overlap = q[:k] @ values[row]
        column = values[row] - overlap @ q[:k]
        length = np.sqrt(column @ column)
        chosen[k], q[k] = row, column / length
        inverse[k, :k], inverse[k, k] = -(overlap @ inverse[:k, :k]) / length, 1 / length
        projection[k] = q[k] @ residual
        residual -= projection[k] * q[k]
        leverage += q[k] ** 2
        trace, paid, squares = trace + inverse[k] @ inverse[k], paid + price[row], residual @ residual
        loss = _loss(residual, leverage, k + 1, trace, floor) + paid
        if loss < best:
            best, size, exact = loss, k + 1, bool(squares < floor)
        if squares < floor or k + 1 - size > 5 + size // 8:
            break
        shared = values @ q[k]
        norms -= shared * shared
        correlation -= projection[k] * shared
        # Where a term is nearly a sum of the chosen ones on the runs, they say little about its coefficient.
        score = np.where(
            norms > tiny, (n / squares * correlation**2 - n) / np.maximum(norms, tiny) - price, -np.inf
        )
        row = int(score.argmax())
        if score[row] == -np.inf:
            break
    return Path(chosen[:size], projection[:size] @ inverse[:size, :size], best, exact)
