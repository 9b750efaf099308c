"""The numerical error of each output, from runs with half the spacing and half the time step."""

from dataclasses import dataclass

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import Runs
from cardiuq.tissue.simulator import TissueSimulator


@dataclass(frozen=True)
class Refinement:
    """The same points as the study runs them, with half the spacing, and with half the time step."""

    runs: Runs
    finer_dx: Runs
    finer_dt: Runs

    @property
    def dx_error(self) -> FloatArray:
        """Richardson's estimate of the run minus the truth, at second order; (n_runs, n_outputs)."""
        return (self.runs.values - self.finer_dx.values) * 4 / 3

    @property
    def dt_error(self) -> FloatArray:
        """Likewise, but for first order, which is all that a model with switches allows."""
        return (self.runs.values - self.finer_dt.values) * 2

    @property
    def error(self) -> FloatArray:
        """The sum of their sizes, since they cannot be relied on to cancel. It is NaN where any run fails."""
        return np.abs(self.dx_error) + np.abs(self.dt_error)


def refine(simulator: TissueSimulator, points: FloatArray) -> Refinement:
    """In three dimensions this costs up to 35 runs a point, and in two, 19."""
    in_space, in_time = simulator.recipe(), simulator.recipe() | {"time_refinement": 2}
    in_space["settings"]["geometry"]["refine"] += 1
    if simulator.settings.dt:  # Diffusion is stable only for steps that shrink as the spacing's square.
        in_space["settings"]["dt"] /= 4
    finer = [TissueSimulator.from_recipe(recipe) for recipe in (in_space, in_time)]
    return Refinement(*(each.run(points) for each in (simulator, *finer)))
