"""Why a region is empty."""

from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

from cardiuq.calibrate.fitting import pooled
from cardiuq.calibrate.implausibility import Constraint, Measure
from cardiuq.calibrate.moves import Effort
from cardiuq.calibrate.region import Region
from cardiuq.calibrate.sampler import Sampler
from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import Runs

_SEARCH = Effort(renewal=0.5, moved=0.8, most_sweeps=8)
_SEARCHERS = 300


def diagnose(region: Region, runs: Sequence[Runs], rng: np.random.Generator) -> xr.Dataset:
    """Find the observations that cannot be met. The dataset holds an `explanation` and, over `output`:

    - `conflict`: 0 for an observation that takes no part. Those that share a number from 1 up cannot be met
      together, though any fewer of them can; one with a number to itself is out of reach on its own.
    - `observed`, and `tolerance`, the distance from it within which a value matches.
    - `reach_low` and `reach_high`: the range over all runs that succeeded.
    - `closest`: the values of the run nearest to meeting that conflict, or else all outputs.
    """
    every, observations = pooled(runs), region.observations
    values = observations.simulated(every)[every.ok]
    conflict = np.zeros(len(observations), dtype=np.int64)
    reach = np.full((3, len(observations)), np.nan)
    if len(values):
        reach[:] = (
            values.min(axis=0),
            values.max(axis=0),
            values[region.true_implausibility(every)[every.ok].argmin()],
        )
        misfits = region.misfits(values)
        easiest_first = np.argsort(region.misfits(reach[2:])[:, 0], kind="stable").tolist()
        groups = _conflicts(easiest_first, lambda group: _can_meet(region, group, misfits, rng))
        for number, group in enumerate(groups or [easiest_first], start=1):
            conflict[group] = number
            reach[2, group] = values[misfits[group].max(axis=0).argmin(), group]
    dataset = xr.Dataset(
        {
            "conflict": ("output", conflict),
            "observed": ("output", observations.value),
            "tolerance": ("output", region.settings.threshold * np.sqrt(observations.variance)),
            "reach_low": ("output", reach[0]),
            "reach_high": ("output", reach[1]),
            "closest": ("output", reach[2]),
        },
        coords={"output": list(observations.outputs)},
    )
    sentences = [_explain(dataset.isel(output=conflict == number)) for number in range(1, conflict.max() + 1)]
    nothing_ran = (
        f"All {len(every)} runs failed, so nothing could be matched. Check the simulator and the priors."
    )
    return dataset.assign(explanation=" ".join(sentences) or nothing_ran)


def _conflicts(outputs: list[int], can_meet: Callable[[list[int]], bool]) -> list[list[int]]:
    """Return disjoint groups that cannot be met, each pared down until every member is needed."""
    groups = [[output] for output in outputs if not can_meet([output])]
    rest = [output for output in outputs if [output] not in groups]
    while len(rest) > 1 and not can_meet(rest):
        group = rest
        for output in rest:
            fewer = [other for other in group if other != output]
            if len(fewer) > 1 and not can_meet(fewer):
                group = fewer
        groups.append(group)
        rest = [output for output in rest if output not in group]
    return groups


def _can_meet(region: Region, group: list[int], misfits: FloatArray, rng: np.random.Generator) -> bool:
    """Whether a run meets all these observations, or else the emulators allow some point that does."""
    threshold = region.settings.threshold
    if (misfits[group] <= threshold).all(axis=0).any():
        return True
    observations = region.observations.select([region.observations.outputs[j] for j in group])
    constraints = [Constraint.of(wave, observations, Measure(), threshold) for wave in region.waves]
    return Sampler(region.space, threshold, rng, _SEARCH, _SEARCH).sample(constraints, _SEARCHERS).volume > 0


def _explain(group: xr.Dataset) -> str:
    names = [str(name) for name in group["output"].values]
    wanted = [
        f"{value:.4g} ± {tolerance:.3g}"
        for value, tolerance in zip(group["observed"].values, group["tolerance"].values, strict=True)
    ]
    if len(names) == 1:
        low, high = group["reach_low"].item(), group["reach_high"].item()
        reach = f"{low:.4g} to {high:.4g}"
        return f"{names[0]} cannot be matched: it must be {wanted[0]}, and the runs gave {reach}."
    closest = "; ".join(
        f"{name} {value:.4g} against {target}"
        for name, value, target in zip(names, group["closest"].values, wanted, strict=True)
    )
    listed = f"{', '.join(names[:-1])} and {names[-1]}"
    return f"{listed} conflict: each can be matched, but not together. The closest run gave {closest}."
