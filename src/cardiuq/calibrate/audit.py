"""Checking the final region against the simulator itself.

The prior is cut into strata, and fresh points are run in each. Mistakes are likeliest just outside the
region, so most of the outside runs go there; each stratum's volume then weights its count.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from cardiuq.calibrate.moves import Effort
from cardiuq.calibrate.region import Region
from cardiuq.calibrate.sampler import Population, Sampler
from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.runs import Runs
from cardiuq.core.seeds import stream

STRATA = ("inside", "near", "far", "beyond")
_SHARES = (0.35, 0.45, 0.12, 0.08)
_WIDER = (1.2, 2.0)
"""The outer edges of `near` and `far`, as multiples of the threshold."""
_EFFORT = Effort(renewal=0.7, moved=0.9, most_sweeps=15)


def audit_design(region: Region, survey: xr.Dataset, seed: int) -> xr.Dataset:
    """Choose the audit's points, given the last wave's `survey`. It serves for an empty region too.

    `point` is (`run`, `parameter`), and `in_stratum` (`run`) indexes the coordinate `stratum`, over which
    `volume` is given. The strata are the region; the ruled-out points with an implausibility up to 1.2
    thresholds, those ruled out for failing included; up to 2 thresholds; and the rest of the prior. If the
    region is empty, the least implausible points stand in for it, with a volume of 0.
    """
    rng, space, settings = stream(seed, "audit"), region.space, region.settings
    counts = np.round(settings.audit_runs * np.array(_SHARES)).astype(int)
    size = max(800, 3 * settings.audit_runs)
    # The failure model is set aside in the wider regions, so that it is audited too.
    lenient = replace(region, waves=[replace(wave, failure=None) for wave in region.waves])
    levels = [settings.threshold * factor for factor in _WIDER]
    wider = [
        Sampler(space, level, rng, _EFFORT, _EFFORT).sample(lenient.constraints, size) for level in levels
    ]

    points, volumes = [survey["point"].values[-counts[0] :]], [float(survey["volume"])]
    for index, population in enumerate([*wider, Population.of_prior(space, size, rng)]):
        candidates = space.from_scaled(rng.permutation(population.x))
        if index == 0:
            outside = ~region.contains(candidates) | (volumes[0] == 0)
        else:
            outside = lenient.implausibility(candidates) > levels[index - 1]
        outside &= population.volume > 0
        points.append(candidates[outside][: counts[index + 1]])
        volumes.append(population.volume * float(outside.mean()))
    return xr.Dataset(
        {
            "point": (("run", "parameter"), np.concatenate(points)),
            "in_stratum": ("run", np.repeat(np.arange(len(STRATA)), [len(part) for part in points])),
            "volume": ("stratum", volumes),
        },
        coords={"parameter": list(space.names), "stratum": list(STRATA)},
    )


def audit_scores(region: Region, design: xr.Dataset, runs: Runs) -> xr.Dataset:
    """Score the `runs` of the audit's `design`, which are in the same order. The dataset holds:

    - `yield`: the share of the points inside that the simulator accepts, a failed run counting against it;
      `yield_se`; and `yield_low` and `yield_high`, a 95% Wilson interval. All are NaN for an empty region.
    - `wrongly_excluded`: of all that the simulator accepts, by volume, the share that lies outside the
      region, and `wrongly_excluded_se`. It is NaN if no run was accepted, and 1 if an empty region hid one.
    - Over `stratum`: `volume`, and the numbers of `runs`, `failed` runs and `accepted` runs.
    - Over `run`: `in_stratum`, the emulators' `implausibility` and the simulator's `true_implausibility`.
    """
    stratum, volume = design["in_stratum"].values, design["volume"].values
    counts, failed, accepted = (
        np.bincount(stratum[rows], minlength=len(STRATA))
        for rows in (slice(None), ~runs.ok, region.accepts(runs))
    )
    if volume[0] > 0:
        figures = _yield(accepted[0], counts[0]) | _wrongly_excluded(accepted, np.maximum(counts, 1), volume)
    else:
        figures = dict.fromkeys(
            ("yield", "yield_se", "yield_low", "yield_high", "wrongly_excluded_se"), np.nan
        )
        figures["wrongly_excluded"] = 1.0 if accepted.any() else np.nan
    return xr.Dataset(
        {
            **figures,
            "volume": ("stratum", volume),
            "runs": ("stratum", counts),
            "failed": ("stratum", failed),
            "accepted": ("stratum", accepted),
            "in_stratum": ("run", stratum),
            "implausibility": ("run", region.implausibility(design["point"].values)),
            "true_implausibility": ("run", region.true_implausibility(runs)),
        },
        coords={"stratum": list(STRATA)},
    )


def _yield(accepted: int, n: int) -> dict[str, float]:
    share, z = accepted / n, 1.96
    centre = (accepted + z**2 / 2) / (n + z**2)
    half = z * np.sqrt(n * share * (1 - share) + z**2 / 4) / (n + z**2)
    low, high = np.clip([centre - half, centre + half], 0, 1)
    return {
        "yield": share,
        "yield_se": half / z,
        "yield_low": min(low, share),
        "yield_high": max(high, share),
    }


def _wrongly_excluded(accepted: IntArray, counts: IntArray, volume: FloatArray) -> dict[str, float]:
    if not accepted.any():
        return {"wrongly_excluded": np.nan, "wrongly_excluded_se": np.nan}
    acceptable = volume * accepted / counts
    kept, lost = acceptable[0], acceptable[1:].sum()
    # Half a run is added near the region, so that finding no mistake there does not claim an error of 0.
    padding = np.array([0.5, 0.5, 0, 0])
    share = (accepted + padding) / (counts + 2 * padding)
    variance = volume**2 * share * (1 - share) / counts
    error = np.sqrt(lost**2 * variance[0] + kept**2 * variance[1:].sum()) / (kept + lost) ** 2
    return {"wrongly_excluded": lost / (kept + lost), "wrongly_excluded_se": error}
