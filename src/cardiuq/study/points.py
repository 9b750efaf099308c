"""The commands that take a table of points and write a file of results."""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import Progress

from cardiuq.core.errors import InputError
from cardiuq.core.runs import Runs
from cardiuq.core.tables import read_table, write_table
from cardiuq.store.datasets import runs_to_dataset
from cardiuq.store.netcdf import write_blocks
from cardiuq.store.results import open_results
from cardiuq.study.study import load_study


def simulate_table(study_file: Path, table: Path | None, output: Path, cores: int | None) -> Counter[str]:
    """Run a study's simulator at each row of a table, or at its baseline. Return the count of each status."""
    check_output(output, table, (".nc", ".csv"))
    study = load_study(study_file)
    names = study.space.names
    if table and not names:
        raise InputError(
            f"{study.path}: It has no `parameters` for {table} to set. Add some, or give no table."
        )
    points = read_table(table, names).matrix(names) if table else study.simulator.baseline[None]
    if hasattr(study.simulator, "work_in"):
        study.simulator.work_in(output.parent, output.with_suffix(".failed"))
    if hasattr(study.simulator, "checkpoint_in"):
        study.simulator.checkpoint_in(output.with_suffix(".checkpoints"))
    statuses: Counter[str] = Counter()
    blocks = _watched(study.run_in_blocks(points, cores), len(points), statuses)
    if output.suffix.lower() == ".nc":
        write_blocks(output, map(runs_to_dataset, blocks), "run")
    else:
        values, status = _gather(blocks, len(points), len(study.simulator.outputs))
        columns = zip((*names, *study.simulator.outputs), (*points.T, *values.T), strict=True)
        write_table(output, {**dict(columns), "status": status})
    return statuses


def score_table(folder: Path, table: Path, output: Path) -> tuple[int, int]:
    """Write each point with its implausibility. Return how many are not ruled out, and how many there are."""
    check_output(output, table, (".csv",))
    results = open_results(folder)
    names = results.space.names
    points = read_table(table, names).matrix(names)
    scores = results.region.implausibility(points)
    write_table(output, {**dict(zip(names, points.T, strict=True)), "implausibility": scores})
    return int((scores <= results.matching.threshold).sum()), len(scores)


def check_output(output: Path, table: Path | None, suffixes: tuple[str, ...]) -> None:
    """Refuse now what would otherwise fail only after the work is done."""
    if output.suffix.lower() not in suffixes or output.is_dir():
        raise InputError(f"{output}: The output must be a file whose name ends in {' or '.join(suffixes)}.")
    if table and output.resolve() == table.resolve():
        raise InputError(f"{output}: The output would replace the input. Give it another name.")
    output.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=output.parent).close()


def _watched(blocks: Iterable[Runs], total: int, statuses: Counter[str]) -> Iterator[Runs]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(f"Simulating {total:,} runs", total=total)
        for block in blocks:
            statuses.update(block.status)
            progress.advance(task, len(block))
            yield block


def _gather(blocks: Iterable[Runs], n_runs: int, n_outputs: int) -> tuple[np.ndarray, np.ndarray]:
    values, status = np.empty((n_runs, n_outputs)), np.empty(n_runs, dtype=object)
    start = 0
    for block in blocks:
        if block.traces and not start:
            print("A CSV file holds no traces. To keep them, write to a .nc file.", file=sys.stderr)
        rows = slice(start, start + len(block))
        values[rows], status[rows], start = block.values, block.status, rows.stop
    return values, status
