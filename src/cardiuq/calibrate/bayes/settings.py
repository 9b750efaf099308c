"""The study file's `calibration` section."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cardiuq.calibrate.bayes.method import Method
from cardiuq.calibrate.bayes.methods import (
    AbcSettings,
    EkiSettings,
    GlueSettings,
    McmcSettings,
    OptimiseSettings,
)
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.settings import Label, Positive, Settings

Correlation = Annotated[float, Field(gt=-1, lt=1)]


class Correlated(Settings):
    """Outputs whose measurement errors are correlated."""

    outputs: list[str] = Field(min_length=2, max_length=2000)
    """Their names."""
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
    """The least factor."""
    high: Positive = 100.0
    """The greatest."""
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
    """Of the errors."""
    degrees_of_freedom: Positive = 4.0
    """Of `student_t`, whose scale is `sd`."""
    correlated: list[Correlated] = Field(default_factory=list)
    """Groups of outputs that err together."""
    series: dict[Label, Series] = Field(default_factory=dict)
    """Traces, by name."""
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
    """An orthogonal one cannot do what the parameters could."""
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
    """Simulator runs in each round."""
    max_rounds: int = Field(default=8, ge=0, le=99)
    """With 0, only runs that exist already are used, and nothing is simulated."""
    check_runs: int = Field(default=100, ge=16, le=10_000)
    """Simulator runs at the final draws, which test the emulators there."""
    tolerance: Positive = 0.25
    """Rounds stop once each emulator's error is below this share of its observation's standard deviation."""


class CalibrationSettings(Settings):
    """The method, the observation model, and what stands between them and the simulator."""

    method: str = Field(
        default="mcmc", json_schema_extra=lambda schema: schema.update(enum=[*CalibrationSettings.methods()])
    )
    """The key of the same name holds its settings."""
    likelihood: LikelihoodSettings = Field(default_factory=LikelihoodSettings)
    discrepancy: dict[Label, DiscrepancySettings] = Field(default_factory=dict)
    """Model error over a control input, for each named group of outputs."""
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

    @classmethod
    def methods(cls) -> dict[str, type[Method]]:
        types = {name: field.annotation for name, field in cls.model_fields.items()}
        return {
            name: each
            for name, each in types.items()
            if isinstance(each, type(Method)) and issubclass(each, Method)
        }

    @property
    def chosen(self) -> Method:
        return getattr(self, self.method)

    @model_validator(mode="after")
    def _has_one_method(self) -> Self:
        if self.method not in (known := self.methods()):
            hint = suggest(self.method, known, f"The methods are {', '.join(known)}.")
            raise InputError(f"There is no method {self.method!r}. {hint}", key=("method",))
        for name in known:
            section = getattr(self, name)
            if name != self.method and section != type(section)():
                raise ValueError(
                    f"`{name}` has settings, but the method is {self.method}. Change one of them."
                )
        return self


def emulator_settings(given: bool | EmulatorSettings) -> EmulatorSettings | None:
    """Return what an `emulator` key asks for."""
    return given if isinstance(given, EmulatorSettings) else EmulatorSettings() if given else None
