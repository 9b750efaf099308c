"""History matching in memory, by the same steps that the workflow runs one process at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from cardiuq.calibrate.audit import audit_design, audit_scores
from cardiuq.calibrate.designs import first_design, next_design
from cardiuq.calibrate.fitting import fit_wave
from cardiuq.calibrate.region import Region
from cardiuq.calibrate.settings import HistoryMatchingSettings
from cardiuq.calibrate.summary import region_draws, stop_reason, summarise
from cardiuq.calibrate.survey import survey_region
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError
from cardiuq.core.observations import Observations
from cardiuq.core.runs import OK, Runs, Simulator
from cardiuq.core.space import ParameterSpace

Function = Callable[[FloatArray], Mapping[str, ArrayLike] | ArrayLike]


@dataclass(frozen=True, eq=False)
class HistoryMatch:
    """The final `region`, each wave's `runs` and survey, and the `audit`."""

    region: Region
    runs: Sequence[Runs]
    surveys: Sequence[xr.Dataset]
    audit: xr.Dataset

    @property
    def samples(self) -> FloatArray:
        """Draws from the prior restricted to the region, (n_samples, n_parameters)."""
        return region_draws(self.surveys[-1], self.region.settings)

    @property
    def summary(self) -> dict[str, Any]:
        return summarise(self.surveys, self.audit, self.region.settings)


def history_match(
    simulator: Simulator | Function,
    space: ParameterSpace,
    observations: Observations,
    settings: HistoryMatchingSettings | None = None,
    *,
    seed: int = 1,
) -> HistoryMatch:
    """Run waves until they stop, then audit the region.

    A plain function takes (n, n_parameters) points. It returns {output: (n,)}, or (n, n_outputs) in the order
    of the observations; NaN marks a failed run.
    """
    region = Region(space, observations, settings or HistoryMatchingSettings())
    if not callable(simulator) and simulator.parameters != space.names:
        raise InputError(f"The simulator takes {simulator.parameters}. Give the priors in that order.")
    run = partial(_call, simulator, region) if callable(simulator) else simulator.run

    runs, surveys = [run(first_design(space, region.settings, seed))], list[xr.Dataset]()
    while True:
        region = region.after(fit_wave(region, runs, seed))
        surveys.append(survey_region(region, runs, surveys[-1] if surveys else None, seed))
        if stop_reason(surveys[-1], region.settings):
            break
        runs.append(run(next_design(region, surveys[-1], runs)))
    design = audit_design(region, surveys[-1], seed)
    return HistoryMatch(region, runs, surveys, audit_scores(region, design, run(design["point"].values)))


def _call(function: Function, region: Region, points: FloatArray) -> Runs:
    outputs, result = region.observations.outputs, function(points.copy())
    if isinstance(result, Mapping):
        if missing := [name for name in outputs if name not in result]:
            raise InputError(
                f"The function must return the observed output {missing[0]!r}; it gave {list(result)}."
            )
        result = np.column_stack([result[name] for name in outputs])
    values = np.column_stack([np.asarray(result, dtype=float)])
    if values.shape != (len(points), len(outputs)):
        raise InputError(
            f"The function must return a row for each of {len(points)} points and a column for each of "
            f"{len(outputs)} observations, not shape {values.shape}."
        )
    status = np.where(np.isfinite(values).all(axis=1), OK, "not_finite").astype(object)
    return Runs(region.space.names, points, outputs, values, status)
