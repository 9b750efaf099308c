"""The region that the waves so far have not ruled out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cardiuq.calibrate.implausibility import Constraint, Measure, within_all
from cardiuq.calibrate.settings import HistoryMatchingSettings
from cardiuq.calibrate.wave import Wave
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.observations import Observations
from cardiuq.core.runs import Runs
from cardiuq.core.space import ParameterSpace


@dataclass(frozen=True, eq=False)
class Region:
    """The points of the prior that pass every wave's constraint. With no waves, it is the whole prior.

    Points are (n_points, n_parameters), in the parameters' own units and the space's order.
    """

    space: ParameterSpace
    observations: Observations
    settings: HistoryMatchingSettings
    waves: Sequence[Wave] = ()

    def __post_init__(self) -> None:
        self.measure  # noqa: B018  (building it checks the settings against the observations)
        if any(wave.parameters != self.space.names for wave in self.waves):
            raise ValueError("The waves were fitted to other parameters than the space's.")

    def after(self, wave: Wave) -> Region:
        return replace(self, waves=(*self.waves, wave))

    @cached_property
    def measure(self) -> Measure:
        return Measure.of(self.settings, len(self.observations))

    @cached_property
    def constraints(self) -> list[Constraint]:
        return [
            Constraint.of(wave, self.observations, self.measure, self.settings.threshold)
            for wave in self.waves
        ]

    def implausibility(self, points: FloatArray) -> FloatArray:
        """Return the worst over all waves; inf outside the prior and where the simulator is expected to fail.

        The region is exactly the points whose score is at most the threshold.
        """
        supported = self.space.contains(points)
        scaled, worst = self.space.to_scaled(points[supported]), np.zeros(supported.sum())
        for constraint in reversed(self.constraints):
            worst = constraint.score(scaled, worst)
        score = np.full(len(points), np.inf)
        score[supported] = worst
        return score

    def contains(self, points: FloatArray) -> BoolArray:
        """Return `implausibility(points) <= threshold`, at a fraction of the cost."""
        inside = self.space.contains(points)
        checks = [(constraint, self.settings.threshold) for constraint in self.constraints]
        inside[inside] = within_all(checks, self.space.to_scaled(points[inside]))
        return inside

    def misfits(self, values: FloatArray, scatter: FloatArray | float = 0.0) -> FloatArray:
        """Return the implausibility, (n_outputs, n), of (n, n_outputs) values with no emulator's error.

        `scatter` is a random simulator's variance. A wave's smoother estimate takes its place.
        """
        observed = self.observations
        if self.waves and self.waves[-1].scatter:
            lines = [self.waves[-1].scatter[name] for name in observed.outputs]
            scatter = np.column_stack(
                [0 * at + line.variance(at) for line, at in zip(lines, values.T, strict=True)]
            )
        return (np.abs(values - observed.value) / np.sqrt(observed.variance + scatter)).T

    def true_implausibility(self, runs: Runs) -> FloatArray:
        """Return the implausibility of simulator runs, with no emulator; inf for those that failed."""
        misfits = self.misfits(self.observations.simulated(runs), self.observations.scatter(runs))
        return np.where(runs.ok, self.measure(misfits), np.inf)

    def accepts(self, runs: Runs) -> BoolArray:
        return self.true_implausibility(runs) <= self.settings.threshold
