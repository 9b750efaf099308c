"""Calibration and what follows it, from the study file to the report."""

import json
import re
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import cardiuq
from cardiuq.config.observations import Observation
from cardiuq.report.blocks import Plot
from cardiuq.report.page import builders
from cardiuq.study import loops
from cardiuq.study.analyses import find_stage
from cardiuq.study.driver import DriverRecord
from cardiuq.study.plan import load_plan
from cardiuq.study.status import describe_progress

MODEL = """\
import os

def simulate(x):
    if "KILL_AT" in os.environ:
        os.environ["KILL_AT"] = str(int(os.environ["KILL_AT"]) - 1)
        if os.environ["KILL_AT"] == "0":
            os.kill(os.getpid(), 9)
    return {f"y{u}": x["a"] + u * x["b"] for u in range(4)}
"""
PYTHON = "simulator: {kind: python, function: model.py:simulate, batches: 1}\n"
LINE = """\
parameters:
  a: {prior: normal, mean: 0, sd: 1}
  b: {prior: normal, mean: 0, sd: 1}
observations: {y0: {value: 0.2, sd: 0.5}, y1: {value: 1.2, sd: 0.5}}
"""
MCMC = "calibration: {mcmc: {particles: 200, ess: 400, rhat: 1.05}, predictive_draws: 200}\n"
MEAN, SD = np.array([8.8, 20.8]) / 29, np.sqrt(np.array([5, 9]) / 29)  # The precision is [[9, 4], [4, 5]].
CELL = """\
simulator: {kind: cell, model: luo_rudy1991, protocols: {paced: {cycle_length: 1000, beats: 2}}}
parameters:
  g: {scales: isi.gsi, prior: uniform, low: 0.6, high: 1.4}
"""


@pytest.fixture
def write(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)

    def study(text):
        (tmp_path / "study.yaml").write_text(text)
        return tmp_path / "study.yaml"

    return study


def begin(study, out):
    plan = load_plan(study, study.parent / out)
    plan.begin(DriverRecord(1))
    plan._driver.lock.close()
    for scope in plan.spec.keys:
        plan.stamp(scope).touch()
    return plan


def finish(study, out="out"):
    """Do the jobs that are due in this process, as the workflow would. Return their names too."""
    plan, done = begin(study, out), []
    layout, parts = plan.layout, {plan.layout.runs(part): part for part in plan.spec.parts}
    for step in plan.spec.steps:
        if not all((layout.root / path).exists() for path in step.outputs):
            for path in (layout.root / each for each in step.inputs):
                if path in parts and not path.exists():
                    find_stage("collect")(layout, parts[path])
            find_stage(step.stage)(layout, *step.arguments)
            done.append(step.name)
    find_stage("summarise")(layout)
    return cardiuq.open_results(layout.root), done


def plots(results):
    sections = [build(results) for build in builders(results)]
    return {block.name for section in sections for block in section.blocks if isinstance(block, Plot)}


def assert_closed_form(results):
    draws = results.calibration.draws(["a", "b"])
    assert_allclose(draws.mean(axis=0), MEAN, atol=0.2 * SD.min())  # Four standard errors at 400 draws.
    assert_allclose(draws.std(axis=0), SD, rtol=0.15)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    (folder / "model.py").write_text(MODEL)
    (folder / "study.yaml").write_text(PYTHON + LINE + MCMC)
    return finish(folder / "study.yaml")[0]


def test_a_killed_chain_resumes_to_the_same_draws(whole, write, monkeypatch):
    study = write(PYTHON + LINE + MCMC)
    layout = begin(study, "killed").layout
    job = (
        "import os, sys; from cardiuq import cli; from cardiuq.study import loops; os.environ['KILL_AT'] = "
        "'45';loops.SAVE_EVERY_S = loops.SAVING_RATIO = 0; cli.main()"
    )

    killed = subprocess.run([sys.executable, "-c", job, "stage", layout.root, "calibrate"], check=False)

    assert killed.returncode == -signal.SIGKILL
    assert "The calibration is at chains" in describe_progress(layout)
    sizes, run = [], loops.Served.run
    monkeypatch.setattr(
        loops.Served, "run", lambda self, points: sizes.append(len(points)) or run(self, points)
    )
    resumed, _ = finish(study, "killed")
    xr.testing.assert_identical(resumed.posterior, whole.posterior)
    assert resumed.summary == whole.summary
    assert sum(sizes) < whole.summary["calibration"]["runs"] - 200
    assert not list(layout.root.glob("calibration/*"))
    assert_closed_form(resumed)


def test_arviz_opens_the_posterior_and_agrees_with_its_summary(whole):
    arviz, results = pytest.importorskip("arviz"), whole

    opened = arviz.from_netcdf(results.layout.root / "posterior.nc")

    assert opened["posterior"]["a"].dims == ("chain", "draw")
    assert_allclose(arviz.rhat(opened)["b"], results.summary["calibration"]["parameters"]["b"]["rhat"])


def test_an_edit_redoes_only_what_follows_from_it(write):
    rest = (
        "prediction: {validation: {y3: {value: 2.4, sd: 0.5}}, events: {high: {output: y2, above: 2}}}\n"
        "comparison: {models: {flat: {parameters: {b: {prior: normal, mean: 0, sd: 0.01}}}}}\n"
    )
    text = PYTHON + LINE + MCMC + rest
    results, _ = finish(write(text))

    assert {"posterior", "predictions", "compared_predictions"} <= plots(results)
    assert list(json.loads(results.layout.summary.read_text())) == ["calibration", "prediction", "comparison"]
    assert_allclose(results.summary["prediction"]["outputs"]["y3"]["mean"], MEAN @ [1, 3], atol=0.4)
    assert finish(write(text + "# A comment.\n"))[1] == []
    text = text.replace("{models", "{weights: validation, models")
    assert finish(write(text))[1] == ["compare"]
    done = finish(write(text.replace("2.4", "2.5")))[1]
    assert [name for name in done if "design" not in name] == ["predict", "predict_flat", "compare"]
    begin(write(text.replace("1.2", "1.3")), "out")
    assert not [path for path in results.layout.root.rglob("*.nc") if "store" not in path.parts]


def test_a_simulator_that_the_user_runs_is_calibrated_through_emulators(write):
    section = MCMC.replace("{mcmc", "{emulator: {runs_per_round: 20, max_rounds: 3, check_runs: 16}, mcmc")
    study = write("simulator: {kind: offline}\n" + LINE + section)

    for _ in range(3):  # A first design, a round that the emulators pass, and the check.
        with pytest.raises(cardiuq.InputError, match="is waiting for your simulator") as request:
            finish(study)
        asked, answer = re.findall(r"/\S+\.csv", str(request.value))[:2]
        points = pd.read_csv(asked)
        points.assign(y0=points.a, y1=points.a + points.b).to_csv(answer, index=False)
    results, _ = finish(study)

    assert results.summary["calibration"]["emulator"]["runs"] == 56
    assert_closed_form(results)
    assert "batch 4" not in describe_progress(results.layout)


@pytest.mark.parametrize("method", ["optimise", "abc", "eki", "glue"])
def test_every_method_reaches_a_section_of_the_report(write, method):
    from cardiuq.report.sections import calibration

    own = {
        "optimise": "starts: 2",
        "abc": "scheme: rejection, runs: 20000, samples: 200",
        "glue": "runs: 8192",
    }
    results, _ = finish(
        write(PYTHON + LINE + f"calibration: {{method: {method}, {method}: {{{own.get(method, '')}}}}}")
    )

    assert_allclose(results.calibration.draws().mean(axis=0), MEAN, atol=0.3)
    assert any(finding.caution for finding in calibration.build(results).findings)


def test_a_cell_is_predicted_under_a_protocol_that_was_not_fitted(write):
    fast = "{fast: {cycle_length: 400, beats: 2}}"
    truths = [
        cardiuq.load_study(write(text)).simulate({"g": [0.8]})["apd90"].item()
        for text in (CELL, CELL.replace("1000", "400"))
    ]
    study = cardiuq.load_study(
        write(
            f"{CELL}observations: {{apd90: {{value: {truths[0]}, sd: 1, discrepancy_sd: 1}}}}\n"
            f"calibration: {{method: eki, eki: {{members: 100}}}}\nprediction: {{protocols: {fast}, "
            "outputs: [apd90]}"
        )
    )

    found = study.predict(study.calibrate(cores=1), cores=1).summary["outputs"]["apd90"]

    assert found["low"] < truths[1] < found["high"] < truths[0] - 10
    # It is another quantity than the one observed.
    assert found["variance"]["discrepancy"] == found["variance"]["measurement"] == 0
    assert 0 < found["variance"]["numerical"] < 0.1**2


def test_without_discrepancy_the_interval_shrinks_around_a_wrong_value():
    study = cardiuq.load_study("discrepancy")

    def posterior(efforts):
        seen = {f"u{u:g}": Observation(value=0.66 * u / (1 + u / 20), sd=0.01) for u in efforts}
        own = cardiuq.Study(
            study.path, study.settings.model_copy(update={"observations": seen}), study.folder
        )
        quick = {"particles": 200, "ess": 400, "rhat": 1.05}
        return own.calibrate(discrepancy={}, mcmc=quick).summary["parameters"]["x"]

    few, many = posterior(np.arange(1, 5)), posterior(np.arange(1, 41) / 10)

    assert many["sd"] < 0.45 * few["sd"]
    assert 0.66 - many["mean"] > 50 * many["sd"]


def test_with_discrepancy_predictions_are_right_while_the_parameter_stays_uncertain():
    study = cardiuq.load_study("discrepancy")

    calibration = study.calibrate(mcmc={"particles": 300, "ess": 200, "rhat": 1.1})

    for name, found in study.predict(calibration).summary["outputs"].items():
        effort = float(name[1:])
        assert abs(found["mean"] - 0.66 * effort / (1 + effort / 20)) < 3 * found["sd"]
        assert found["sd"] < 0.01 or effort > 4  # Among the data it is surer than one measurement.
    # A model that was right would know x to 0.01 / sqrt(sum of squared efforts), which is under 0.001.
    assert calibration.summary["parameters"]["x"]["sd"] > 0.02


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PYTHON + "calibration: {}", r"line 2, calibration: Calibration needs `parameters`"),
        (PYTHON + LINE + "prediction: {}", r"line 6, prediction: .* Add `calibration"),
        (PYTHON + LINE + "calibration: {methd: abc}", r"line 6, calibration.methd: .* Did you mean 'method'"),
        (
            "simulator: {kind: offline}\n" + LINE + "calibration: {emulator: false}",
            r"calibration.emulator: .* only emul",
        ),
        (PYTHON + LINE + "calibration: {emulator: {max_rounds: 0}}", r"max_rounds: .* `history_matching`"),
        (
            PYTHON + LINE + "calibration: {discrepancy: {d: {inputs: {y0: 0, y7: 7}}}}",
            r"d.inputs.y7: 'y7' is neither",
        ),
        (
            PYTHON + LINE + MCMC + "prediction: {validation: {y0: {value: 1, sd: 1}}}",
            r"line 7, prediction.validation.y0",
        ),
        (
            PYTHON + LINE + MCMC + "prediction: {validation: {y2: {value: 1, sd: 0}}}",
            r"validation.y2.sd: .* above 0",
        ),
        (
            PYTHON + LINE + MCMC + "prediction: {validation: none.csv}",
            r"line 7, prediction.validation: .*none.csv",
        ),
        (PYTHON + LINE + MCMC + "prediction: {parameters: {a: {mean: 3}}}", r"a comes from the posterior"),
        (PYTHON + LINE + MCMC + "comparison: {models: {m: {calibration: {method: eki}}}}", r"Only mcmc"),
        (PYTHON + LINE + MCMC + "comparison: {models: {main: {}}}", r"the same name"),
        (
            PYTHON + LINE + MCMC + "comparison: {models: {m: {parameters: {a: {sd: -1}}}}}",
            r"comparison.models.m.parameters.a",
        ),
        (
            CELL
            + "observations: {apd90: {value: 280, sd: 5}}\ncalibration: {}\n"
            + "prediction: {events: {e: {status: [blok]}}}",
            r"prediction.events.e.status: .* Did you mean 'block'",
        ),
    ],
)
def test_a_mistake_is_refused_where_it_stands_before_anything_runs(write, text, message):
    with pytest.raises(cardiuq.InputError, match=message):
        cardiuq.load_study(write(text))
