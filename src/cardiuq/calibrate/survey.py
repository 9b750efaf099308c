"""Sampling the region after a wave, and deciding whether another is needed."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from cardiuq.calibrate.conflict import diagnose
from cardiuq.calibrate.region import Region
from cardiuq.calibrate.sampler import Population, Sampler
from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import Runs
from cardiuq.core.seeds import stream

_FAILURES_TO_JUDGE = 25
"""Fewer failures than this that show no pattern may yet turn out to have one."""


def survey_region(region: Region, runs: Sequence[Runs], previous: xr.Dataset | None, seed: int) -> xr.Dataset:
    """Sample the region after its last wave. `previous` is the survey of the wave before, if any.

    `runs` has each wave's runs. `max_waves` plays no part; `summary.stop_reason` adds it. The dataset holds:

    - `point` (`sample`, `parameter`): draws from the prior restricted to the region, in random order, and
      their `implausibility`. If the region is empty, they are instead the least implausible points found.
    - `volume`, the region's prior probability, and its standard error `volume_se`.
    - `wave`, counted from 1, and its numbers of `runs`, `failed` runs and `accepted` (matching) runs.
    - `expected_yield`: the share of the region that the emulators expect the simulator to accept.
    - `renewal`: how many independent redraws each point's moves were worth along the slowest direction. It is
      inf for independent draws; below 1, the draws are poorly mixed.
    - `verdict`: "continue", "converged" or "empty". If empty, it also holds what `conflict.diagnose` returns.
    - `family` and `settled_variance`, from which the next survey carries on.
    """
    number, space, settings = len(region.waves), region.space, region.settings
    rng = stream(seed, "survey", number)
    if previous is None:
        size = max(settings.samples, 3 * settings.runs_per_wave, 3 * settings.audit_runs)
        start = Population.of_prior(space, size, rng)
    else:
        start = _population(region, previous)
    population = Sampler(space, settings.threshold, rng).narrow(start, region.constraints)
    if not any(part.ok.any() for part in runs):
        population = Population(start.x, start.family, volume=0.0)

    order = rng.permutation(len(population.x))
    points = space.from_scaled(population.x[order])
    expected = _expected_yield(region, runs, population.x[order[:1000]], rng) if population.volume else np.nan
    survey = xr.Dataset(
        {
            "point": (("sample", "parameter"), points),
            "implausibility": ("sample", region.implausibility(points)),
            "family": ("sample", population.family[order]),
            "settled_variance": population.settled_variance,
            "renewal": population.renewal,
            "volume": population.volume,
            "volume_se": population.volume_se,
            "wave": number,
            "runs": len(runs[-1]),
            "failed": int((~runs[-1].ok).sum()),
            "accepted": int(region.accepts(runs[-1]).sum()),
            "expected_yield": expected,
            "verdict": _verdict(number, population.volume / start.volume, expected),
        },
        coords={"parameter": list(space.names)},
    )
    return survey if population.volume else survey.merge(diagnose(region, runs, rng))


def _population(region: Region, survey: xr.Dataset) -> Population:
    order = np.argsort(survey["family"].values, kind="stable")
    x = region.space.to_scaled(survey["point"].values[order])
    return Population(
        x, survey["family"].values[order], float(survey["volume"]), float(survey["settled_variance"])
    )


def _verdict(number: int, kept: float, expected_yield: float) -> str:
    """Stop once little is left to rule out. That takes two waves: the second tests the first."""
    if kept == 0:
        return "empty"
    enough = 0.9 if number == 2 else 0.85  # Two waves have seen little of where the simulator fails.
    settled = (expected_yield >= enough and kept >= 0.9) or (expected_yield >= 0.97 and kept >= 0.5)
    return "converged" if number > 1 and settled else "continue"


def _expected_yield(region: Region, runs: Sequence[Runs], x: FloatArray, rng: np.random.Generator) -> float:
    """The share of points that match when their outputs are drawn from the last wave's emulators.

    It is capped by the share of that wave's own runs in the region that matched. Sporadic failures are not
    counted against it, since no number of waves would remove them.
    """
    wave = region.waves[-1]
    emulators = [wave.emulators[name] for name in region.observations.outputs]
    if not all(emulator.usable for emulator in emulators):
        return np.nan
    draws = [
        each.warp.inverse(
            rng.normal(each.posterior.mean(x), np.sqrt(each.latent_variance(x)), (4, len(x)))
        ).ravel()
        for each in emulators
    ]
    matching = np.mean(region.measure(region.misfits(np.column_stack(draws))) <= region.settings.threshold)
    tried = runs[-1].take(runs[-1].ok & region.contains(runs[-1].points))
    if len(tried):
        matching = min(matching, region.accepts(tried).mean())
    if wave.failure is not None:
        failing = max(wave.failure.probability(x).mean() - wave.failure.background, 0)
    else:
        failing = np.mean(~runs[-1].ok) * (sum((~part.ok).sum() for part in runs) < _FAILURES_TO_JUDGE)
    return float(matching * (1 - failing))
