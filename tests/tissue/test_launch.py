"""Starting MPI ranks from a study."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
import xarray as xr

from cardiuq import tissue_study
from cardiuq.tissue.launch import MARK

# Ranks that share a core lose a time slice at each step, so this takes few steps.
SHEET = {
    "model": "corrado2016",
    "geometry": {"box": [6, 4], "dx": 0.5},
    "diffusivity": 0.2,
    "probes": {"far": [6, 4]},
    "electrodes": {"above": [3, 2, 2]},
    "parameters": {"D": {"sets": "tissue.along", "prior": "uniform", "low": 0.1, "high": 0.3}},
    "protocols": {"p": {"duration": 20, "perturb": {"at": 3, "amplitude": 0.05, "twins": 1}}},
    "outputs": ["far.lat", "cv", "above.ecg_min", "divergence"],
    "ranks": 2,
}
POINTS = {"D": [0.2, 0.3]}


def ranks():
    children = psutil.Process().children(recursive=True)
    living = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in living if child.cmdline()[1:4] == ["-P", "-m", "cardiuq.tissue.worker"]]


def test_two_ranks_give_what_one_does_and_a_lost_rank_ends_the_other():
    alone, shared = tissue_study(**SHEET), tissue_study(**SHEET, min_nodes_per_rank=1)
    expected = alone.simulate(POINTS, cores=2)
    assert (expected.status == "ok").all()
    xr.testing.assert_identical(shared.simulate(POINTS, cores=1), expected)
    assert not ranks(), "A small run, or one core, needs no ranks."

    xr.testing.assert_identical(shared.simulate(POINTS, cores=2), expected)
    xr.testing.assert_identical(shared.maps(), alone.maps())
    first, second = ranks()
    os.kill(second.pid, signal.SIGKILL)
    with pytest.raises(ChildProcessError, match="ranks ended"):
        shared.simulate(POINTS, cores=2)
    assert psutil.wait_procs([first], timeout=10)[1] == [] or first.status() == psutil.STATUS_ZOMBIE


def test_a_rank_that_finds_itself_alone_refuses_to_run():
    command = [sys.executable, "-m", "cardiuq.tissue.worker", "2"]
    ended = subprocess.run(command, input="", capture_output=True, text=True, check=False)
    answer = json.loads(ended.stdout.removeprefix(MARK))
    assert (ended.returncode, answer["key"]) == (2, ["simulator", "ranks"])
    assert "its world has 1" in answer["error"]
