"""A parameter's entry in the study file, and the names that parameters and outputs may have."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import model_validator

from cardiuq.core.errors import InputError, Key
from cardiuq.core.priors import PRIORS, Prior
from cardiuq.core.settings import Settings

RESERVED_NAMES = (
    *("status", "run", "sample", "implausibility", "time_ms", "drawn_from"),
    *("chain", "draw", "member", "cell", "model"),
)
MAX_NAME_BYTES = 200


class Parameter(Settings):
    """An uncertain input. A kind of simulator may add keys that say what it acts on."""

    prior: Literal["uniform", "loguniform", "normal", "lognormal"]
    """The family of its distribution."""
    low: float | None = None
    """The least value, which truncates a normal or lognormal prior."""
    high: float | None = None
    """Likewise, the greatest."""
    mean: float | None = None
    """Of the value itself, for a normal or lognormal prior."""
    sd: float | None = None
    """Likewise."""

    @model_validator(mode="after")
    def _is_a_distribution(self) -> Self:
        self.distribution()
        return self

    def distribution(self) -> Prior:
        given = self.model_dump(include={"low", "high", "mean", "sd"}, exclude_none=True)
        fields = dataclasses.fields(PRIORS[self.prior])
        needed = [field.name for field in fields if field.default is dataclasses.MISSING]
        rule = f"A {self.prior} prior needs `{'` and `'.join(needed)}`."
        if stray := given.keys() - {field.name for field in fields}:
            raise InputError(f"{rule} Remove `{min(stray)}`, or choose another prior.", key=(min(stray),))
        if missing := [name for name in needed if name not in given]:
            raise InputError(f"{rule} Add `{missing[0]}`.")
        return PRIORS[self.prior](**given)


def check_names(names: Sequence[tuple[str, Key]]) -> None:
    """Refuse names that could not all be variables of one netCDF file. Each comes with its key."""
    seen = set()
    for name, key in names:
        if name in RESERVED_NAMES:
            raise InputError(f"The result files use the name {name!r} themselves. Choose another.", key=key)
        if not _suits_netcdf(name):
            raise InputError(
                f"{name!r} cannot name a netCDF variable. Use no '/', no space at either end and no '_' "
                f"before an opening sign, and keep to {MAX_NAME_BYTES} bytes.",
                key=key,
            )
        if name in seen:
            raise InputError(
                f"The name {name!r} is used twice among the parameters and outputs. Rename or remove one.",
                key=key,
            )
        seen.add(name)


def _suits_netcdf(name: str) -> bool:
    return (
        re.fullmatch(r"(?!_\W| )[^/]+(?<! )", name) is not None
        and name.isprintable()
        and unicodedata.is_normalized("NFC", name)
        and len(name.encode()) <= MAX_NAME_BYTES
    )
