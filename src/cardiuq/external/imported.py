"""Runs that were done without cardiuq."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
lazy from scipy.spatial import KDTree

from cardiuq.core.arrays import FloatArray, TextArray
from cardiuq.core.errors import InputError
from cardiuq.core.files import digest
from cardiuq.core.runs import NOT_FINITE, OK, Runs
from cardiuq.core.space import ParameterSpace
from cardiuq.core.tables import Table
from cardiuq.external.columns import STATUS, Variables, read_columns, status_name

FEWEST_RUNS, MOST_RUNS = 10, 100_000
_CHANCE = 1e-3
"""How seldom a random design of the whole prior should be found to leave one end of a parameter bare."""


@dataclass(frozen=True)
class ImportedRuns:
    """The runs that serve as wave 1, and the numbers of rows that were left out."""

    runs: Runs
    outside: int
    repeated: int

    @property
    def fingerprint(self) -> str:
        numbers = np.column_stack([self.runs.points, self.runs.values])
        return digest([digest(numbers.tobytes()), list(self.runs.status), self.outside, self.repeated])

    def describe(self, name: str, added: int) -> str:
        """Say what wave 1 holds, given the file's name and the number of new runs that fill its gaps."""
        sentences = [f"Wave 1 takes {len(self.runs):,} runs from {name}; {(~self.runs.ok).sum():,} failed."]
        sentences += [f"Rows outside the prior, left out: {self.outside:,}."] * bool(self.outside)
        sentences += [f"Rows that repeat another exactly, left out: {self.repeated:,}."] * bool(self.repeated)
        sentences += [f"New runs for parts of the prior that they leave bare: {added:,}."] * bool(added)
        return " ".join(sentences)


def import_runs(path: Path, space: ParameterSpace, outputs: Sequence[str]) -> ImportedRuns:
    """Emulators are judged on their runs, so none may lie outside the prior or count twice."""
    columns = read_columns(path, [*space.names, *outputs, STATUS], outputs)
    columns.matrix([*space.names, *outputs], missing=np.nan)  # No column may serve two names.
    points = columns.matrix(space.names)
    if len(points) > MOST_RUNS:
        raise InputError(f"{path}: a wave may have {MOST_RUNS:,} runs. Give a part of the file.")
    runs = Runs(space.names, points, tuple(outputs), *read_results(columns, outputs))
    inside = runs.take(space.contains(points))
    rows = zip(np.column_stack([inside.points, inside.values]), inside.status, strict=True)
    first: dict[tuple[bytes, str], int] = {}
    for row, (numbers, status) in enumerate(rows):
        first.setdefault((numbers.tobytes(), status), row)
    kept = inside.take(np.array(list(first.values()), dtype=int))
    if kept.ok.sum() < FEWEST_RUNS:
        raise InputError(f"{path}: {_shortfall(runs, kept, space)}")
    return ImportedRuns(kept, len(runs) - len(inside), len(inside) - len(kept))


def read_results(columns: Table | Variables, outputs: Sequence[str]) -> tuple[FloatArray, TextArray]:
    """Return each row's outputs and status. A row fails if its `status` says so, or if it lacks an output."""
    values = columns.matrix(outputs, missing=np.nan)
    words = columns.text(STATUS) if STATUS in columns else [""] * len(values)
    if len(words) != len(values):
        raise InputError(f"{columns.path}: {STATUS!r} must hold a word for each run. Correct or remove it.")
    status = np.array([status_name(word) for word in words], dtype=object)
    whole = np.isfinite(values).all(axis=1)
    # A code such as 1 or True means success to some programs and failure to others.
    coded = np.array([name.startswith(f"{STATUS}_") for name in status])
    unclear = whole & (coded | ~np.any(whole & (status == OK)))
    if unclear.any():
        row = int(unclear.argmax())
        raise InputError(
            f"{columns.where(row, STATUS)}: does {words[row]!r} mean that the run failed? Write ok for a run "
            "that succeeded; for one that failed, write a word and leave its outputs empty."
        )
    status[(status == OK) & ~whole] = NOT_FINITE
    return values, status


def uncovered(
    design: FloatArray, done: FloatArray, space: ParameterSpace, rng: np.random.Generator
) -> FloatArray:
    """Return the points of a space-filling `design` that lie where the points `done` leave the prior bare.

    An emulator that is validated only near its runs could rule such parts out on a guess. A point is bare if
    it lies beyond the range of a parameter, or far from every run, by more than random runs would leave it.
    """
    wanted, had = space.to_unit(design), space.to_unit(done)
    margin = max(1 - _CHANCE ** (1 / len(had)), 0.1)
    low, high = had.min(axis=0), had.max(axis=0)
    beyond = ((wanted < low) & (low > margin)) | ((wanted > high) & (high < 1 - margin))
    usual = KDTree(rng.random(had.shape)).query(wanted)[0].max()
    far = KDTree(had).query(wanted)[0] > max(1.5 * usual, 0.15)
    return design[beyond.any(axis=1) | far]


def _shortfall(runs: Runs, kept: Runs, space: ParameterSpace) -> str:
    problem = (
        f"of its {len(runs):,} rows, {kept.ok.sum()} are distinct, successful runs inside the prior, "
        f"and wave 1 needs {FEWEST_RUNS}."
    )
    for column, (name, prior) in zip(runs.points.T, space.priors.items(), strict=True):
        if np.isfinite(prior.log_density(column)).mean() < 0.5:
            return f"{problem} {name!r} runs from {column.min():g} to {column.max():g}: check its unit."
    return f"{problem} Add more, or remove `first_wave`."
