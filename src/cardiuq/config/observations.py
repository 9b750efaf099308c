"""Observations, given in the study file or in a table."""

from collections.abc import Mapping
from pathlib import Path

from cardiuq.config.document import LocatedError
from cardiuq.core.errors import InputError
from cardiuq.core.observations import Observations
from cardiuq.core.settings import Settings
from cardiuq.core.tables import read_table

COLUMNS = ("output", "value", "sd", "discrepancy_sd")


class Observation(Settings):
    """One measured output."""

    value: float
    """The measurement."""
    sd: float
    """The measurement's standard error."""
    discrepancy_sd: float = 0.0
    """How far the best run of the simulator may be expected to lie from reality."""


def read_observations(path: Path) -> dict[str, dict[str, float]]:
    """Return a table's rows as they would be written in the study file."""
    table = read_table(path, COLUMNS, named_rows=True)
    names = table.text("output")
    columns = {column: table.numbers(column) for column in ("value", "sd")}
    if (discrepancy := table.optional("discrepancy_sd", COLUMNS, missing=0.0)) is not None:
        columns["discrepancy_sd"] = discrepancy
    try:
        Observations(names, *columns.values())
    except InputError as error:
        name, column = (*error.key, "output")[:2]
        row = max(row for row, each in enumerate(names) if each == name)
        raise LocatedError(f"{table.where(row, str(column))}: {error}") from None
    return {
        name: {key: float(values[row]) for key, values in columns.items()} for row, name in enumerate(names)
    }


def observations_of(entries: Mapping[str, Observation]) -> Observations | None:
    """Return a section's entries as arrays, or None if it has none."""
    if not entries:
        return None
    return Observations.from_entries({name: dict(each) for name, each in entries.items()})
