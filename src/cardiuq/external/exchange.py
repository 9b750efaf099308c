"""A design that goes out as a table, and its results, which come back reordered and rounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path

import numpy as np
lazy from scipy.spatial import KDTree

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.errors import InputError
from cardiuq.core.files import digest
from cardiuq.core.runs import Runs
from cardiuq.core.space import ParameterSpace
from cardiuq.core.tables import Table, write_table
from cardiuq.external.columns import STATUS, Variables, read_columns
from cardiuq.external.imported import read_results

RUN = "run"
RESULTS = ("results.csv", "results.xlsx", "results.nc")
_COARSEST = 0.1
"""The most that rounding may move a value, in standard deviations of its column in the design."""
_NEIGHBOURS = 8


@dataclass(frozen=True)
class Exchange:
    """One design's folder under `root`. Its name follows the points, so results never meet another design."""

    root: Path
    label: str
    fingerprint: str
    space: ParameterSpace
    outputs: Sequence[str]
    points: FloatArray

    @cached_property
    def folder(self) -> Path:
        return self.root / f"{self.label}-{self._tag}"

    @property
    def design(self) -> Path:
        return self.folder / "design.csv"

    def export(self) -> None:
        """Write the design, unless it is there: the user may be filling it in."""
        if not self.design.exists():
            write_table(
                self.design, {RUN: self._ids, **dict(zip(self.space.names, self._sent.T, strict=True))}
            )

    def request(self) -> str:
        return (
            f"Simulate the {len(self._sent):,} points in\n  {self.design}\nand save the results as\n  "
            f"{self.folder / RESULTS[0]}\nwith the design's columns and {', '.join(self.outputs)}. "
            "Leave a failed run's outputs empty. Then give the same command again."
        )

    def returned(self) -> Runs | None:
        """Return the runs in the design's order and at its exact points, or None if no file has come."""
        files = [self.folder / name for name in RESULTS if (self.folder / name).exists()]
        if not files:
            return None
        if len(files) > 1:
            raise InputError(f"{self.folder}: it holds both {files[0].name} and {files[1].name}. Keep one.")
        columns = read_columns(files[0], [RUN, *self.space.names, *self.outputs, STATUS], self.outputs)
        present = [name for name in self.space.names if name in columns]
        columns.matrix([*present, *self.outputs], missing=np.nan)  # No column may serve two names.
        values, status = read_results(columns, self.outputs)
        runs = self._identify(columns)
        row_of = np.full(len(self._sent), -1)
        for row, run in enumerate(runs.tolist()):
            earlier, row_of[run] = row_of[run], row
            same = (
                np.array_equal(values[row], values[earlier], equal_nan=True)
                and status[row] == status[earlier]
            )
            if earlier >= 0 and not same:
                raise InputError(
                    f"{columns.where(row, self.outputs[0])}: this is a second, different result for the run "
                    f"{self._ids[run]}. Keep one."
                )
        if missing := [self._ids[run] for run in np.flatnonzero(row_of < 0)]:
            raise InputError(
                f"{files[0]}: it lacks {len(missing):,} of the {len(row_of):,} runs of {self.design.name}: "
                f"{', '.join(missing[:8])}{', ...' * (len(missing) > 8)}. Add their rows. A run that failed "
                "keeps its row, with its outputs empty."
            )
        rows = row_of[self._distinct[1]]
        return Runs(self.space.names, self.points, tuple(self.outputs), values[rows], status[rows])

    @cached_property
    def _tag(self) -> str:
        # Nine digits, since the last few differ between processors.
        return digest([self.fingerprint, [f"{value:.8e}" for value in self.points.ravel()]])[:6]

    @cached_property
    def _distinct(self) -> tuple[FloatArray, IntArray]:
        """The points without repeats, and each point's row among them."""
        rows: dict[tuple[float, ...], int] = {}
        index = [rows.setdefault(tuple(point), len(rows)) for point in self.points.tolist()]
        return np.array(list(rows)), np.array(index)

    @property
    def _sent(self) -> FloatArray:
        return self._distinct[0]

    @cached_property
    def _ids(self) -> list[str]:
        """Names that no other design has, and that a spreadsheet takes for neither a number nor a date."""
        return [f"r{self._tag}_{number:03}" for number in range(1, len(self._sent) + 1)]

    def _identify(self, columns: Table | Variables) -> IntArray:
        """Return the run that each row holds: by its name if it has kept it, and otherwise by its point."""
        names, index = self.space.names, {name: run for run, name in enumerate(self._ids)}
        labels = columns.text(RUN) if RUN in columns else []
        has_points = all(name in columns for name in names)
        if not labels or (has_points and not all(label in index for label in labels)):
            return self._nearest(columns, columns.matrix(names))
        for row, label in enumerate(labels):
            if label not in index:
                raise InputError(
                    f"{columns.where(row, RUN)}: {label[:40]!r} is not a run of {self.design}. "
                    f"Keep the design's column {RUN!r}, or all of its parameters."
                )
        runs = np.array([index[label] for label in labels])
        points = self._sent[runs]
        for column, name in enumerate(names):
            if name in columns:
                points[:, column] = columns.matrix([name])[:, 0]
        self._require_rounded(columns, points, runs)
        return runs

    def _nearest(self, columns: Table | Variables, points: FloatArray) -> IntArray:
        count = min(_NEIGHBOURS, len(self._sent))
        near = KDTree(self._standard(self._sent)).query(
            self._standard(points), range(1, count + 1), p=np.inf
        )[1]
        steps = _last_digit(points)
        fits = np.column_stack([self._rounds_to(runs, points, steps).all(axis=1) for runs in near.T])
        exact = (self._sent[near[:, 0]] == points).all(axis=1)
        if (doubtful := (fits.sum(axis=1) > 1) & ~exact).any():
            raise InputError(
                f"{columns.where(int(doubtful.argmax()), self.space.names[0])}: the row is rounded so "
                f"far that it fits several runs. Keep the design's column {RUN!r}, or more digits."
            )
        runs = near[np.arange(len(near)), fits.argmax(axis=1)]
        self._require_rounded(columns, points, runs)
        return runs

    def _require_rounded(self, columns: Table | Variables, points: FloatArray, runs: IntArray) -> None:
        for row, column in np.argwhere(~self._rounds_to(runs, points, _last_digit(points)))[:1]:
            raise InputError(
                f"{columns.where(row, self.space.names[column])}: {points[row, column]:.12g} is not the "
                f"{self._sent[runs[row], column]:.12g} of the run {self._ids[runs[row]]} in {self.design}. "
                "Check that these are that design's results, with whole rows sorted and enough digits kept."
            )

    def _rounds_to(self, runs: IntArray, points: FloatArray, steps: FloatArray) -> BoolArray:
        """Whether each value is that of its run, rounded or cut short, or kept in single precision."""
        sent = self._sent[runs]
        close = np.abs(self._standard(points) - self._standard(sent)) <= _COARSEST
        return close & (np.abs(points - sent) <= steps + 1e-7 * np.abs(sent))

    def _standard(self, points: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore", invalid="ignore"):
            scaled = np.nan_to_num(self.space.to_scaled(points), nan=-1e9, neginf=-1e9)
        return scaled / self._spread

    @cached_property
    def _spread(self) -> FloatArray:
        spread = self.space.to_scaled(self._sent).std(axis=0)
        return np.where(spread > 0, spread, 0.1)


def _last_digit(points: FloatArray) -> FloatArray:
    """Return the worth of each value's last digit that is not 0."""
    exponents = [Decimal(repr(value)).normalize().as_tuple().exponent for value in points.ravel().tolist()]
    return 10.0 ** np.array(exponents, dtype=float).reshape(points.shape)
