"""Whether an output's runs can bear an analysis: constants, failures and poor emulators."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import chdtrc

from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.runs import OK
lazy from cardiuq.emulate.failure import fit_failure_model

CONSTANT, FAILED_RUNS, POOR_EMULATOR = "constant", "failed_runs", "poor_emulator"
MOST_UNEXPLAINED = 0.4
JUMPS = "The output jumps, so each side of the jump has its own emulator."
_MOST_FAILED_REGION = 0.02
_RARITY = 1e-3


@dataclass(frozen=True)
class Verdict:
    """`status` is `OK`, or says why the output has no results. `reason`, for the reader, may be empty."""

    status: str = OK
    reason: str = ""

    @property
    def ok(self) -> bool:
        return self.status == OK

    def then(self, later: Verdict) -> Verdict:
        return Verdict(later.status, f"{self.reason} {later.reason}".strip())


def is_constant(y: FloatArray) -> bool:
    """Whether finite values differ by rounding error at most."""
    spread = np.ptp(y)
    if spread <= max(1e-11 * np.abs(y).max(), 1e-150):
        return True
    # What is left of cancelling large numbers is a small multiple of their last bit.
    steps = np.ldexp(y, 12 - np.frexp(spread)[1])
    return bool(spread < 1e-9 and np.all(steps == np.round(steps)))


def failing_inputs(x: FloatArray, failed: BoolArray, rng: np.random.Generator) -> list[int] | None:
    """Return the inputs along which independent runs' failures cluster, or None if they seem to be random.

    The list is empty for a pattern that no single input shows.
    """

    if failed.sum() < 2 or failed.all():
        return None
    ranks = np.argsort(np.argsort(x, axis=0, kind="stable"), axis=0)
    features = np.polynomial.legendre.legvander(2 * (ranks + 0.5) / len(x) - 1, 2)[..., 1:] * np.sqrt([3, 5])
    scores = (
        (features[failed].sum(axis=0) ** 2).sum(axis=1) / (len(x) * failed.var()) * (np.ptp(x, axis=0) > 0)
    )
    order = np.argsort(-scores, kind="stable")
    named = order[chdtrc(2, scores[order]) < _RARITY / len(scores)].tolist()
    if named or chdtrc(2 * len(scores), scores.sum()) < _RARITY:
        return named
    return None if fit_failure_model(x[:2000], failed[:2000], rng) is None else []


def screen(
    names: Sequence[str], x: FloatArray, y: FloatArray, fewest: int, rng: np.random.Generator
) -> Verdict:
    """Judge independent runs for an analysis that needs the output to exist over the whole prior."""
    failed = ~np.isfinite(y)
    if not (verdict := enough(failed, fewest)).ok:
        return verdict
    if failed.mean() > _MOST_FAILED_REGION and (inputs := failing_inputs(x, failed, rng)) is not None:
        sides = [_side(names[i], x[:, i], failed) for i in inputs[:3]]
        where = f"mostly at {' and '.join(sides)}" if sides else "in a part of the inputs' range"
        return Verdict(
            FAILED_RUNS,
            f"{failed.mean():.1%} of the runs failed, {where}. The output does not exist there, so its "
            "variance cannot be shared among the inputs. Narrow the priors.",
        )
    if is_constant(y[~failed]):
        return Verdict(CONSTANT, "The output does not vary beyond rounding error, so it has no indices.")
    if failed.any():
        kind = "They show no pattern" if failed.mean() > _MOST_FAILED_REGION else "They are few"
        return Verdict(OK, f"{failed.mean():.1%} of the runs failed. {kind}, and the others stand for them.")
    return Verdict()


def enough(failed: BoolArray, fewest: int) -> Verdict:
    if (~failed).sum() >= fewest:
        return Verdict()
    return Verdict(
        FAILED_RUNS,
        f"Only {(~failed).sum()} of {len(failed)} runs gave this output, and {fewest} are needed. Narrow the "
        "priors, or add runs.",
    )


def judge_emulator(unexplained: float) -> Verdict:
    missed = f"The emulator misses {min(unexplained, 1):.0%} of the variance"
    if unexplained > MOST_UNEXPLAINED:
        return Verdict(POOR_EMULATOR, f"{missed}, too much to stand in. Add runs, or set `emulator: none`.")
    return Verdict(OK, f"{missed}, which widens the intervals." if unexplained > 0.05 else "")


def _side(name: str, column: FloatArray, failed: BoolArray) -> str:
    above = np.mean(column[failed] > np.median(column))
    return f"{'high' if above > 0.6 else 'low' if above < 0.4 else 'certain'} {name}"
