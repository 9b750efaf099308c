"""Predictions, decisions and comparisons against the closed forms of a line with normal priors and errors."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from cardiuq.calibrate.bayes.calibration import calibrate
from cardiuq.calibrate.bayes.forward import as_simulator
from cardiuq.calibrate.bayes.settings import CalibrationSettings, LikelihoodSettings
from cardiuq.calibrate.predict.comparison import compare
from cardiuq.calibrate.predict.decisions import describe_action, describe_event
from cardiuq.calibrate.predict.mixture import Predictive, moments, quantiles
from cardiuq.calibrate.predict.prediction import analyse, predict, prediction_points
from cardiuq.calibrate.predict.settings import Action, ComparisonSettings, Event, PredictionSettings
from cardiuq.calibrate.predict.validation import fit_statistics
from cardiuq.core.errors import InputError
from cardiuq.core.observations import Observations
from cardiuq.core.priors import Normal
from cardiuq.core.space import ParameterSpace

LINE, LEVEL = ParameterSpace({"a": Normal(0, 1), "b": Normal(0, 1)}), ParameterSpace({"a": Normal(0, 1)})
SEEN = Observations(["y0", "y1", "y2"], [0.1, 0.9, 1.3], 0.5)
HELD_OUT = Observations(["y3", "y4"], [1.7, 2.9], 0.4, 0.3)
QUICK = CalibrationSettings(mcmc={"particles": 400}, predictive_draws=2000)


def line(points):
    return {f"y{u}": points[:, 0] + u * points[:, 1:].sum(axis=1) for u in range(5)}


def closed_form(u, n_parameters=2):
    """Return the mean and variance of the line at `u` given the data, and the log evidence."""
    basis, at = np.vander(range(3), n_parameters, increasing=True), np.array([1, u][:n_parameters])
    covariance = np.linalg.inv(np.eye(n_parameters) + basis.T @ basis / 0.25)
    evidence = stats.multivariate_normal(cov=basis @ basis.T + 0.25 * np.eye(3)).logpdf(SEEN.value)
    return at @ covariance @ basis.T @ SEEN.value / 0.25, at @ covariance @ at, evidence


@pytest.fixture(scope="module")
def fitted():
    return calibrate(line, LINE, SEEN, QUICK)


def mixture(centres, variance=0.0, noise=0.0, status=None, **errors):
    mean = np.array(centres, dtype=float)[:, None]
    zero, status = np.zeros_like(mean), np.array(status or ["ok"] * len(mean), dtype=object)
    return Predictive(
        mean, mean, zero, zero + variance, zero, zero + noise, ("y",), status, LikelihoodSettings(**errors)
    )


def test_a_prediction_has_the_closed_form_intervals_variances_and_score(fitted):
    summary = predict(line, LINE, fitted, validation=HELD_OUT).summary

    mean, variance, _ = closed_form(4)
    found, measured = summary["outputs"]["y4"], stats.norm(mean, np.sqrt(variance + 0.3**2 + 0.4**2))
    # 2000 draws fix a mean to 0.03 of an sd of 1. Leaving out either error would move an end by over 0.06.
    assert_allclose(
        [found["low"], found["high"]], stats.norm(mean, np.sqrt(variance + 0.09)).interval(0.9), atol=0.12
    )
    assert_allclose([found["measured_low"], found["measured_high"]], measured.interval(0.9), atol=0.12)
    split = {
        "parameters": variance,
        "emulator": 0,
        "discrepancy": 0.09,
        "measurement": 0.16,
    }
    assert found["variance"].pop("numerical") is None
    assert found["variance"] == pytest.approx(split, rel=0.1)
    checked = summary["validation"]["outputs"]["y4"]
    assert_allclose(
        [checked["log_score"], checked["probability_below"]],
        [measured.logpdf(2.9), measured.cdf(2.9)],
        atol=0.06,
    )
    assert summary["validation"]["coverage"] == 1 and not summary["notes"]


def test_events_and_utilities_follow_from_the_predictive_distribution(fitted):
    asked = PredictionSettings(
        events={"high": {"output": "y3", "above": 2}, "middle": {"output": "y3", "above": 1, "below": 2}},
        actions={"act": {"utility": 1, "events": {"high": -4}, "outputs": {"y3": 0.5}}, "wait": {}},
    )

    summary = predict(line, LINE, fitted, asked).summary

    mean, variance, _ = closed_form(3)
    low, high = stats.norm(mean, np.sqrt(variance)).cdf([1, 2])
    assert_allclose(
        [each["probability"] for each in summary["events"].values()], [1 - high, high - low], atol=0.04
    )
    assert_allclose(summary["actions"]["act"]["expected_utility"], 1 - 4 * (1 - high) + mean / 2, atol=0.15)
    assert summary["best_action"] == "act"


def test_emulating_most_draws_gives_the_prediction_of_simulating_all(fitted):
    simulator = as_simulator(lambda points: np.sin(points[:, 0]) + points[:, 1] ** 2, LINE, ["z"])
    points = prediction_points(fitted, LINE, 1)

    whole, part = (
        analyse(fitted, LINE, simulator.run(points[:n]), PredictionSettings()).summary["outputs"]["z"]
        for n in (None, 60)
    )

    assert_allclose(
        [part[key] for key in ("low", "mean", "high")],
        [whole[key] for key in ("low", "mean", "high")],
        atol=0.01,
    )
    assert 0 < part["variance"]["emulator"] < 0.01 * part["variance"]["parameters"]


def test_predictions_that_miss_the_validation_data_say_so(fitted):
    summary = predict(line, LINE, fitted, validation=Observations(["y3", "y4"], [9, 12], 0.1)).summary

    assert summary["validation"]["coverage"] == 0 and "fail validation" in summary["notes"][0]


def test_an_observation_that_calibration_has_seen_cannot_validate(fitted):
    with pytest.raises(InputError, match="Calibration has seen 'y1'"):
        predict(line, LINE, fitted, validation=SEEN.select(["y1"]))


def test_models_are_weighed_by_their_closed_form_evidence_and_averaged(fitted):
    calibrations = {"line": fitted, "level": calibrate(line, LEVEL, SEEN, QUICK)}
    predictions = {
        name: predict(line, space, calibrations[name], validation=HELD_OUT)
        for name, space in zip(calibrations, (LINE, LEVEL), strict=True)
    }

    found = compare(
        calibrations, ComparisonSettings(prior={"level": 2}), predictions=predictions, validation=HELD_OUT
    )

    means, variances, evidence = np.transpose([closed_form(4, 2), closed_form(4, 1)])
    weights = np.exp(evidence) * [1, 2] / (np.exp(evidence) @ [1, 2])
    average = found.summary["average"]["outputs"]["y4"]
    assert_allclose(found.groups["weights"]["weight"], weights, atol=0.02)
    assert_allclose(average["mean"], weights @ means, atol=0.08)
    assert_allclose(
        average["sd"] ** 2, weights @ (variances + 0.09 + (means - weights @ means) ** 2), rtol=0.1
    )
    assert_allclose((found.groups["draws"]["model"] == "line").mean(), weights[0], atol=0.05)
    assert found.summary["models"]["line"]["weight"]["validation"] > 0.9


def test_models_of_different_data_are_not_compared(fitted):
    other = replace(fitted, groups={"observed_data": fitted.groups["observed_data"] + 1})

    with pytest.raises(InputError, match="different observations"):
        compare({"one": fitted, "other": other})


def test_the_fit_statistics_have_their_standard_definitions():
    found = fit_statistics(np.array([2.0, 2.0, 5.0]), np.array([1.0, 2.0, 3.0]))

    assert found == pytest.approx(
        {"rmse": (5 / 3) ** 0.5, "bias": 1, "efficiency": -1.5, "correlation": 0.75**0.5}
    )


def test_failed_runs_count_as_an_event_only_if_it_names_them():
    models = [(1.0, mixture([1, 3, np.nan, np.nan], status=["ok", "ok", "block", "alternans"]))]
    events = {"e": Event(output="y", above=2, status=["block"])}

    found = describe_event(models, events["e"])

    assert_allclose([found[key] for key in ("probability", "least", "most")], [2 / 3, 0.5, 0.75])
    assert describe_event(models, Event(status=["failed"]))["probability"] == 0.5
    assert np.isnan(describe_action(models, Action(events={"e": -1}), events)["expected_utility"])
    assert describe_action(models, Action(events={"e": -1}, if_failed=-10), events)["expected_utility"] == -3


@pytest.mark.parametrize(
    ("errors", "exact"),
    [
        ({"distribution": "student_t"}, stats.t(4, 7, 2)),
        ({"distribution": "laplace"}, stats.laplace(7, 2**0.5)),
    ],
)
def test_a_measurement_has_the_tails_of_the_observation_model(errors, exact):
    models, levels = [(1.0, mixture([7], noise=4, **errors))], np.array([0.001, 0.7])

    assert_allclose(quantiles(models, "y", levels, measured=True), exact.ppf(levels), rtol=1e-8)
    assert_allclose(sum(moments(models, "y")[1].values()), exact.var())


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.lists(st.floats(-5, 5), min_size=1, max_size=6), st.floats(0.01, 0.99), st.sampled_from([1e-9, 1, 1e8])
)
def test_a_mixtures_quantile_has_its_probability_below_it_at_any_scale(centres, level, scale):
    models = [(1.0, mixture([*np.multiply(centres, scale), np.nan], variance=scale**2))]

    [found] = quantiles(models, "y", np.array([level]), measured=False)

    assert_allclose(stats.norm(centres).cdf(found / scale).mean(), level, atol=1e-8)
