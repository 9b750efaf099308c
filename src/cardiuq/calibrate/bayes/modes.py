"""A search for modes that tempering missed.

Tempering loses a mode that is much narrower and taller than the others, since it weighs little until the end.
So climbs start all over the prior. One that gets as high as the tempered particles, far from any of them,
seeds a cloud of its own.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from cardiuq.calibrate.bayes.driver import Journal, State, drive
from cardiuq.calibrate.bayes.guide import Guide, log_sum
from cardiuq.calibrate.bayes.kernels import FIRST_LENGTHS
from cardiuq.calibrate.bayes.polynomial import Regression, whitening
from cardiuq.calibrate.bayes.smc import counted, rejuvenate
from cardiuq.calibrate.bayes.target import Particles, Target, from_scores, log_posterior, to_scores
from cardiuq.core.arrays import BoolArray, FloatArray

_STRIDES = np.array([2.5, 1.0, 0.25, 0.03])
_SURPRISE = 6.0
"""A point is new if the posterior's log density there exceeds what the particles imply by this much."""
_LEAST_SHARE, _MOST_CLOUDS = 1e-3, 8


def _heights(target: Target, scores: FloatArray) -> FloatArray:
    """Return the log posterior density of normal scores, which are (..., n_variables)."""
    x = target.space.to_scaled(from_scores(target.space, scores.reshape(-1, scores.shape[-1])))
    return target.evaluate(x).log_likelihood.reshape(scores.shape[:-1]) - (scores**2).sum(axis=-1) / 2


def _starts(target: Target, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """Return the prior draws that are likeliest to lie in basins of their own, and their heights.

    Half lie farthest from any better draw, and half rise most above the trend.
    """
    scores = rng.normal(size=(min(64 * n, 100_000), len(target.space)))
    heights = _heights(target, scores)
    scores, heights = scores[np.isfinite(heights)], heights[np.isfinite(heights)]
    if len(scores) <= max(n, 4 * len(target.space) + 24):
        return scores[:n], heights[:n]
    best = np.argsort(-heights, kind="stable")[:2000]
    gaps = np.where(np.tri(len(best), k=-1), cdist(scores[best], scores[best]), np.inf).min(axis=1)
    apart = best[np.argsort(-gaps, kind="stable")[: -(-n // 2)]]
    x = target.space.to_scaled(from_scores(target.space, scores))
    fits = np.maximum(heights + (scores**2).sum(axis=1) / 2, np.quantile(heights, 0.01) - 100)
    rise = fits - Regression.of(x, fits[:, None])(x)[:, 0]
    rise[apart] = np.inf
    rows = np.argsort(-rise, kind="stable")[:n]
    return scores[rows], heights[rows]


def _climb(
    target: Target,
    z: FloatArray,
    heights: FloatArray,
    axes: FloatArray,
    arrived: Callable[[FloatArray, FloatArray], BoolArray],
) -> tuple[FloatArray, FloatArray]:
    """Climb from every start at once by BFGS, along `axes`: rows as long as the posterior is wide."""
    (n, d), z, heights = z.shape, z.copy(), heights.copy()
    inverse, step, slope = np.tile(np.eye(d), (n, 1, 1)), np.zeros((n, d)), np.zeros((n, d))
    reach, stalls = np.ones(n), np.zeros(n)
    for _ in range(12 + 2 * d):
        rows = np.flatnonzero((stalls < 3) & ~arrived(z, heights))
        if not len(rows):
            break
        h = np.clip(0.03 * reach[rows, None], 1e-5, None)
        new = (_heights(target, z[rows, None] + h[..., None] * axes) - heights[rows, None]) / h
        new[~np.isfinite(new)] = 0.0
        inverse[rows], slope[rows] = _bfgs(inverse[rows], step[rows], slope[rows] - new), new
        way = np.einsum("nij,nj->ni", inverse[rows], new)
        length = np.linalg.norm(way @ axes, axis=1)
        way *= np.minimum(1, reach[rows] / (length + 1e-300))[:, None]
        tried = _heights(target, z[rows, None] + _STRIDES[:, None] * (way @ axes)[:, None])
        gain = tried.max(axis=1) - heights[rows]
        stride = np.where(gain > 0, _STRIDES[tried.argmax(axis=1)], 0.0)
        step[rows] = stride[:, None] * way
        z[rows] += step[rows] @ axes
        heights[rows] += np.maximum(gain, 0)
        reach[rows] = np.minimum(np.minimum(reach[rows], length) * np.maximum(4 * stride, 0.01), 1.0)
        stalls[rows] = np.where(gain < 0.02, stalls[rows] + 1, 0)
    return z, heights


def _bfgs(inverse: FloatArray, step: FloatArray, change: FloatArray) -> FloatArray:
    """Update each inverse Hessian, unless the step met the wrong curvature."""
    product = np.einsum("ni,ni->n", step, change)[:, None, None]
    weight = 1 / np.where(product > 1e-12, product, np.inf)
    left = np.eye(step.shape[1]) - weight * step[:, :, None] * change[:, None]
    return left @ inverse @ left.transpose(0, 2, 1) + weight * step[:, :, None] * step[:, None]


def _cloud(target: Target, peak: FloatArray, rng: np.random.Generator) -> Particles:
    """Return particles that have spread from a peak, in scaled coordinates, until they fill its mode."""
    d, ladder = len(peak), 10 ** np.arange(-7.0, -0.9, 0.5)
    top = target.evaluate(peak[None])
    sides = target.evaluate(
        (peak + ladder[:, None, None] * np.stack([np.eye(d), -np.eye(d)])[:, None]).reshape(-1, d)
    )
    level = np.abs(log_posterior(sides) - log_posterior(top)).reshape(2, -1, d).min(axis=0) < 0.5
    widths = ladder[np.maximum(np.cumprod(level, axis=0).sum(axis=0) - 1, 0)]
    cloud = Particles.joined([top, target.evaluate(peak + widths * rng.normal(size=(200 + 20 * d, d)))])
    lengths, size = FIRST_LENGTHS, -np.inf
    for _ in range(10):
        alive = np.where(np.isfinite(cloud.log_likelihood), 0.0, -np.inf)
        cloud, lengths, _ = rejuvenate(target, log_posterior, cloud, alive, lengths, rng)
        before, size = size, np.linalg.slogdet(np.atleast_2d(np.cov(cloud.x.T)))[1]
        if size < before + 0.1 * np.sqrt(d):
            break
    return cloud


class _Known:
    """The clouds so far. `masses` are their rough log evidences."""

    def __init__(self, target: Target, state: State) -> None:
        self.space, particles = target.space, Particles.of(state)
        clouds = [particles.take(state["cloud"] == index) for index in np.unique(state["cloud"])]
        self.guides = [Guide.of(self.space, cloud.x) for cloud in clouds]
        self.masses = np.array(
            [
                np.median(log_posterior(cloud) - guide.log_density(cloud.x))
                for cloud, guide in zip(clouds, self.guides, strict=True)
            ]
        )
        self.scores = to_scores(self.space, self.space.from_scaled(clouds[0].x))
        self.floor = np.quantile(clouds[0].log_likelihood - (self.scores**2).sum(axis=1) / 2, 0.01)

    def new(self, z: FloatArray, heights: FloatArray) -> BoolArray:
        x = self.space.to_scaled(from_scores(self.space, z))
        implied = log_sum(np.array([guide.log_density(x) for guide in self.guides]) + self.masses[:, None])
        actual = heights + (z**2).sum(axis=1) / 2 + self.space.scaled_log_density(x)
        return (heights >= self.floor) & (actual > implied + _SURPRISE)

    def holds(self, z: FloatArray, heights: FloatArray) -> BoolArray:
        return (heights >= self.floor) & ~self.new(z, heights)


def search(target: Target, tempered: State, n: int, max_runs: int, seed: int, journal: Journal) -> State:
    """Return the tempered state with a cloud of particles for each missed mode that has any weight.

    `found` counts those modes, and `unexplored` the climbs that ended somewhere new but seeded no cloud.
    """

    def init(rng: np.random.Generator) -> State:
        own, state = counted(target), {**tempered, "cloud": np.zeros(len(tempered["x"])), "found": 0}
        z, heights = np.empty((0, len(target.space))), np.empty(0)
        if n and tempered["power"] == 1:
            known = _Known(own, state)
            axes = np.linalg.inv(whitening(known.scores)).astype(float)
            z, heights = _climb(own, *_starts(own, n, rng), axes, known.holds)
        ends = {"ends": z, "heights": heights, "unexplored": 0, "done": not len(z)}
        return {**state, **ends, **own.tally.added_to(state)}

    def step(state: State, rng: np.random.Generator) -> State:
        own, known = counted(target), _Known(target, state)
        new = known.new(state["ends"], state["heights"])
        if not new.any() or state["step"] >= _MOST_CLOUDS or state["runs"] >= max_runs:
            shares = known.masses - log_sum(known.masses)
            weighty = np.unique(state["cloud"])[shares > np.log(_LEAST_SHARE)]
            kept = Particles.of(state).take(np.isin(state["cloud"], weighty))
            return {**kept._asdict(), "found": (weighty > 0).sum(), "unexplored": new.sum(), "done": True}
        best = int(np.where(new, state["heights"], -np.inf).argmax())
        cloud = _cloud(own, own.space.to_scaled(from_scores(own.space, state["ends"][[best]]))[0], rng)
        return {
            **Particles.joined([Particles.of(state), cloud])._asdict(),
            "cloud": np.append(state["cloud"], np.full(len(cloud.x), state["step"] + 1)),
            **{name: np.delete(state[name], best, axis=0) for name in ("ends", "heights")},
            **own.tally.added_to(state),
        }

    return drive("modes", init, step, seed, journal)
