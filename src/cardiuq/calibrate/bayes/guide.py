"""A density fitted to draws, which can be sampled and evaluated: a mixture of bent Student-t distributions.

A posterior that fixes a few combinations of many parameters is a thin, curved sheet. Each component
straightens it by taking its narrow coordinates as quadratics in its wide ones.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from cardiuq.calibrate.bayes.polynomial import monomials, whitening
from cardiuq.calibrate.bayes.target import MOST_SCORE, from_scores, to_scores
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.space import ParameterSpace

_MOST_COMPONENTS, _MOST_WIDE, _MOST_DRAWS, _EM_STEPS = 16, 18, 4000, 15


def log_sum(terms: FloatArray) -> FloatArray:
    """Return the log of the sum of exponentials along the first axis."""
    return np.logaddexp.reduce(terms, axis=0)


def pick(log_weights: FloatArray, rng: np.random.Generator) -> IntArray:
    """Return one row for each column, chosen by weight."""
    return (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0)


@dataclass(frozen=True, eq=False)
class _Component:
    """white = ((y - centre) @ axes - bend) @ shrink, where the first `n_wide` coordinates bend the rest.

    `merit` is the log likelihood that it can expect for each new draw, up to a constant.
    """

    centre: FloatArray
    axes: FloatArray
    n_wide: int
    bend: FloatArray
    shrink: FloatArray
    inverses: tuple[FloatArray, FloatArray]
    log_determinant: float
    merit: float

    @classmethod
    def of(cls, y: FloatArray) -> _Component:
        (n, d), centre, axes = y.shape, y.mean(axis=0), whitening(y)
        white = (y - centre) @ axes
        n_wide, gain = _best_bend(white)
        if (turn := _curving_axes(white)) is not None and (other := _best_bend(white @ turn))[1] > gain:
            axes, white, (n_wide, gain) = axes @ turn, white @ turn, other
        bend, stretch = np.zeros((1, d)), np.eye(d)
        if n_wide:
            terms = monomials(white[:, :n_wide], 2)
            bend = np.linalg.solve(terms @ terms.T + 1e-8 * np.eye(len(terms)), terms @ white[:, n_wide:])
            left = white[:, n_wide:] - terms.T @ bend
            covariance = left.T @ left / n * (n + len(terms)) / (n - len(terms))
            stretch[n_wide:, n_wide:] = np.linalg.cholesky(covariance + 1e-12 * np.eye(d - n_wide)).T
        # A covariance from few draws is too narrow for the others that it stands for.
        stretch *= math.sqrt(1 + d / n)
        log_axes = float(np.linalg.slogdet(axes)[1])
        merit = log_axes + gain - d * (d + 3) / 2 / max(n - d - 2, 1)
        log_determinant = log_axes - float(np.log(stretch.diagonal()).sum())
        shrink, inverses = np.linalg.inv(stretch).astype(float), (stretch, np.linalg.inv(axes).astype(float))
        return cls(centre, axes, n_wide, bend, shrink, inverses, log_determinant, merit)

    def to_white(self, y: FloatArray) -> FloatArray:
        white = (y - self.centre) @ self.axes
        if self.n_wide:
            white[:, self.n_wide :] -= monomials(white[:, : self.n_wide], 2).T @ self.bend
        return white @ self.shrink

    def from_white(self, white: FloatArray) -> FloatArray:
        white = white @ self.inverses[0]
        if self.n_wide:
            white[:, self.n_wide :] += monomials(white[:, : self.n_wide], 2).T @ self.bend
        return self.centre + white @ self.inverses[1]


def _curving_axes(white: FloatArray) -> FloatArray | None:
    """Return a rotation that puts first the directions along which the draws curve; None if they hardly do.

    Canonical correlation finds the quadratic forms that best predict a linear one. The directions are those
    that these forms depend on.
    """
    n, d = white.shape
    if not 2 <= d <= _MOST_WIDE or n < 2 * d * (d + 1):
        return None
    first, second = np.triu_indices(d)
    terms = white[:, first] * white[:, second]
    terms -= terms.mean(axis=0)
    cross = terms.T @ white / n
    forms = np.linalg.solve(terms.T @ terms / n + 1e-8 * np.eye(len(first)), cross)
    explained, directions = np.linalg.eigh(cross.T @ forms)
    if explained[-1] < 0.5:
        return None
    hessians = np.zeros((d, d, d))
    hessians[:, first, second] = (forms @ directions / np.maximum(1 - explained, 1e-9)).T
    hessians += hessians.transpose(0, 2, 1)
    return np.linalg.eigh(np.einsum("kij,kjl->il", hessians, hessians))[1][:, ::-1]


def _best_bend(white: FloatArray) -> tuple[int, float]:
    """Return how many coordinates should bend the rest, and the gain in merit, by Akaike's criterion."""
    (n, d), best = white.shape, (0, 0.0)
    most = min(d - 1, _MOST_WIDE, int(math.sqrt(n / 2)) - 1)
    if most < 1:
        return best
    terms = np.delete(monomials(white[:, :most], 2), np.s_[1 : most + 1], axis=0)
    gram, cross = terms @ terms.T / n, terms @ white / n
    for n_wide in range(1, most + 1):
        count = 1 + n_wide * (n_wide + 1) // 2
        own = gram[:count, :count] - cross[:count, :n_wide] @ cross[:count, :n_wide].T + 1e-8 * np.eye(count)
        explained = solve_triangular(
            np.linalg.cholesky(own), cross[:count, n_wide:], lower=True, check_finite=False
        )
        left = np.maximum(1 - np.linalg.eigvalsh(explained.T @ explained), 1e-12)
        gain = -np.log(left).sum() / 2 - 1.5 * (d - n_wide) * count / (n - count)
        if gain > best[1] + 0.02:
            best = n_wide, float(gain)
    return best


def _cuts(y: FloatArray, component: _Component, least: int) -> list[BoolArray]:
    """Return sides to try: across the clearest gap along any axis, and across the middle of the widest."""
    along = np.column_stack([y - component.centre, (y - component.centre) @ component.axes])
    ordered, n = np.sort(along, axis=0), len(y)
    below = np.arange(least, n - least + 1)[:, None]
    sums, squares = np.cumsum(ordered, axis=0), np.cumsum(ordered**2, axis=0)
    gain = n * np.log(squares[-1] / n + 1e-300) / 2
    lower = sums[least - 1 : n - least], squares[least - 1 : n - least]
    for count, first, second in ((below, *lower), (n - below, sums[-1] - lower[0], squares[-1] - lower[1])):
        variance = np.maximum(second / count - (first / count) ** 2, 1e-14 * squares[-1] / n + 1e-300)
        gain = gain + count * (np.log(count / n) - np.log(variance) / 2)
    row, axis = np.unravel_index(gain.argmax(), gain.shape)
    widest = along[:, y.shape[1]]
    return [along[:, axis] > ordered[least - 1 + row, axis], widest > np.median(widest)]


def _split(y: FloatArray, component: _Component) -> tuple[float, list[tuple[FloatArray, _Component]]]:
    """Return the total gain of the best cut, and its two parts."""
    best: tuple[float, list[tuple[FloatArray, _Component]]] = (0.0, [])
    least = 2 * y.shape[1] + 4
    for side in _cuts(y, component, least) if len(y) >= 3 * least else ():
        if least <= side.sum() <= len(y) - least:
            parts = [(part, _Component.of(part)) for part in (y[side], y[~side])]
            gain = sum(len(part) * (fit.merit + math.log(len(part) / len(y))) for part, fit in parts)
            # A sharp cut understates what overlapping components gain.
            gain -= len(y) * (component.merit - 0.03) + 4
            best = max(best, (gain, parts), key=lambda option: option[0])
    return best


@dataclass(frozen=True, eq=False)
class Guide:
    """A density over scaled coordinates. If `normal`, its components lie in the prior's normal scores."""

    space: ParameterSpace
    normal: bool
    components: list[_Component]
    log_weights: FloatArray
    merit: float
    freedom: float
    """Of the Student-t components."""

    @classmethod
    def of(cls, space: ParameterSpace, x: FloatArray) -> Guide:
        """Fit to equally weighted draws, in whichever coordinates suit them better."""
        x = distinct(x)
        x = x[:: -(-len(x) // _MOST_DRAWS)]
        scores = to_scores(space, space.from_scaled(x))
        plain = cls._fitted(space, False, x, 0.0)
        # Without bounds or correlations, the two sets of coordinates differ only in scale.
        gaussian = np.allclose(
            np.diff(x, axis=0) * scores.std(axis=0), np.diff(scores, axis=0) * x.std(axis=0)
        )
        if gaussian or np.abs(scores).max() > MOST_SCORE - 1.5:
            return plain
        change = float(np.mean(space.scaled_log_density(x) - _log_normal(scores)))
        return max(plain, cls._fitted(space, True, scores, change), key=lambda guide: guide.merit)

    @classmethod
    def _fitted(cls, space: ParameterSpace, normal: bool, y: FloatArray, change: float) -> Guide:
        root = _Component.of(y)
        leaves = [(y, root, _split(y, root))]
        while len(leaves) < _MOST_COMPONENTS:
            gains = [gain for _, _, (gain, _) in leaves]
            if max(gains) <= 0:
                break
            leaves += [
                (part, fit, _split(part, fit)) for part, fit in leaves.pop(int(np.argmax(gains)))[2][1]
            ]
        weights = np.array([len(part) for part, _, _ in leaves]) / len(y)
        components = [fit for _, fit, _ in leaves]
        merit = weights @ (np.log(weights) + [fit.merit for fit in components]) + change
        return cls(space, normal, components, np.log(weights), float(merit), 6 + 2 * len(space))

    def as_estimate(self, x: FloatArray, rng: np.random.Generator) -> Guide:
        """Return a Gaussian mixture that can stand for the draws' own density, by stochastic EM.

        Sharp cuts and long tails suit a proposal, whose faults are corrected, but they would bias a prior.
        """
        guide, least = replace(self, freedom=1e4), 2 * x.shape[1] + 4
        y = to_scores(self.space, self.space.from_scaled(x)) if self.normal else x
        for _ in range(_EM_STEPS):
            labels = pick(guide._log_terms(y), rng)
            parts = [y[labels == label] for label in np.flatnonzero(np.bincount(labels) >= least)] or [y]
            sizes = np.array([len(part) for part in parts])
            guide = replace(
                guide, components=list(map(_Component.of, parts)), log_weights=np.log(sizes / sizes.sum())
            )
        return guide

    def log_density(self, x: FloatArray) -> FloatArray:
        """Normalised over all of scaled space; unless `normal`, it spills beyond the prior's bounds."""
        if not self.normal:
            return log_sum(self._log_terms(x))
        scores = to_scores(self.space, self.space.from_scaled(x))
        return log_sum(self._log_terms(scores)) + self.space.scaled_log_density(x) - _log_normal(scores)

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        labels = rng.choice(len(self.components), n, p=np.exp(self.log_weights))
        scale = np.sqrt(self.freedom / rng.chisquare(self.freedom, (n, 1)))
        y = scale * rng.normal(size=(n, len(self.space)))
        for label, component in enumerate(self.components):
            y[labels == label] = component.from_white(y[labels == label])
        return self._scaled(y)

    def step(self, x: FloatArray, length: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Make a Crank-Nicolson step, reversible under this density. A `length` of 1 forgets the start."""
        y = to_scores(self.space, self.space.from_scaled(x)) if self.normal else x.copy()
        lost = self.normal & (np.abs(y).max(axis=1) >= MOST_SCORE)
        labels, noise = pick(self._log_terms(y), rng), rng.normal(size=y.shape) * length[:, None]
        noise /= np.sqrt(rng.chisquare(self.freedom + y.shape[1], (len(y), 1)))
        for label in np.unique(labels):
            rows, component = labels == label, self.components[label]
            white = component.to_white(y[rows])
            scale = np.sqrt(self.freedom + (white**2).sum(axis=1, keepdims=True))
            y[rows] = component.from_white(np.sqrt(1 - length[rows, None] ** 2) * white + scale * noise[rows])
        y[lost] = np.inf
        return self._scaled(y)

    def _scaled(self, y: FloatArray) -> FloatArray:
        """Scores too large to be turned back become NaN, which lies outside every prior."""
        if not self.normal:
            return y
        x = self.space.to_scaled(from_scores(self.space, y))
        x[~(np.abs(y).max(axis=1) < MOST_SCORE)] = np.nan
        return x

    def _log_terms(self, y: FloatArray) -> FloatArray:
        nu, d = self.freedom, y.shape[1]
        height = math.lgamma((nu + d) / 2) - math.lgamma(nu / 2) - d * math.log(nu * math.pi) / 2
        terms = np.empty((len(self.components), len(y)))
        for label, component in enumerate(self.components):
            white = component.to_white(y)
            terms[label] = component.log_determinant - (nu + d) / 2 * np.log1p(
                np.einsum("ij,ij->i", white, white) / nu
            )
        return terms + (self.log_weights + height)[:, None]


def distinct(x: FloatArray) -> FloatArray:
    """Leave out repeats of a draw, which would pass for tight clusters."""
    return x[np.sort(np.unique(x.sum(axis=1), return_index=True)[1])]


def _log_normal(scores: FloatArray) -> FloatArray:
    return -(scores**2 + math.log(2 * math.pi)).sum(axis=1) / 2
