"""The base of every section of the study file."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable, validated settings. Each package defines its own; `cardiuq.config` composes them."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )
