"""Metropolis-Hastings moves that leave the prior, restricted to a region, unchanged.

Each half of the population moves with proposals learned from the other half, which keeps detailed balance.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.space import ParameterSpace

Allowed = Callable[[FloatArray], BoolArray]
Proposal = tuple[FloatArray, FloatArray]
"""New points, and the log of the reverse proposal's density over the forward one's."""

_MOST_GUIDES = 3000


@dataclass(frozen=True)
class Effort:
    """Moves go on until `renewal` is reached along every axis and a share `moved` of the points has moved.

    Renewal is the sum of squared jumps, counted in units of one independent redraw. Beyond 12 inputs, the
    sweeps allowed grow in proportion.
    """

    renewal: float
    moved: float
    most_sweeps: int


def mix(
    x: FloatArray, allowed: Allowed, space: ParameterSpace, effort: Effort, rng: np.random.Generator
) -> tuple[FloatArray, float]:
    """Move scaled points about the region, and return them with the renewal along the slowest axis.

    Copies of one point must be adjacent, so that they do not guide each other.
    """
    x, n_inputs = x.copy(), x.shape[1]
    halves = np.array_split(np.arange(len(x)), 2)
    walk = _Differences()
    clusters = [count for count in (1, 6, 32) if count == 1 or count * 3 * (n_inputs + 2) <= len(x) / 2]
    blocks = [_Block(size) for size in (4, 8, 14) if 1.5 * size < n_inputs > 8]
    moves: list[_Differences | _Redraw | _Jump | _Block] = [
        walk,
        _Redraw(space),
        *map(_Jump, clusters),
        *blocks,
    ]
    gains, renewal = np.zeros((len(moves), n_inputs)), np.zeros(n_inputs)
    axes, moved = _whitening(x), np.zeros(x.shape, dtype=bool)
    density = space.scaled_log_density(x)
    for sweep in range(effort.most_sweeps * max(n_inputs, 12) // 12):
        # After one try of each move, two sweeps in three go to the one that best serves the slowest axes.
        best = int((gains @ np.exp(3 * (renewal.min() - renewal))).argmax())
        choice = sweep if sweep < len(moves) else best if sweep % 3 else 0
        before = x.copy()
        for side, rows in enumerate(halves):
            proposed, log_ratio = moves[choice].propose(x[rows], x[halves[1 - side]], side, rng)
            new_density = space.scaled_log_density(proposed)
            accept = -rng.exponential(size=len(rows)) < new_density - density[rows] + log_ratio
            accept[accept] = allowed(proposed[accept])
            x[rows[accept]], density[rows[accept]] = proposed[accept], new_density[accept]
        changed = x != before
        moved |= changed
        if choice == 0:
            walk.tune(float(changed.mean()))
        gains[choice] = np.mean(((x - before) @ axes) ** 2, axis=0) / 2
        renewal += gains[choice]
        if renewal.min() >= effort.renewal and moved.all(axis=1).mean() >= effort.moved:
            break
    return x, float(renewal.min())


def _whitening(x: FloatArray) -> FloatArray:
    """Return the matrix that takes points to uncorrelated coordinates of variance 1."""
    width = np.maximum(x.std(axis=0), 1e-14)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((x / width).T)))
    return axes / np.sqrt(np.maximum(variances, 1e-14)) / width[:, None]


class _Differences:
    """Differential evolution (ter Braak 2006): steps along the difference of two other points."""

    def __init__(self) -> None:
        self._length = 0.3

    def propose(self, x: FloatArray, guides: FloatArray, side: int, rng: np.random.Generator) -> Proposal:
        first, second = rng.integers(len(guides), size=(2, len(x)))
        # Whole differences carry points between separate parts; varied lengths suit parts of any size.
        length = np.where(rng.random(len(x)) < 0.1, 1.0, self._length * np.exp(rng.normal(size=len(x))))
        jitter = 1e-8 * self._length * rng.normal(size=x.shape)
        return x + length[:, None] * (guides[first] - guides[second]) + jitter, np.zeros(len(x))

    def tune(self, acceptance: float) -> None:
        self._length = min(self._length * float(np.clip(acceptance / 0.3, 0.15, 2)), 1.0)


@dataclass(frozen=True)
class _Redraw:
    """Draws some coordinates afresh from the prior, which is all that an inert parameter needs."""

    space: ParameterSpace

    def propose(self, x: FloatArray, guides: FloatArray, side: int, rng: np.random.Generator) -> Proposal:
        # Coordinates that the region has hardly narrowed are the likely ones to be inert.
        chance = np.where(guides.std(axis=0) > 0.19, 0.35, 0.02)
        space, fresh = self.space, rng.random(x.shape)
        redrawn = rng.random(x.shape) < chance * rng.random((len(x), 1))
        if space.dependent:  # Only unit coordinates can then be redrawn one by one.
            fresh = np.where(redrawn, fresh, space.to_unit(space.from_scaled(x)))
            redrawn[:] = redrawn.any(axis=1, keepdims=True)
        proposed = np.where(redrawn, space.to_scaled(space.from_unit(fresh)), x)
        return proposed, self.space.scaled_log_density(x) - self.space.scaled_log_density(proposed)


@dataclass(frozen=True)
class _Block:
    """Redraws `size` coordinates from a Gaussian fitted to the guides, given the other coordinates.

    Among many parameters, a step in all of them at once must be tiny to stay within the prior's bounds.
    """

    size: int

    def propose(self, x: FloatArray, guides: FloatArray, side: int, rng: np.random.Generator) -> Proposal:
        origin, axes = guides.mean(axis=0), _whitening(guides)
        proposed, log_ratio = x.copy(), np.empty(len(x))
        for rows in np.array_split(rng.permutation(len(x)), 32):
            block = rng.choice(x.shape[1], self.size, replace=False)
            basis, triangle = np.linalg.qr(axes[block].T)
            old, new = (x[rows] - origin) @ axes @ basis, rng.normal(size=(len(rows), self.size))
            proposed[np.ix_(rows, block)] += np.linalg.solve(triangle, (new - old).T).T
            log_ratio[rows] = (new**2 - old**2).sum(axis=1) / 2
        return proposed, log_ratio


class _Jump:
    """Independent draws from a Gaussian mixture. They restore the proportions of separate parts."""

    def __init__(self, clusters: int) -> None:
        self._clusters, self._uses = clusters, 0
        self._mixtures: dict[int, _Mixture] = {}

    def propose(self, x: FloatArray, guides: FloatArray, side: int, rng: np.random.Generator) -> Proposal:
        if self._uses % 8 < 2:
            self._mixtures[side] = _Mixture(guides[:: -(-len(guides) // _MOST_GUIDES)], self._clusters, rng)
        self._uses += 1
        mixture = self._mixtures[side]
        proposed = mixture.sample(len(x), rng)
        return proposed, mixture.log_density(x) - mixture.log_density(proposed)


class _Mixture:
    """A Gaussian for each cluster of points. Clusters start from k-means, then follow their covariances."""

    def __init__(self, points: FloatArray, clusters: int, rng: np.random.Generator) -> None:
        self._origin, self._axes = points.mean(axis=0), _whitening(points)
        white = (points - self._origin) @ self._axes
        centres = white[rng.choice(len(white), clusters, replace=False)]
        for _ in range(6):
            labels = (white @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
            centres = np.array([white[labels == label].mean(axis=0) for label in np.unique(labels)])
        self._fit(white, labels)
        for _ in range(3 if clusters > 1 else 0):
            self._fit(white, self._log_terms(white).argmax(axis=0))

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        labels, white = (
            rng.choice(len(self._weights), n, p=self._weights),
            rng.normal(size=(n, len(self._origin))),
        )
        for label, (centre, factor) in enumerate(zip(self._centres, self._factors, strict=True)):
            white[labels == label] = centre + white[labels == label] @ factor.T
        return self._origin + white @ np.linalg.inv(self._axes)

    def log_density(self, x: FloatArray) -> FloatArray:
        """Up to a constant."""
        terms = self._log_terms((x - self._origin) @ self._axes)
        largest = terms.max(axis=0)
        return largest + np.log(np.exp(np.maximum(terms - largest, -50)).sum(axis=0))

    def _fit(self, white: FloatArray, labels: IntArray) -> None:
        n_inputs = white.shape[1]
        groups = [white[labels == label] for label in np.unique(labels)]
        groups = [group for group in groups if len(group) > n_inputs + 1] or [white]
        sizes = np.array([len(group) for group in groups])
        covariances = np.array([np.atleast_2d(np.cov(group.T)) for group in groups])
        ridge = 1e-10 * np.trace(covariances, axis1=1, axis2=2) + 1e-24
        # A covariance from few points is too narrow for the others that it stands for.
        widening = 1 + 0.6 / n_inputs + n_inputs / sizes
        self._factors = np.linalg.cholesky(
            widening[:, None, None] * covariances + ridge[:, None, None] * np.eye(n_inputs)
        )
        self._centres, self._weights = np.array([group.mean(axis=0) for group in groups]), sizes / sizes.sum()

    def _log_terms(self, white: FloatArray) -> FloatArray:
        heights = np.log(self._weights) - np.log(self._factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        terms = np.empty((len(heights), len(white)))
        for label, inverse in enumerate(np.linalg.inv(self._factors)):
            scores = (white - self._centres[label]) @ inverse.T
            terms[label] = heights[label] - np.einsum("ij,ij->i", scores, scores) / 2
        return terms
