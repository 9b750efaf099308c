"""Drug block: Hill curves on a model's conductances, for any protocol of a cell or of tissue.

The share of each conductance that is left is worked out for each point, and handed to the model as one more
parameter. So protocols that differ only in the concentration share their machine code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, Key, suggest
from cardiuq.core.settings import Positive, Settings
lazy from cardiuq.compiler.model import CellModel, Change


class Hill(Settings):
    """One dose-response curve. Each entry is a number, or the name of a parameter."""

    ic50: Positive | str
    """The concentration that blocks half the current."""
    hill: Positive | str = 1.0
    """The curve's slope."""


class Drug(Settings):
    """A compound at one concentration, present from the start of a protocol."""

    concentration: Annotated[float, Field(ge=0)] | str
    """In the unit of the IC50s. A number, or the name of a parameter."""
    blocks: Annotated[dict[str, Hill], Field(min_length=1)]
    """The curve for each constant that the drug scales."""

    def named_parameters(self) -> Iterator[tuple[str, Key]]:
        """Yield each parameter that the drug takes, with its key below the drug's own."""
        entries: list[tuple[float | str, Key]] = [(self.concentration, ("concentration",))]
        for name, curve in self.blocks.items():
            entries += [(curve.ic50, ("blocks", name, "ic50")), (curve.hill, ("blocks", name, "hill"))]
        yield from ((value, key) for value, key in entries if isinstance(value, str))


def unblocked(concentration: FloatArray, ic50: FloatArray, hill: FloatArray) -> FloatArray:
    """Return 1 / (1 + (concentration / ic50) ** hill), or NaN where that is no Hill curve."""
    with np.errstate(all="ignore"):
        left = 1 / (1 + (concentration / ic50) ** hill)
    return np.where((concentration >= 0) & (ic50 > 0) & (hill > 0), left, np.nan)


def position_of(name: str, parameters: Sequence[str], key: Key) -> int:
    """Return the column of a parameter that a protocol names in place of a number."""
    if name not in parameters:
        hint = suggest(name, parameters, "Give a number, or add it to `parameters`.")
        raise InputError(f"There is no parameter {name!r}. {hint}", key=key)
    return list(parameters).index(name)


@dataclass(frozen=True)
class Dosing:
    """A protocol's drug, if it has one, among a study's parameters."""

    drug: Drug | None = None
    parameters: Sequence[str] = ()

    def __len__(self) -> int:
        """The count of columns that `extend` adds."""
        return len(self.drug.blocks) if self.drug else 0

    def changes(self, model: CellModel, key: Key) -> list[Change]:
        """Check the drug, whose key is `key`, and return the changes that the added columns make."""
        if self.drug is None:
            return []
        for name, place in self.drug.named_parameters():
            position_of(name, self.parameters, (*key, *place))
        for name in self.drug.blocks:
            model.require_changeable(model.own_name(name), (*key, "blocks", name))
        columns = enumerate(self.drug.blocks, start=len(self.parameters))
        return [Change(model.own_name(name), "scales", parameter=column) for column, name in columns]

    def extend(self, points: FloatArray) -> FloatArray:
        """Return (n, n_parameters) points followed by the share that is left of each blocked constant."""
        if self.drug is None:
            return points

        def column(value: float | str) -> FloatArray:
            if isinstance(value, str):
                return np.ascontiguousarray(points[:, list(self.parameters).index(value)])
            return np.full(len(points), value)

        dose, curves = column(self.drug.concentration), self.drug.blocks.values()
        return np.column_stack([points, *(unblocked(dose, column(c.ic50), column(c.hill)) for c in curves)])
