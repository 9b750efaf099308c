"""What the `propagation` and `sensitivity` sections say besides their method's settings."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from cardiuq.config.variants import Variant
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.settings import Settings
from cardiuq.sensitivity.settings import PropagationSettings, SensitivitySettings

MAKERS = {"region": "history_matching", "posterior": "calibration"}
"""The draws that a study can make itself, with the analysis that does."""
SOURCES = ("prior", *MAKERS)
CHANGE, IS, FAILED = "_change", "is_", "is_failed"
"""How the names of derived outputs end or begin."""


class ForwardSection(Variant):
    relative_to: str | None = None
    """A protocol. Each output of another gains `<output>_change`, its difference from this one's."""
    failure_outputs: bool = False
    """Whether to add yes/no outputs: `is_failed`, and `is_<status>` for each failure that occurs."""
    traces: bool = True
    """Whether to record a cell's action potentials, for bands or indices over time."""


class Samples(Settings):
    """Draws of the parameters that were made elsewhere."""

    table: str | None = None
    """A table or netCDF file with a column for each parameter and a row for each draw."""
    results: str | None = None
    """The results folder of a finished history match."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.table is None) == (self.results is None):
            raise InputError("Give exactly one of `table` and `results`.")
        return self


class PropagationSection(ForwardSection, PropagationSettings):
    """How uncertain the outputs are."""

    inputs: Literal["prior", "region", "posterior"] | Samples = "prior"
    """`region` is what this study's history matching has not ruled out, and `posterior` its calibration's."""
    from_prior: list[str] = Field(default_factory=list)
    """Parameters that are drawn from their priors, while the rest come from `inputs`."""

    @field_validator("inputs", mode="before")
    @classmethod
    def _is_a_source(cls, inputs: Any) -> Any:
        if not isinstance(inputs, dict | Samples) and str(inputs) not in SOURCES:
            listing = f"Give {', '.join(SOURCES)}, {{table: FILE}} or {{results: FOLDER}}."
            hint = suggest(str(inputs), SOURCES, listing)
            raise InputError(f"Inputs cannot come from {inputs!r}. {hint}")
        return inputs


class SensitivitySection(ForwardSection, SensitivitySettings):
    """Which inputs matter."""

    @model_validator(mode="before")
    @classmethod
    def _takes_the_priors(cls, section: Any) -> Any:
        if isinstance(section, dict) and "inputs" in section:
            raise InputError(
                "Sensitivity analysis varies each input on its own, but draws from a region or a table "
                "depend on each other. Remove `inputs`, and give ranges under `parameters`.",
                key=("inputs",),
            )
        return section
