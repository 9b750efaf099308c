"""Whole traces and single observations, as one least-squares problem in scaled coordinates."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from cardiuq.calibrate.bayes.forward import values_of
from cardiuq.core.arrays import FloatArray
from cardiuq.core.observations import Observations
from cardiuq.core.runs import Simulator
from cardiuq.core.signals import Recorded, Sampled
from cardiuq.core.space import ParameterSpace

OBSERVATIONS = "observations"


@dataclass(frozen=True, eq=False)
class Source:
    """One experiment's samples, and what simulates them."""

    tracer: Sampled
    recorded: Recorded

    def log_likelihood(self, points: FloatArray) -> FloatArray:
        return self.recorded.misfits(self.tracer.sums(points, self.recorded))["log_likelihood"]

    def sd_at(self, point: FloatArray) -> float:
        """Return the noise of a sample: as stated, or else as the residuals at this point suggest."""
        white = self.tracer.sums(point[None], self.recorded)[0, 1] if self.recorded.sd is None else 0.0
        return self.recorded.sd or float(np.sqrt(max(white, 1e-300) / len(self.recorded.kept)))


@dataclass(frozen=True, eq=False)
class Scalars:
    """Observed outputs as the samples of a trace, each in its own standard deviations."""

    simulator: Simulator
    observations: Observations
    refined: Callable[[], Simulator]
    unit: str = "sd"

    @property
    def time_ms(self) -> FloatArray:
        return np.arange(len(self.observations), dtype=np.float64)

    @property
    def recorded(self) -> Recorded:
        return Recorded(self.observations.value / np.sqrt(self.observations.variance), 1.0)

    def signals(self, points: FloatArray) -> FloatArray:
        values = values_of(self.simulator.run(points), self.observations.outputs)
        return values / np.sqrt(self.observations.variance)

    def sums(self, points: FloatArray, recorded: Recorded) -> FloatArray:
        return recorded.sums(self.signals(points))

    def finer(self) -> Scalars:
        return replace(self, simulator=self.refined())


@dataclass(frozen=True, eq=False)
class Data:
    """Independent sources. `x` is always (n, n_parameters) in scaled coordinates, or one such row."""

    space: ParameterSpace
    sources: Mapping[str, Source]

    def of_points(self, points: FloatArray) -> FloatArray:
        """Return the log likelihood of points in their own units; NaN where a run fails."""
        return np.sum([each.log_likelihood(points) for each in self.sources.values()], axis=0)

    def log_likelihood(self, x: FloatArray) -> FloatArray:
        return np.nan_to_num(self.of_points(self.space.from_scaled(x)), nan=-np.inf, neginf=-np.inf)

    def linearised(self, x: FloatArray, step: float, *, central: bool = False) -> Iterator[FloatArray]:
        """Yield each source's residuals in sds as a first row, and below it their slope in each parameter."""
        d, shifts = len(x), step * np.eye(len(x))
        ahead = np.where(x < 0.5, 1.0, -1.0)[:, None] * shifts  # Towards the middle of the prior.
        moves = np.vstack([np.zeros(d), ahead, *[-ahead] * central])
        points = self.space.from_scaled(x + moves)
        for each in self.sources.values():
            rows = each.recorded.whitened(each.tracer.signals(points))
            rows /= each.recorded.sd or max(np.sqrt(np.square(rows[0]).mean()), 1e-150)
            lengths = ahead.diagonal().copy()
            for k in range(d):
                # Where the run on one side fails, the centre takes its place.
                near = rows[1 + k] if np.isfinite(rows[1 + k, 0]) else rows[0]
                far = rows[1 + d + k] if central and np.isfinite(rows[1 + d + k, 0]) else rows[0]
                sides = int(np.isfinite(rows[1 + k :: d, 0]).sum())
                rows[1 + k] = (near - far) / (lengths[k] * max(sides, 1))
            yield rows[: 1 + d]

    def normal_equations(self, x: FloatArray, step: float) -> tuple[FloatArray, FloatArray]:
        """Return the log likelihood's gradient, and the Fisher information."""
        gram = np.sum([rows @ rows.T for rows in self.linearised(x, step)], axis=0)
        return -gram[0, 1:], gram[1:, 1:]

    def finer(self) -> Data:
        sources = {name: replace(each, tracer=each.tracer.finer()) for name, each in self.sources.items()}
        return replace(self, sources=sources)

    def made_up(self, truth: FloatArray, fit: FloatArray, rng: np.random.Generator) -> Data:
        """Return data like these from a truth, with the noise that they have about their fit."""
        points, sources = self.space.from_scaled(np.array([truth, fit])), {}
        for name, each in self.sources.items():
            signal = each.tracer.signals(points[:1])[0]
            sources[name] = replace(each, recorded=each.recorded.like(signal, each.sd_at(points[1]), rng))
        return replace(self, sources=sources)
