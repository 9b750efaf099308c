"""Sobol indices from the values of a function on Saltelli's design.

With a and b independent points, let p_i = f(a) - f(a with input i from b) and q_i = f(b with i from a) -
f(b). Then the variance due to input i alone is E[p_i q_i] / 2, that which involves it is E[p_i^2 + q_i^2] /
4, and that due to i and j together is -E[p_i q_j]. Only differences enter, so the errors of small indices are
small, and no first-order index exceeds its total (Azzini, Mara and Rosati 2021).
"""

from dataclasses import dataclass

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.sensitivity.analysis import Estimate, group_sizes, student

LEVELS = (np.arange(20) + 0.5) / 20
"""The prior probabilities at which main effects are given."""


@dataclass(frozen=True, eq=False)
class Indices:
    """`first` and `total` are (n_inputs,), and `second` is (n_inputs, n_inputs) with NaN on the diagonal."""

    first: Estimate
    total: Estimate
    second: Estimate
    mean: float
    variance: float
    unexplained: float = np.nan

    @classmethod
    def undefined(cls, n: int, mean: float = np.nan, unexplained: float = np.nan) -> Indices:
        return cls(
            Estimate.undefined(n), Estimate.undefined(n), Estimate.undefined(n, n), mean, np.nan, unexplained
        )


def width(n_inputs: int) -> int:
    """Return the runs that each base point takes."""
    return 2 * n_inputs + 2


def _differences(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    from_b, from_a = np.split(values[:, 2:], 2, axis=1)
    return values[:, :1] - from_b, from_a - values[:, 1:2]


def sampled_indices(values: FloatArray) -> Indices:
    """Return the indices, not yet held to [0, 1], of (n, 2 d + 2) values in groups. NaN is a missing value.

    The intervals come from leaving out each group in turn, since the groups are independent.
    """
    values = np.where(np.isfinite(values), values, np.nan)
    sums, counts = np.stack(
        [_sums(part) for part in np.split(values, np.cumsum(group_sizes(len(values)))[:-1])], 1
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.concatenate(
            [sums.sum(0)[None] / counts.sum(0), (sums.sum(0) - sums) / (counts.sum(0) - counts)]
        )
        variance = means[:, 0].mean(axis=1)
        shares = np.concatenate(
            [means[:, 1:3] / means[:, :1], means[:, 3:] / variance[:, None, None]], axis=1
        )
    freedom = len(sums) - 1
    found = Estimate.around(shares[0], student(freedom) * np.sqrt(freedom) * shares[1:].std(axis=0) + 1e-12)
    return Indices(found[0], found[1], without_diagonal(found[2:]), float(np.nanmean(values)), variance[0])


def _sums(values: FloatArray) -> FloatArray:
    """Return sums and their counts. The rows are the variance, first-order parts, total parts, then pairs."""
    p, q = _differences(values)
    known, gap = np.isfinite(p + q), values[:, :1] - values[:, 1:2]
    single = np.where(known, [(gap**2 + (gap - p - q) ** 2) / 4, p * q / 2, (p**2 + q**2) / 4], 0).sum(axis=1)
    pairs = -np.einsum("ni,nj->ij", np.nan_to_num(p), np.nan_to_num(q))
    both = np.einsum("ni,nj->ij", 1.0 * np.isfinite(p), 1.0 * np.isfinite(q))
    return np.array(
        [np.vstack([single, pairs + pairs.T]), np.vstack([[known.sum(axis=0)] * 3, both + both.T])]
    )


def without_diagonal(pairs: Estimate) -> Estimate:
    return Estimate(*np.where(np.eye(len(pairs.value)), np.nan, [pairs.value, pairs.low, pairs.high]))


def sampled_main_effects(values: FloatArray, base: FloatArray) -> Estimate:
    """Return the mean output, (n_inputs, n_levels), in the interval about each level. `base` is (n, 2 d).

    Given input i of a, the mean of p_i and of q_i is its main effect less the overall mean; likewise -p_i for
    b.
    """
    p, q = _differences(np.where(np.isfinite(values), values, np.nan))
    change, rows = np.vstack([p + q, -p - q]) / 2, []
    for column, unit in zip(change.T, np.vstack(np.split(base, 2, axis=1)).T, strict=True):
        known = np.isfinite(column)
        level = np.minimum(unit[known] * len(LEVELS), len(LEVELS) - 1).astype(int)
        count, total, squares = (np.bincount(level, column[known] ** k, len(LEVELS)) for k in range(3))
        count = np.where(count > 1, count, np.nan)
        error = np.maximum(squares - total**2 / count, 0) / count / (count - 1)
        error += np.nanvar(values) / len(column)
        rows.append(
            Estimate.around(
                np.nanmean(values) + total / count, student(count.astype(float) - 1) * np.sqrt(error)
            )
        )
    return Estimate.stacked(rows)
