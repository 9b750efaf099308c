"""What the rules ask of the machine or cluster that runs them."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from cardiuq.core.cache import cache_folder
from cardiuq.core.errors import InputError
from cardiuq.store.json_files import read_json
from cardiuq.store.spec import Step
from cardiuq.study import forking
from cardiuq.study.analyses import modules_of
from cardiuq.study.driver import DriverRecord
from cardiuq.study.plan import Plan
from cardiuq.study.sizing import SPARE_TIME, Limits, batch_seconds, job_count
from cardiuq.study.tally import Tally

PILOT_SECONDS = 10

Resources = dict[str, Callable[..., int | str | None]]
"""Snakemake calls each for every attempt at a job. None leaves a resource unset."""


class Schedule:
    """`workflow` is Snakemake's. It knows its executor only once the Snakefile has been read."""

    def __init__(self, plan: Plan, workflow: Any) -> None:
        self.plan, self.spec, self.layout, self._workflow = plan, plan.spec, plan.layout, workflow
        defaults = workflow.resource_settings.default_resources
        self._profile = dict(each.split("=", 1) for each in defaults.args) if defaults else {}
        self.limits = Limits.read(self._profile)
        self.pilot_seconds = min(PILOT_SECONDS, self.limits.job_seconds)
        self._costs: dict[str, Tally | None] = {}

    @property
    def on_cluster(self) -> bool:
        """A dry run has no executor, so there only the profile tells."""
        return "job_seconds" in self._profile or self._workflow.non_local_exec

    def record(self) -> DriverRecord:
        settings = self._workflow.resource_settings
        if self.on_cluster:
            return DriverRecord(settings.nodes or 1, self.limits.job_seconds)
        return DriverRecord(settings.cores or 1)

    def jobs(self, part: str, cost: Tally | None) -> int:
        record, spec = self.record(), self.spec.of_part(part)
        return job_count(spec, part, cost, record.job_seconds, record.workers_for(spec.ranks))

    def receipts(self, part: str, run_pilot: Callable[[], object]) -> list[Path]:
        """Return one receipt for each job that simulates a part. `run_pilot` raises until it has run."""
        if self.spec.of_part(part).is_offline or not self.spec.n_runs(part):
            return []
        if self.on_cluster and part not in self._costs:
            finished = (
                self.layout.runs(part).exists() and self.plan.stamp(self.spec.parts[part].scope).exists()
            )
            if not finished and self._cost(part) is None:
                run_pilot()
            self._costs[part] = self._cost(part)  # Kept, so that the jobs do not change while they run.
        jobs = self.jobs(part, self._costs.get(part))
        return [self.layout.receipt(part, f"{job}of{jobs}") for job in range(1, jobs + 1)]

    def threads(self, wildcards: Any) -> int:
        return self.cores(self._ranks(wildcards))

    def cores(self, ranks: int) -> int:
        return 1 if self.on_cluster else ranks

    def step_cores(self, step: Step) -> int:
        return self.all_cores() if step.all_cores else self.cores(step.ranks)

    def all_cores(self) -> int:
        return self.cores(self.record().workers)

    def simulation_resources(self) -> Resources:
        def runtime(wildcards: Any, attempt: int) -> int:
            batch = wildcards.get("batch")
            cost, jobs = (self._cost(wildcards.part), int(batch.split("of")[1])) if batch else (None, 1)
            seconds = batch_seconds(self.spec.of_part(wildcards.part), wildcards.part, cost, jobs)
            return self.limits.minutes(seconds, attempt)

        def memory(wildcards: Any, attempt: int) -> int:
            cost = self._cost(wildcards.part)
            return self.limits.memory_mb(cost.memory_mb if cost else None, attempt)

        return self._resources(runtime, memory, self._ranks)

    def step_resources(self, step: Step) -> Resources:
        return {} if step.local else self.analysis_resources(step.stage, step.ranks, long=step.long)

    def analysis_resources(self, stage: str, ranks: int = 1, *, long: bool = False) -> Resources:
        def last(name: str) -> float | None:
            try:
                return read_json(self.layout.usage(stage))[name]
            except InputError:
                return None

        def runtime(wildcards: Any, attempt: int) -> int:
            seconds = None if long else last("seconds")
            return self.limits.minutes(seconds and SPARE_TIME * seconds, attempt)

        return self._resources(
            runtime, lambda _, attempt: self.limits.memory_mb(last("mb"), attempt), lambda _: ranks
        )

    def begin(self) -> None:
        """Take the folder, and record the jobs' name for whoever finds this driver dead."""
        if self.on_cluster:
            self._require_safe_paths()
            # Jobs inherit this. A home folder may be read-only on the nodes, and then each would compile.
            os.environ.setdefault("XDG_CACHE_HOME", str(self.layout.cache.absolute()))
        else:  # Likewise: with a read-only home, this is a temporary folder that lasts as long as the driver.
            os.environ["CARDIUQ_CACHE"] = str(cache_folder().absolute())
        name = getattr(self._workflow.scheduler._executor, "run_uuid", None)
        if name and not shutil.which("sbatch"):
            raise InputError("Slurm's sbatch is not on PATH. Start from a login node, or give no profile.")
        self.plan.begin(replace(self.record(), slurm_name=name))
        if self.on_cluster:
            print(f"Submitting jobs. To follow them: cardiuq status {self.layout.root.resolve()}", flush=True)
        else:
            self._server = forking.start(modules_of(self.spec))

    def end(self) -> None:
        self.record().write(self.layout)

    def _cost(self, part: str) -> Tally | None:
        """Return the latest measurement from before the part's batches."""
        own, names = self.spec.parts[part], list(self.spec.parts)
        done_before = {own.analysis, *self.spec.analyses[own.analysis]}
        earlier = [
            each for each in names[: names.index(part)] if self.spec.parts[each].analysis in done_before
        ]
        fingerprint = self.spec.of_part(part).fingerprint
        for tally in map(Tally.read, [*map(self.layout.tally, reversed(earlier)), self.layout.pilot(part)]):
            if tally and tally.fingerprint == fingerprint and tally.seconds is not None:
                return tally
        return None

    def _require_safe_paths(self) -> None:
        """Snakemake does not quote these in a job's command."""
        paths = {sys.executable: " '\"\\$`", str(self.layout.root.absolute()): "'\\", str(Path.cwd()): "'\\"}
        for path, unsafe in paths.items():
            if found := set(path) & set(unsafe):
                raise InputError(f"{path}: Cluster jobs cannot use a path with {min(found)!r}. Use another.")

    def _ranks(self, wildcards: Any) -> int:
        return self.spec.of_part(wildcards.part).ranks

    def _resources(
        self, runtime: Callable[..., int], memory: Callable[..., int], ranks: Callable[[Any], int]
    ) -> Resources:
        """Rules are read before the executor is known, but every cluster's profile has to set `jobs`."""
        if not self._workflow.resource_settings.nodes:
            return {}
        # With `mpi`, the plugin leaves the allocation's tasks for the simulator to start.
        return {
            "runtime": runtime,
            "mem_mb": memory,  # Snakemake refuses None here. The plugin prefers the next, where it is set.
            "mem_mb_per_cpu": lambda wildcards, attempt: (
                memory(wildcards, attempt) if ranks(wildcards) > 1 else None
            ),
            "tasks": lambda wildcards: ranks(wildcards) if ranks(wildcards) > 1 else None,
            "mpi": lambda wildcards: "srun" if ranks(wildcards) > 1 else None,
        }
