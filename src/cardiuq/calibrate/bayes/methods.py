"""The built-in ways to calibrate: the settings of each, and where its algorithm is."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cardiuq.calibrate.bayes.method import Method, Problem
from cardiuq.core.errors import InputError
from cardiuq.core.settings import Positive
lazy from cardiuq.calibrate.bayes import approximate, glue, kalman, mcmc
lazy from cardiuq.calibrate.bayes.optimise import search
lazy from cardiuq.calibrate.bayes.result import Draws
lazy from cardiuq.core.arrays import FloatArray
lazy from cardiuq.core.space import ParameterSpace


class McmcSettings(Method):
    """Markov chain Monte Carlo."""

    title = "Markov chain Monte Carlo"

    particles: int | None = Field(default=None, ge=200, le=100_000)
    """Points that are tempered from prior to posterior. By default 1000, or 40 for each parameter if more."""
    searches: int = Field(default=48, ge=0, le=2000)
    """Climbs from all over the prior, which look for modes that tempering missed."""
    chains: int = Field(default=32, ge=4, le=200)
    """They start from the tempered particles."""
    rhat: float = Field(default=1.01, gt=1, le=1.2)
    """The largest R-hat that passes."""
    ess: int = Field(default=2000, ge=100, le=100_000)
    """The least effective sample size that passes, in the bulk and in the tails."""

    def draw(self, problem: Problem) -> Draws:
        return mcmc.sample(
            problem.target, self, problem.max_runs, problem.start, problem.seed, problem.journal
        )


class OptimiseSettings(Method):
    """A best fit, by CMA-ES."""

    title = "CMA-ES from many starts"

    starts: int = Field(default=16, ge=1, le=1000)
    """Searches from different points."""
    objective: Literal["posterior", "likelihood"] = "posterior"
    """With `likelihood`, the priors only give the bounds and the starts."""
    population: int | None = Field(default=None, ge=4, le=10_000)
    """Points in each generation of each start. By default, twice the usual for CMA-ES."""
    tolerance: Positive = 1e-4
    """A start ends once its log density changes by less than this."""

    def draw(self, problem: Problem) -> Draws:
        return search(problem.target, self, problem.max_runs, problem.start, problem.seed, problem.journal)


class AbcSettings(Method):
    """Approximate Bayesian computation."""

    title = "approximate Bayesian computation"
    needs_outputs = True
    takes_power = False

    scheme: Literal["sequential", "rejection"] = "sequential"
    """Shrink the tolerance step by step, or keep the nearest runs of the prior."""
    samples: int = Field(default=2000, ge=200, le=100_000)
    """The draws that are kept."""
    runs: int = Field(default=200_000, ge=1000, le=10**8)
    """Of `rejection`, which keeps the `samples` nearest, or those within `tolerance`."""
    tolerance: Positive | None = None
    """The root mean square distance to accept, in standard deviations. By default, as low as is practical."""
    add_noise: bool = True
    """Add measurement error to each run. Without it, `tolerance` stands for all error and must be given."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.add_noise and self.tolerance is None:
            raise ValueError("With `add_noise: false`, give the `tolerance` that stands for the error.")
        if self.scheme == "rejection" and self.runs < 2 * self.samples:
            raise ValueError("Rejection needs many more `runs` than `samples`. Raise `runs`.")
        return self

    def draw(self, problem: Problem) -> Draws:
        return approximate.sample(
            problem.target, problem.likelihood, self, problem.max_runs, problem.seed, problem.journal
        )

    def most_runs(self, max_runs: int) -> int:
        return self.runs if self.scheme == "rejection" else max_runs


class EkiSettings(Method):
    """The ensemble Kalman methods."""

    title = "an ensemble Kalman method"
    needs_outputs = needs_gaussian = True

    scheme: Literal["inversion", "sampler"] = "inversion"
    """The sampler adds a diffusion after the inversion."""
    members: int = Field(default=1000, ge=20, le=100_000)
    """The ensemble's size."""
    iterations: int = Field(default=40, ge=8, le=10_000)
    """Of the sampler, which follows an inversion."""

    def draw(self, problem: Problem) -> Draws:
        return kalman.sample(problem.target, problem.likelihood, self, problem.seed, problem.journal)

    def check(self, space: ParameterSpace) -> None:
        if self.members < (least := 2 * len(space) + 4):
            raise InputError(f"{len(space)} parameters need at least {least}. Raise it.", key=("members",))

    def most_runs(self, max_runs: int) -> int:
        return 0

    def explore(self, problem: Problem) -> FloatArray:
        return EkiSettings(members=self.members).draw(problem).points[0]


class GlueSettings(Method):
    """Generalised likelihood uncertainty estimation."""

    title = "generalised likelihood uncertainty estimation"
    needs_outputs = needs_gaussian = True
    takes_power = False

    runs: int = Field(default=20_000, ge=100, le=10**7)
    """Runs of the prior."""
    measure: Literal["inverse_variance", "efficiency", "exponential"] = "inverse_variance"
    """Of the mean squared standardised error m: 1/m, the Nash-Sutcliffe efficiency, or exp(-m)."""
    shape: Positive = 1.0
    """The power of the measure that weights a run."""
    threshold: Annotated[float, Field(ge=0)] | None = None
    """Runs with a greater measure are behavioural. By default, the best share `keep` are."""
    keep: float = Field(default=0.02, gt=0, le=1)
    """The share of them that is behavioural."""

    def draw(self, problem: Problem) -> Draws:
        return glue.sample(problem.target, problem.likelihood, self, problem.seed, problem.journal)

    def most_runs(self, max_runs: int) -> int:
        return self.runs

    def explore(self, problem: Problem) -> FloatArray:
        return self.draw(problem).points[0]
