"""Sequential Monte Carlo (Del Moral, Doucet and Jasra 2006): reweight, resample, move.

A method supplies a family of densities that sharpens as a level changes. mcmc and populations temper a
likelihood, abc lowers a tolerance, and the particle filter adds a beat.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cardiuq.calibrate.bayes.driver import Journal, State, drive
from cardiuq.calibrate.bayes.guide import Guide, distinct, log_sum
from cardiuq.calibrate.bayes.kernels import COSTS, FIRST_LENGTHS, Density, Mover, renewal
from cardiuq.calibrate.bayes.polynomial import whitening
from cardiuq.calibrate.bayes.target import Particles, Tally, Target, require_some
from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.space import ParameterSpace

_KEPT_SHARE = 0.5
"""The effective share of the particles that survives each reweighting."""
_PRIOR_SHARE = 0.2


def normalised(log_weights: FloatArray) -> FloatArray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(log_weights: FloatArray) -> float:
    return float(1 / np.sum(normalised(log_weights) ** 2))


def log_mean(log_weights: FloatArray) -> float:
    return float(log_sum(log_weights) - np.log(len(log_weights)))


def resample(log_weights: FloatArray, n: int, rng: np.random.Generator) -> IntArray:
    """Return `n` rows by systematic resampling. Copies of a row are adjacent."""
    edges = np.cumsum(normalised(log_weights))
    return np.searchsorted(edges / edges[-1], (rng.random() + np.arange(n)) / n, side="right")


def next_power(scores: FloatArray, power: float) -> float:
    """Return the greatest power of exp(scores), up to 1, that keeps enough of the particles alive."""
    scores = scores[np.isfinite(scores)]
    wanted, low, high = _KEPT_SHARE * len(scores), -700.0, np.log(1 - power)
    if effective_size((1 - power) * scores) >= wanted:
        return 1.0
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if effective_size(np.exp(middle) * scores) >= wanted else (low, middle)
    return power + float(np.exp(low))


def rejuvenate(
    target: Target,
    density: Density,
    particles: Particles,
    log_weights: FloatArray,
    lengths: FloatArray,
    rng: np.random.Generator,
    *,
    effort: float = 1.0,
    size: int | None = None,
) -> tuple[Particles, FloatArray, float]:
    """Resample, then move until the jumps add up to `effort` redraws along every axis, or stall.

    Each half of the population moves with proposals learned from the other. Return the particles, the tuned
    lengths, and the renewal reached along the slowest axis.
    """
    teachers = particles.take(np.isfinite(particles.log_likelihood))
    particles = particles.take(resample(log_weights, size or len(log_weights), rng))
    halves = [particles.take(rows) for rows in np.array_split(np.arange(len(particles.x)), 2)]
    movers = [Mover(target, density, half.x, teachers) for half in reversed(halves)]
    axes, kinds = whitening(particles.x), movers[0].kinds
    gains, total = np.full((len(kinds), len(axes)), np.inf), np.zeros(len(axes))
    x, moved = particles.x, np.zeros(len(particles.x), dtype=bool)
    for sweep in range(int(effort * (40 + 2 * len(axes)))):
        # Untried moves come first, unless one is already doing well. Later, every fourth is chosen at random.
        tried = np.isfinite(gains[:, 0])
        worth = np.where(tried, np.nan_to_num(gains, posinf=0) @ normalised(-3 * total) / COSTS[kinds], 0.25)
        choice = int(rng.integers(len(kinds))) if sweep % 4 == 3 and tried.all() else int(worth.argmax())
        for side, mover in enumerate(movers):
            halves[side], lengths = mover.move(kinds[choice], halves[side], lengths, rng)
        before, x = x, np.concatenate([half.x for half in halves])
        gains[choice] = renewal(before, x, axes)
        total += gains[choice]
        moved |= (before != x).any(axis=1)
        if total.min() >= effort and moved.mean() >= 0.8:
            break
    return Particles.joined(halves), lengths, float(total.min())


@dataclass(frozen=True, eq=False)
class Reference:
    """Where tempering starts: the prior, or mostly a guide fitted to draws from the region not ruled out.

    Its density is known and covers the whole prior, so it changes neither the posterior nor the evidence.
    """

    space: ParameterSpace
    guide: Guide | None = None

    @classmethod
    def of(cls, space: ParameterSpace, start: FloatArray | None, rng: np.random.Generator) -> Reference:
        """`start` is (n, n_parameters) in own units. Other terms come from their priors."""
        if start is None or not len(start):
            return cls(space)
        points = space.sample(len(start), rng)
        points[:, : start.shape[1]] = start
        x = distinct(space.to_scaled(points[space.contains(points)]))
        return cls(space, Guide.of(space, x) if len(x) >= 4 * len(space) + 8 else None)

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        x = self.space.to_scaled(self.space.sample(n, rng))
        if self.guide:
            guided = rng.random(n) > _PRIOR_SHARE
            x[guided] = self.guide.sample(int(guided.sum()), rng)
        return x

    def log_density(self, particles: Particles) -> FloatArray:
        if not self.guide:
            return particles.log_prior
        guided = np.log1p(-_PRIOR_SHARE) + self.guide.log_density(particles.x)
        return np.logaddexp(np.log(_PRIOR_SHARE) + particles.log_prior, guided)

    def shortfall(self, particles: Particles) -> FloatArray:
        """Return the log of the unnormalised posterior over this density."""
        with np.errstate(invalid="ignore"):
            score = particles.log_likelihood + (particles.log_prior - self.log_density(particles))
        return np.where(np.isfinite(score), score, -np.inf)


def first_particles(
    target: Target, sample: Callable[[int, np.random.Generator], FloatArray], n: int, rng: np.random.Generator
) -> Particles:
    """Draw batches of `n` until enough runs have succeeded, and return all of them."""
    parts: list[Particles] = []
    successes = 0
    while successes < n // 2 and len(parts) < max(50, 50_000 // n) and (successes or len(parts) < 10):
        parts.append(target.evaluate(sample(n, rng)))
        successes += int(np.isfinite(parts[-1].log_likelihood).sum())
    require_some(successes, n * len(parts), 4 * len(target.space) + 16)
    return Particles.joined(parts)


def counted(target: Target) -> Target:
    """Return the target with a fresh tally, for one step."""
    return replace(target, tally=Tally())


def temper(
    target: Target,
    reference: Reference,
    n: int,
    max_runs: int,
    seed: int,
    journal: Journal | None,
    phase: str = "tempering",
) -> State:
    """Carry `n` particles from the reference to the posterior. A `power` below 1 means the runs ran out."""

    def init(rng: np.random.Generator) -> State:
        own = counted(target)
        particles = first_particles(own, reference.sample, n, rng)
        start = {"power": 0.0, "log_evidence": 0.0, "lengths": FIRST_LENGTHS}
        return {**particles._asdict(), **start, **own.tally.added_to({})}

    def step(state: State, rng: np.random.Generator) -> State:
        own, particles = counted(target), Particles.of(state)
        scores = reference.shortfall(particles)
        power = next_power(scores, float(state["power"]))
        log_weights = max(power - state["power"], 1e-300) * scores

        def density(moved: Particles) -> FloatArray:
            return reference.log_density(moved) + power * reference.shortfall(moved)

        particles, lengths, _ = rejuvenate(
            own, density, particles, log_weights, state["lengths"], rng, size=n
        )
        counts = own.tally.added_to(state)
        return {
            **particles._asdict(),
            **counts,
            "power": power,
            "lengths": lengths,
            "log_evidence": state["log_evidence"] + log_mean(log_weights),
            "done": power == 1 or counts["runs"] >= max_runs,
        }

    return drive(phase, init, step, seed, journal)


def default_particles(space: ParameterSpace) -> int:
    return max(1000, 40 * len(space))
