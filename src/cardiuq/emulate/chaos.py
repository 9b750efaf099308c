"""Fitting and validating a polynomial chaos by regression."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.emulate.emulator import (
    FEWEST_RUNS,
    Emulator,
    Merit,
    accuracy,
    has_long_tails,
    latent_floor,
    left_out,
    log_density,
    require_finite,
    with_rounding,
)
from cardiuq.emulate.expansion import Expansion, ExpansionPredictor
from cardiuq.emulate.kinds import Kind, Options
from cardiuq.emulate.local import LOCALITIES, LocalError, blended
from cardiuq.emulate.polynomials import Polynomials
from cardiuq.emulate.product import better_product
from cardiuq.emulate.selection import dense_search, sparse_search
from cardiuq.emulate.validation import HeldOut, Validation, judge
from cardiuq.emulate.warp import Warp, candidate_warps
from cardiuq.gp.threads import one_thread

FOLDS = 10


def folds(n: int, rng: np.random.Generator) -> IntArray:
    return rng.permutation(n) % FOLDS


@one_thread()
def fit_expansion(
    polynomials: Polynomials,
    x: FloatArray,
    y: FloatArray,
    fold: IntArray,
    *,
    sparse: bool = True,
    degree: int | None = None,
) -> Expansion:
    """Fit every term up to `degree` or, if `sparse`, the useful ones; with no degree, choose that too.

    Leave-one-out errors flatter terms that were chosen on the same runs, so the choice is made afresh without
    each fold. A sparse expansion is the mean of those refits, which is more accurate than any one choice.
    """
    level, size = y.mean(), np.ptp(y) or 1.0
    standard = (y - level) / size
    candidates, path = (sparse_search if sparse else dense_search)(polynomials, x, standard, degree)
    terms, refits = candidates.terms, np.zeros((fold.max() + 1, len(candidates.terms)))
    for index, row in enumerate(refits):
        refit = candidates.fit(standard, np.flatnonzero(fold != index))
        row[refit.chosen] = refit.coefficients
    if sparse and degree is None and not path.exact:
        error = np.mean((standard - np.einsum("ij,ji->i", refits[fold], candidates.values)) ** 2)
        terms, refits = better_product(polynomials, x, standard, fold, error) or (terms, refits)
    fits = size * np.vstack([refits.mean(axis=0) if sparse else path.coefficients, refits])
    fits[:, 0] += level
    used = fits.any(axis=0) | (np.arange(fits.shape[1]) == 0)
    return Expansion(polynomials, terms[used], fits[0, used], fits[1:, used], fold)


@one_thread()
def fit_chaos(
    x: FloatArray,
    y: FloatArray,
    rng: np.random.Generator,
    *,
    polynomials: Polynomials | None = None,
    sparse: bool = True,
    degree: int | None = None,
    checked: BoolArray | None = None,
    focus: float | None = None,
    resolution: float = 0.0,
    rarity: float = 0.05,
    merit: Merit | None = None,
) -> Emulator:
    """Fit, validate and, if need be, widen a polynomial chaos. The last five are as for `fit_emulator`.

    `polynomials` should be those of the inputs' distribution, if moments are to be read off the coefficients.
    By default they are Legendre's on the box around `x`.
    """
    require_finite(x, y)
    checked = np.ones(len(y), dtype=bool) if checked is None else checked
    if checked.sum() < FEWEST_RUNS:
        return left_out(x, y, checked)
    fold, merit = folds(len(y), rng), merit or log_density
    bases = (polynomials or Polynomials.spanning(x)).variants()

    def fit(warp: Warp) -> Emulator:
        expansions = [
            fit_expansion(each, x, warp.forward(y), fold, sparse=sparse, degree=degree) for each in bases
        ]
        own, *flat = (validated(x, y, each, warp, checked, resolution, rarity) for each in expansions)
        # Runs cannot show the error of unbounded polynomials beyond them, so those must be clearly better.
        return flat[0] if flat and accuracy(own) < accuracy(flat[0]) + 0.5 else own

    best = fit(Warp())
    if has_long_tails(best):
        for warped in map(fit, candidate_warps(y, float(np.median(y)) if focus is None else focus)):
            best = warped if merit(warped) > merit(best) + 0.1 else best
    return best


def validated(
    x: FloatArray,
    y: FloatArray,
    expansion: Expansion,
    warp: Warp,
    checked: BoolArray,
    resolution: float = 0.0,
    rarity: float = 0.05,
) -> Emulator:
    """Return the emulator that an expansion's refits justify. Up to 100 runs of a fold are held out."""
    latent, floor = warp.forward(y), latent_floor(y, warp, with_rounding(resolution, y))
    predictor = ExpansionPredictor(x, latent, expansion)
    (mean, variance), factors = predictor.leave_one_out(), LocalError.of(predictor, floor).from_others()
    held = np.flatnonzero(checked & (expansion.fold == expansion.fold[checked][0]))[:100]
    held_out = HeldOut.of((latent - mean)[held], np.diag(variance[held] + floor), len(y) - 1)
    predicted, emulators = warp.inverse(mean[checked]), []
    for locality in LOCALITIES:
        sd = np.sqrt(blended(factors, locality) * variance + floor)
        errors = ((latent - mean) / sd)[checked]
        validation = Validation(
            # Every run is held out of one refit, so the single fold is no further evidence.
            *judge(errors, errors, 1.0, rarity),
            simulated=y[checked],
            loo_mean=predicted,
            loo_sd=sd[checked] * warp.stretch(predicted),
            loo_errors=errors,
            held_out=held_out,
        )
        emulators.append(Emulator(x, y, expansion, warp, floor, locality, validation))
    return max(emulators, key=log_density)


def _fit_kind(
    x: FloatArray, y: FloatArray, rng: np.random.Generator, options: Options, **checks: Any
) -> Emulator:
    return fit_chaos(
        x, y, rng, polynomials=options.polynomials, sparse=options.sparse, degree=options.degree, **checks
    )


def _to_variables(model: Expansion) -> dict[str, Any]:
    return {
        "degree": (("term", "parameter"), model.terms),
        "coefficient": ("term", model.coefficients),
        "refit_coefficient": (("refit", "term"), model.refits),
        "fold": ("training", model.fold),
        "recurrence_centre": (("parameter", "order"), model.polynomials.centre),
        "recurrence_width": (("parameter", "order"), model.polynomials.width),
        "normal": (("parameter", "normal_field"), model.polynomials.normals),
        "flat": int(model.polynomials.flat),
    }


def _from_variables(stored: Mapping[str, Any]) -> Expansion:
    return Expansion(
        Polynomials(
            stored["recurrence_centre"], stored["recurrence_width"], stored["normal"], bool(stored["flat"])
        ),
        stored["degree"].astype(np.int64),
        stored["coefficient"],
        stored["refit_coefficient"],
        stored["fold"].astype(np.int64),
    )


KIND = Kind("Polynomial chaos", Expansion, _fit_kind, ExpansionPredictor, _to_variables, _from_variables)
