"""Finding a jump among runs, and emulating across it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.emulate.chaos import fit_expansion, folds
from cardiuq.emulate.emulator import FEWEST_RUNS, Emulator, latent_floor, log_density, with_rounding
from cardiuq.emulate.jump import Jump, mixture
from cardiuq.emulate.polynomials import Polynomials
from cardiuq.emulate.validation import HeldOut, Validation, judge
from cardiuq.emulate.warp import Warp
from cardiuq.gp.threads import one_thread

_LEAST_GAP = 0.12
"""In standard deviations of the output."""
_GOOD_ENOUGH = 0.003
"""No jump is sought where a smooth emulator misses only this share of the variance."""
_MOST_SPLITS = 3
_MOST_RUNS = 5000


def splits(values: FloatArray) -> list[BoolArray]:
    """Return the ways in which wide gaps in the columns of (n, m) values part the runs, the clearest first.

    A jump in one output is often a change of behaviour that others share, where no gap shows it.
    """
    found = []
    for column in values.T[np.isfinite(values).all(axis=0)]:
        ordered = np.sort(column)
        gaps = np.diff(ordered[FEWEST_RUNS - 1 : 1 - FEWEST_RUNS])
        if len(gaps) and gaps.max() > _LEAST_GAP * column.std() + 1e-9 * np.abs(column).max():
            found.append((gaps.max() / column.std(), column > ordered[FEWEST_RUNS - 1 + gaps.argmax()]))
    return list({beyond.tobytes(): beyond for _, beyond in sorted(found, key=lambda one: -one[0])}.values())


@one_thread()
def across_jump(
    smooth: Emulator,
    fit: Callable[[FloatArray, FloatArray], Emulator],
    rng: np.random.Generator,
    others: Sequence[BoolArray] = (),
) -> Emulator:
    """Return an emulator with a jump, if that predicts unseen runs better than the `smooth` one.

    `fit` makes each side's emulator from its x and y. The runs are parted at a gap in their values, or in one
    of the `others` ways. If only some runs checked the smooth emulator, they must be its first.
    """
    x, y, check = smooth.x, smooth.y, smooth.validation
    ways = list({way.tobytes(): way for way in [*splits(y[:, None]), *others[:_MOST_SPLITS]]}.values())
    if not (ways and check.unexplained > _GOOD_ENOUGH and len(y) <= _MOST_RUNS):
        return smooth
    before = np.abs(check.simulated - check.loo_mean)
    errors = [np.mean(_errors_within(x, y, way, rng)[: len(before)] ** 2) for way in ways]
    if min(errors) > 0.7 * np.mean(before**2):
        return smooth
    beyond = ways[np.argmin(errors)]
    sides = fit(x[~beyond], y[~beyond]), fit(x[beyond], y[beyond])
    parted = _validated(smooth, Jump(x, beyond, sides))
    after = np.abs(check.simulated - parted.validation.loo_mean)
    # The few runs nearest the jump rule the mean square, and make it too noisy to decide alone.
    return parted if after.mean() < 0.8 * before.mean() and after @ after < 1.3 * before @ before else smooth


def _errors_within(x: FloatArray, y: FloatArray, beyond: BoolArray, rng: np.random.Generator) -> FloatArray:
    """Return the errors, on unseen runs, of a quick fit to each side."""
    errors, polynomials = np.empty(len(y)), Polynomials.spanning(x)
    for rows in (beyond, ~beyond):
        quick = fit_expansion(polynomials, x[rows], y[rows], folds(int(rows.sum()), rng), degree=3)
        errors[rows] = y[rows] - quick.left_out(x[rows])
    return errors


def _validated(smooth: Emulator, jump: Jump) -> Emulator:
    y, floor = smooth.validation.simulated, latent_floor(smooth.y, Warp(), with_rounding(0, smooth.y))
    mean, variance = (each[: len(y)] for each in mixture(jump.boundary.left_out, *jump.left_out))
    sd = np.sqrt(variance + floor)
    errors, held = (y - mean) / sd, slice(min(len(y) // 5, 100))
    held_out = HeldOut.of((y - mean)[held], np.diag(sd[held] ** 2), len(y) - 1)
    validation = Validation(*judge(errors, errors, 1.0, 0.05), y, mean, sd, errors, held_out)
    emulator = Emulator(smooth.x, smooth.y, jump, Warp(), floor, 0.0, validation)
    scores = {emulator.kind: (validation.unexplained, log_density(emulator))}
    return replace(emulator, candidates={**smooth.candidates, **scores})
