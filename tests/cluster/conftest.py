"""Studies that are killed, on this machine and on a real Slurm. See docs/cluster.md for how to run these."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import netCDF4
import pytest
import xarray as xr

ROOT = Path(__file__).parents[2]
PATIENCE_S = 420
MODEL = """\
import os, time
from pathlib import Path
import numpy as np

def simulate(x):
    a, b, calls, fault = x["a"], x["b"], Path("calls.txt"), Path("fault")
    if fault.exists() and calls.exists() and len(calls.read_text().split()) >= 8:
        hoard = np.ones(int(fault.rename("spent").read_text()) * 2**17)
        Path("stuck").write_text(os.environ.get("SLURM_JOB_ID", "local"))
        while not Path("release").exists():
            time.sleep(0.1)
    time.sleep(0.02)
    with calls.open("a") as file:
        file.write("".join(f"{value}\\n" for value in a))
    return {"y": a + b + 0.2 * np.sin(40 * a * b)}
"""
STUDY = """\
simulator: %s
parameters:
  a: {prior: uniform, low: 0, high: 1}
  b: {prior: loguniform, low: 0.1, high: 1}
observations: {y: {value: 0.9, sd: 0.01}}
history_matching: {runs_per_wave: %d, max_waves: %d, audit_runs: 16, samples: 2500}
"""


class Project:
    """A study whose simulator lists its runs, and on request gets stuck in its third call."""

    def __init__(self, folder, waves, runs, simulator):
        self.folder, self.results, self.processes = folder, folder / "results" / "study", []
        folder.mkdir()
        (folder / "model.py").write_text(MODEL)
        (folder / "study.yaml").write_text(STUDY % (simulator, runs, waves))
        # Not even root can write under a file.
        (folder / "home").touch()
        names = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "CARDIUQ_CACHE")
        self.environment = {name: value for name, value in os.environ.items() if name not in names}
        self.environment["HOME"] = str(folder / "home")

    def start(self, program, *arguments):
        with (self.folder / "printed.txt").open("w") as printed:
            process = subprocess.Popen(
                [Path(sys.executable).with_name(program), *arguments],
                cwd=self.folder,
                env=self.environment,
                stdout=printed,
                stderr=printed,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def run(self, *options):
        return self.start("cardiuq", "run", "study.yaml", *options)

    def snakemake(self, file, *options):
        target = f"results/study/waves/01/{file}"
        return self.start(
            "snakemake", target, "-s", ROOT / "Snakefile", *options, "--config", "study=study.yaml"
        )

    def finish(self, process, status=0):
        assert process.wait(PATIENCE_S) == status, self.printed
        return self.printed

    def wait_for(self, condition, process):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert process.poll() is None, self.printed
            assert time.monotonic() < deadline, self.printed
            time.sleep(0.05)

    def set_profile(self, **settings):
        assert shutil.which("sbatch"), "These tests need a Slurm. Start scripts/slurm-sandbox."
        self.finish(self.start("cardiuq", "profile"))
        file = self.folder / "slurm" / "config.yaml"
        text = file.read_text()
        for name, value in {"before-status-checks": 4, **settings}.items():
            text, count = re.subn(rf"{name}: \d+", f"{name}: {value}", text)
            assert count == 1
        file.write_text(text)

    def add_fault(self, memory_mb=0):
        (self.folder / "fault").write_text(str(memory_mb))

    def stuck_job(self):
        path = self.folder / "stuck"
        return path.read_text() if path.exists() else None

    def release(self):
        (self.folder / "release").touch()

    def jobs(self, rule):
        """The id, state, time limit, memory and CPUs of the Slurm jobs submitted from here, oldest first."""
        command = ["squeue", "--noheader", "--states=all", "--sort=i", "--format=%i|%T|%l|%m|%C|%k|%Z"]
        rows = [line.split("|") for line in subprocess.check_output(command, text=True).splitlines()]
        ours = [row for row in rows if Path(row[6]).is_relative_to(self.folder)]
        return [row[:5] for row in ours if row[5].startswith(f"rule_{rule}")]

    @property
    def printed(self):
        return (self.folder / "printed.txt").read_text()

    @property
    def calls(self):
        """The value of `a` in every run that the simulator has finished."""
        path = self.folder / "calls.txt"
        return [float(line) for line in path.read_text().split()] if path.exists() else []

    @property
    def saved(self):
        """The value of `a` in every run in the store."""
        values = set()
        for path in self.results.glob("store/*/*.nc"):
            with netCDF4.Dataset(path) as file:
                values.update(file["points"][:, 0].tolist())
        return values

    def load(self, name):
        return xr.load_dataset(self.results / name)

    def outputs(self):
        files = [
            *self.results.glob("*.nc"),
            *self.results.glob("audit/*.nc"),
            *self.results.glob("waves/*/*.nc"),
        ]
        return sorted(path.relative_to(self.results) for path in files)

    def assert_same_results(self, other):
        assert self.outputs() == other.outputs()
        for name in self.outputs():
            xr.testing.assert_identical(self.load(name), other.load(name))
        assert (self.results / "summary.json").read_text() == (other.results / "summary.json").read_text()


@pytest.fixture
def project(tmp_path):
    """Make projects, and end whatever they leave running."""
    made = []

    def make(name, waves=1, runs=16, simulator="{kind: python, function: model.py:simulate, batches: 4}"):
        made.append(Project(tmp_path / name, waves, runs, simulator))
        return made[-1]

    yield make
    for each in made:
        each.release()
        for process in each.processes:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
