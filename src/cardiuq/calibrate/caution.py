"""Widening an emulator for errors that validation cannot see.

What a wave rules out is lost for good, while what it leaves can be ruled out by the next. So doubt is settled
in favour of keeping points.
"""

from dataclasses import replace

import numpy as np

from cardiuq.calibrate.implausibility import Comparison
from cardiuq.core.arrays import FloatArray
from cardiuq.emulate.emulator import Emulator, has_long_tails

_MATCHES_TO_CHECK = 10
"""Where matches are rarer than this among the runs, they may well be the points with the rarest errors."""


def cautious(compare: Comparison, truth: FloatArray, *, early: bool) -> Emulator:
    """Return the emulator, widened as need be. `truth` is the true implausibility of its training runs."""
    check = compare.emulator.validation
    error, spread = np.std(check.simulated - check.loo_mean), check.simulated.std()
    if early and error > max(compare.variance**0.5, 0.1 * spread):
        reason = "The runs are still too sparse to show the output's detail."
        compare = replace(compare, emulator=compare.emulator.widened(1.5, reason))
    if error > 0.1 * compare.variance**0.5 and (truth <= compare.threshold).sum() < _MATCHES_TO_CHECK:
        reason = "Too few runs match to check it where it matters."
        compare = replace(compare, emulator=compare.emulator.widened(1.5, reason))
    if error > 0.01 * spread and _is_at_the_extreme(compare.emulator, compare.value):
        compare = replace(compare, emulator=_keeping_the_extreme(compare, share=0.3 if early else 0.15))
    return _keeping_matches(compare, truth)


def _is_at_the_extreme(emulator: Emulator, observed: float) -> bool:
    """Whether the observation lies beyond nearly all the runs, but is not plainly out of reach."""
    values = emulator.validation.simulated
    beyond = min((values < observed).sum(), (values > observed).sum()) < max(4, 0.03 * len(values))
    near = np.abs(values - observed).min() < 1.5 * np.ptp(values)
    return bool(beyond and (near or has_long_tails(emulator)))


def _keeping_the_extreme(compare: Comparison, share: float) -> Emulator:
    """Keep the most promising `share` of the region, so that the next wave can look closer.

    An extreme value may be met in narrow peaks or wells, which a Gaussian process rounds off.
    """
    emulator, check = compare.emulator, compare.emulator.validation
    latent_sd = check.widening * check.loo_sd / emulator.warp.stretch(check.loo_mean)
    factor = _least_factor(compare, emulator.warp.forward(check.loo_mean), latent_sd**2, share=share, most=30)
    return emulator.widened(factor, "Few runs have come near the observation.")


def _keeping_matches(compare: Comparison, truth: FloatArray) -> Emulator:
    """Keep the runs that clearly match or, if there are none, the best one that matches at all."""
    emulator, threshold = compare.emulator, compare.threshold
    witness = truth <= np.clip(truth.min(), threshold * 2 / 3, threshold)
    x = emulator.x[witness & (np.abs(emulator.y - compare.value) <= threshold * compare.variance**0.5)]
    if not len(x):
        return emulator
    factor = _least_factor(compare, compare.mean(x), emulator.latent_variance(x), share=1, most=1e6)
    return emulator.widened(factor, "It would have ruled out a run that matches.")


def _least_factor(
    compare: Comparison, mean: FloatArray, variance: FloatArray, *, share: float, most: float
) -> float:
    """Return the least widening, up to `most`, that keeps `share` of these latent predictions."""
    factor = 1.0
    while factor < most and np.mean(compare(mean, factor**2 * variance) <= compare.threshold) < share:
        factor = min(1.1 * factor, most)
    return factor
