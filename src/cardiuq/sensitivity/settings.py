"""The study file's `sensitivity` and `propagation` sections."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cardiuq.core.errors import InputError
from cardiuq.core.settings import Settings, among
from cardiuq.emulate.kinds import AUTO, MODULES

MOST_GP_RUNS = 4000
MOST_CHAOS_RUNS = 20_000
Choice = Annotated[str, among(lambda: [AUTO, *MODULES, "none"])]


class ChaosSettings(Settings):
    """How a polynomial chaos is fitted."""

    fit: Literal["sparse", "least_squares", "tensor", "smolyak"] = "sparse"
    """The last two are quadrature rules, which choose their own runs."""
    degree: int | None = Field(default=None, ge=1, le=30)
    """The highest total degree; for `tensor`, in each input. Regression can choose it itself."""

    @model_validator(mode="after")
    def _quadrature_has_a_degree(self) -> Self:
        if self.quadrature and self.degree is None:
            raise InputError("Quadrature needs a `degree`. Add one, such as 3.", key=("fit",))
        return self

    @property
    def quadrature(self) -> bool:
        return self.fit in ("tensor", "smolyak")


class EmulatedSettings(Settings):
    """What the two sections share: the simulator's runs, and the emulator that is fitted to them."""

    emulator: Choice = "auto"
    """`auto` fits both and keeps the better for each output. `none` uses the simulator alone."""
    runs: int | None = Field(default=None, ge=4, le=10_000_000)
    """Simulator runs. An emulator gets 400 by default, or 20 for each parameter if that is more."""
    design: Literal["sobol", "latin_hypercube", "random"] | None = None
    """How the runs are spread. By default a scrambled Sobol sequence for averaging, and a Latin hypercube for
    fitting: among many inputs, a short Sobol sequence confuses some interactions with other effects."""
    rounds: int = Field(default=1, ge=1, le=20)
    """With more than one, half the runs come first, and the rest go where the emulators are least sure."""
    kernel: Literal["matern52", "matern32", "squared_exponential"] | None = None
    """A Gaussian process's correlation function. By default the better of the first and the last."""
    chaos: ChaosSettings = Field(default_factory=ChaosSettings)

    @property
    def emulated(self) -> bool:
        return self.emulator != "none"

    @model_validator(mode="after")
    def _suits_the_emulator(self) -> Self:
        if self.rounds > 1 and (not self.emulated or self.chaos.quadrature):
            raise InputError(
                "Only an emulator fitted by regression can choose further runs. Remove `rounds`.",
                key=("rounds",),
            )
        if self.chaos.quadrature and not (self.emulated and self.emulator == "pce"):
            raise InputError("Quadrature needs `emulator: pce`. Set that.", key=("chaos", "fit"))
        if self.chaos.quadrature and self.runs is not None:
            raise InputError("Quadrature chooses its own runs. Remove `runs`.", key=("runs",))
        most = MOST_GP_RUNS if self.emulator == "gp" else MOST_CHAOS_RUNS
        if self.emulated and (self.runs or 0) > most:
            raise InputError(
                f"This emulator learns from at most {most:,} runs. Lower `runs`, or set `emulator: none`.",
                key=("runs",),
            )
        return self


class SensitivitySettings(EmulatedSettings):
    """Which inputs matter."""

    method: Literal["sobol", "morris", "regression"] = "sobol"
    """Sobol indices come with regression coefficients. The other two methods use no emulator."""
    levels: int | None = Field(default=None, ge=2, le=100, multiple_of=2)
    """Puts Morris screening on a grid with this many values of each input. By default its steps vary."""
    negligible: float = Field(default=0.01, gt=0, lt=1)
    """An input could be fixed if the whole interval of its total index lies below this, for every output."""

    @property
    def emulated(self) -> bool:
        return self.method == "sobol" and self.emulator != "none"


class Threshold(Settings):
    """That an output lies above a value, below one, or between two."""

    output: str
    """Its name."""
    above: float | None = None
    """The value that it exceeds."""
    below: float | None = None
    """The value that it stays under."""

    @model_validator(mode="after")
    def _can_happen(self) -> Self:
        if self.above is None and self.below is None:
            raise InputError("An event needs `above` or `below`. Add one, or both.")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise InputError(
                f"No value is above {self.above:g} and below {self.below:g}. Swap them, or make two events.",
                key=("above",),
            )
        return self


class PropagationSettings(EmulatedSettings):
    """How uncertain the outputs are."""

    emulator: Choice = "none"
    """By default every sample is simulated."""
    samples: int = Field(default=10_000, ge=2, le=10_000_000)
    """Draws of the inputs. Of given samples, at most this many are used."""
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        default=[0.025, 0.25, 0.5, 0.75, 0.975], min_length=1, max_length=200
    )
    """The probabilities of those that are reported."""
    events: dict[str, Threshold] = Field(default_factory=dict, max_length=1000)
    """Those whose probability is wanted, by name."""

    @model_validator(mode="after")
    def _runs_need_an_emulator(self) -> Self:
        if self.runs is not None and not self.emulated:
            raise InputError(
                "Without an emulator every sample is a run. Use `samples`, or add `emulator: auto`.",
                key=("runs",),
            )
        return self
