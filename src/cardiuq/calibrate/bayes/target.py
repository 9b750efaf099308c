"""A prior and a likelihood over scaled coordinates, evaluated in batches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr, ndtri

from cardiuq.calibrate.bayes.discrepancy import Terms
from cardiuq.calibrate.bayes.driver import State
from cardiuq.calibrate.bayes.forward import Forward
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.errors import InputError
from cardiuq.core.priors import Prior
from cardiuq.core.space import ParameterSpace

Score = Callable[[FloatArray, FloatArray | None, Terms], FloatArray]
"""From outputs, their variance and the calibrated terms to log likelihoods."""
MOST_SCORE = 7.5
"""Beyond this normal score, a probability has too few digits to be turned back into a value."""
_MOST_KEPT_OUTPUTS, _MOST_AT_ONCE = 400, 4096


class Particles(NamedTuple):
    """Points `x` in scaled coordinates, with their log densities and outputs; one row each."""

    x: FloatArray
    log_prior: FloatArray
    log_likelihood: FloatArray
    outputs: FloatArray

    @classmethod
    def of(cls, state: State) -> Particles:
        return cls(*(state[name] for name in cls._fields))

    @classmethod
    def joined(cls, parts: list[Particles]) -> Particles:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: IntArray | BoolArray | slice) -> Particles:
        return Particles(*(array[rows] for array in self))

    def replaced(self, rows: IntArray | BoolArray, new: Particles) -> Particles:
        result = Particles(*(array.copy() for array in self))
        for array, values in zip(result, new, strict=True):
            array[rows] = values
        return result


def log_posterior(particles: Particles) -> FloatArray:
    return particles.log_prior + particles.log_likelihood


@dataclass
class Tally:
    """Counts the forward model's runs during one step."""

    runs: int = 0
    failed: int = 0

    def added_to(self, state: State) -> State:
        return {"runs": state.get("runs", 0) + self.runs, "failed": state.get("failed", 0) + self.failed}


@dataclass(frozen=True, eq=False)
class Target:
    """`space` holds the forward model's `n_parameters`, then the terms of the observation model.

    A failed run has a likelihood of zero. Particles keep their outputs if `smooth`, which says that a
    regression on those outputs can foresee the score.
    """

    space: ParameterSpace
    n_parameters: int
    forward: Forward
    n_outputs: int
    score: Score
    smooth: bool = True
    tally: Tally = field(default_factory=Tally)

    @classmethod
    def of_likelihood(
        cls, space: ParameterSpace, function: Callable[[FloatArray], FloatArray], power: float = 1.0
    ) -> Target:
        """`function` gives the log likelihood of points in their own units."""
        return cls(
            space, len(space), lambda points: (function(points)[:, None], None), 1,
            lambda outputs, variance, terms: power * outputs[:, 0], smooth=False,
        )  # fmt: skip

    @property
    def width(self) -> int:
        return self.n_outputs if self.smooth and self.n_outputs <= _MOST_KEPT_OUTPUTS else 0

    def terms(self, points: FloatArray) -> Terms:
        return dict(zip(self.space.names[self.n_parameters :], points.T[self.n_parameters :], strict=True))

    def run(self, points: FloatArray) -> tuple[FloatArray, FloatArray | None]:
        """Run the forward model on points in their own units, and count the runs."""
        outputs, variance = self.forward(np.ascontiguousarray(points[:, : self.n_parameters]))
        self.tally.runs += len(points)
        self.tally.failed += int(np.isnan(outputs[:, 0]).sum())
        return outputs, variance

    def evaluate(self, x: FloatArray) -> Particles:
        """Points outside the prior are not run."""
        with np.errstate(over="ignore", invalid="ignore"):
            log_prior = np.nan_to_num(self.space.scaled_log_density(x), nan=-np.inf, neginf=-np.inf)
        result = Particles(x, log_prior, np.full(len(x), -np.inf), np.full((len(x), self.width), np.nan))
        inside = np.flatnonzero(np.isfinite(log_prior))
        size = int(np.clip(2e7 // self.n_outputs, 64, _MOST_AT_ONCE))
        for first in range(0, len(inside), size):
            rows = inside[first : first + size]
            points = self.space.from_scaled(x[rows])
            outputs, variance = self.run(points)
            with np.errstate(over="ignore", invalid="ignore"):
                score = self.score(outputs, variance, self.terms(points))
            result.log_likelihood[rows] = np.where(np.isfinite(score), score, -np.inf)
            result.outputs[rows] = outputs[:, : self.width]
        return result


def extended(space: ParameterSpace, priors: Mapping[str, Prior]) -> ParameterSpace:
    """Return the space with more parameters, which are independent of the rest."""
    if clash := set(space.names) & set(priors):
        raise InputError(
            f"{min(clash)!r} names both a parameter and a calibrated term. Rename the parameter."
        )
    if not priors:
        return space
    correlation = None if space.correlation is None else block_diag(space.correlation, np.eye(len(priors)))
    return ParameterSpace({**space.priors, **priors}, correlation)


def to_scores(space: ParameterSpace, points: FloatArray) -> FloatArray:
    """Return normal scores: the coordinates in which the prior is a standard normal distribution."""
    return ndtri(np.clip(space.to_unit(points), 1e-15, 1 - 1e-15))


def from_scores(space: ParameterSpace, scores: FloatArray) -> FloatArray:
    return space.from_unit(ndtr(np.clip(scores, -MOST_SCORE, MOST_SCORE)))


def require_some(successes: int, tried: int, least: int = 1) -> None:
    if successes < least:
        raise InputError(
            f"Only {successes} of {tried} runs gave every observed output and a likelihood above zero, which "
            "is too few to start from. Simulate a few points to see why they fail, or narrow the priors."
        )
