"""Checks of an emulator against runs that it did not see, and the widening that they ask for."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import lapack, solve_triangular

from cardiuq.core.arrays import FloatArray

VALID, WIDENED, LEFT_OUT, UNTESTED = "valid", "widened", "left_out", "untested"
MOST_WIDENING = 10.0


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The diagnostics of Bastos and O'Hagan (2009) for runs that had no part in the fit.

    `errors` are standardised one by one. `pivoted_errors` are decorrelated by a pivoted Cholesky factor:
    large early ones point to the variance, large late ones to the length scales. Their sum of squares is the
    Mahalanobis distance, and `p_value` is the chance of one as large from a valid emulator.
    """

    errors: FloatArray
    pivoted_errors: FloatArray
    p_value: float

    @classmethod
    def of(cls, residuals: FloatArray, covariance: FloatArray, freedom: int) -> HeldOut:
        """`freedom` is the number of training runs less the number of trend coefficients."""
        factor, order, rank, _ = lapack.dpstrf(covariance, lower=True)
        pivoted = solve_triangular(factor[:rank, :rank], residuals[order[:rank] - 1], lower=True)
        p_value = special.fdtrc(rank, freedom, np.mean(pivoted**2))
        return cls(residuals / np.sqrt(covariance.diagonal()), pivoted, float(p_value))

    @property
    def mahalanobis(self) -> float:
        return float(np.sum(self.pivoted_errors**2))


@dataclass(frozen=True, eq=False)
class Validation:
    """How an emulator fared. `widening` multiplies its standard deviation; `reason` is a sentence or empty.

    The `loo_` arrays predict each checked run from all the others, before widening.
    """

    verdict: str
    reason: str
    widening: float
    simulated: FloatArray
    loo_mean: FloatArray
    loo_sd: FloatArray
    loo_errors: FloatArray
    held_out: HeldOut

    @classmethod
    def untested(cls, reason: str) -> Validation:
        nothing = np.empty(0)
        return cls(
            LEFT_OUT, reason, 1.0, nothing, nothing, nothing, nothing, HeldOut(nothing, nothing, np.nan)
        )

    @property
    def coverage(self) -> float:
        """The share of leave-one-out errors inside the 95% interval, before widening."""
        return float(np.mean(np.abs(self.loo_errors) <= 1.96)) if len(self.loo_errors) else np.nan

    @property
    def unexplained(self) -> float:
        """The mean square leave-one-out error, as a share of the output's variance."""
        if not len(self.simulated) or not self.simulated.var():
            return np.nan
        return float(np.mean((self.simulated - self.loo_mean) ** 2) / self.simulated.var())


def judge(
    loo_errors: FloatArray, held_out_errors: FloatArray, p_value: float, rarity: float
) -> tuple[str, str, float]:
    """Return the verdict, its reason, and the least widening that passes every check.

    Standardised errors should be of normal size on average, and a tail no heavier than a normal one as far
    out as the probability `rarity`. Only overconfidence counts: it is what excludes good points.
    """
    # One wild error would inflate a root mean square, and it is the tail's business.
    largest, spread = float(np.abs(loo_errors).max()), float(np.abs(loo_errors).mean() / np.sqrt(2 / np.pi))
    asked = [
        (spread, f"Leave-one-out errors were {spread:.2g} times the predicted size."),
        (
            _tail_excess(loo_errors, rarity),
            f"Leave-one-out errors had a heavy tail, reaching {largest:.2g} standard deviations.",
        ),
    ]
    if p_value < 0.05:
        spread = _root_mean_square(held_out_errors)
        asked.append((spread, f"Errors on held-out runs were {spread:.2g} times the predicted size."))
    widening, reason = max(asked)
    if widening < 1.05:
        return VALID, "", 1.0
    return (WIDENED if widening <= MOST_WIDENING else LEFT_OUT), reason, widening


def _root_mean_square(errors: FloatArray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def _tail_excess(errors: FloatArray, rarity: float) -> float:
    """Return the error that a share `rarity` exceeds, over what it would be for normal errors.

    Unless ten errors lie beyond it, both come from an exponential tail fitted to the largest tenth. The
    largest error alone would understate it: a few runs seldom land on the worst of a cliff.
    """
    if rarity * len(errors) >= 10:
        return float(np.quantile(np.abs(errors), 1 - rarity) / -special.ndtri(rarity / 2))
    count = min(max(len(errors) // 10, 4), 60)
    share, tail = count / len(errors), np.sort(np.abs(errors))[-count - 1 :]
    reach = np.log(share / rarity)
    rare = tail[0] + np.mean(tail[1:] - tail[0]) * reach
    if rarity * len(errors) < 1:
        rare = max(rare, tail[-1])
    edge = -special.ndtri(share / 2)
    mean_excess = np.exp(-(edge**2) / 2) * np.sqrt(2 / np.pi) / share - edge
    return float(rare / (edge + mean_excess * reach))
