"""The sections about one patient: a virtual one's truth, and the plans for ablation."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cardiuq.core.errors import InputError
from cardiuq.core.settings import Label, Positive, Settings

NO_ABLATION = "none"


class SyntheticSection(Settings):
    """Observations of every output, simulated at a known point and given normal errors."""

    sd: Positive | dict[str, Positive]
    """The errors' standard deviation, or one for each output."""
    truth: dict[str, float] = Field(default_factory=dict)
    """The true values. Parameters that are left out are drawn from their priors."""
    seed: Annotated[int, Field(ge=0, strict=True)] = 1
    """Picks the truth and the errors, whatever the study's own seed."""


class AblationSection(Settings):
    """The probability that re-entry is sustained under each plan, and under none."""

    plans: dict[Label, Any] = Field(default_factory=dict, max_length=50)
    """For each name, the place that no longer conducts."""
    protocols: dict[str, Any] | None = None
    """Those that provoke re-entry, by a burst or a cross-field shock. By default the simulator's own."""
    runs: int = Field(default=100, ge=10, le=100_000)
    """Draws of the parameters. Every plan has the same ones."""
    inputs: Literal["posterior", "region", "prior"] | None = None
    """Where they come from. By default the first of these that the study has."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({name.lower() for name in (NO_ABLATION, *self.plans)}) <= len(self.plans):
            raise InputError(f"Plans need different names, and {NO_ABLATION} is always one.", key=("plans",))
        return self
