"""How many jobs a design gets, and the time and memory that each asks of a cluster."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields

from cardiuq.core.errors import InputError
from cardiuq.store.spec import Spec
from cardiuq.study.tally import Tally

MOST_JOBS = 5000
SPARE_TIME, SPARE_MEMORY = 3.0, 1.5
"""Multiples of what was measured, for slower nodes and costlier points."""
START_S, SNAKEMAKE_MB = 30, 500
"""What a job takes besides its stage: two Snakemake processes start it and watch it."""


@dataclass(frozen=True)
class Limits:
    """The profile's `default-resources` of these names. profiles/slurm/config.yaml explains each."""

    job_seconds: int = 600
    first_minutes: int = 120
    min_minutes: int = 10
    max_minutes: int = 2880
    min_memory_mb: int = 2000
    max_memory_mb: int = 64000

    @classmethod
    def read(cls, resources: Mapping[str, str]) -> Limits:
        given = {each.name: resources[each.name] for each in fields(cls) if each.name in resources}
        for name, value in given.items():
            if not value.isdecimal() or not int(value):
                raise InputError(f"The profile's {name} is {value}. Give a whole number above zero.")
        return cls(**{name: int(value) for name, value in given.items()})

    def minutes(self, seconds: float | None, attempt: int) -> int:
        """Return the time to ask for work that should fit in `seconds`. It doubles with each attempt."""
        first = self.first_minutes if seconds is None else math.ceil((seconds + START_S) / 60)
        return min(max(first, self.min_minutes) * 2 ** (attempt - 1), self.max_minutes)

    def memory_mb(self, measured: float | None, attempt: int) -> int:
        first = max(math.ceil(SPARE_MEMORY * (measured or 0)) + SNAKEMAKE_MB, self.min_memory_mb)
        return min(first * 2 ** (attempt - 1), self.max_memory_mb)


def job_count(spec: Spec, part: str, cost: Tally | None, job_seconds: int | None, workers: int) -> int:
    """Return enough jobs for each to take `job_seconds`, or without that, one for each worker."""
    n_runs = spec.n_runs(part)
    most = min(spec.calls or max(n_runs // min(spec.least_batch, 8), 1), n_runs, MOST_JOBS)
    if job_seconds is None:
        return min(workers, most)
    seconds = n_runs * (cost.seconds or 0) if cost else 0
    return min(max(math.ceil(seconds / job_seconds), 1), most)


def batch_seconds(spec: Spec, part: str, cost: Tally | None, jobs: int) -> float | None:
    """Return the time to allow the largest of a part's jobs. One run can always reach its own time limit."""
    if cost is None or cost.seconds is None:
        return spec.time_limit_s and spec.time_limit_s + START_S
    n_runs = spec.n_runs(part)
    count = spec.calls or n_runs
    share = math.ceil(count / jobs) * math.ceil(n_runs / count)
    return SPARE_TIME * share * cost.seconds + (spec.time_limit_s or cost.slowest_s or 0)


def duration(seconds: float) -> str:
    unit, size = next(
        (unit, size)
        for unit, size in (("days", 86400), ("h", 3600), ("min", 60), ("s", 1))
        if seconds >= 2 * size or size == 1
    )
    return f"{seconds / size:.0f} {unit}"
