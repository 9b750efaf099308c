"""Fitting one wave's emulators."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cardiuq.calibrate.implausibility import Comparison
from cardiuq.calibrate.region import Region
from cardiuq.calibrate.wave import Wave
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.runs import Runs, concatenate
from cardiuq.core.seeds import stream
from cardiuq.emulate.emulator import Emulator, fit_emulator
from cardiuq.emulate.failure import fit_failure_model

_TRAINING_RUNS = (500, 2000)
"""Earlier runs top the training set up to the first number. It never exceeds the second."""


def fit_wave(region: Region, runs: Sequence[Runs], seed: int) -> Wave:
    """Return the next wave. `region` holds the earlier waves; `runs` has each wave's runs, the new ones last."""
    number, observations = len(region.waves) + 1, region.observations
    if len(runs) != number:
        raise ValueError(f"Wave {number} needs the runs of {number} waves, not {len(runs)}.")
    every = pooled(runs)
    x, values = region.space.to_scaled(every.points), observations.simulated(every)
    new = np.arange(len(every)) >= len(every) - len(runs[-1])
    inside = new | region.contains(every.points)
    truth = region.true_implausibility(every)
    rows = _training_rows(region, values, truth, inside, new, stream(seed, "training", number))
    witnesses = _witnesses(np.where(inside, truth, np.inf)[rows], region.settings.threshold)

    emulators = {}
    for j, name in enumerate(observations.outputs):
        value, variance = observations.value[j], observations.variance[j]
        emulator = fit_emulator(
            x[rows],
            values[rows, j],
            stream(seed, "emulator", number, name),
            kernel=region.settings.kernel,
            checked=inside[rows],
            focus=value,
            resolution=1e-3 * variance**0.5,
        )
        emulators[name] = _keeping(
            Comparison(emulator, value, variance, region.settings.threshold), witnesses
        )
    return Wave(
        region.space.names, emulators, fit_failure_model(x, ~every.ok, stream(seed, "failure", number))
    )


def pooled(runs: Sequence[Runs]) -> Runs:
    """Join the waves' runs, without their traces."""
    return concatenate([replace(part, traces={}) for part in runs])


def _training_rows(
    region: Region,
    values: FloatArray,
    truth: FloatArray,
    inside: BoolArray,
    new: BoolArray,
    rng: np.random.Generator,
) -> IntArray:
    """Choose the runs inside the region, and then those outside whose outputs are most like theirs.

    Near neighbours steady the emulator at the region's edge. Far ones would bring in cliffs and scales that no
    longer matter.
    """
    ok = truth < np.inf
    if not (inside & ok).any():
        return np.flatnonzero(inside & ok)
    low, high = values[inside & ok].min(axis=0), values[inside & ok].max(axis=0)
    beyond = np.maximum(low - values, values - high) / (high - low + np.sqrt(region.observations.variance))
    distance = np.where(ok, beyond.max(axis=1), np.inf)
    rank = np.where(inside & ok, -1.0 - new - rng.random(len(ok)), np.maximum(distance, 0))
    most = np.clip((inside & ok).sum(), *_TRAINING_RUNS)
    return np.sort(np.argsort(rank, kind="stable")[: min(most, (distance <= 2).sum())])


def _witnesses(truth: FloatArray, threshold: float) -> BoolArray:
    """Mark the runs that no emulator may rule out: the clearly acceptable, or else the best acceptable one."""
    return truth <= np.clip(truth.min(initial=np.inf), threshold * 2 / 3, threshold)


def _keeping(compare: Comparison, witnesses: BoolArray) -> Emulator:
    """Return the emulator, widened if it would rule out a run that the simulator has shown to match."""
    emulator = compare.emulator
    matched = witnesses & (np.abs(emulator.y - compare.value) <= compare.threshold * compare.variance**0.5)
    if not (emulator.usable and matched.any()):
        return emulator
    mean, variance = compare.mean(emulator.x[matched]), emulator.latent_variance(emulator.x[matched])
    for factor in 1.25 ** np.arange(60):
        if compare(mean, factor**2 * variance).max() <= compare.threshold:
            break
    return (
        emulator if factor == 1 else emulator.widened(factor, "It would have ruled out a run that matches.")
    )
