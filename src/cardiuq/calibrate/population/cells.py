"""Markov chains for many cells at once, each fitted to its own measurements.

Parameters are the prior's normal scores z, and cells come from N(mean, diag(spread^2)). Each cell has a
linear fit of its outputs, which gives a Gaussian close to its posterior. Moves keep that Gaussian unchanged,
so only the `excess` of the true log likelihood over the linear one decides whether they are accepted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from cardiuq.calibrate.bayes.discrepancy import Terms
from cardiuq.calibrate.bayes.driver import Journal, State
from cardiuq.calibrate.bayes.forward import Forward
from cardiuq.calibrate.bayes.guide import log_sum, pick
from cardiuq.calibrate.bayes.likelihood import solve_lower
from cardiuq.calibrate.bayes.smc import Reference, temper
from cardiuq.calibrate.bayes.target import Target, from_scores, to_scores
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.space import ParameterSpace

_MOST_KERNELS, _RIDGE = 300, 1e-3


def surrounding(space: ParameterSpace, forward: Forward, values: FloatArray, least: FloatArray) -> Target:
    """Return a target that covers all the cells, by a wide kernel about each. `least` is its least width."""
    centre, width = np.nanmean(values, axis=0), np.hypot(0.7 * np.nanstd(values, axis=0), least)
    cells = (values[:: len(values) // _MOST_KERNELS + 1] - centre) / width
    measured, cells = 1.0 * np.isfinite(cells), np.nan_to_num(cells)

    def score(outputs: FloatArray, variance: FloatArray | None, terms: Terms) -> FloatArray:
        y = ((outputs - centre) / width).T
        return log_sum(cells @ y - measured @ y**2 / 2 - (cells**2).sum(axis=1, keepdims=True) / 2)

    return Target(space, len(space), forward, values.shape[1], score)


def candidates(target: Target, n: int, max_runs: int, seed: int, journal: Journal | None) -> State:
    return temper(target, Reference(target.space), n, max_runs, seed, journal, "candidates")


def cells_dataset(names: Sequence[str], values: FloatArray) -> xr.Dataset:
    return xr.Dataset({name: ("cell", column) for name, column in zip(names, values.T, strict=True)})


class Cells(NamedTuple):
    """Each is (n_chains, n_cells, ...). `errors` are simulated minus measured, and 0 where not measured."""

    z: FloatArray
    errors: FloatArray
    variance: FloatArray

    @classmethod
    def of(cls, state: State) -> Cells:
        return cls(*(state[name] for name in cls._fields))

    def where(self, chosen: BoolArray, other: Cells) -> Cells:
        return Cells(*(np.where(chosen[..., None], new, old) for old, new in zip(self, other, strict=True)))


class Gaussians(NamedTuple):
    """The cells' posteriors under their linear fits. `factor` is the Cholesky factor of the precision."""

    mean: FloatArray
    factor: FloatArray
    pull: FloatArray
    log_evidence: FloatArray
    """Of each chain's mean and spread, up to a constant."""

    def to_white(self, z: FloatArray) -> FloatArray:
        return np.einsum("cnij,cni->cnj", self.factor, z - self.mean) - self.pull

    def from_white(self, white: FloatArray) -> FloatArray:
        upper = self.factor.swapaxes(2, 3)
        return self.mean + np.linalg.solve(upper, (white + self.pull)[..., None])[..., 0]


@dataclass(eq=False)
class Fitting:
    """One step's work on cells that measured `values` with errors `sd`, both (n_cells, n_outputs).

    `learned` returns what the next step's linear fits should be.
    """

    target: Target
    values: FloatArray
    sd: FloatArray
    state: State

    def __post_init__(self) -> None:
        level, slopes = self.state["fits"][:, :1], self.state["fits"][:, 1:]
        weighted = slopes / (self.sd**2 + self.state["misfit"])[:, None]
        self._precision, self._shift = weighted @ slopes.swapaxes(1, 2), -(weighted * level).sum(axis=2)
        self._tried: list[tuple[Cells, FloatArray]] = []
        self._accepted: list[BoolArray] = []

    def run(self, z: FloatArray) -> Cells:
        outputs, variance = self.target.run(from_scores(self.target.space, z.reshape(-1, z.shape[2])))
        outputs = outputs.reshape(len(z), *self.values.shape)
        errors = np.where(np.isnan(self.values), 0 * outputs, outputs - self.values)
        variance = 0 * outputs if variance is None else variance.reshape(outputs.shape)
        return Cells(z, errors, variance * np.isfinite(self.values))

    def log_likelihood(self, cells: Cells) -> FloatArray:
        total = self.sd**2 + cells.variance
        return np.nan_to_num(
            -(cells.errors**2 / total + np.log(total)).sum(axis=2) / 2, nan=-np.inf, neginf=-np.inf
        )

    def excess(self, cells: Cells) -> FloatArray:
        linear = (cells.z * (self._shift - self._times(cells.z) / 2)).sum(axis=2)
        return self.log_likelihood(cells) - linear

    def gaussians(self, mean: FloatArray, spread: FloatArray) -> Gaussians:
        """`mean` and `spread` are (n_chains, n_parameters)."""
        mean, d = mean[:, None], mean.shape[1]
        factor = np.linalg.cholesky(self._precision + np.eye(d) / spread[:, None, None] ** 2)
        slope = self._shift - self._times(mean)
        pull = solve_lower(factor.reshape(-1, d, d), slope.reshape(-1, d)).reshape(slope.shape)
        volume = np.log(factor.diagonal(axis1=2, axis2=3) * spread[:, None])
        return Gaussians(
            mean, factor, pull, ((mean * (self._shift + slope) + pull**2) / 2 - volume).sum(axis=(1, 2))
        )

    def move(self, cells: Cells, gaussians: Gaussians, rng: np.random.Generator) -> Cells:
        """Make a Crank-Nicolson step in every cell of every chain."""
        length = np.minimum(self.state["lengths"] * np.exp(rng.normal(0, 0.7, cells.z.shape[:2])), 1)[
            ..., None
        ]
        white = np.sqrt(1 - length**2) * gaussians.to_white(cells.z) + length * rng.normal(size=cells.z.shape)
        new = self.run(gaussians.from_white(white))
        accepted = -rng.exponential(size=length.shape[:2]) < self.excess(new) - self.excess(cells)
        # Proposals far below the posterior teach the linear fit little.
        drop = np.maximum(self.log_likelihood(cells) - self.log_likelihood(new), 0)
        self._tried.append((new, 1 / (1 + drop / 5) ** 2))
        self._accepted.append(accepted)
        return cells.where(accepted, new)

    def learned(self, memory: float, rate: float) -> State:
        """Refit to the new proposals and a share `memory` of older ones; tune the lengths at a `rate`."""
        state, weights = self.state, np.sqrt(np.concatenate([weights for _, weights in self._tried]))
        z, errors, _ = (
            np.concatenate(parts) for parts in zip(*(cells for cells, _ in self._tried), strict=True)
        )
        rows = (
            np.concatenate([np.ones_like(z[..., :1]), z, np.nan_to_num(errors)], axis=2) * weights[..., None]
        )
        gram, k = memory * state["gram"] + rows.transpose(1, 2, 0) @ rows.swapaxes(0, 1), z.shape[2] + 1
        own, cross, ridge = gram[:, :k, :k], gram[:, :k, k:], _RIDGE * np.diag([1e-3] + [1.0] * (k - 1))
        fits = np.linalg.solve(own + ridge, cross + ridge @ state["fits"])
        squares = gram.diagonal(axis1=1, axis2=2)[:, k:] + (fits * (own @ fits - 2 * cross)).sum(axis=1)
        misfit = (np.maximum(squares, 0) + state["misfit"]) / (np.maximum(gram[:, :1, 0] - k, 0) + 1)
        change = np.exp(3 * rate * (np.concatenate(self._accepted).mean(axis=0) - 0.35))
        lengths = np.clip(state["lengths"] * change, 0.01, 4)
        return {"gram": gram, "fits": fits, "misfit": misfit, "lengths": lengths}

    def _times(self, z: FloatArray) -> FloatArray:
        return (self._precision @ z[..., None])[..., 0]


def first_state(
    target: Target, pool: State, values: FloatArray, sd: FloatArray, chains: int, rng: np.random.Generator
) -> State:
    """Start each cell of each chain at a candidate like it, and with one linear fit to all the candidates."""
    z, outputs = to_scores(target.space, target.space.from_scaled(pool["x"])), pool["outputs"]
    width, measured = np.hypot(sd, 0.3 * outputs.std(axis=0)), np.isfinite(values)
    nearness = (-np.nansum(((outputs - cell) / width) ** 2, axis=1) / 2 for cell in values)
    rows = np.column_stack([pick(np.tile(near[:, None], chains), rng) for near in nearness])
    basis = np.column_stack([np.ones(len(z)), z])
    fit = np.linalg.lstsq(basis, outputs)[0]
    fits = np.tile(fit, (len(values), 1, 1))
    fits[:, 0] -= np.nan_to_num(values)
    state = {
        "fits": fits * measured[:, None],
        "misfit": (outputs - basis @ fit).var(axis=0) * measured,
        "gram": np.zeros((len(values), *[sum(fit.shape)] * 2)),
        "lengths": np.full(len(values), 0.5),
    }
    cells = Fitting(target, values, sd, state).run(z[rows])
    return {**state, **cells._asdict(), **target.tally.added_to(pool)}
