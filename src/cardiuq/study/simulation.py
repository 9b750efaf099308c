"""The stages that run the simulator, through the run store."""

from __future__ import annotations

import time
from functools import cached_property
from pathlib import Path

import netCDF4
import numpy as np

from cardiuq.config.document import LocatedError, locating
from cardiuq.config.schema import parse_settings
from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import Runs, Simulator, concatenate
from cardiuq.store.json_files import write_json
from cardiuq.store.layout import Layout
from cardiuq.store.run_store import RunStore
from cardiuq.store.spec import Spec
from cardiuq.study.study import LARGEST_BLOCK, Study


class Job:
    """A stage's view of the frozen study. The simulator is built only if some run is not in the store."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.spec = spec = Spec.read(layout)
        self.study = Study(Path(spec.study), parse_settings(spec.settings), Path(spec.study).parent)
        self.store = RunStore(layout.store, spec.fingerprint, tuple(spec.outputs), spec.units)

    @cached_property
    def simulator(self) -> Simulator:
        if self.study.simulator.fingerprint != self.spec.fingerprint:
            raise LocatedError(f"{self.study.path}: Its model changed while the study ran. Run it again.")
        return self.study.simulator

    def fetch(self, points: FloatArray) -> tuple[Runs, int]:
        with locating(self.study.path):
            return self.store.fetch(points, lambda missing: self.simulator.run(missing, spare=True))

    def batches(self, points: FloatArray, job: int, jobs: int) -> list[FloatArray]:
        """Return the share of a design that falls to job number `job`, cut into the simulator's calls."""
        settings = self.study.settings
        fixed = settings.kind().fixed_batches(settings.simulator)
        count = fixed or jobs * (1 + len(points) // (jobs * LARGEST_BLOCK))
        return [batch for batch in np.array_split(points, count)[job - 1 :: jobs] if len(batch)]


def simulate(layout: Layout, part: str, batch: str) -> None:
    """Put one job's share of a design, such as `2of4`, into the store, and leave a receipt."""
    start, job = time.perf_counter(), Job(layout)
    points = _read_design(layout, part)
    batches = job.batches(points, *map(int, batch.split("of")))
    reused = sum(job.fetch(each)[1] for each in batches)
    receipt = {"runs": sum(map(len, batches)), "reused": reused, "seconds": time.perf_counter() - start}
    write_json(layout.receipt(part, batch), receipt)


def collect(layout: Layout, part: str) -> None:
    """Gather a design's runs from the store into one file. Any that the store has lost are redone."""
    from cardiuq.store.datasets import runs_to_dataset
    from cardiuq.store.netcdf import write_dataset

    job = Job(layout)
    points = _read_design(layout, part)
    runs = concatenate([job.fetch(batch)[0] for batch in job.batches(points, 1, 1)])
    write_dataset(layout.runs(part), runs_to_dataset(runs))


def _read_design(layout: Layout, part: str) -> FloatArray:
    """Read without xarray, which would take a simulating job longer to import than all else that it needs."""
    with netCDF4.Dataset(layout.design(part)) as file:
        return np.asarray(file["point"][:])
