"""Every finished run, kept by what decides its result, so that none is done twice."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import netCDF4
import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.files import digest, replacing
from cardiuq.core.runs import OK, TIMED_OUT, Runs, Trace, concatenate, timed_out
from cardiuq.store.catalogue import ROW, Entry, Hashes, all_rows, bits, point_hashes, read_index, write_index
from cardiuq.store.spec import Spec
from cardiuq.store.usage import peak_memory_mb

FORMAT_VERSION = 1

Simulate = Callable[[FloatArray], Runs]
"""Returns the runs at some points, with any spare outputs."""


@dataclass(frozen=True)
class RunStore:
    """The stored runs of the simulator with one fingerprint, as seen by a study that wants `outputs`.

    Each call of the simulator is one file that is never changed, so any number of jobs can share the store.
    """

    root: Path
    fingerprint: str
    outputs: tuple[str, ...]
    units: Mapping[str, str]
    time_limit_s: float | None = None
    """A run that was ended by another limit than this counts as not done."""

    @classmethod
    def of(cls, root: Path, spec: Spec) -> RunStore:
        return cls(root, spec.fingerprint, tuple(spec.outputs), spec.units, spec.time_limit_s)

    @property
    def folder(self) -> Path:
        return self.root / self.fingerprint[:24]

    def fetch(self, points: FloatArray, simulate: Simulate) -> tuple[Runs, int]:
        """Return the runs at `points` (at least one), simulating any not stored, and the count reused."""
        missing = np.ones(len(points), dtype=bool)
        parts = list(self._find(points, missing))
        if missing.any():
            parts.append((np.flatnonzero(missing), self.add(points[missing], simulate).select(self.outputs)))
        order = np.argsort(np.concatenate([rows for rows, _ in parts]))
        runs = concatenate([part for _, part in parts]).take(order)
        return replace(runs, units=self.units), int((~missing).sum())

    def add(self, points: FloatArray, simulate: Simulate) -> Runs:
        """Simulate the points, and keep their runs with what they cost."""
        start = time.perf_counter()
        runs = simulate(points)
        self._save(runs, time.perf_counter() - start)
        return runs

    def missing(self, points: FloatArray) -> BoolArray:
        """Return which points have no intact run here."""
        missing = np.ones(len(points), dtype=bool)
        for _ in self._find(points, missing):
            pass
        return missing

    def look_up(self, points: FloatArray) -> tuple[BoolArray, np.ndarray]:
        """Return which points the catalogue lists, and its `ROW` for each of those."""
        rows = all_rows(self.catalogue())
        listed, at = Hashes.of(points).match(rows["hash"])
        return np.bincount(listed, minlength=len(points)) > 0, rows[at[np.argsort(listed)]]

    def catalogue(self) -> dict[str, Entry]:
        """Return an entry for each readable file, opening only those that the index does not know."""
        entries = {}
        for path in sorted(self.folder.glob("*.nc")):
            try:
                known = self._known.get(path.name)
                if known is None or known.size != path.stat().st_size:
                    self._known[path.name] = self._describe(path)
                entries[path.name] = self._known[path.name]
            except (OSError, RuntimeError) as error:
                _warn_of_damage(path, error)
        return entries

    def save_index(self) -> None:
        if entries := self.catalogue():
            write_index(self._index, entries)

    @property
    def _index(self) -> Path:
        return self.folder / f"index-{digest(self._view)[:24]}.npz"

    @property
    def _view(self) -> list[object]:
        """All that decides which of a file's runs can serve."""
        return [sorted(self.outputs), self.time_limit_s]

    @cached_property
    def _known(self) -> dict[str, Entry]:
        return read_index(self._index)

    def _path(self, points: FloatArray) -> Path:
        return self.folder / f"{digest([digest(points.tobytes()), self._view])[:24]}.nc"

    def _describe(self, path: Path) -> Entry:
        status, (runs, header) = path.stat(), self._read(path, with_traces=False)
        rows = np.empty(len(runs), ROW)
        rows["hash"], rows["ok"], rows["saved"] = point_hashes(runs.points), runs.ok, status.st_mtime
        rows["seconds"], rows["memory_mb"] = (header.get(name, math.nan) for name in ("seconds", "memory_mb"))
        return Entry(status.st_size, rows)

    def files_with(self, points: FloatArray) -> list[Path]:
        """Return the files that the catalogue lists for any of the points."""
        return self._files_with(Hashes.of(points))

    def _files_with(self, wanted: Hashes) -> list[Path]:
        entries = self.catalogue()
        owners = np.repeat(np.arange(len(entries)), [len(entry.rows) for entry in entries.values()])
        names = list(entries)
        return [self.folder / names[at] for at in np.unique(owners[wanted.hold(all_rows(entries)["hash"])])]

    def _find(self, points: FloatArray, missing: BoolArray) -> Iterator[tuple[IntArray, Runs]]:
        """Yield rows of `points` with their stored runs, and strike those rows from `missing`."""
        wanted = Hashes.of(points)
        for path in self._files_with(wanted):
            try:
                stored, _ = self._read(path, with_traces=True)
            except (OSError, RuntimeError) as error:
                _warn_of_damage(path, error)
                continue
            rows, source = wanted.match(point_hashes(stored.points))
            new = missing[rows] & (bits(points[rows]) == bits(stored.points[source])).all(axis=1)
            if new.any():
                missing[rows[new]] = False
                yield rows[new], stored.take(source[new])

    def _read(self, path: Path, *, with_traces: bool) -> tuple[Runs, dict]:
        """Return the file's runs that can serve this study, and its header."""
        with netCDF4.Dataset(path) as file:
            file.set_auto_mask(False)
            header, points, values = json.loads(file.header), file["points"][:], file["values"][:]
            traces = {
                name: Trace(file[f"time{index}"][:], file[f"trace{index}"][:])
                for index, name in enumerate(header["traces"] if with_traces else ())
            }
            status = np.array(header["statuses"], dtype=object)[file["status"][:]]
        runs = Runs(tuple(header["parameters"]), points, tuple(header["outputs"]), values, status, {}, traces)
        if not set(self.outputs) <= set(runs.outputs):
            return runs.take(slice(0)), header
        runs = runs.select(self.outputs)
        void = {name for name in header["statuses"] if name.startswith(TIMED_OUT)}
        if void := void - {timed_out(self.time_limit_s)}:
            runs = runs.take(~np.isin(runs.status, list(void)))
        if set(header["wanted"]) == set(self.outputs):
            return runs, header
        # A status speaks only of the outputs that were wanted then.
        runs = runs.take(np.flatnonzero(np.isfinite(runs.values).all(axis=1)))
        return replace(runs, status=np.array([OK] * len(runs), dtype=object)), header

    def _save(self, runs: Runs, seconds: float) -> None:
        statuses, codes = np.unique(runs.status, return_inverse=True)
        header = {
            "parameters": runs.parameters,
            "outputs": runs.outputs,
            "wanted": self.outputs,
            "traces": list(runs.traces),
            "statuses": list(statuses),
            "units": dict(runs.units),
            "seconds": seconds / len(runs),
            "memory_mb": peak_memory_mb(),
        }
        arrays: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
            "points": (("run", "parameter"), runs.points),
            "values": (("run", "output"), runs.values),
            "status": (("run",), codes),
        }
        for index, trace in enumerate(runs.traces.values()):
            arrays[f"time{index}"] = ((f"time{index}",), trace.time_ms)
            arrays[f"trace{index}"] = (("run", f"time{index}"), trace.values)
        with replacing(self._path(runs.points)) as scratch, netCDF4.Dataset(scratch, "w") as file:
            file.setncatts({"format_version": FORMAT_VERSION, "header": json.dumps(header)})
            for variable, (dimensions, values) in arrays.items():
                for dimension, size in zip(dimensions, values.shape, strict=True):
                    if dimension not in file.dimensions:
                        file.createDimension(dimension, size)
                file.createVariable(variable, values.dtype, dimensions, fletcher32=True)[:] = values


@cache
def _warn(path: Path, cause: str) -> None:
    logging.getLogger(__name__).warning("%s is damaged (%s). Only its runs are lost.", path, cause)


def _warn_of_damage(path: Path, error: Exception) -> None:
    cause = getattr(error, "strerror", None) or str(error)
    _warn(path, "truncated or corrupt" if "NetCDF" in cause else cause)
