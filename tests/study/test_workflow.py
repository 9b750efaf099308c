"""The workflow, run as users run it."""

import shutil
from dataclasses import replace

import numpy as np
import psutil
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import cardiuq
from cardiuq.calibrate.history_match import history_match
from cardiuq.store.layout import Layout
from cardiuq.store.run_store import RunStore
from cardiuq.store.spec import Spec
from cardiuq.study.driver import hold_folder

COMPARED = ("waves/01/runs.nc", "waves/02/runs.nc", "audit/runs.nc", "nroy.nc", "projections.nc")


def assert_same_results(project, original):
    assert project.summary == original.summary
    for name in COMPARED:
        xr.testing.assert_identical(project.load(name), original.load(name))


def test_a_study_leaves_the_documented_files(original):
    runs, nroy = original.load("waves/01/runs.nc"), original.load("nroy.nc")
    assert (dict(runs.sizes), list(runs)) == ({"run": 16}, ["a", "b", "y", "status"])
    assert_allclose(runs.y, runs.a + runs.b + 0.2 * np.sin(40 * runs.a * runs.b))
    assert (list(nroy), nroy.a.dims, nroy.a.units, runs.y.units) == (["a", "b"], ("sample",), "mV", "ms")
    assert nroy.sizes["sample"] >= 2000
    assert (original.summary["stopped"], len(original.summary["waves"])) == ("max_waves", 2)
    assert "<html" in (original.results / "report.html").read_text()
    for path in original.results.rglob("*.nc"):
        assert xr.load_dataset(path).attrs["format_version"] == 1
    assert len(original.calls) == 2 * 16 + original.load("audit/runs.nc").sizes["run"]


def test_the_workflow_equals_history_matching_in_memory(finished):
    study, results = (
        cardiuq.load_study(finished.folder / "study.yaml"),
        cardiuq.open_results(finished.results),
    )
    direct = history_match(study.simulator, study.space, results.observations, results.matching, seed=1)
    assert direct.summary == finished.summary
    assert_array_equal(direct.samples, results.nroy.to_dataframe())


@pytest.mark.slow
def test_plain_snakemake_on_one_core_gives_the_same_results(project, original):
    assert "decide" in project.snakemake("--dry-run").stdout
    assert not project.results.exists()
    project.snakemake("--cores", "1")
    assert_same_results(project, original)


def test_no_job_runs_again_or_after_comments_cores_or_metadata_change(finished):
    before = finished.times()
    assert "Nothing to be done" in finished.run().stdout
    finished.edit("study.yaml", "seed: 1", "# A remark\nseed:   1")
    finished.edit("model.py", "import numpy", "# A remark\nimport numpy")
    shutil.rmtree(finished.results / ".snakemake")
    assert "Nothing to be done" in finished.run("--cores", "1").stdout
    assert finished.times() == before


@pytest.mark.slow
def test_forcing_every_job_or_touching_every_file_redoes_no_simulation(finished, original):
    target, before = "results/study/waves/02/runs.nc", finished.times("waves/02/runs.nc")
    finished.snakemake("--cores", "2", "-F", target)
    assert finished.times("waves/02/runs.nc") != before
    for path in sorted(finished.folder.rglob("*"), reverse=True):
        path.touch()
    finished.run()
    assert finished.calls == []
    assert_same_results(finished, original)


def test_a_truncated_store_file_is_named_and_only_its_runs_are_redone(finished, original):
    first = set(original.load("waves/01/runs.nc").a.values)
    files = {
        path: set(xr.load_dataset(path).points.values[:, 0]) for path in finished.results.glob("store/*/*.nc")
    }
    victim = next(path for path, points in files.items() if points <= first)
    victim.write_bytes(victim.read_bytes()[:-100])
    (finished.results / "waves/01/runs.nc").unlink()
    done = finished.snakemake("--cores", "2", "results/study/waves/01/runs.nc")
    assert f"{victim.name} is damaged (truncated or corrupt)" in done.stdout
    assert "rule simulate" in done.stderr
    assert sorted(finished.calls) == sorted(files[victim])
    xr.testing.assert_identical(finished.load("waves/01/runs.nc"), original.load("waves/01/runs.nc"))


def test_a_dry_run_shows_every_wave_with_what_is_reused(finished):
    finished.edit("study.yaml", "max_waves: 2", "max_waves: 4")
    finished.edit("seen.csv", "0.9", "0.8")
    rows = [line.split() for line in finished.run("-n").stdout.splitlines()]
    waves = [row[1:5] for row in rows if row[:1] == ["wave"]]
    assert waves == [["1", "16", "16", "0"], *([wave, "16", "?", "16"] for wave in "234")]
    total = next(row for row in rows if row[:1] == ["total"])
    assert total[1] == "64"
    assert float(total[2]) > 0
    assert finished.calls == []


def test_pruning_removes_only_the_runs_that_a_finished_study_does_not_use(finished, command):
    used = set(finished.results.glob("store/*/*.nc"))
    store = RunStore.of(finished.results / "store", Spec.read(Layout(finished.results)))
    run = cardiuq.load_study(finished.folder / "study.yaml").simulator.run
    store.add(np.full((1, 2), 0.5), run)
    replace(store, fingerprint="older").add(finished.load("waves/01/design.nc").point.values, run)
    assert "Would remove 2 files" in command("prune", finished.results, "-n")
    assert "Removed 2 files" in command("prune", finished.results)
    assert set(finished.results.glob("store/*/*.nc")) == used
    (finished.results / "report.html").unlink()
    assert "has not finished" in command("prune", finished.results, status=2)


@pytest.mark.slow
def test_raising_max_waves_runs_only_new_waves_and_lowering_it_hides_them(finished, original):
    before = finished.times("waves/*/*")
    finished.edit("study.yaml", "max_waves: 2", "max_waves: 5")
    finished.run()
    assert len(finished.summary["waves"]) == 5
    assert finished.times("waves/0[12]/*") == before
    assert len(finished.calls) <= 3 * 16 + 16
    report, calls = (finished.results / "report.html").read_text(), finished.calls

    finished.edit("study.yaml", "max_waves: 5", "max_waves: 2")
    finished.run()
    assert sorted(path.name for path in (finished.results / "waves").iterdir()) == ["01", "02"]
    assert_same_results(finished, original)
    assert (finished.results / "report.html").read_text() != report
    assert finished.calls == calls


@pytest.mark.slow
def test_deleted_and_truncated_files_are_rebuilt_the_same_from_the_store(finished, original):
    (finished.results / "waves/02/runs.nc").unlink()
    for name in ("waves/01/emulators.nc", "waves/02/decision.json", "spec/study.json", "report.html"):
        path = finished.results / name
        path.write_bytes(path.read_bytes()[:-30])
    finished.run()
    assert_same_results(finished, original)
    assert (finished.results / "report.html").read_text().rstrip().endswith("</html>")
    assert finished.calls == []


@pytest.mark.slow
def test_changed_observations_reuse_wave_1_and_an_empty_region_leaves_no_draws(finished, original):
    finished.edit("seen.csv", "y,0.9,0.01", "y,0.9,0.01\ntwice_a,50,0.01")
    before = finished.times()
    assert "emulate" in finished.run("-n").stdout
    assert finished.times() == before
    assert "twice_a" in finished.run().stdout
    assert finished.summary["stopped"] == "empty"
    assert not (finished.results / "nroy.nc").exists()
    assert not (finished.results / "waves/02").exists()
    runs = finished.load("waves/01/runs.nc")
    assert_array_equal(runs.twice_a, 2 * original.load("waves/01/runs.nc").a)
    assert set(finished.calls).isdisjoint(runs.a.values)


@pytest.mark.slow
def test_a_changed_import_redoes_the_runs_and_shows_nothing_stale_even_if_it_fails(finished):
    finished.edit("shape.py", "40", "'forty'")
    message = finished.run(status=2).stderr
    assert message.startswith("Error: ")
    assert message.count("\n") == 1
    assert "line 2, simulator.function: At every point tried" in message
    assert "model.py, line 8" in message
    assert {path.name for path in finished.results.iterdir()} == {
        ".snakemake",
        "logs",
        "spec",
        "store",
        "waves",
    }
    assert not list(finished.results.glob("waves/*/runs.nc"))
    assert message in finished.snakemake("--cores", "1", status=1).stderr

    finished.edit("shape.py", "'forty'", "0")
    finished.snakemake("--cores", "2", "results/study/waves/01/runs.nc")
    runs = finished.load("waves/01/runs.nc")
    assert_allclose(runs.y, runs.a + runs.b)


def test_asking_snakemake_for_one_file_gives_no_stale_one(finished, original):
    finished.edit("study.yaml", "seed: 1", "seed: 2")
    finished.snakemake("--cores", "2", "results/study/waves/01/runs.nc")
    points = finished.load("waves/01/runs.nc").a.values
    assert sorted(points) == sorted(finished.calls)
    assert set(points).isdisjoint(original.calls)
    assert not (finished.results / "report.html").exists()


@pytest.mark.slow
def test_a_killed_job_is_tried_again_then_reported_and_its_finished_runs_are_kept(project):
    die = "    if os.path.exists('calls.txt') and os.path.exists('fatal'):\n        os.kill(os.getpid(), 9)\n"
    project.edit("model.py", "    with open", die + "    with open")
    project.edit("model.py", "import numpy", "import os\nimport numpy")
    (project.folder / "fatal").touch()
    message = project.run("--cores", "1", status=1).stderr
    assert message.startswith("Error in rule simulate")
    assert "Killed" in message
    assert (project.results / "logs/snakemake.log").read_text().count("Trying to restart job") == 1
    assert len(project.calls) == 8
    (project.folder / "fatal").unlink()
    project.snakemake("--cores", "1", "results/study/waves/01/runs.nc")
    assert sorted(project.calls) == sorted(project.load("waves/01/runs.nc").a.values)


def test_killing_a_jobs_own_process_ends_the_fork_that_does_its_work(project):
    kill = (
        "    Path('forks.txt').open('a').write(f'{os.getpid()} ')\n"
        "    for job in psutil.Process().parents()[2].children(recursive=True):\n"
        "        if job.cmdline()[2:5] == ['-m', 'cardiuq', 'stage']:\n"
        "            job.kill()\n"
        "    time.sleep(20)\n"
    )
    project.edit("model.py", "    with open", kill + "    with open")
    project.edit(
        "model.py", "import numpy", "import os, psutil, time\nfrom pathlib import Path\nimport numpy"
    )
    assert "Killed" in project.run("--cores", "1", status=1).stderr
    forks = list(map(int, (project.folder / "forks.txt").read_text().split()))
    assert len(forks) == 2 and not any(map(psutil.pid_exists, forks)) and project.calls == []


def test_a_bad_study_gives_one_message_by_either_route(project):
    project.edit("study.yaml", "low: 0,", "lwo: 0,")
    message = "Error: study.yaml, line 4, parameters.a.lwo: Unknown key 'lwo'. Did you mean 'low'?\n"
    assert project.run(status=2).stderr == message
    assert project.snakemake("--cores", "1", status=2).stderr.endswith(message)
    assert not project.results.exists()


def test_a_second_run_on_the_same_results_is_refused(finished):
    finished.edit("study.yaml", "seed: 1", "seed: 2")
    before = finished.times()
    with hold_folder(Layout(finished.results)):
        assert "Another run is working here" in finished.run(status=2).stderr
        assert "Another run is working here" in finished.snakemake("--cores", "1", status=2).stderr
    assert finished.times() == before


@pytest.mark.slow
def test_a_starter_study_runs_as_it_stands_and_records_action_potentials(project, command):
    (project.folder / "study.yaml").unlink()
    command("init", "mitchell_schaeffer2003", "-o", project.folder / "study.yaml")
    project.edit("study.yaml", "runs_per_wave: 100, max_waves: 4", "runs_per_wave: 40, max_waves: 1")
    project.run()
    results = cardiuq.open_results(project.results)
    # The stand-in observations are the baseline's own biomarkers.
    assert results.implausibility(dict.fromkeys(results.space.names, 1.0))[0] < 3
    assert list(results.traces) == ["baseline", "wave 1", "region"]
    region = results.traces["region"].take(results.traces["region"].ok)
    assert len(region) >= 20
    voltage = region.traces["voltage"].values
    assert_allclose(np.ptp(voltage, axis=1), region["amplitude"], rtol=0.02)  # Sampled every ms.
