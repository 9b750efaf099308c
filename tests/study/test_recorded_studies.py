"""Fits to whole traces, identifiability, protocol design and Hill curves, as a user meets them."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from typer.testing import CliRunner

import cardiuq
from cardiuq.cli import app

GATE = """[[model]]
ch.x = 0
[engine]
time = 0 in [ms] bind time
[membrane]
V = -80 in [mV] label membrane_potential
[ch]
use membrane.V
A = 0.02
B = 10
C = 25
g = 0.1
E = -90
dot(x) = A * exp((V - B) / C) * (1 - x) - 0.01 * x
I = g * x * (V - E) in [nA]
"""
STEPS = [{"voltage": v, "duration": 200} for v in (-80, 30, -20, -60)]
LINE = "def simulate(p):\n    return {f'y{t}': p['a'] + p['b'] * t + 0 * p['c'] for t in range(4)}\n"


def load(folder, **content):
    (folder / "gate.mmt").write_text(GATE)
    (folder / "line.py").write_text(LINE)
    (folder / "study.yaml").write_text(json.dumps(content))
    return cardiuq.load_study(folder / "study.yaml")


def gate(**protocols):
    return {"kind": "clamp", "model": "gate.mmt", "protocols": protocols}


def scaling(*names, by=2):
    return {
        name: {"scales": f"ch.{name}", "prior": "loguniform", "low": 1 / by, "high": by} for name in names
    }


def recorded(**keys):
    return {"segments": STEPS, "dt": 2, "recording": {"sd": 0.1, **keys}}


def test_a_rate_with_a_spare_constant_is_flagged_and_the_rest_are_identifiable(tmp_path):
    study = load(tmp_path, simulator=gate(p=recorded()), parameters=scaling("A", "B", "C", "g"))
    summary = study.identifiability(starts=3, truths=0).summary
    found = summary["sets"]["fitted"]

    assert found["rank"] == 3
    assert [each["parameters"] for each in found["redundant"]] == [["A", "B"]]
    assert summary["notes"][0].startswith("A and B cannot be fixed")
    assert [found["parameters"][name]["bounded"] for name in "BCg"] == ["neither", "both", "both"]
    assert found["parameters"]["A"]["bounded"] != "both"
    assert found["solver_converged"]


def test_profiles_and_information_give_a_straight_lines_textbook_intervals(tmp_path):
    y, design = np.array([1.1, 2.9, 5.2, 6.8]), np.vander(np.arange(4), 2, increasing=True)
    study = load(
        tmp_path,
        simulator={"kind": "python", "function": "line.py:simulate"},
        parameters={name: {"prior": "uniform", "low": -5, "high": 5} for name in "abc"},
        observations={f"y{t}": {"value": value, "sd": 0.2} for t, value in enumerate(y)},
    )
    found = study.identifiability(starts=2, truths=1).summary["sets"]["fitted"]
    best, sd = np.linalg.lstsq(design, y)[0], 0.2 * np.sqrt(np.linalg.inv(design.T @ design).diagonal())

    for key, expected in {"best": best, "sd": sd, "low": best - 1.96 * sd, "high": best + 1.96 * sd}.items():
        assert_allclose([found["parameters"][name][key] for name in "ab"], expected, atol=2e-3)
    assert found["redundant"][0]["parameters"] == ["c"]
    assert found["parameters"]["c"]["bounded"] == "neither"
    [recovery] = found["recoveries"]
    assert abs(recovery["fit"]["b"] - recovery["truth"]["b"]) < 4 * sd[1]


def test_a_coarse_solver_is_noticed(tmp_path):
    ramp = {"segments": [{"voltage": -80, "to": 60, "duration": 60}], "recording": {"sd": 1e-4, "dt": 10}}
    study = load(tmp_path, simulator=gate(p=ramp) | {"max_step": 10}, parameters=scaling("A", "g"))
    assert not study.identifiability(starts=2, truths=0).summary["sets"]["fitted"]["solver_converged"]


def test_the_posterior_of_a_conductance_from_a_trace_is_the_normal_one(tmp_path):
    parameters = {"g": {"scales": "ch.g", "prior": "uniform", "low": 0.5, "high": 2}}
    study = load(tmp_path, simulator=gate(p=recorded(truth={"g": 1.3})), parameters=parameters)
    tracer = study.simulator.tracers["p"]
    [shape], found = tracer.signals(np.ones((1, 1))), study.calibrate().summary
    mean, sd = shape @ tracer.recorded.values / (shape @ shape), 0.1 / np.linalg.norm(shape)

    assert found["converged"]
    assert found["notes"] == []
    assert found["parameters"]["g"]["mean"] == pytest.approx(mean, abs=0.1 * sd)
    assert found["parameters"]["g"]["sd"] == pytest.approx(sd, rel=0.06)


def test_a_cells_voltage_under_irregular_pacing_gives_back_its_conductances(tmp_path):
    recording = {"sd": 1, "truth": {"gK": 1.3, "gsi": 0.8}}
    protocols = {"p": {"times": [10, 520, 1300], "duration": 1800, "recording": recording}}
    factor = {"prior": "loguniform", "low": 0.6, "high": 1.6}
    study = load(
        tmp_path,
        simulator={"kind": "cell", "model": "luo_rudy1991", "protocols": protocols},
        parameters={"gK": {"scales": "ik.gK", **factor}, "gsi": {"scales": "isi.gsi", **factor}},
    )
    found = study.calibrate(method="optimise", optimise={"starts": 2, "tolerance": 0.1})

    assert_allclose(found.draws()[0], [1.3, 0.8], rtol=0.03)
    assert found.summary["traces"]["p"]["rmse"] == pytest.approx(1, rel=0.06)
    designed = study.protocol_design(sd=1, draws=2, optimise={"like": "p", "steps": 3, "trials": 100}).summary
    assert np.diff(designed["optimised"]["times"]).min() >= 250
    assert designed["protocols"]["optimised"]["length_ms"] == 1800


def test_an_optimised_protocol_narrows_the_posterior_of_a_truth_that_it_never_saw(tmp_path):
    parameters, plain = scaling("A", "C", "g"), {"segments": STEPS[:2], "dt": 2}
    study = load(tmp_path, simulator=gate(plain=plain), parameters=parameters)
    found = study.protocol_design(
        sd=0.1, draws=6, optimise={"like": "plain", "steps": 3, "trials": 200}
    ).summary
    assert list(found["protocols"]) == ["optimised", "plain"]

    volumes, recording = [], {"sd": 0.1, "truth": {"A": 1.4, "C": 0.8, "g": 0.7}}
    for protocol in (plain, found["optimised"]):
        study = load(tmp_path, simulator=gate(p=protocol | {"recording": recording}), parameters=parameters)
        assert study.simulator.tracers["p"].length_ms == 400
        volumes.append(np.linalg.slogdet(np.cov(study.calibrate(mcmc={"ess": 400}).draws().T))[1] / 2)
    assert volumes[1] < volumes[0] - np.log(2)


def test_the_gain_of_a_linear_parameter_is_the_textbook_one(tmp_path):
    parameters = {"g": {"scales": "ch.g", "prior": "normal", "mean": 1, "sd": 0.1}}
    study = load(tmp_path, simulator=gate(p={"segments": STEPS, "dt": 2}), parameters=parameters)
    [shape] = study.simulator.tracers["p"].signals(np.ones((1, 1)))
    gain = study.protocol_design(sd=0.5).summary["protocols"]["p"]["gain"]
    assert gain == pytest.approx(np.log1p(0.1**2 * (shape @ shape) / 0.5**2) / 2, abs=0.02)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"calibration": {"method": "abc"}}, "mcmc or optimise"),
        ({"calibration": {}, "prediction": {}}, "fit: false"),
        ({"identifiability": {"compare": {"a": ["q"]}}}, "no protocol with a recording"),
        ({"protocol_design": {"sd": 1, "optimise": {"like": "p", "shortest": 500}}}, "do not fit in 800"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(tmp_path, sections, message):
    with pytest.raises(cardiuq.InputError, match=message):
        load(tmp_path, simulator=gate(p=recorded()), parameters=scaling("g"), **sections)


def test_the_workflow_reports_all_three_and_predicts_what_was_not_fitted(tmp_path):
    load(
        tmp_path,
        simulator=gate(p=recorded(), unseen=recorded(fit=False) | {"segments": STEPS[::-1]}),
        parameters=scaling("A", "g"),
        calibration={"method": "optimise", "optimise": {"starts": 2}},
        identifiability={"starts": 2, "truths": 1},
        protocol_design={"sd": 0.1, "optimise": {"like": "p", "steps": 2, "trials": 100}},
    )
    done = CliRunner().invoke(app, ["run", str(tmp_path / "study.yaml"), "--out", str(tmp_path / "out")])
    assert done.exit_code == 0, done.output
    results, page = cardiuq.open_results(tmp_path / "out"), (tmp_path / "out/report.html").read_text()

    assert results.calibration.summary["traces"]["unseen"]["rmse"] == pytest.approx(0.1, rel=0.15)
    assert_allclose(
        results.identifiability.groups["fitted"]["point"][0], results.calibration.draws()[0], 1e-3
    )
    assert "unseen, predicted" in (tmp_path / "out/figures/recordings.svg").read_text()
    assert "Every parameter is identifiable from p." in page
    assert "The optimised protocol" in page


def test_all_twenty_starts_of_the_dose_response_study_reach_the_least_squares_fit():
    study = cardiuq.load_study("dose_response")
    seen = [each.value for each in study.settings.observations.values()]
    best = curve_fit(lambda dose, ic50, h: 1 / (1 + (ic50 / dose) ** h), [0.1, 0.5, 1, 5, 10], seen)[0]
    points = study.identifiability(truths=0, profiles=False).groups["fitted"]["point"]
    assert_allclose(points, np.tile(best, (20, 1)), rtol=0.01)


def hill(folder, text, *options):
    (folder / "t.csv").write_text(text)
    return CliRunner().invoke(app, ["hill", str(folder / "t.csv"), "-o", str(folder / "s.csv"), *options])


def test_hill_samples_have_the_least_squares_mean_and_spread_and_feed_a_drug(tmp_path):
    doses = np.repeat([30, 100, 300, 1000], 10)
    blocks = 100 / (1 + (200 / doses) ** 0.85) + np.random.default_rng(1).normal(0, 3, 40)
    rows = "".join(
        f"X;{c};{d};{b:.2f}\n" for c in ("hERG", "ICaL") for d, b in zip(doses, blocks, strict=True)
    )
    done = hill(
        tmp_path, "Drug;Channel;Conc (nM);Block\n" + rows.replace(".", ",").replace("ICaL;1000", "ical;1000")
    )
    samples = pd.read_csv(tmp_path / "s.csv")
    best, covariance = curve_fit(
        lambda dose, ic50, h: 100 / (1 + (ic50 / dose) ** h), doses, blocks, [200, 1]
    )

    assert "percentages" in done.output
    assert_allclose(samples[["hERG_IC50", "hERG_h"]].mean(), best, rtol=0.005)
    assert_allclose(samples[["hERG_IC50", "hERG_h"]].std(), np.sqrt(covariance.diagonal()), rtol=0.12)
    assert set(samples) == set(cardiuq.load_study("drug_block").space.names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dose,block\n1,0.9\n10,0.5\n100,0.1\n", "not what is left"),
        ("dose,block\n1,0.1\n1,0.2\n1,0.1\n", "two or more doses"),
        ("drug,dose,block\na,1,0.1\nb,2,0.2\n", "several drugs"),
        ("dose,units,block\n1,nM,0.1\n2,uM,0.5\n5,uM,0.6\n", "one unit"),
    ],
)
def test_a_doubtful_table_of_doses_is_refused(tmp_path, text, message):
    assert message in str(hill(tmp_path, text).exception)
    assert not (tmp_path / "s.csv").exists()
