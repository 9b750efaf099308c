"""The study file's `assimilation` section."""

from typing import Literal

from pydantic import Field

from cardiuq.core.settings import Positive, Settings


class AssimilationSettings(Settings):
    """A filter over beat-by-beat observations."""

    filter: Literal["ensemble_kalman", "particle"] = "particle"
    """The ensemble Kalman filter is exact only for linear models with normal priors."""
    members: int = Field(default=4000, ge=200, le=100_000)
    """The ensemble's size."""
    sd: dict[str, Positive] = Field(min_length=1)
    """The error of one beat's measurement of each output to be assimilated."""
    drift: dict[str, Positive] = Field(default_factory=dict)
    """A parameter's random step at each beat, in prior standard deviations. Others are constant."""
    level: float = Field(default=0.9, gt=0, lt=1)
    """The probability of the central intervals."""
