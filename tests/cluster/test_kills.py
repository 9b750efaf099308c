"""Interruptions on one machine."""

import os
import signal
import subprocess
import sys
import time

import numpy as np

KILLS = 20


def test_twenty_kills_of_a_five_wave_study_change_nothing_and_redo_no_saved_run(project):
    calm, killed = project("calm", waves=5), project("killed", waves=5)
    start = time.monotonic()
    calm.finish(calm.run("--cores", "2"))
    seconds = time.monotonic() - start
    assert (calm.results / "waves/05/runs.nc").exists()

    def progress(study):
        return len(study.outputs()) + len(list(study.results.glob("store/*/*.nc")))

    # Each kill waits for a random amount of progress, and then a random time, so that load cannot crowd them.
    rng, saved_before = np.random.default_rng(0), []
    for files in np.sort(rng.integers(0, progress(calm) - 6, KILLS)):
        process = killed.run("--cores", "2")
        killed.wait_for(lambda files=files: progress(killed) >= files, process)
        time.sleep(rng.uniform(0, seconds / 25))
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL, killed.printed
        saved_before.append((killed.saved, len(killed.calls)))
    killed.finish(killed.run("--cores", "2"))

    killed.assert_same_results(calm)
    for saved, calls in saved_before:
        assert saved.isdisjoint(killed.calls[calls:])
    assert not list(killed.results.rglob("*.part"))


def test_a_job_that_outlives_its_driver_is_waited_for(project):
    study = project("study")
    study.add_fault()
    first = study.run("--cores", "1")
    study.wait_for(study.stuck_job, first)
    first.kill()
    second = study.snakemake("runs.nc", "--cores", "1")
    study.wait_for(lambda: "Waiting for jobs" in study.printed, second)
    assert len(study.calls) == 8
    study.release()
    study.finish(second)
    assert sorted(study.calls) == sorted(study.load("waves/01/runs.nc").a.values)


def test_a_full_disk_is_named_and_loses_no_saved_run(project):
    """A real file system of 8 MB, in a mount namespace of the test's own, fills in the middle of a job."""
    study = project("study")
    study.add_fault()
    (study.folder / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=8m none disk || exit
        "$0" -m cardiuq run study.yaml --cores 1 --out disk/study 2>message &
        while [ ! -s stuck ] && kill -0 $!; do sleep 0.1; done
        cat /dev/zero >disk/ballast
        touch release
        wait $!
        echo $? >status
        rm disk/ballast
        "$0" -m cardiuq run study.yaml --cores 1 --out disk/study && mkdir results && cp -r disk/study results
    """
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable]
    subprocess.run(command, cwd=study.folder, check=True, timeout=400)
    message = (study.folder / "message").read_text()
    assert ((study.folder / "status").read_text(), message.count("\n")) == ("2\n", 1), message
    assert "No space left on device" in message
    assert set(study.calls[:8]).isdisjoint(study.calls[8:])
    runs = study.load("waves/01/runs.nc")
    np.testing.assert_allclose(runs.y, runs.a + runs.b + 0.2 * np.sin(40 * runs.a * runs.b))
