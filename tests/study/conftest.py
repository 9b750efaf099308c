"""A small study with a Python simulator, in a folder whose name a shell or Snakemake could mangle."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import xarray as xr

from cardiuq import cli

MODEL = """\
import numpy as np
from shape import RIPPLES

def simulate(x):
    a, b = x["a"], x["b"]
    with open("calls.txt", "a") as calls:
        calls.write("".join(f"{value}\\n" for value in a))
    return {"y": a + b + 0.2 * np.sin(RIPPLES * a * b), "twice_a": 2 * a}
"""
STUDY = """\
seed: 1
simulator: {kind: python, function: model.py:simulate, batches: 2, units: {a: mV, y: ms}}
parameters:
  a: {prior: uniform, low: 0, high: 1}
  b: {prior: loguniform, low: 0.1, high: 1}
observations: seen.csv
history_matching: {runs_per_wave: 16, max_waves: 2, audit_runs: 16, samples: 2500}
"""


@dataclass
class Project:
    folder: Path

    @classmethod
    def create(cls, parent):
        folder = parent / "it's {a} $tudy: é #1"
        folder.mkdir()
        files = {
            "study.yaml": STUDY,
            "model.py": MODEL,
            "shape.py": "RIPPLES = 40\n",
            "seen.csv": "output,value,sd\ny,0.9,0.01\n",
        }
        for name, text in files.items():
            (folder / name).write_text(text)
        return cls(folder)

    @property
    def results(self):
        return self.folder / "results" / "study"

    @property
    def calls(self):
        """The value of `a` in every run that the simulator has done."""
        path = self.folder / "calls.txt"
        return [float(line) for line in path.read_text().split()] if path.exists() else []

    @property
    def summary(self):
        return json.loads((self.results / "summary.json").read_text())["history_matching"]

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def load(self, name):
        return xr.load_dataset(self.results / name)

    def times(self, pattern="**/*"):
        """When each result was last written."""
        files = [path for path in self.results.glob(pattern) if path.suffix in (".nc", ".json", ".html")]
        return {path: path.stat().st_mtime_ns for path in files}

    def run(self, *options, status=0):
        return self._execute(status, "cardiuq", "run", "study.yaml", "--cores", "2", *options)

    def snakemake(self, *options, status=0):
        snakefile = str(Path(__file__).parents[2] / "Snakefile")
        return self._execute(status, "snakemake", "-s", snakefile, *options, "--config", "study=study.yaml")

    def _execute(self, status, program, *arguments):
        """Run a program with no environment activated."""
        command = [Path(sys.executable).with_name(program), *arguments]
        environment = os.environ | {"PATH": os.defpath}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path)


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """The study, run to its end. Tests only read it."""
    project = Project.create(tmp_path_factory.mktemp("original"))
    project.run()
    return project


@pytest.fixture
def finished(original, tmp_path):
    """A copy of the finished study, whose count of calls starts again."""
    folder = shutil.copytree(original.folder, tmp_path / original.folder.name)
    (folder / "calls.txt").unlink()
    return Project(folder)


@pytest.fixture
def command(monkeypatch, capsys):
    """Call the command line in this process, check its exit status, and return what it printed."""

    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["cardiuq", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.out + printed.err

    return call
