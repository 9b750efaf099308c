"""Methods that choose their own points as they go, as jobs that resume to the same result.

With the simulator itself, a method is one job, which keeps a checkpoint. Through emulators, it is a chain of
jobs: each takes up the journal of the one before, and stops as soon as it asks for points that have not been
run. Those become a design like any other, so that they are shared among jobs and kept in the run store.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
lazy import xarray as xr

from cardiuq.calibrate.bayes.settings import EmulatorSettings, emulator_settings
from cardiuq.config.document import LocatedError, locating
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, Key
from cardiuq.core.files import digest
from cardiuq.core.runs import Runs, concatenate
from cardiuq.store.json_files import write_json
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Loop, Spec
from cardiuq.study.study import Study
from cardiuq.study.tally import read_design, write_design
lazy from cardiuq.store.netcdf import read_dataset, write_dataset
lazy from cardiuq.store.posterior_files import write_result
lazy from cardiuq.store.results import Results
lazy from cardiuq.study.analyses import analyses
lazy from cardiuq.study.draft import Draft
lazy from cardiuq.study.driver import DriverRecord
lazy from cardiuq.study.simulation import Job

if TYPE_CHECKING:
    from cardiuq.calibrate.bayes.driver import Journal
    from cardiuq.calibrate.bayes.result import Analysis

CODE = ("design", "gp", "emulate", "calibrate")
SAVE_EVERY_S, TELL_EVERY_S = 2.0, 30.0
"""The least time between checkpoints, and between messages."""
SAVING_RATIO = 20
"""The least ratio of the time between checkpoints to the time that one takes."""


def is_costly(study: Study) -> bool:
    return study.settings.kind().one_at_a_time or study.settings.simulator.kind == "offline"


def with_emulator(settings: Any, study: Study) -> Any:
    """Return a section with the default of its `emulator` settled."""
    if settings.emulator is False and study.settings.simulator.kind == "offline":
        raise InputError(
            "You run this simulator yourself, so only emulators can serve. Remove this.", key=("emulator",)
        )
    return (
        settings.model_copy(update={"emulator": is_costly(study)}) if settings.emulator is None else settings
    )


@dataclass(frozen=True)
class Task:
    """One method on one simulator. `work` takes a simulator and a `Journal`."""

    title: str
    key: Key
    """Where the study file has its settings."""
    folder: str
    result: str
    study: Study
    work: Callable[[Any, Journal | None], Analysis]
    most_runs: int
    emulator: bool | EmulatorSettings = False
    final_runs: Sequence[int] = ()
    """The batches that follow the emulators' rounds and their check."""

    @classmethod
    def of_section(cls, name: str, title: str, *rest: Any) -> Task:
        """Return the task of an analysis whose section, folder and result all have its name."""
        return cls(title, (name,), name, f"{name}.nc", *rest)

    @property
    def batches(self) -> list[int]:
        if not (emulator := emulator_settings(self.emulator)):
            return []
        checks = [emulator.check_runs] if emulator.max_rounds else []
        return [*[emulator.runs_per_round] * emulator.max_rounds, *checks, *self.final_runs]

    def in_memory(self, cores: int | None) -> Analysis:
        with locating(self.study.path, *self.key):
            return self.work(Served.on_cores(self.study, cores), None)

    def draft(
        self,
        draft: Draft,
        simulator: str | None,
        *call: str,
        summary: Sequence[Path] = (),
        after: Sequence[Path] = (),
    ) -> None:
        """Declare the jobs, which run the stage and arguments `call`, and then the number of a batch."""
        layout, before = draft.layout, list(after)
        runs: list[Path] = []
        for number, count in enumerate(self.batches, start=1):
            part = layout.round(self.folder, number)
            draft.part(part, f"{self.title}, batch {number}", count, simulator)
            draft.step(
                *call,
                str(number),
                inputs=before,
                outputs=[layout.design(part), _handover(layout, part)],
                long=True,
                all_cores=True,
            )
            runs.append(layout.runs(part))
            before = [*after, *runs, _handover(layout, part)]
        outputs = [layout.root / self.result, *summary]
        if self.emulator:
            draft.step(*call, inputs=before, outputs=outputs, long=True, all_cores=True)
            return
        shares = self.study.settings.kind().thread_safe and self.study.ranks == 1
        draft.step(*call, outputs=outputs, long=True, ranks=self.study.ranks, all_cores=shares)
        draft.spec.loops[self.folder] = Loop(
            draft.analysis, draft.latest_scope, self.title, self.result, self.most_runs, simulator
        )

    def advance(self, layout: Layout, number: str | None = None) -> Analysis | None:
        """Design the batch of this number. With none, finish, and write and return the result."""
        from cardiuq.calibrate.bayes.driver import Journal

        spec, names = Spec.read(layout), self.study.space.names
        parts = [layout.round(self.folder, each) for each in range(1, int(number or len(self.batches) + 1))]
        used = [part for part in parts if len(read_design(layout, part))]
        part, nothing = layout.round(self.folder, int(number or 0)), np.empty((0, len(names)))
        if number and used != parts:
            write_dataset(_handover(layout, part), xr.Dataset())
            write_design(layout.design(part), names, nothing)
            return None
        done = [Results(layout, spec).runs(each) for each in used]
        checkpoint = Checkpoint(
            layout, self.folder, self.title, digest([digest(each.values.tobytes()) for each in done])
        )
        resume = checkpoint.read()
        if resume is None and parts:
            resume = read_dataset(_handover(layout, parts[min(len(used), len(parts) - 1)]))
        journal = Journal(resume, checkpoint.save)
        run = _postpone if self.emulator else _direct(layout, spec.loops[self.folder].simulator)
        try:
            with locating(self.study.path, *self.key):
                analysis, asked = self.work(Served(self.study, run, done), journal), nothing
        except _Postponed as request:
            if not number:
                raise LocatedError(
                    f"{self.study.path}: The {self.title} needs more batches than it planned."
                ) from None
            analysis, asked = None, request.points
        if number:
            write_dataset(_handover(layout, part), journal.dataset())
            write_design(layout.design(part), names, asked)
        elif analysis:
            write_result(layout.root / self.result, analysis)
        checkpoint.remove()
        return None if number else analysis


def _handover(layout: Layout, part: str) -> Path:
    """The journal as it stood when a part's points were asked for."""
    return layout.root / part / "journal.nc"


class _Postponed(Exception):
    def __init__(self, points: FloatArray) -> None:
        self.points = points


def _postpone(points: FloatArray) -> Runs:
    raise _Postponed(points)


def _run(study: Study, points: FloatArray, cores: int | None) -> Runs:
    if not len(points):
        return study.simulator.run(points)
    return concatenate(list(study.run_in_blocks(points, cores)))


def _direct(layout: Layout, simulator: str | None) -> Callable[[FloatArray], Runs]:
    """Run in this job. The run store would take longer over so many small batches than the runs do."""
    job, record = Job(layout, simulator=simulator), DriverRecord.read(layout)
    job.simulator  # noqa: B018  (building it checks that the model is as it was)
    if not job.study.settings.kind().thread_safe:
        return lambda points: job.run(points).select(job.spec.outputs)
    cores = record.workers if record and not record.job_seconds and job.spec.ranks == 1 else 1
    return lambda points: _run(job.study, points, cores)


@dataclass(frozen=True)
class Served:
    """A study's simulator that answers from finished designs, and otherwise by `fresh`."""

    study: Study
    fresh: Callable[[FloatArray], Runs]
    done: Sequence[Runs] = ()

    @classmethod
    def on_cores(cls, study: Study, cores: int | None) -> Served:
        return cls(study, lambda points: _run(study, points, cores))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.study.simulator, name)

    def run(self, points: FloatArray, *, spare: bool = False) -> Runs:
        known = next((runs for runs in self.done if np.array_equal(runs.points, points)), None)
        return self.fresh(points) if known is None else known


@dataclass
class Checkpoint:
    """Keeps a journal while its job lasts. `basis` digests the runs that it follows from."""

    layout: Layout
    folder: str
    title: str
    basis: str
    _save_at: float = 0.0
    _tell_at: float = field(default_factory=lambda: time.monotonic() + TELL_EVERY_S)

    @property
    def _path(self) -> Path:
        return self.layout.root / self.folder / "checkpoint.nc"

    def read(self) -> Any:
        saved = read_dataset(self._path) if self._path.exists() else None
        return saved if saved is not None and saved.attrs["basis"] == self.basis else None

    def save(self, journal: Journal) -> None:
        if (start := time.monotonic()) < self._save_at:
            return
        write_dataset(self._path, journal.dataset().assign_attrs(basis=self.basis))
        progress = {"phase": journal.phase, "runs": _runs_so_far(journal.states)}
        write_json(self.layout.progress(self.folder), progress)
        now = time.monotonic()
        self._save_at = now + max(SAVE_EVERY_S, SAVING_RATIO * (now - start))
        if now > self._tell_at:
            self._tell_at = now + TELL_EVERY_S
            print(Loop.account(self.title, progress), flush=True)

    def remove(self) -> None:
        for path in (self._path, self.layout.progress(self.folder)):
            path.unlink(missing_ok=True)


def _runs_so_far(states: Mapping[str, Mapping[str, Any]]) -> int:
    """A phase's count mostly carries on from the one before."""
    return max(int(state.get("runs", 0)) for state in states.values())


def conclude(layout: Layout, name: str, summary: dict[str, Any]) -> None:
    write_json(layout.summary_of(name), summary)
    print(analyses()[name].describe(summary))


def advance_section(
    task_of: Callable[[Study, str], Task], name: str, layout: Layout, number: str | None = None
) -> None:
    """Do one job of such an analysis, and conclude it after the last."""
    if analysis := task_of(Study.frozen(Spec.read(layout)), name).advance(layout, number):
        conclude(layout, name, analysis.summary)
