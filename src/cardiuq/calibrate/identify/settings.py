"""The study file's `identifiability` and `protocol_design` sections."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from cardiuq.core.settings import Label, Positive, Settings


class IdentifiabilitySettings(Settings):
    """What the data can fix."""

    compare: dict[Label, Annotated[list[str], Field(min_length=1)]] = Field(
        default_factory=dict, max_length=6
    )
    """Sets of recorded protocols, each fitted alone. By default there is one, of all that is fitted."""
    starts: int = Field(default=12, ge=1, le=200)
    """Fits from random points."""
    profiles: bool = True
    """Otherwise intervals come from the Fisher information."""
    truths: int = Field(default=2, ge=0, le=100)
    """Made-up data sets, each of which is fitted from `starts` too."""
    max_runs: int = Field(default=500_000, ge=1000)
    """For each search from many starts."""


class Redesign(Settings):
    """A protocol of voltage steps or of stimuli, whose values and timing are chosen."""

    like: str
    """The protocol whose length, sampling and holding potential it has."""
    steps: int = Field(default=10, ge=1, le=50)
    """Voltage steps, or a cell's stimuli."""
    voltages: tuple[float, float] = (-120.0, 60.0)
    """The least and greatest, in mV."""
    shortest: Positive | None = None
    """The ms of a step or between stimuli; by default 20 for a clamp, and 250 for a cell."""
    trials: int = Field(default=1500, ge=100, le=10**6)
    """The protocols that are tried."""

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if not -1000 <= self.voltages[0] < self.voltages[1] <= 1000:
            raise ValueError("Give the least and then the greatest of `voltages`, in mV.")
        return self


class DesignSettings(Settings):
    """Which protocol would say most about the parameters."""

    sd: Positive
    """The noise of one sample."""
    correlation: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Between the errors of neighbouring samples."""
    draws: int = Field(default=16, ge=2, le=1000)
    """From the prior, to design for. Four times as many others judge the protocols."""
    optimise: Redesign | None = None
