"""Cutting a design into jobs, and a job into calls of the simulator. No result depends on either."""

import time
from collections.abc import Iterator

import numpy as np

from cardiuq.core.arrays import IntArray
from cardiuq.store.spec import Spec

LARGEST_CALL = 4096
SAVE_EVERY_S = (1.0, 300.0)
"""The least and most time that a call should take. Its runs are saved, as one file, when it ends."""
FILES_PER_DESIGN = 300
"""Within those times, calls are made long enough to leave about this many files."""


def owners(spec: Spec, n_runs: int, jobs: int) -> IntArray:
    """Return the job, counted from 1, that each row falls to. Dealing them in turn evens out the work."""
    return _fixed_calls(spec.calls or max(n_runs, 1), n_runs) % jobs + 1


def calls(spec: Spec, rows: IntArray, n_runs: int) -> Iterator[IntArray]:
    """Yield a job's rows, call by call. The time until the next is asked for sets the next one's size."""
    if spec.calls:
        yield from np.split(rows, np.flatnonzero(np.diff(_fixed_calls(spec.calls, n_runs)[rows])) + 1)
        return
    size = least = spec.least_batch
    while len(rows):
        size = size if len(rows) >= size + least else len(rows)
        start = time.perf_counter()
        yield rows[:size]
        each = (time.perf_counter() - start) / size
        wanted = np.clip(each * n_runs / FILES_PER_DESIGN, *SAVE_EVERY_S)
        # Growing by steps keeps one quick failure from making the next call hours long.
        rows, size = rows[size:], int(np.clip(wanted / each, least, min(2 * size, LARGEST_CALL)))


def _fixed_calls(count: int, n_runs: int) -> IntArray:
    """Return each row's call, as `numpy.array_split` cuts them."""
    return np.repeat(np.arange(count), n_runs // count + (np.arange(count) < n_runs % count))
