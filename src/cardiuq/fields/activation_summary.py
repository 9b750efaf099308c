"""An activation map as a dataset, and its figures as a summary."""

from typing import Any

import numpy as np
import xarray as xr

from cardiuq.fields.activation import ActivationMap
from cardiuq.geometry.surface_data import surface_dataset

_VELOCITIES = ("cv_low", "cv", "cv_high")


def describe_map(found: ActivationMap, next_sites: int, seed: int = 1) -> tuple[xr.Dataset, dict[str, Any]]:
    """`cv` is the median speed, between the 5% and 95% points. Readings are in the order that was given."""
    steps, readings, back = range(len(found.intervals)), found.kriging.readings, np.argsort(found.order)
    speeds = np.array([found.velocity(step, seed=seed) for step in steps])
    foreseen, spread = found.cross_validation()
    ms, mm, maps = {"units": "ms"}, {"units": "mm"}, ("interval", "node")
    sites = (found.sites @ found.working.mesh.points)[readings.site[back]]
    dataset = surface_dataset(found.working.fine).assign(
        lat=(maps, [found.mean(step) for step in steps], ms),
        lat_sd=(maps, [found.sd(step) for step in steps], ms),
        site=(("reading", "axis"), sites, mm),
        measured=("reading", readings.times[back], ms),
        left_out=("reading", foreseen, ms),
        left_out_sd=("reading", spread, ms),
        next_site=(("proposal", "axis"), found.next_sites(next_sites), mm),
    )
    for index, name in enumerate(_VELOCITIES):
        dataset[name] = maps, speeds[..., index], {"units": "mm/ms"}
    errors, kriging = readings.times[back] - foreseen, found.kriging
    summary = found.choices | {
        "sites": found.sites.shape[0],
        "readings": len(errors),
        "error_sd": float(np.sqrt(kriging.noise.mean())),
        "link": float(kriging.link) if len(steps) > 1 else None,
        "left_out_rmse": float(np.sqrt(np.mean(errors**2))),
        "left_out_coverage": float(np.mean(np.abs(errors) <= 1.96 * spread)),
        "median_sd": float(np.nanmedian(dataset["lat_sd"])),
        "next_sites": dataset["next_site"].values.tolist(),
    }
    return dataset.assign_coords(interval=("interval", found.intervals, ms)), summary


def in_words(summary: dict[str, Any]) -> str:
    return (
        f"From {summary['sites']:,} sites, the map's median standard deviation is {summary['median_sd']:.2g} "
        f"ms. A site that is left out is foreseen to {summary['left_out_rmse']:.2g} ms, and "
        f"{summary['left_out_coverage']:.0%} lie within their 95% intervals."
    )
