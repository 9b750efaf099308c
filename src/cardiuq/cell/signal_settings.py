"""What a study file may say about a sampled signal."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from cardiuq.core.settings import Positive, Settings


class SignalFile(Settings):
    """A table, or a MATLAB, netCDF or Axon file."""

    file: str
    """Its path."""
    variable: str | None = None
    """The column, array or channel, if there is a choice."""
    dt: Positive | None = None
    """The ms between samples, if the file has no times."""
    scale: float | None = None
    """Multiplies the values, in place of any conversion of their unit."""


class Recording(SignalFile):
    """What was measured under a protocol. With no file, it is made from the model and noise."""

    file: str | None = None  # type: ignore[assignment]
    """A table, or a MATLAB, netCDF or Axon file."""
    sd: Positive | None = None
    """The noise of one sample. For a file it is unknown by default."""
    correlation: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Between the errors of neighbouring samples."""
    fit: bool = True
    """Otherwise it is only predicted."""
    truth: dict[str, float] = Field(default_factory=dict)
    """The parameters that a made-up recording has; by default the model's own."""

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.file is None and self.sd is None:
            raise ValueError("Give a `file`, or the `sd` of the noise on a made-up recording.")
        if self.file is not None and self.truth:
            raise ValueError("A recording from a file has no `truth`. Remove one of them.")
        return self
