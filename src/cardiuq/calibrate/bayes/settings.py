"""The study file's `calibration` section."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cardiuq.core.settings import Settings

Positive = Annotated[float, Field(gt=0)]
Correlation = Annotated[float, Field(gt=-1, lt=1)]
Label = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]
METHODS = ("mcmc", "optimise", "abc", "eki", "glue")


class Correlated(Settings):
    """Outputs whose measurement errors are correlated."""

    outputs: list[str] = Field(min_length=2, max_length=2000)
    correlation: Correlation | list[list[float]]
    """One value for every pair, or the whole matrix."""

    @model_validator(mode="after")
    def _is_square(self) -> Self:
        size, given = len(self.outputs), self.correlation
        if isinstance(given, list) and [len(row) for row in given] != [size] * size:
            raise ValueError(f"For {size} outputs, give one correlation or {size} rows of {size}.")
        return self


class Series(Settings):
    """Samples of one trace, whose errors follow an AR(1) process. Those not observed are gaps."""

    outputs: list[str] = Field(min_length=2)
    """In order of time."""
    correlation: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Between samples one step apart. By default it is unknown, and calibrated."""
    times: list[float] | None = None
    """For uneven sampling. One step is then the median interval."""

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.times is not None and (
            len(self.times) != len(self.outputs) or any(b <= a for a, b in pairwise(self.times))
        ):
            raise ValueError("Give one time for each output, in increasing order.")
        return self


class NoiseScale(Settings):
    """The log-uniform prior of an unknown factor on the observations' `sd`."""

    low: Positive = 0.01
    high: Positive = 100.0
    outputs: list[str] | None = Field(default=None, min_length=1)
    """By default, all."""

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("`low` must be below `high`. Swap or widen them.")
        return self


class LikelihoodSettings(Settings):
    """How observations scatter about the simulator. By default they are independent and Gaussian."""

    distribution: Literal["gaussian", "student_t", "laplace"] = "gaussian"
    degrees_of_freedom: Positive = 4.0
    """Of `student_t`, whose scale is `sd`."""
    correlated: list[Correlated] = Field(default_factory=list)
    series: dict[Label, Series] = Field(default_factory=dict)
    unknown_noise: bool | dict[Label, NoiseScale] = False
    """`true` calibrates one factor on every `sd`. Named entries give groups of outputs their own."""
    power: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    """The weight of the log likelihood or misfit. Below 1, it tempers a misspecified model's posterior."""

    @model_validator(mode="after")
    def _has_no_stray_key(self) -> Self:
        if self.degrees_of_freedom != 4 and self.distribution != "student_t":
            raise ValueError("degrees_of_freedom needs `distribution: student_t`. Add that, or remove it.")
        return self


class DiscrepancySettings(Settings):
    """A Gaussian process, over a control input, for the gap between simulator and reality."""

    inputs: dict[str, float | list[float]] = Field(min_length=2, max_length=1000)
    """The control input of each output, such as its cycle length. Include the outputs to be predicted."""
    form: Literal["kennedy_ohagan", "orthogonal"] = "kennedy_ohagan"
    sd: Positive | None = None
    """In the outputs' unit. By default it is calibrated."""
    length: Positive | None = None
    """The correlation length, as a share of each input's range. By default it is calibrated."""

    @model_validator(mode="after")
    def _inputs_are_alike(self) -> Self:
        rows = {tuple(value) if isinstance(value, list) else (value,) for value in self.inputs.values()}
        if len({len(row) for row in rows}) > 1 or len(rows) < 2:
            raise ValueError(
                "Give every output the same number of inputs, and at least two different values."
            )
        return self


class EmulatorSettings(Settings):
    """Emulators that stand in for the simulator, trained in rounds where the posterior lies."""

    runs_per_round: int = Field(default=150, ge=16, le=2000)
    max_rounds: int = Field(default=8, ge=0, le=99)
    """With 0, only runs that exist already are used, and nothing is simulated."""
    check_runs: int = Field(default=100, ge=16, le=10_000)
    """Simulator runs at the final draws, which test the emulators there."""
    tolerance: Positive = 0.25
    """Rounds stop once each emulator's error is below this share of its observation's standard deviation."""


class McmcSettings(Settings):
    particles: int | None = Field(default=None, ge=200, le=100_000)
    """Points that are tempered from prior to posterior. By default 1000, or 40 for each parameter if more."""
    searches: int = Field(default=48, ge=0, le=2000)
    """Climbs from all over the prior, which look for modes that tempering missed."""
    chains: int = Field(default=32, ge=4, le=200)
    rhat: float = Field(default=1.01, gt=1, le=1.2)
    """The largest R-hat that passes."""
    ess: int = Field(default=2000, ge=100, le=100_000)
    """The least effective sample size that passes, in the bulk and in the tails."""


class OptimiseSettings(Settings):
    starts: int = Field(default=16, ge=1, le=1000)
    objective: Literal["posterior", "likelihood"] = "posterior"
    """With `likelihood`, the priors only give the bounds and the starts."""
    population: int | None = Field(default=None, ge=4, le=10_000)
    """Points in each generation of each start. By default, twice the usual for CMA-ES."""
    tolerance: Positive = 1e-4
    """A start ends once its log density changes by less than this."""


class AbcSettings(Settings):
    scheme: Literal["sequential", "rejection"] = "sequential"
    samples: int = Field(default=2000, ge=200, le=100_000)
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


class EkiSettings(Settings):
    scheme: Literal["inversion", "sampler"] = "inversion"
    members: int = Field(default=1000, ge=20, le=100_000)
    iterations: int = Field(default=40, ge=8, le=10_000)
    """Of the sampler, which follows an inversion."""


class GlueSettings(Settings):
    runs: int = Field(default=20_000, ge=100, le=10**7)
    measure: Literal["inverse_variance", "efficiency", "exponential"] = "inverse_variance"
    """Of the mean squared standardised error m: 1/m, the Nash-Sutcliffe efficiency, or exp(-m)."""
    shape: Positive = 1.0
    """The power of the measure that weights a run."""
    threshold: Annotated[float, Field(ge=0)] | None = None
    """Runs with a greater measure are behavioural. By default, the best share `keep` are."""
    keep: float = Field(default=0.02, gt=0, le=1)


class CalibrationSettings(Settings):
    """The method, the observation model, and what stands between them and the simulator."""

    method: Literal["mcmc", "optimise", "abc", "eki", "glue"] = "mcmc"
    likelihood: LikelihoodSettings = Field(default_factory=LikelihoodSettings)
    discrepancy: dict[Label, DiscrepancySettings] = Field(default_factory=dict)
    emulator: bool | EmulatorSettings = False
    """`true`, or settings, to work through emulators."""
    max_runs: int = Field(default=2_000_000, ge=1000)
    """Evaluations of the simulator or emulators, after which mcmc, optimise and sequential abc give up."""
    predictive_draws: int = Field(default=1000, ge=50, le=100_000)
    """Posterior draws whose outputs are kept, to show the fit and to predict from."""
    mcmc: McmcSettings = Field(default_factory=McmcSettings)
    optimise: OptimiseSettings = Field(default_factory=OptimiseSettings)
    abc: AbcSettings = Field(default_factory=AbcSettings)
    eki: EkiSettings = Field(default_factory=EkiSettings)
    glue: GlueSettings = Field(default_factory=GlueSettings)

    @model_validator(mode="after")
    def _has_no_stray_section(self) -> Self:
        for name in METHODS:
            section = getattr(self, name)
            if name != self.method and section != type(section)():
                raise ValueError(
                    f"`{name}` has settings, but the method is {self.method}. Change one of them."
                )
        return self


def emulator_settings(given: bool | EmulatorSettings) -> EmulatorSettings | None:
    """Return what an `emulator` key asks for."""
    return given if isinstance(given, EmulatorSettings) else EmulatorSettings() if given else None
