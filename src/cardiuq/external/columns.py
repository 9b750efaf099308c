"""Named columns of numbers that other programs wrote, in a table or a netCDF file, and their statuses."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
lazy import netCDF4
lazy from netCDF4 import chartostring

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.runs import OK
from cardiuq.core.tables import MAX_CELLS, Table, read_table

STATUS = "status"
_SUCCESS = re.compile(r"|0|ok|success(ful)?|succeeded|done|completed?|converged|finished")
_NETCDF = Lock()  # The library may not be entered by two threads.


def status_name(word: object) -> str:
    """Return `OK` for a word that means success, and otherwise the word, fit to name a folder."""
    text = f"{word:g}" if isinstance(word, float) else str(word).strip()
    if _SUCCESS.fullmatch(text.lower()):
        return OK
    name = re.sub(r"\W+", "_", text).strip("_")[:40]
    return name if name[:1].isalpha() and name.lower() not in ("true", "false") else f"{STATUS}_{name}"


@dataclass(frozen=True)
class Variables:
    """A netCDF file's variables, with the methods of a `Table`. Those in groups are named `group.name`."""

    path: Path
    arrays: dict[str, np.ndarray]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.arrays)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def where(self, row: int, name: str) -> str:
        return f"{self.path}, variable {name!r}, index {row}"

    def text(self, name: str) -> list[str]:
        return [
            f"{each:.17g}" if isinstance(each, float) else str(each) for each in self._column(name).tolist()
        ]

    def matrix(self, names: Sequence[str], *, missing: float | None = None) -> FloatArray:
        columns = [self._column(name) for name in names]
        for name, column in zip(names, columns, strict=True):
            if column.dtype.kind != "f" or len(column) != len(columns[0]):
                raise InputError(f"{self.path}: {name!r} must hold a number for each run, like {names[0]!r}.")
            if missing is None and not np.isfinite(column).all():
                where = self.where(int(np.argmin(np.isfinite(column))), name)
                raise InputError(f"{where}: it holds no finite number. Give one, or remove the run.")
        values = np.column_stack(columns)
        return np.where(np.isfinite(values), values, np.nan)

    def _column(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            hint = suggest(name, self.arrays, "Add it, or rename the variable that holds it.")
            raise InputError(f"{self.path}: there is no variable {name!r} of one dimension. {hint}")
        return self.arrays[name]


def read_columns(
    path: Path, expected: Sequence[str], outputs: Sequence[str], *, named_rows: bool = False
) -> Table | Variables:
    """Read a file by its suffix. Among `outputs`, an infinity or a spreadsheet's error is missing."""
    if path.suffix.lower() != ".nc":
        return read_table(path, expected, named_rows=named_rows).without_failures(outputs)

    try:
        with _NETCDF, netCDF4.Dataset(path) as file:
            return Variables(path, dict(_vectors(file, "")))
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"{path}: cannot read it as netCDF ({cause}). Check the path and the file."
        ) from None


def _vectors(group: Any, prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the variables that extend along at most one dimension, with NaN for fill values."""
    for name, variable in group.variables.items():
        letters = variable.dtype == "S1"
        shape = variable.shape[:-1] if letters else variable.shape
        if sum(size > 1 for size in shape) <= 1 and variable.size <= MAX_CELLS:
            values = np.ma.asarray(variable[...])
            if values.dtype.kind in "biuf":
                yield prefix + name, np.ma.filled(values.astype(float), np.nan).ravel()
            else:
                text = chartostring(np.atleast_1d(values.data)) if values.dtype == "S1" else values.data
                yield prefix + name, text.ravel()
    for name, inner in group.groups.items():
        yield from _vectors(inner, f"{prefix}{name}.")
