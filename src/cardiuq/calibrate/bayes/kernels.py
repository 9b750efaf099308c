"""Metropolis-Hastings moves of a whole population, each costing at most one run for each particle.

| Move | Proposal |
|---|---|
| jump | A fresh draw from the guide, which also carries particles between modes |
| step | A Crank-Nicolson step along the guide |
| walk | The difference of two earlier draws (ter Braak 2006), which needs no fitted shape |
| sift | One of many fresh draws, chosen under a polynomial fitted to earlier outputs |
| roam | The end of many steps and walks under that polynomial |

The last two are accepted by the ratio of the true density to the polynomial's, so they are exact too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cardiuq.calibrate.bayes.guide import Guide, pick
from cardiuq.calibrate.bayes.polynomial import Regression
from cardiuq.calibrate.bayes.target import Particles, Target
from cardiuq.core.arrays import FloatArray

Density = Callable[[Particles], FloatArray]
"""The log density that moves leave unchanged, up to a constant."""

JUMP, STEP, WALK, SIFT, ROAM = range(5)
FIRST_LENGTHS = np.array([0.5, 0.3, 0.5, 0.3])
"""Of a step and a walk, and of the same within a roam."""
_CANDIDATES, _ROAMS = 32, 24
COSTS = np.array([1, 1, 1, 1.5, 3])
"""In runs. The polynomial's share is nominal, since a choice by the clock would not be repeatable."""


@dataclass(frozen=True, eq=False)
class Mover:
    """Moves with proposals learned from `draws` like the target's, and from the outputs of `teachers`."""

    target: Target
    density: Density
    draws: FloatArray
    teachers: Particles

    @property
    def kinds(self) -> list[int]:
        can_foresee = self.target.width and len(self.teachers.x) >= 3 * self.target.n_parameters + 24
        return [JUMP, STEP, WALK, SIFT, ROAM] if can_foresee else [JUMP, STEP, WALK]

    @cached_property
    def guide(self) -> Guide:
        return Guide.of(self.target.space, self.draws)

    @cached_property
    def _stand_in(self) -> Mover:
        """The same moves under a polynomial, whose errors widen the likelihood."""
        x, _, _, outputs = self.teachers
        regression = Regression.of(x[:, : self.target.n_parameters], outputs)
        mover = replace(self, target=_StandIn(self.target, regression))  # type: ignore[arg-type]
        mover.__dict__["guide"] = self.guide
        return mover

    def move(
        self, kind: int, particles: Particles, lengths: FloatArray, rng: np.random.Generator
    ) -> tuple[Particles, FloatArray]:
        """Return the moved particles, and the lengths as the acceptance rate would have them."""
        lengths = lengths.copy()
        with np.errstate(invalid="ignore", over="ignore"):
            if kind in (SIFT, ROAM):
                start = self._stand_in.target.evaluate(particles.x)
                end = (
                    self._stand_in._sift(start, rng)
                    if kind == SIFT
                    else self._stand_in._roam(start, lengths, rng)
                )
                proposed, log_ratio = end.x, self.density(start) - self.density(end)
            else:
                proposed, log_ratio = self._propose(kind, particles.x, lengths, rng)
            # A particle that was proposed nothing new costs no run.
            rows = np.flatnonzero((proposed != particles.x).any(axis=1) & np.isfinite(log_ratio))
            new = self.target.evaluate(proposed[rows])
            gain = self.density(new) - self.density(particles.take(rows)) + log_ratio[rows]
            accepted = -rng.exponential(size=len(rows)) < gain
        if kind in (STEP, WALK):
            change = np.exp(accepted.sum() / len(proposed) - 0.3) ** min(len(proposed) / 100, 3)
            lengths[kind - 1] = np.clip(lengths[kind - 1] * change, 1e-3, 1)
        return particles.replaced(rows[accepted], new.take(accepted)), lengths

    def _propose(
        self, kind: int, x: FloatArray, lengths: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        if kind == JUMP:
            proposed = self.guide.sample(len(x), rng)
        else:
            length = lengths[kind - 1] * np.exp(rng.normal(0, 0.5, len(x)))
            if kind == WALK:
                first, second = self.draws[rng.integers(len(self.draws), size=(2, len(x)))]
                length[rng.random(len(x)) < 0.05] = 1.0
                return x + length[:, None] * (first - second + 1e-9 * rng.normal(size=x.shape)), np.zeros(
                    len(x)
                )
            proposed = self.guide.step(x, np.minimum(length, 1), rng)
        old, new = np.split(self.guide.log_density(np.concatenate([x, proposed])), 2)
        return proposed, old - new

    def _sift(self, start: Particles, rng: np.random.Generator) -> Particles:
        """Resample among fresh draws and the start itself, by importance."""
        n = len(start.x)
        pool = Particles.joined([start, self.target.evaluate(self.guide.sample(_CANDIDATES * n, rng))])
        weights = self.density(pool) - self.guide.log_density(pool.x)
        chosen = pick(np.where(np.isnan(weights), -np.inf, weights).reshape(-1, n), rng)
        return pool.take(chosen * n + np.arange(n))

    def _roam(self, particles: Particles, lengths: FloatArray, rng: np.random.Generator) -> Particles:
        """The order of the moves is random and their lengths fixed, which keeps the whole reversible."""
        wishes = []
        for kind in rng.choice([STEP, WALK], _ROAMS, p=[0.75, 0.25]):
            particles, wish = self.move(kind, particles, lengths[2:], rng)
            wishes.append(wish)
        lengths[2:] = np.exp(np.log(wishes).mean(axis=0))
        return particles


@dataclass(frozen=True, eq=False)
class _StandIn:
    target: Target
    regression: Regression

    def evaluate(self, x: FloatArray) -> Particles:
        space, n_parameters = self.target.space, self.target.n_parameters
        log_prior, score = space.scaled_log_density(x), np.full(len(x), -np.inf)
        inside = x[np.isfinite(log_prior)]
        if len(inside):
            terms = self.target.terms(space.from_scaled(inside)) if len(space) > n_parameters else {}
            outputs = self.regression(inside[:, :n_parameters])
            score[np.isfinite(log_prior)] = self.target.score(outputs, self.regression.variance[None], terms)
        return Particles(x, log_prior, score, np.empty((len(x), 0)))


def renewal(before: FloatArray, after: FloatArray, axes: FloatArray) -> FloatArray:
    """Return the mean squared jump along each whitened axis, where 1 is an independent redraw."""
    return np.mean(((after - before) @ axes) ** 2, axis=0) / 2
