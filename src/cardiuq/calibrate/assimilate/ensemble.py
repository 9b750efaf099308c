"""One beat of the ensemble Kalman filter, and of the particle filter, in the priors' normal scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree

from cardiuq.calibrate.bayes import kalman
from cardiuq.calibrate.bayes.discrepancy import Terms
from cardiuq.calibrate.bayes.guide import Guide, log_sum
from cardiuq.calibrate.bayes.smc import Reference, effective_size, next_power, resample, temper
from cardiuq.calibrate.bayes.target import Particles, Target, require_some
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.priors import Normal
from cardiuq.core.space import ParameterSpace

_MOST_SHARES, _MOST_RUNS_EACH = 30, 2000


class Ensemble(NamedTuple):
    """One row for each member. Before the first beat, `states` has no columns."""

    scores: FloatArray
    states: FloatArray
    log_weights: FloatArray

    def take(self, rows: IntArray) -> Ensemble:
        """Return these members, equally weighted."""
        return Ensemble(self.scores[rows], self.states[rows], np.zeros(len(rows)))


@dataclass(frozen=True, eq=False)
class Beat:
    """`run` takes scores and states to the next states and the outputs, which are NaN where a run fails.

    `observed` is NaN where there is no measurement. The states are estimated too if `corrected`.
    """

    run: Callable[[FloatArray, FloatArray], tuple[FloatArray, FloatArray]]
    observed: FloatArray
    sd: FloatArray
    corrected: bool

    def errors(self, outputs: FloatArray) -> FloatArray:
        return ((self.observed - outputs) / self.sd)[:, np.isfinite(self.observed)]

    def log_likelihood(self, outputs: FloatArray, variance: FloatArray | float = 0.0) -> FloatArray:
        total = self.sd**2 + variance
        terms = ((self.observed - outputs) ** 2 / total + np.log(2 * np.pi * total))[
            :, np.isfinite(self.observed)
        ]
        return np.where(np.isnan(outputs[:, 0]), -np.inf, -terms.sum(axis=1) / 2)


def kalman_beat(
    beat: Beat, before: Ensemble, states: FloatArray, outputs: FloatArray, rng: np.random.Generator
) -> tuple[Ensemble, float]:
    """Return the ensemble after the measurements, and their log evidence, given its forecast.

    States that are not corrected follow from the parameters. The measurements are then taken in by shares,
    with the beat run again after each (Emerick and Reynolds 2013), which copes better with a curved response.
    """
    scores, d, power = before.scores, before.scores.shape[1], 0.0
    evidence = float(beat.log_likelihood(np.nan_to_num(beat.observed)[None])[0])
    for count in range(_MOST_SHARES + 1):
        ok = ~np.isnan(outputs[:, 0])
        require_some(int(ok.sum()), len(ok), d + 3)
        if power == 1:
            break
        errors, last = beat.errors(outputs[ok]), beat.corrected or count == _MOST_SHARES - 1
        reached = 1.0 if last else next_power(-(errors**2).sum(axis=1) / 2, power)
        errors, power = errors * np.sqrt(reached - power), reached
        miss, total = errors.mean(axis=0), np.eye(errors.shape[1])
        total += (errors - miss).T @ (errors - miss) / (len(errors) - 1)
        evidence += (
            np.log(ok.mean()) - (np.linalg.slogdet(total)[1] + miss @ np.linalg.solve(total, miss)) / 2
        )
        members = np.column_stack([scores, states]) if beat.corrected else scores
        members = kalman.refilled(kalman.update(members[ok], errors), ok, rng)
        if beat.corrected:
            return Ensemble(members[:, :d], members[:, d:], before.log_weights), evidence
        scores = members
        if power == 1 and not states.shape[1]:
            return Ensemble(scores, states, before.log_weights), evidence
        states, outputs = beat.run(scores, before.states)
    rows = np.where(ok, np.arange(len(ok)), rng.choice(np.flatnonzero(ok), len(ok)))
    return Ensemble(scores, states, before.log_weights).take(rows), evidence


def particle_beat(
    beat: Beat,
    before: Ensemble,
    states: FloatArray,
    outputs: FloatArray,
    drifting: BoolArray,
    rng: np.random.Generator,
) -> tuple[Ensemble, float]:
    """Return the ensemble after the measurements, and their log evidence, given its forecast.

    Resampling alone would leave ever fewer values of a constant parameter, and too few particles after a
    sharp measurement. Then the particles are drawn anew.
    """
    after = Ensemble(before.scores, states, before.log_weights + beat.log_likelihood(outputs))
    n = len(outputs)
    share = effective_size(after.log_weights) / n if np.isfinite(after.log_weights).any() else 0
    if share < (0.2 if drifting.all() else 0.5):
        return _renewed(beat, before.take(resample(before.log_weights, n, rng)), states.shape[1], rng)
    evidence = float(log_sum(after.log_weights) - log_sum(before.log_weights))
    if share < 0.5 or np.isnan(outputs[:, 0]).any():
        after = after.take(resample(after.log_weights, n, rng))
    return after, evidence


@dataclass(frozen=True, eq=False)
class _Forecast(Reference):
    """Tempering that starts from the guide, and takes it for the prior."""

    guide: Guide

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        return self.guide.sample(n, rng)

    def log_density(self, particles: Particles) -> FloatArray:
        return self.guide.log_density(particles.x)

    def shortfall(self, particles: Particles) -> FloatArray:
        return particles.log_likelihood


def _renewed(beat: Beat, before: Ensemble, n_states: int, rng: np.random.Generator) -> tuple[Ensemble, float]:
    """Fit a Gaussian mixture to the particles before the beat, and temper its measurements into that.

    A state that is not corrected comes from the old particle whose parameters are nearest.
    """
    (n, d), m = before.scores.shape, len(beat.observed)
    joint = np.column_stack([before.scores, before.states]) if beat.corrected else before.scores
    centre, scale = joint.mean(axis=0), joint.std(axis=0) + 1e-300
    left, singular, right = np.linalg.svd((joint - centre) / scale / np.sqrt(n), full_matrices=False)
    kept = singular > 1e-6 * singular[0]
    white, axes = left[:, kept] * np.sqrt(n), singular[kept, None] * right[kept] * scale
    space = ParameterSpace({f"axis{k}": Normal(0, 1) for k in range(len(axes))})
    # Copies of a particle carry its weight, so they must stay distinct.
    x = space.to_scaled(white + 1e-4 * rng.normal(size=white.shape))
    guide = Guide.of(space, x).as_estimate(x, rng)
    neighbours = KDTree(white)

    def forward(points: FloatArray) -> tuple[FloatArray, None]:
        joint = centre + points @ axes
        carried = before.states.shape[1] and not beat.corrected
        states, outputs = beat.run(
            joint[:, :d], before.states[neighbours.query(points)[1]] if carried else joint[:, d:]
        )
        return np.column_stack([outputs, states]), None

    def score(outputs: FloatArray, variance: FloatArray | None, terms: Terms) -> FloatArray:
        return beat.log_likelihood(outputs[:, :m], 0.0 if variance is None else variance[:, :m])

    target = Target(space, len(space), forward, m + n_states, score)
    forecast = _Forecast(space, guide)
    state = temper(target, forecast, n, _MOST_RUNS_EACH * n, int(rng.integers(2**62)), None)
    scores = (centre + space.from_scaled(state["x"]) @ axes)[:, :d]
    evidence = float(state["log_evidence"]) if state["power"] == 1 else np.nan
    return Ensemble(scores, state["outputs"][:, m:], np.zeros(n)), evidence
