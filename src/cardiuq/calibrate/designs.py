"""Where each wave runs the simulator. Points are (n_runs, n_parameters), in the parameters' own units."""

from collections.abc import Sequence

import numpy as np
lazy import xarray as xr

from cardiuq.calibrate.settings import HistoryMatchingSettings
from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import Runs
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.design.cube import latin_hypercube, sobol
from cardiuq.design.subset import spread_subset
lazy from cardiuq.calibrate.region import Region

_CANDIDATES_PER_RUN = 3
"""With more, a design in many dimensions would lie wholly on the region's edge."""


def first_design(space: ParameterSpace, settings: HistoryMatchingSettings, seed: int) -> FloatArray:
    """Fill the prior. Of the settings, only `runs_per_wave` and `design` matter."""
    fill = sobol if settings.design == "sobol" else latin_hypercube
    return space.from_unit(fill(settings.runs_per_wave, len(space), stream(seed, "design", 1)))


def next_design(region: Region, survey: xr.Dataset, runs: Sequence[Runs]) -> FloatArray:
    """Fill the region from the draws of its `survey`, away from the `runs` that are already inside it."""
    n = region.settings.runs_per_wave
    candidates = survey["point"].values[: _CANDIDATES_PER_RUN * n]
    done = np.concatenate([part.points for part in runs])
    scaled, existing = region.space.to_scaled(candidates), region.space.to_scaled(done[region.contains(done)])
    width = np.maximum(scaled.std(axis=0), 1e-14)
    return candidates[spread_subset(scaled / width, n, existing / width)]
