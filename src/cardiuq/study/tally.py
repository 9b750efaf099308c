"""Counting a design's stored runs, and what they cost."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

lazy import netCDF4
lazy import numpy as np
lazy import xarray as xr

from cardiuq.core.errors import InputError
from cardiuq.store.json_files import read_json, write_json
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
lazy from cardiuq.core.arrays import FloatArray
lazy from cardiuq.store.netcdf import write_dataset
lazy from cardiuq.store.run_store import RunStore


@dataclass(frozen=True)
class Tally:
    """Costs are None until a run has been measured. They size jobs, and bear on no result."""

    fingerprint: str
    runs: int
    done: int
    failed: int
    reused: int
    seconds: float | None
    """The mean time of a run."""
    slowest_s: float | None
    memory_mb: float | None

    @classmethod
    def count(cls, store: RunStore, points: FloatArray, designed: float = 0.0) -> Tally:
        """Runs that were saved before the time `designed` count as reused."""
        _, rows = store.look_up(points)
        failed, reused = int((~rows["ok"]).sum()), int((rows["saved"] < designed).sum())
        measured = rows[rows["seconds"] >= 0]
        counts = store.fingerprint, len(points), len(rows), failed, reused
        if not len(measured):
            return cls(*counts, None, None, None)
        seconds = measured["seconds"]
        return cls(*counts, float(seconds.mean()), float(seconds.max()), float(measured["memory_mb"].max()))

    @classmethod
    def of_part(cls, store: RunStore, layout: Layout, part: str) -> Tally:
        return cls.count(store, read_design(layout, part), layout.design(part).stat().st_mtime)

    @classmethod
    def read(cls, path: Path) -> Tally | None:
        try:
            return cls(**read_json(path))
        except InputError:
            return None

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))


def designed_parts(layout: Layout, spec: Spec) -> list[str]:
    """Return the parts whose design is on disk and is that of the study as it now stands."""
    current = {scope for scope, key in spec.keys.items() if layout.stamp(scope, key).exists()}
    return [
        name for name, part in spec.parts.items() if part.scope in current and layout.design(name).exists()
    ]


def write_design(path: Path, names: Sequence[str], points: FloatArray) -> None:

    parameters = {"parameter": np.array(names, dtype=str)}
    write_dataset(path, xr.Dataset({"point": (("run", "parameter"), points)}, parameters))


def read_design(layout: Layout, part: str) -> FloatArray:
    """Read without xarray, which would take a simulating job longer to import than all else that it needs."""
    with netCDF4.Dataset(layout.design(part)) as file:
        file.set_auto_mask(False)
        return file["point"][:]
