"""Fitting one wave's emulators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from cardiuq.calibrate.caution import cautious
from cardiuq.calibrate.implausibility import Comparison
from cardiuq.calibrate.region import Region
from cardiuq.calibrate.scatter import Scatter
from cardiuq.calibrate.wave import Wave
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.observations import Observations
from cardiuq.core.parallel import shared_map
from cardiuq.core.runs import Runs, concatenate
from cardiuq.core.seeds import stream
from cardiuq.emulate.choice import fit_best
from cardiuq.emulate.emulator import FEWEST_RUNS, Emulator, has_long_tails
from cardiuq.emulate.failure import fit_failure_model

_MOST_TRAINING_RUNS = 1000
_NEAR = 1.5
"""A run within this many thresholds of the observations is never set aside as too far from them."""
_RUNS_TO_FIND_EVERY_PART = 50


def fit_wave(region: Region, runs: Sequence[Runs], seed: int) -> Wave:
    """Return the next wave. `region` holds the earlier waves; `runs` has each wave's runs, newest last."""
    number, outputs = len(region.waves) + 1, region.observations.outputs
    if len(runs) != number:
        raise ValueError(f"Wave {number} needs the runs of {number} waves, not {len(runs)}.")
    every = pooled(runs)
    new = np.arange(len(every)) >= len(every) - len(runs[-1])
    evidence = _Evidence(
        region,
        region.space.to_scaled(every.points),
        region.observations.simulated(every),
        region.observations.scatter(every),
        region.true_implausibility(every),
        new | region.contains(every.points),
        new,
        seed,
    )

    def for_each(function: Callable[[str], Any]) -> dict[str, Any]:
        return dict(zip(outputs, shared_map(function, outputs), strict=True))

    emulators = for_each(partial(evidence.emulate, usable=every.ok))
    cliffs = for_each(lambda name: evidence.beyond_cliff(name, emulators[name]))
    beyond = np.any(list(cliffs.values()), axis=0)
    if beyond.any():
        emulators = for_each(partial(evidence.emulate, usable=every.ok & ~beyond))
    far = every.ok & ~evidence.near_runs(emulators, every.ok & ~beyond)
    if (far & ~beyond).any():
        closer = for_each(partial(evidence.emulate, usable=every.ok & ~far))
        if 1.5 * _blur(closer, region.observations) < _blur(emulators, region.observations):
            emulators, beyond = closer, far
    # Outside the region, a run may be far from the observation for reasons that are no cliff.
    rows = evidence.inside | ~beyond
    failure = fit_failure_model(evidence.x[rows], (~every.ok | beyond)[rows], stream(seed, "failure", number))
    jumping = tuple(name for name in outputs if cliffs[name].any())
    return Wave(region.space.names, emulators, failure, jumping, evidence.scatter)


def pooled(runs: Sequence[Runs]) -> Runs:
    """Join the waves' runs, without their traces."""
    return concatenate([replace(part, traces={}) for part in runs])


@dataclass(frozen=True, eq=False)
class _Evidence:
    """All runs so far: scaled points, observed outputs, true implausibility, and where and when they lie."""

    region: Region
    x: FloatArray
    values: FloatArray
    scatters: FloatArray
    truth: FloatArray
    inside: BoolArray
    new: BoolArray
    seed: int

    @property
    def early(self) -> bool:
        return len(self.region.waves) < 2

    @cached_property
    def scatter(self) -> dict[str, Scatter]:
        ok = self.truth < np.inf
        return {
            name: Scatter.of(self.values[ok, j], self.scatters[ok, j], self.inside[ok], early=self.early)
            for j, name in enumerate(self.region.observations.outputs)
            if self.scatters[ok].any()
        }

    def emulate(self, name: str, usable: BoolArray) -> Emulator:
        observations, settings = self.region.observations, self.region.settings
        rows, j = self._training_rows(usable), observations.outputs.index(name)
        value, variance = observations.value[j], observations.variance[j]
        emulator = fit_best(
            self.x[rows],
            self.values[rows, j],
            stream(self.seed, "emulator", len(self.region.waves) + 1, name),
            kind=settings.emulator,
            kernel=settings.kernel,
            checked=self.inside[rows],
            focus=value,
            resolution=1e-3 * variance**0.5,
            rarity=1e-3,
        )
        compare = Comparison(emulator, value, variance, settings.threshold, self.scatter.get(name, Scatter()))
        truth = np.where(self.inside, self.truth, np.inf)[rows]
        return cautious(compare, truth, early=self.early) if emulator.usable else emulator

    def beyond_cliff(self, name: str, emulator: Emulator) -> BoolArray:
        """Mark the runs that a jump in this output puts far from its observation, if there is such a jump.

        A Gaussian process smears a jump, and then rules out good points beside it or nothing at all. Runs
        beyond one cannot match, so they can be treated as failures, and the near side emulated alone. A jump
        shows itself in that this makes the emulator many times more precise.
        """
        observations, j = self.region.observations, self.region.observations.outputs.index(name)
        ok, none = self.truth < np.inf, np.zeros(len(self.x), dtype=bool)
        check, sd = emulator.validation, observations.variance[j] ** 0.5
        if not len(check.simulated) or np.abs(check.simulated - check.loo_mean).max() < sd:
            return none
        misfits = np.zeros((len(observations), len(ok)))
        misfits[j, ok] = self.region.misfits(self.values[ok])[j]
        alone = self.region.measure(misfits) / self.region.settings.threshold
        cut, value = _gap(alone[ok & self.inside]), observations.value[j]
        if cut is None:
            return none
        near = self.emulate(name, ok & (alone <= cut))
        sharper = near.usable and 3 * _typical_sd(near, value) < _typical_sd(emulator, value)
        return alone > cut if sharper else none

    def near_runs(self, emulators: Mapping[str, Emulator], usable: BoolArray) -> BoolArray:
        """Mark the runs that nearly match, if emulators of those alone are worth trying; else all `usable`.

        An emulator need be right only where the simulator matches: elsewhere, no error can lose a match. So
        runs of another kind, which blur it, can be left to the failure model. This waits for so many near
        runs that no sizeable part of the region can be without one.
        """
        distances = np.sort(self.truth[usable & self.inside])
        if self.early or len(distances) < _RUNS_TO_FIND_EVERY_PART:
            return usable
        if not any(len(each.validation.simulated) and has_long_tails(each) for each in emulators.values()):
            return usable
        count = max(_RUNS_TO_FIND_EVERY_PART, int(0.3 * len(distances)))
        return usable & (self.truth <= max(distances[count - 1], _NEAR * self.region.settings.threshold))

    def _training_rows(self, usable: BoolArray) -> IntArray:
        """Choose the runs inside the region, and then those outside whose outputs are most like theirs.

        Near neighbours steady the emulator at the region's edge. Far ones would bring in cliffs and scales
        that no longer matter.
        """
        inside, values = self.inside & usable, self.values
        if not inside.any():
            return np.flatnonzero(inside)
        low, high = values[inside].min(axis=0), values[inside].max(axis=0)
        width = high - low + np.sqrt(self.region.observations.variance)
        distance = np.where(usable, (np.maximum(low - values, values - high) / width).max(axis=1), np.inf)
        shuffle = stream(self.seed, "training", len(self.region.waves) + 1).random(len(inside))
        rank = np.where(inside, -1.0 - self.new - shuffle, np.maximum(distance, 0))
        count = min(_MOST_TRAINING_RUNS, (distance <= 2).sum())
        return np.sort(np.argsort(rank, kind="stable")[:count])


def _gap(distances: FloatArray) -> float | None:
    """Return a distance from the observation, in thresholds, that lies in a wide gap among the runs'."""
    ordered = np.maximum(np.sort(distances), _NEAR)
    first = max(len(ordered) // 5, 2 * FEWEST_RUNS)
    gaps = ordered[first:] / ordered[first - 1 : -1]
    return float(ordered[first - 1 + gaps.argmax()] * 1.5) if len(gaps) and gaps.max() > 2.5 else None


def _blur(emulators: Mapping[str, Emulator], observations: Observations) -> float:
    """Return the sum of the emulators' typical standard deviations, each over its observation's."""
    sd = [
        _typical_sd(emulators[name], value) if emulators[name].usable else np.inf
        for name, value in zip(observations.outputs, observations.value, strict=True)
    ]
    return float(np.sum(sd / np.sqrt(observations.variance)))


def _typical_sd(emulator: Emulator, value: float) -> float:
    """The widened standard deviation at the checked runs that came closest to `value`."""
    check = emulator.validation
    closest = np.argsort(np.abs(check.simulated - value), kind="stable")[: 2 * FEWEST_RUNS]
    return float(check.widening * np.median(check.loo_sd[closest]))
