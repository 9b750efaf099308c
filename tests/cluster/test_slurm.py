"""The workflow on a real Slurm, with a home folder that cannot be written."""

import subprocess

import numpy as np
import pytest
import xarray as xr

PROGRAM = """\
import json, os, sys, time
if os.environ["SLURM_PROCID"] == "0":
    time.sleep(1.2)
    ranks, threads = int(os.environ["SLURM_STEP_NUM_TASKS"]), int(os.environ["OMP_NUM_THREADS"])
    print(json.dumps({"y": float(sys.argv[1]) + float(sys.argv[2]) + 10 * ranks + 100 * threads}))
"""


def test_a_killed_drivers_jobs_are_waited_for_and_the_results_equal_a_local_run(project):
    study, local = project("my $tudy é", waves=2), project("local", waves=2)
    study.set_profile()
    study.finish(study.snakemake("batch-1of4.json", "--cores", "1"))
    study.add_fault()
    first = study.run("--profile", "slurm")
    study.wait_for(study.stuck_job, first)
    status = study.finish(study.start("cardiuq", "status", "results/study"))
    assert "Wave 1: 8 of 16 runs done, 0 failed, 0 reused.\nNot finished: it is running." in status
    assert "Slurm jobs: 0 queued, 1 running.\nTime left: about" in status
    assert "Another run is working here" in study.finish(study.run("--profile", "slurm"), status=2)

    first.kill()
    second = study.run("--profile", "slurm")
    study.wait_for(lambda: "Waiting for the Slurm jobs" in study.printed, second)
    study.release()
    study.wait_for((study.results / "waves/01/runs.nc").exists, second)
    assert [job[:2] for job in study.jobs("simulate")] == [[study.stuck_job(), "COMPLETED"]]
    local.finish(local.run("--cores", "1"))
    study.finish(second)
    study.assert_same_results(local)
    assert sorted(study.calls) == sorted(local.calls)
    assert "Nothing to be done" in study.finish(study.run("--profile", "slurm"))


@pytest.mark.parametrize("cause", ["time", "memory", "scancel"])
def test_a_job_that_slurm_ends_is_retried_with_more_and_keeps_its_finished_runs(project, cause):
    study, local = project("study"), project("local")
    study.set_profile(min_minutes=1 if cause == "time" else 10, min_memory_mb=1000)
    # With some runs measured, the pilot does none, and the fault falls in the second call of a batch.
    study.finish(study.snakemake("batch-1of4.json", "--cores", "1"))
    study.add_fault(memory_mb=1200 if cause == "memory" else 0)
    driver = study.snakemake("runs.nc", "--profile", "slurm")
    if cause == "scancel":
        study.wait_for(study.stuck_job, driver)
        subprocess.run(["scancel", study.stuck_job()], check=True)
    local.finish(local.snakemake("runs.nc", "--cores", "1"))
    study.finish(driver)

    (_, ended, *asked), (_, retried, *asked_again) = study.jobs("simulate")
    # Without cgroups, Slurm finds the excess by polling and kills the job, which it then calls failed.
    states = {
        "time": ["TIMEOUT"],
        "memory": ["OUT_OF_MEMORY", "FAILED", "CANCELLED"],
        "scancel": ["CANCELLED"],
    }
    assert (ended in states[cause], retried) == (True, "COMPLETED")
    times = ("1:00", "2:00") if cause == "time" else ("10:00", "20:00")
    assert (asked, asked_again) == ([times[0], "1000M", "1"], [times[1], "2000M", "1"])
    xr.testing.assert_identical(study.load("waves/01/runs.nc"), local.load("waves/01/runs.nc"))
    assert sorted(study.calls) == sorted(local.calls)


def test_slow_runs_each_get_a_job_with_their_ranks_and_one_thread(project):
    command = '[python3, program.py, "{{a}}", "{{b}}"]'
    study = project(
        "study", runs=10, simulator=f"{{kind: command, command: {command}, results: stdout, ranks: 2}}"
    )
    (study.folder / "program.py").write_text(PROGRAM)
    study.set_profile(job_seconds=1, jobs=2)
    study.finish(study.snakemake("runs.nc", "--profile", "slurm"))
    assert [(job[1], job[4]) for job in study.jobs("simulate")] == [("COMPLETED", "2")] * 10
    runs = study.load("waves/01/runs.nc")
    np.testing.assert_allclose(runs.y, runs.a + runs.b + 10 * 2 + 100 * 1)
