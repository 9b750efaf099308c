"""The commands that need no workflow, and the Python API."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import cardiuq

CELL = """\
simulator:
  kind: cell
  model: luo_rudy1991
  protocols:
    paced: {cycle_length: 1000, beats: 1}
parameters:
  g: {scales: ik.gK, prior: uniform, low: 0.5, high: 2}
observations:
  v_peak: {value: 40, sd: 5}
  apd90: {value: 300, sd: 5}
"""


def expected_y(points):
    return points["a"] + points["b"] + 0.2 * np.sin(40 * points["a"] * points["b"])


@pytest.mark.parametrize("name", ["runs.nc", "runs.csv"])
def test_simulate_matches_columns_by_name_over_several_blocks(project, command, name):
    points = pd.DataFrame(np.random.default_rng(0).random((5000, 3)), columns=["b", "note", "a"])
    points.to_csv(project.folder / "points.csv", index=False)
    output = project.folder / name
    assert "5,000 ok" in command(
        "simulate", project.folder / "study.yaml", project.folder / "points.csv", "-o", output
    )
    runs = pd.read_csv(output) if name.endswith("csv") else xr.load_dataset(output)
    assert list(runs) == ["a", "b", "y", "status"]
    assert_allclose(runs["y"], expected_y(points))


def test_simulate_in_python_takes_a_data_frame_or_runs_the_baseline(project):
    study = cardiuq.load_study(project.folder / "study.yaml")
    points = pd.DataFrame({"b": [0.2, 0.9], "a": [1, 0]}, index=[7, 3])
    assert_allclose(study.simulate(points).y, expected_y(points))
    assert_allclose(study.simulate()[["a", "b"]].to_dataarray(), [[0.5], [0.1**0.5]])
    with pytest.raises(cardiuq.InputError, match="no column 'b'"):
        study.simulate(points[["a"]])
    with pytest.raises(cardiuq.InputError, match="holds nan at position 1"):
        study.simulate({"a": [0, np.nan], "b": [1, 1]})


def test_threads_do_not_change_cell_runs(tmp_path):
    (tmp_path / "cell.yaml").write_text(CELL)
    study, points = cardiuq.load_study(tmp_path / "cell.yaml"), {"g": np.linspace(0.5, 2, 200)}
    runs = study.simulate(points, cores=3)
    xr.testing.assert_identical(runs, study.simulate(points, cores=1))
    assert (np.diff(runs.apd90) < 0).all()  # More potassium current, a shorter action potential.


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ik.gK,", "ik.gKK,", "line 7, parameters.g.scales: "),
        ("  g:", "  voltage:", "line 7, parameters.voltage: 'voltage' is the name of a trace"),
        ("apd90", "adp90", "line 10, observations.adp90: There is no output 'adp90'"),
        ("luo_rudy1991", "luo_rudy", "line 3, simulator.model: "),
        ("observations:", "history_matching: {measure: nth_worst, nth: 3}\nobservations:", "line 8, "),
    ],
)
def test_what_only_the_model_can_refuse_is_located_too(tmp_path, command, old, new, message):
    (tmp_path / "cell.yaml").write_text(CELL.replace(old, new))
    printed = command("check", tmp_path / "cell.yaml", status=2)
    assert printed.startswith(f"Error: {tmp_path / 'cell.yaml'}, {message}")
    assert printed.count("\n") == 1


def test_check_shows_the_baseline_beside_the_observations(project, command):
    printed = command("check", project.folder / "study.yaml")
    assert f"{expected_y({'a': 0.5, 'b': 0.1**0.5}):.5g} ms" in printed
    assert "observed 0.9" in printed


def test_implausibility_keeps_the_regions_draws_and_rules_out_the_rest(original, tmp_path, command):
    draws = original.load("nroy.nc").to_dataframe()[["b", "a"]][:200]
    pd.concat([draws, pd.DataFrame({"a": [2.0], "b": [0.5]})]).to_csv(tmp_path / "points.csv", index=False)
    printed = command(
        "implausibility", original.results, tmp_path / "points.csv", "-o", tmp_path / "scores.csv"
    )
    assert "200 of 201" in printed
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert_allclose(scores["a"][:200], draws["a"], rtol=1e-12)
    assert_array_equal(scores["implausibility"] <= 3, [True] * 200 + [False])


def test_status_follows_a_study(finished, command):
    assert "Wave 2: 16 of 16 runs done, 0 failed, 0 reused" in command("status", finished.results)
    for name in ("waves/02/decision.json", "summary.json", "report.html"):
        (finished.results / name).unlink()
    assert "Not finished, and not running" in command("status", finished.results)
    with pytest.raises(cardiuq.InputError, match="has not finished"):
        cardiuq.open_results(finished.results)


def test_inspect_lists_constants_and_states(command):
    printed = command("inspect", "luo_rudy1991")
    assert all(text in printed for text in ("voltage", "stimulus", "ik.gK", "0.282", "membrane.V"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check absent.yaml", "absent.yaml: No such file"),
        ("init luo_rudy1991", "already exists"),
        ("inspect ohara", "Did you mean 'ohara2011'"),
        ("simulate study.yaml -o runs.txt", "ends in .nc or .csv"),
        ("simulate study.yaml seen.csv -o seen.csv", "would replace the input"),
        ("simulate study.yaml seen.csv -o runs.nc", "no column 'a'"),
        ("simulate study.yaml -o seen.csv/runs.nc", "seen.csv"),
        ("run study.yaml --out seen.csv", "This is a file"),
        ("status .", "No study has been started"),
    ],
)
def test_bad_input_gives_status_2_and_one_line_and_changes_nothing(
    project, command, monkeypatch, arguments, message
):
    monkeypatch.chdir(project.folder)
    before = {path: path.read_bytes() for path in project.folder.iterdir()}
    printed = command(*arguments.split(), status=2)
    assert message in printed
    assert printed.count("\n") == 1
    assert {path: path.read_bytes() for path in project.folder.iterdir()} == before


def test_help_and_status_import_no_numerical_library():
    code = "import sys, cardiuq.cli, cardiuq.study.status; print({'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_history_matching_in_memory_gives_the_workflows_region(finished):
    match = cardiuq.load_study(finished.folder / "study.yaml").history_match()
    assert match.summary["waves"] == finished.summary["waves"]
