"""Measures that need few runs and no emulator: regression, rank correlation and Morris's effects."""

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.sensitivity.analysis import Estimate, student

REGRESSION = ("regression", "rank_correlation", "partial_rank_correlation")
MORRIS = ("mu", "mu_star", "sigma")


def regression_coefficients(x: FloatArray, y: FloatArray) -> tuple[dict[str, Estimate], float]:
    """Return each of `REGRESSION`, and the R^2 of the linear fit, for independent finite runs.

    The intervals come from leaving out each of up to 50 blocks of runs, so they assume no model of the
    errors.
    """
    blocks = np.array_split(np.column_stack([x, y]), min(len(y), 50))
    ranks = _ranks(np.vstack(blocks))
    rank_blocks = np.array_split(ranks, len(blocks))
    linear, ranked = _correlations(blocks), _correlations(rank_blocks)
    slopes = (np.linalg.pinv(linear[:, :-1, :-1], hermitian=True) @ linear[:, :-1, -1:])[..., 0]
    # The ridge keeps an output whose ranks are exactly an input's from making the matrix singular.
    precision = np.linalg.inv(ranked + 1e-12 * np.eye(ranked.shape[1]))
    diagonal = np.einsum("kii->ki", precision)
    partial = -precision[:, :-1, -1] / np.sqrt(diagonal[:, :-1] * diagonal[:, -1:])
    found = [
        _jackknifed(slopes),
        _jackknifed(ranked[:, :-1, -1]).clipped(-1, 1),
        _jackknifed(partial).clipped(-1, 1),
    ]
    return dict(zip(REGRESSION, found, strict=True)), float(slopes[0] @ linear[0, :-1, -1])


def _ranks(columns: FloatArray) -> FloatArray:
    """Tied values share their mean rank."""
    ordered = np.sort(columns, axis=0)
    pairs = zip(ordered.T, columns.T, strict=True)
    return np.column_stack([(np.searchsorted(o, c) + np.searchsorted(o, c, "right")) / 2 for o, c in pairs])


def _correlations(blocks: list[FloatArray]) -> FloatArray:
    """Return the columns' correlation matrix, and then that without each block."""
    whole = np.vstack(blocks)
    centre, spread = whole.mean(axis=0), whole.std(axis=0)
    rows = [np.column_stack([np.ones(len(block)), (block - centre) / spread]) for block in blocks]
    each = np.array([np.zeros((whole.shape[1] + 1,) * 2), *(block.T @ block for block in rows)])
    sums = each.sum(axis=0) - each
    covariance = sums[:, 1:, 1:] - sums[:, 1:, :1] * sums[:, :1, 1:] / sums[:, :1, :1]
    sd = np.sqrt(np.maximum(np.einsum("kii->ki", covariance), 1e-9))
    return covariance / sd[:, :, None] / sd[:, None, :]


def _jackknifed(values: FloatArray) -> Estimate:
    freedom = len(values) - 2
    return Estimate.around(values[0], student(freedom) * np.sqrt(freedom) * values[1:].std(axis=0))


def elementary_effects(unit: FloatArray, y: FloatArray) -> FloatArray:
    """Return each trajectory's change in output per unit of each input's probability, (r, n_inputs)."""
    d = unit.shape[1]
    steps = np.diff(unit.reshape(-1, d + 1, d), axis=1)
    when = np.abs(steps).argmax(axis=1)
    changes = np.diff(np.where(np.isfinite(y), y, np.nan).reshape(-1, d + 1), axis=1)
    return np.take_along_axis(changes, when, axis=1) / steps.sum(axis=1)


def morris_measures(effects: FloatArray) -> dict[str, Estimate]:
    """Return each of `MORRIS`: the effects' mean, mean size and standard deviation. NaN is a gap."""
    count = np.isfinite(effects).sum(axis=0)

    def mean(values: FloatArray) -> Estimate:
        reach = student(count - 1) * np.nanstd(values, axis=0, ddof=1) / np.sqrt(count)
        return Estimate.around(np.nanmean(values, axis=0), reach)

    variance = mean((effects - np.nanmean(effects, axis=0)) ** 2 * count / (count - 1)).clipped(0, np.inf)
    sigma = Estimate(*np.sqrt([variance.value, variance.low, variance.high]))
    return dict(zip(MORRIS, [mean(effects), mean(np.abs(effects)).clipped(0, np.inf), sigma], strict=True))
