"""What the workflow costs: a design of 100,000 cell runs, and a plan of 2,000 jobs.

Times are CPU seconds, children included, with compiled code already cached.
"""

import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr

import cardiuq

ROOT = Path(__file__).resolve().parents[1]
RUNS, JOBS = 100_000, 2000
CELL = f"""\
simulator: {{kind: cell, model: ohara2011, protocols: {{paced: {{cycle_length: 1000, beats: 50}}}}}}
parameters:
  gKr: {{scales: ikr.gKr, prior: loguniform, low: 0.5, high: 2}}
  PCa: {{scales: ical.PCa, prior: loguniform, low: 0.5, high: 2}}
observations: {{apd90: {{value: 283.6, sd: 7.6}}}}
history_matching: {{runs_per_wave: {RUNS}}}
"""
SLOW = f"""\
simulator: {{kind: command, command: [sh, -c, 'sleep 1; echo {{\\"y\\": $0}}', "{{{{a}}}}"], results: stdout}}
parameters: {{a: {{prior: uniform, low: 0, high: 1}}}}
observations: {{y: {{value: 0.5, sd: 0.1}}}}
history_matching: {{runs_per_wave: {JOBS}}}
"""


def snakemake(folder: Path, *arguments: str) -> tuple[float, str]:
    """Return the CPU time of a run of the workflow, and what it printed."""
    command = [sys.executable, "-m", "snakemake", *arguments, "-s", ROOT / "Snakefile"]
    command += ["--config", "study=study.yaml", "out=out"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, done.stdout


def overhead(folder: Path) -> None:
    (folder / "study.yaml").write_text(CELL)
    simulator = cardiuq.load_study(folder / "study.yaml").simulator
    simulator.run(simulator.baseline[None])
    snakemake(folder, "out/waves/01/design.nc", "--cores", "1")
    workflow, _ = snakemake(folder, "out/waves/01/runs.nc", "--cores", "1")
    points = xr.load_dataset(folder / "out/waves/01/design.nc").point.values
    start = time.process_time()
    runs = simulator.run(points)
    direct = time.process_time() - start
    np.testing.assert_array_equal(xr.load_dataset(folder / "out/waves/01/runs.nc").apd90, runs["apd90"])
    files = sum(path.is_file() for path in folder.rglob("*"))
    print(f"{RUNS:,} runs: {direct:.1f} s directly, {workflow:.1f} s through the workflow")
    print(f"Overhead {workflow / direct - 1:.1%}; {files} files")


def large_plan(folder: Path) -> None:
    """Each run takes a second, and so does a job. The pilot runs here, so no Slurm is needed."""
    (folder / "study.yaml").write_text(SLOW)
    limits = "--default-resources", "job_seconds=1"
    snakemake(folder, "out/waves/01/pilot.json", "--cores", "1", *limits)
    seconds, printed = snakemake(folder, "-n", "--profile", str(ROOT / "profiles/slurm"), *limits)
    jobs = int(re.findall(r"^simulate +(\d+)", printed, re.MULTILINE)[0])
    print(f"A dry run of {jobs:,} simulation jobs: {seconds:.1f} s")


if __name__ == "__main__":
    for benchmark in (large_plan, overhead):
        with tempfile.TemporaryDirectory() as scratch:
            benchmark(Path(scratch))
