"""The stages that run the simulator, through the run store."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from cardiuq.config.document import LocatedError
from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import Runs, Simulator, concatenate
from cardiuq.store.data_files import record_opened
from cardiuq.store.json_files import write_json
from cardiuq.store.layout import Layout
from cardiuq.store.run_store import RunStore
from cardiuq.store.spec import Spec
from cardiuq.study.batches import calls, owners
from cardiuq.study.driver import DriverRecord
from cardiuq.study.study import Study
from cardiuq.study.tally import Tally, read_design
lazy from cardiuq.store.datasets import runs_to_dataset
lazy from cardiuq.store.netcdf import write_dataset
lazy from cardiuq.study.supplied import imported_runs, returned_runs


class Job:
    """A stage's view of the frozen study, or of the simulator that runs one part.

    The simulator is built only if some run is not in the store.
    """

    def __init__(self, layout: Layout, part: str | None = None, *, simulator: str | None = None) -> None:
        self.layout, spec = layout, Spec.read(layout)
        self.spec = spec = spec.of_part(part) if part else spec.with_simulator(simulator)
        self.study = Study.frozen(spec)
        self.store = RunStore.of(layout.store, spec)

    @cached_property
    def simulator(self) -> Simulator:
        simulator = self.study.simulator
        if simulator.fingerprint != (self.spec.built_fingerprint or self.spec.fingerprint):
            raise LocatedError(f"{self.study.path}: Its model changed while the study ran. Run it again.")
        if hasattr(simulator, "work_in"):
            simulator.work_in(self.layout.running, self.layout.failed_runs(self.spec.fingerprint))
        if hasattr(simulator, "checkpoint_in"):
            simulator.checkpoint_in(self.layout.checkpoints)
        if hasattr(simulator, "limit_cores") and (driver := DriverRecord.read(self.layout)):
            simulator.limit_cores(None if driver.job_seconds else driver.workers)
        return simulator

    def run(self, points: FloatArray) -> Runs:
        with self.study.locating():
            runs = self.simulator.run(points, spare=True)
        if opened := getattr(self.simulator, "opened", None):
            record_opened(self.store, opened.read, opened.written)
        return runs

    def fill(self, points: FloatArray, job: int = 1, jobs: int = 1) -> Iterator[int]:
        """Store the runs that one job's share of a design lacks, yielding their count after each call."""
        rows = np.flatnonzero(owners(self.spec, len(points), jobs) == job)
        rows = rows[self.store.missing(points[rows])]
        if not len(rows):
            return
        self.simulator  # noqa: B018  (so that building it is not timed as a run)
        for call in calls(self.spec, rows, len(points)):
            self.store.add(points[call], self.run)
            yield len(call)


def pilot(layout: Layout, part: str, seconds: str) -> None:
    """Measure what a run costs, by doing the first of a design's runs for some seconds."""
    job, points = Job(layout, part), read_design(layout, part)
    if Tally.count(job.store, points).seconds is None:
        if job.spec.least_batch > 1:
            job.run(points[:1])  # Compiling is no part of a run's cost.
        start = time.perf_counter()
        for _ in job.fill(points):
            if time.perf_counter() - start > float(seconds):
                break
    Tally.count(job.store, points).write(layout.pilot(part))


def simulate(layout: Layout, part: str, batch: str) -> None:
    """Put one job's share of a design, such as `2of4`, into the store, and leave a receipt."""
    start, job = time.perf_counter(), Job(layout, part)
    simulated = sum(job.fill(read_design(layout, part), *map(int, batch.split("of"))))
    write_json(layout.receipt(part, batch), {"simulated": simulated, "seconds": time.perf_counter() - start})


def collect(layout: Layout, part: str) -> None:
    """Gather a design's runs from the store into one file. Any that the store has lost are redone."""
    job, points = Job(layout, part), read_design(layout, part)
    imported = [imported_runs(job.spec)] if job.spec.imported and part == layout.part(1) else []
    fresh = []
    if len(points) and job.spec.is_offline:
        fresh.append(returned_runs(layout, job.spec, part))
    elif len(points):
        sum(job.fill(points))
        fresh.append(job.store.fetch(points, job.run)[0])
        job.store.save_index()
    # Imported runs have no traces, so a wave that holds them keeps none.
    runs = concatenate([*imported, *fresh] or [_no_runs(job.spec, points)])
    tally = Tally.of_part(job.store, layout, part)
    failed, reused = int((~runs.ok).sum()), tally.reused + sum(map(len, imported))
    replace(tally, runs=len(runs), done=len(runs), failed=failed, reused=reused).write(layout.tally(part))
    write_dataset(layout.runs(part), runs_to_dataset(runs))


def _no_runs(spec: Spec, points: FloatArray) -> Runs:
    names, values = tuple(spec.settings["parameters"]), np.empty((0, len(spec.outputs)))
    return Runs(names, points, tuple(spec.outputs), values, np.empty(0, dtype=str), spec.units)
