"""The study file's `population` and `hierarchical` sections."""

from typing import Literal, Self

from pydantic import Field, model_validator

from cardiuq.calibrate.bayes.settings import EmulatorSettings
from cardiuq.core.settings import Positive, Settings


class PopulationSettings(Settings):
    """A population of models whose biomarkers are like those of measured cells."""

    match: Literal["distribution", "ranges"] = "distribution"
    """Follow the cells' joint distribution, or only keep within their ranges."""
    size: int = Field(default=200, ge=10, le=10_000)
    """The members."""
    candidates: int | None = Field(default=None, ge=200, le=100_000)
    """Models from which the members are chosen. By default five for each member, and at least 1000."""
    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """Each output's least and greatest value. With `match: ranges`, the cells give the rest."""
    emulator: bool | EmulatorSettings = False
    """Search through emulators. The members are always simulated."""
    max_runs: int = Field(default=500_000, ge=1000)
    """Evaluations after which it gives up."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name, (low, high) in self.ranges.items():
            if low >= high:
                raise ValueError(f"The range of {name!r} must be [low, high], with low below high.")
        if self.candidates is not None and self.candidates < self.size:
            raise ValueError("There must be at least as many `candidates` as `size`. Raise them.")
        return self


class HierarchicalSettings(Settings):
    """Each cell has its own parameters, drawn from a distribution that is calibrated with them."""

    sd: dict[str, Positive] = Field(min_length=1)
    """The error of one cell's measurement of each output to be fitted."""
    spread: Positive = 0.5
    """The scale of the half-normal prior on the spread between cells, in prior standard deviations."""
    chains: int = Field(default=4, ge=4, le=64)
    """The Markov chains."""
    rhat: float = Field(default=1.01, gt=1, le=1.2)
    """The largest R-hat that passes."""
    ess: int = Field(default=400, ge=100, le=100_000)
    """The least effective sample size that passes."""
    emulator: bool | EmulatorSettings = False
    max_runs: int = Field(default=5_000_000, ge=1000)
    """Evaluations after which it gives up."""
