"""Every finished run, kept by what decides its result, so that none is done twice."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import netCDF4
import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.files import digest, replacing
from cardiuq.core.runs import OK, Runs, Trace, concatenate

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunStore:
    """The stored runs of the simulator with one fingerprint, as seen by a study that wants `outputs`.

    Each batch is one file that is never changed, so any number of jobs can share the store.
    """

    root: Path
    fingerprint: str
    outputs: tuple[str, ...]
    units: Mapping[str, str]

    @property
    def folder(self) -> Path:
        return self.root / self.fingerprint[:24]

    def fetch(self, points: FloatArray, simulate: Callable[[FloatArray], Runs]) -> tuple[Runs, int]:
        """Return the runs at `points` (at least one), and how many were reused.

        `simulate` is given the points that are not stored, and returns their runs with any spare outputs.
        """
        missing = np.ones(len(points), dtype=bool)
        parts = list(self._find(points, missing))
        if missing.any():
            fresh = simulate(points[missing])
            self._save(fresh)
            parts.append((np.flatnonzero(missing), fresh.select(self.outputs)))
        order = np.argsort(np.concatenate([rows for rows, _ in parts]))
        runs = concatenate([part for _, part in parts]).take(order)
        return replace(runs, units=self.units), int((~missing).sum())

    def _path(self, points: FloatArray) -> Path:
        return self.folder / f"{digest([digest(points.tobytes()), sorted(self.outputs)])[:24]}.nc"

    def _find(self, points: FloatArray, missing: BoolArray) -> Iterator[tuple[IntArray, Runs]]:
        """Yield rows of `points` with their stored runs, and strike those rows from `missing`."""
        keys = _keys(points)
        wanted = set(keys)
        likeliest = self._path(points)
        for path in sorted(self.folder.glob("*.nc"), key=lambda path: (path != likeliest, path)):
            if not missing.any():
                return
            try:
                stored = self._read(path, wanted)
            except (OSError, RuntimeError) as error:
                logging.getLogger(__name__).warning("%s is damaged (%s). Its runs are redone.", path, error)
                continue
            if stored is not None:
                index = {key: row for row, key in enumerate(_keys(stored.points))}
                source = np.array([index.get(key, -1) for key in keys])
                rows = np.flatnonzero(missing & (source >= 0))
                missing[rows] = False
                yield rows, stored.take(source[rows])

    def _read(self, path: Path, keys: set[bytes]) -> Runs | None:
        """Return the file's runs that can serve this study, or None if it has none of the points."""
        with netCDF4.Dataset(path) as file:
            file.set_auto_mask(False)
            header, points = json.loads(file.header), file["points"][:]
            if not set(self.outputs) <= set(header["outputs"]) or keys.isdisjoint(_keys(points)):
                return None
            traces = {
                name: Trace(file[f"time{index}"][:], file[f"trace{index}"][:])
                for index, name in enumerate(header["traces"])
            }
            status = np.array(header["statuses"], dtype=object)[file["status"][:]]
            values = file["values"][:]
        runs = Runs(tuple(header["parameters"]), points, tuple(header["outputs"]), values, status, {}, traces)
        runs = runs.select(self.outputs)
        if set(header["wanted"]) == set(self.outputs):
            return runs
        # A status speaks only of the outputs that were wanted then.
        runs = runs.take(np.flatnonzero(np.isfinite(runs.values).all(axis=1)))
        return replace(runs, status=np.array([OK] * len(runs), dtype=object))

    def _save(self, runs: Runs) -> None:
        statuses, codes = np.unique(runs.status, return_inverse=True)
        header = {
            "parameters": runs.parameters,
            "outputs": runs.outputs,
            "wanted": self.outputs,
            "traces": list(runs.traces),
            "statuses": list(statuses),
            "units": dict(runs.units),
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


def _keys(points: FloatArray) -> list[bytes]:
    return [point.tobytes() for point in np.asarray(points, dtype=np.float64)]
