"""Studies whose runs come from a program, a file or the user, through the whole workflow."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cardiuq.core.runs import Runs, timed_out
from cardiuq.report.sections import failures
from cardiuq.store.results import open_results
from cardiuq.store.run_store import RunStore
from cardiuq.study.plan import load_plan
from cardiuq.study.simulation import Job

PYTHON = "kind: python, function: model.py:simulate, batches: 2"


def import_runs(project, scale=1.0):
    unit = np.stack(np.meshgrid(*[np.linspace(0, 1, 5)] * 2)).reshape(2, -1)
    runs = pd.DataFrame({"b": 0.1 + 0.9 * unit[1], "a": unit[0]})
    runs["y"] = scale * (runs["a"] + runs["b"])
    runs.loc[0, "y"] = np.nan
    runs.to_csv(project.folder / "old.csv", index=False)
    if "first_wave" not in (project.folder / "study.yaml").read_text():
        project.edit("study.yaml", "seed: 1", "first_wave: old.csv")
    return runs


def answer(request):
    design, results = map(Path, re.findall(r"^  (/.*\.csv)$", request, re.MULTILINE))
    runs = pd.read_csv(design).sort_values("a")
    runs.assign(y=runs["a"] + runs["b"]).to_csv(results, index=False, float_format="%.6g")
    return results


@pytest.mark.slow
def test_a_study_goes_from_imported_runs_through_exported_designs_to_its_report(project):
    project.edit("study.yaml", PYTHON, "kind: offline")
    old = import_runs(project)
    request = project.run().stdout
    assert "Wave 2 is waiting" in request
    assert_array_equal(project.load("waves/01/runs.nc")["y"], old["y"])
    second = answer(request)
    request = project.run().stdout
    assert "The audit is waiting" in request
    answer(request)
    project.run()
    region = project.load("nroy.nc")
    assert_allclose(region["a"] + region["b"], 0.9, atol=0.04)  # Three sd, and a little for the emulators.
    assert "25 runs from old.csv; 1 failed" in (project.results / "report.html").read_text()

    def prepare():
        load_plan(project.folder / "study.yaml", project.results).prepare()
        return {path.relative_to(project.results).as_posix() for path in project.times()}

    assert "report.html" in prepare()
    pd.read_csv(second).assign(y=1.0).to_csv(second, index=False)
    left = prepare()
    assert "waves/01/next_design.nc" in left
    assert not left & {"waves/02/runs.nc", "waves/02/emulators.nc", "nroy.nc", "summary.json", "report.html"}


def test_editing_imported_runs_makes_every_file_stale(project):
    keys = []
    for scale in (1.0, 1.0, 1.001):
        import_runs(project, scale)
        keys.append(load_plan(project.folder / "study.yaml", project.results).spec.keys)
    assert keys[0] == keys[1]
    assert not set(keys[0].values()) & set(keys[2].values())


def test_a_programs_failures_reach_the_report(project, command):
    (project.folder / "model.awk").write_text(
        'BEGIN { if (a > 0.8) { print "<diverged>" > "/dev/stderr"; exit 4 }\n'
        'printf "y\\n%.17g\\n", a + b > "out.csv" }\n'
    )
    program = 'kind: command, command: "awk -v a={{a}} -v b={{b}} -f model.awk", results: out.csv'
    project.edit("study.yaml", PYTHON, program)
    project.edit("study.yaml", "max_waves: 2", "max_waves: 1")
    plan = load_plan(project.folder / "study.yaml", project.results)
    plan.spec.write(plan.layout)
    first_wave = ["design", "collect waves/01", "emulate 1", "decide 1"]
    for stage in [*first_wave, "design_audit 1", "collect audit", "conclude 1", "summarise"]:
        command("stage", project.results, *stage.split())
    runs = project.load("waves/01/runs.nc")
    failed = runs["a"] > 0.8
    assert_array_equal(runs["status"], np.where(failed, "exit_4", "ok"))
    assert_array_equal(runs["y"][~failed], (runs["a"] + runs["b"])[~failed])
    assert len(list(project.results.glob("failed_runs/*/exit_4-*/stderr.txt"))) >= failed.sum() > 0
    assert not list(project.results.glob(".running/*"))
    assert failures.build(open_results(project.results)).blocks[-1].text.endswith("<diverged>\n")


def test_a_new_time_limit_redoes_only_the_runs_that_met_the_old_one(tmp_path):
    def reused(limit_s):
        def simulate(seconds):
            status = np.where(seconds[:, 0] > limit_s, timed_out(limit_s), "ok").astype(object)
            return Runs(("a",), seconds, ("y",), np.where(seconds > limit_s, np.nan, seconds), status)

        store = RunStore(tmp_path, "f", ("y",), {}, limit_s)
        runs, count = store.fetch(np.array([[1.0], [5.0], [9.0]]), simulate)
        store.save_index()
        return runs.ok.sum(), count

    assert [reused(limit_s) for limit_s in (2, 2, 6, 10, 10)] == [(1, 0), (1, 3), (2, 1), (3, 2), (3, 3)]


def test_editing_a_file_that_a_function_reads_redoes_its_runs(project):
    project.edit(
        "model.py",
        "    return {",
        '    open("calls.txt").close()\n    a = a * np.loadtxt("gain")\n    return {',
    )

    def run(gain):
        (project.folder / "gain").write_text(str(gain))
        plan = load_plan(project.folder / "study.yaml", project.results)
        plan.spec.write(plan.layout)
        job = Job(plan.layout)
        runs, reused = job.store.fetch(np.array([[1.0, 0.0]]), job.run)
        return runs["y"].item(), reused, plan.spec.keys["first_wave"]

    values, reused, keys = zip(*map(run, [2, 2, 3, 3, 4, 2]), strict=True)
    assert values == (2, 2, 3, 3, 4, 2)
    assert reused == (0, 1, 0, 1, 0, 1)
    assert [keys.index(key) for key in keys] == [0, 0, 2, 2, 4, 0]
