"""The base of every section of the study file."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from cardiuq.core.errors import suggest

Positive = Annotated[float, Field(gt=0)]
Label = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]


class Settings(BaseModel):
    """Immutable, validated settings. Each package defines its own; `cardiuq.config` composes them."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


def among(names: Callable[[], Iterable[str]]) -> Any:
    """Annotate a name that must be one of those that are registered."""

    def known(name: str) -> str:
        if name not in (options := list(names())):
            hint = suggest(name, options)
            raise ValueError(f"This should be one of {', '.join(options)}; found {name!r}. {hint}".strip())
        return name

    field = Field(json_schema_extra=lambda schema: schema.update(enum=list(names())))
    field.metadata.append(AfterValidator(known))
    return field
