"""What the sections on posteriors, predictions and populations say besides their methods' settings."""

from math import isnan, nan
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from cardiuq.calibrate.assimilate.settings import AssimilationSettings
from cardiuq.calibrate.bayes.settings import CalibrationSettings, EmulatorSettings
from cardiuq.calibrate.population.settings import HierarchicalSettings, PopulationSettings
from cardiuq.calibrate.predict.settings import ComparisonSettings, PredictionSettings
from cardiuq.config.document import locating
from cardiuq.config.observations import Observation, read_observations
from cardiuq.config.variants import Variant
from cardiuq.core.copula import Correlation
from cardiuq.core.errors import InputError
from cardiuq.core.settings import Label, Positive, Settings
from cardiuq.core.tables import read_table

CYCLE_LENGTH = "cycle_length"
MOST_ROWS = 10_000
TABLES = (
    ("prediction", "validation"),
    ("population", "cells"),
    ("hierarchical", "cells"),
    ("assimilation", "beats"),
)
"""The sections' keys that may hold a table's path."""
Columns = dict[str, Annotated[list[float | None], Field(min_length=1, max_length=MOST_ROWS)]]
"""A table as the study file would hold it: a list for each output, with `null` where it was not measured."""
Emulation = bool | EmulatorSettings | None
"""By default, emulators stand in for tissue, programs and offline simulators, whose every run is costly."""


class CheapLevel(Settings):
    """The same tissue on a coarser mesh, whose many runs guide the emulators of the fine one."""

    coarsen: float = Field(default=2.0, gt=1, le=10)
    """The factor on the mesh's spacing."""
    runs: int = Field(default=400, ge=30, le=600)
    """Its runs."""


class CalibrationSection(CalibrationSettings):
    """A posterior or a best fit."""

    emulator: Emulation = None  # type: ignore[assignment]
    """Work through emulators. By default they do for tissue, programs and offline simulators."""
    cheap_level: CheapLevel | None = None


class PredictionSection(Variant, PredictionSettings):
    """What the posterior predicts."""

    validation: dict[str, Observation] = Field(default_factory=dict, max_length=1000)
    """Observations that calibration never sees, or a table's path."""
    runs: int | None = Field(default=None, ge=30, le=100_000)
    """Simulate only so many draws, and emulate the rest. By default all, or 150 if every run is costly."""
    numerical_runs: int | None = Field(default=None, ge=0, le=10_000)
    """Draws that a finer solver repeats. By default 16 for a cell and 1 for tissue."""


class Rival(Settings):
    """Another model, as it departs from the study's."""

    simulator: dict[str, Any] | None = None
    """Another simulator, written out in full."""
    protocols: dict[str, Any] | None = None
    """Other protocols."""
    parameters: dict[str, dict[str, Any] | None] | None = None
    """Laid over the study's, by name. `null` leaves one out."""
    calibration: dict[str, Any] = Field(default_factory=dict)
    """Keys that replace those of the study's `calibration`."""


class ComparisonSection(ComparisonSettings):
    """Rival models, calibrated to the same observations."""

    name: Label = "main"
    """What the study's own model is called."""
    models: dict[Label, Rival] = Field(min_length=1, max_length=20)
    """The rivals, by name."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({name.lower() for name in (self.name, *self.models)}) <= len(self.models):
            raise InputError("Two models have the same name. Rename one.", key=("models",))
        return self


class Moments(Settings):
    """One output's statistics."""

    mean: float
    """Over the cells."""
    sd: Positive
    """Between the cells."""


class Spread(Settings):
    """Cells that are known only by their statistics. They are taken to be normally distributed."""

    cells: int = Field(ge=10, le=MOST_ROWS)
    """How many were measured."""
    outputs: dict[str, Moments] = Field(min_length=1)
    """By name."""
    correlations: list[Correlation] = Field(default_factory=list)
    """Between outputs."""


class PopulationSection(Variant, PopulationSettings):
    """A population of models whose biomarkers are like those of measured cells."""

    cells: Columns = Field(default_factory=dict)
    """Or the path of a table with a row for each cell."""
    spread: Spread | None = None
    emulator: Emulation = None  # type: ignore[assignment]
    """As in `calibration`. The members are always simulated."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.cells and self.spread:
            raise InputError("Give `cells` or `spread`, not both.", key=("spread",))
        _require_one_length(self.cells, "cells")
        return self


class HierarchicalSection(Variant, HierarchicalSettings):
    """Each cell has its own parameters, from a distribution that is calibrated with them."""

    cells: Columns
    """Or the path of a table with a row for each cell."""
    emulator: Emulation = None  # type: ignore[assignment]
    """As in `calibration`."""

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        _require_one_length(self.cells, "cells")
        return self


class AssimilationSection(Variant, AssimilationSettings):
    """A filter over beat-by-beat observations."""

    beats: Columns
    """Or the path of a table with a row for each beat. A cell's `cycle_length` is the time to the next."""

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        _require_one_length(self.beats, "beats")
        return self


def _require_one_length(columns: Columns, key: str) -> None:
    if len({len(column) for column in columns.values()}) > 1:
        raise InputError("These lists differ in length. Write null for what was not measured.", key=(key,))


def read_tables(content: dict[str, Any], path: Path) -> None:
    """Put each table's content in place of its path, so that the frozen study holds it."""
    for name, key in TABLES:
        section = content.get(name)
        if not (isinstance(section, dict) and isinstance(section.get(key), str)):
            continue
        with locating(path, name, key):
            table = path.parent / section[key]
            if key == "validation":
                section[key] = read_observations(table)
            else:
                section[key] = _read_columns(table, _measured(content, name), timed=key == "beats")


def _measured(content: dict[str, Any], name: str) -> list[str]:
    """Return the outputs that a section's table must hold."""
    section = content[name]
    if name != "population":
        named, advice = section.get("sd"), "Give `sd`: the measurement error of each output to read."
    else:
        named = section.get("outputs") or content.get("outputs") or content.get("observations")
        advice = "Give `outputs`: the columns to match."
    if not (named and isinstance(named, list | dict)):
        raise InputError(advice)
    return list(map(str, named))


def _read_columns(path: Path, names: list[str], *, timed: bool) -> Columns:
    table = read_table(path, names)
    if len(table) > MOST_ROWS:
        raise InputError(f"{path} may have at most {MOST_ROWS:,} rows. Use fewer.")
    columns = {name: table.numbers(name, missing=nan).tolist() for name in names}
    if timed and (lengths := table.optional(CYCLE_LENGTH, names)) is not None:
        columns[CYCLE_LENGTH] = lengths.tolist()
    return {name: [None if isnan(value) else value for value in column] for name, column in columns.items()}
