import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.random import default_rng
from numpy.testing import assert_allclose

from cardiuq.calibrate.audit import audit_design, audit_scores
from cardiuq.calibrate.history_match import history_match
from cardiuq.calibrate.projections import pair_projections
from cardiuq.calibrate.settings import HistoryMatchingSettings
from cardiuq.calibrate.wave import Wave
from cardiuq.core.errors import InputError
from cardiuq.core.observations import Observations
from cardiuq.core.priors import Uniform
from cardiuq.core.runs import Runs
from cardiuq.core.space import ParameterSpace

ANALYTIC = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "analytic_problems.py"))
PROBLEMS, SQUARE = ANALYTIC["PROBLEMS"], ANALYTIC["box"](2)
STRIP = Observations(["a"], [0.5], [0.025])
"""With `a` the first input, the region is 0.425 to 0.575."""


def match(function, observations=STRIP, space=SQUARE, **settings):
    return history_match(
        function, space, observations, HistoryMatchingSettings(**{"runs_per_wave": 40} | settings)
    )


def volume(result):
    return result.summary["waves"][-1]["volume"]


@pytest.fixture(scope="module")
def corner():
    problem = PROBLEMS["failing corner"]
    return match(problem, problem.observations, problem.space, runs_per_wave=80)


@pytest.mark.parametrize(
    "name",
    ["ring", "two parts", "two cusps", "failing corner", "15 inputs", "volume 1e-8", "cliff", "one input"],
)
def test_the_true_region_is_kept_and_little_else(name):
    problem = PROBLEMS[name]
    true_volume, core = problem.truth(300_000)
    result = match(
        problem, problem.observations, problem.space, runs_per_wave=problem.runs_per_wave, audit_runs=16
    )
    assert result.summary["stopped"] == "converged"
    assert result.region.contains(core).mean() >= 0.98
    assert np.mean(problem.implausibility(result.samples) <= 3) >= 0.8
    assert 1 / 1.5 <= volume(result) / true_volume <= 1.5
    assert len(np.unique(result.samples, axis=0)) >= 2000


def test_the_score_is_within_the_threshold_exactly_on_the_region(corner):
    points = default_rng(1).uniform(-0.1, 1.1, (20_000, 4))
    score = corner.region.implausibility(points)
    assert np.array_equal(score <= 3, corner.region.contains(points))
    assert np.isinf(score[((points < 0) | (points > 1)).any(axis=1)]).all()
    assert np.isinf(corner.region.implausibility(np.array([[0.8, 0.7, 0.5, 0.5]])))
    assert (corner.region.implausibility(corner.samples) <= 3).all()


def test_every_wave_is_kept_and_each_design_lies_in_the_region_before_it(corner):
    regions = [replace(corner.region, waves=corner.region.waves[:count]) for count in range(len(corner.runs))]
    assert len(regions) > 1
    for region, runs in zip(regions, corner.runs, strict=True):
        assert region.contains(runs.points).all()
        assert region.contains(corner.samples).all()
    assert (np.diff([wave["volume"] for wave in corner.summary["waves"]]) <= 0).all()


def through_netcdf(wave, path):
    wave.to_dataset().to_netcdf(path)
    return Wave.from_dataset(xr.load_dataset(path))


def test_waves_read_back_from_netcdf_give_the_same_scores(corner, tmp_path):
    waves = [through_netcdf(wave, tmp_path / "wave.nc") for wave in corner.region.waves]
    points = default_rng(1).random((2000, 4))
    assert np.array_equal(
        replace(corner.region, waves=waves).implausibility(points), corner.region.implausibility(points)
    )


def test_a_wave_does_not_depend_on_max_waves(corner):
    problem = PROBLEMS["failing corner"]
    short = match(problem, problem.observations, problem.space, runs_per_wave=80, max_waves=1)
    assert short.summary["stopped"] == "max_waves"
    xr.testing.assert_identical(short.surveys[0], corner.surveys[0])


def test_every_seventh_run_failing_rules_out_nothing():
    result = match(lambda x: np.where(np.arange(len(x)) % 7 == 0, np.nan, x[:, 0]), runs_per_wave=70)
    assert result.summary["stopped"] == "converged"
    assert result.summary["waves"][0]["failed"] == 10
    assert result.region.contains(default_rng(1).uniform([0.43, 0], [0.57, 1], (2000, 2))).all()
    assert result.summary["audit"]["yield"] == pytest.approx(6 / 7, abs=0.01)


def test_constant_outputs_leave_the_others_unaffected():
    observations = Observations(["flat", "a", "round_off"], [2, 0.5, 1e3], [0.1, 0.025, 1e-3])
    result = match(
        lambda x: {"a": x[:, 0], "round_off": (x[:, 1] + 1e3) - x[:, 1], "flat": np.full(len(x), 2)},
        observations,
    )
    assert np.array_equal(result.samples, match(lambda x: x[:, 0]).samples)


def test_inputs_of_very_different_size_give_the_rescaled_answer():
    sizes, space = np.array([1e8, 1e-9]), ParameterSpace({"big": Uniform(0, 1e8), "small": Uniform(0, 1e-9)})
    plain, sized = match(lambda x: np.hypot(*x.T)), match(lambda x: np.hypot(*(x / sizes).T), space=space)
    points = default_rng(1).random((5000, 2))
    assert np.mean(plain.region.contains(points) != sized.region.contains(points * sizes)) < 0.002


def test_a_noisy_output_keeps_the_points_that_match_on_average():
    noise = default_rng(1)
    result = match(lambda x: x[:, 0] + noise.normal(0, 0.05, len(x)), max_waves=3)
    assert result.region.contains(default_rng(2).uniform([0.45, 0], [0.55, 1], (2000, 2))).mean() >= 0.98
    assert volume(result) < 0.5


def test_one_output_far_off_empties_the_region_and_is_named():
    observations = Observations(["a", "b"], [0.5, 11], [0.1, 0.1])
    result = match(lambda x: x, observations)
    assert (result.summary["stopped"], volume(result), len(result.samples)) == ("empty", 0, 0)
    assert result.summary["conflicts"] == [["b"]]
    assert_allclose(result.surveys[-1]["reach_high"], 1, atol=0.03)
    assert volume(match(lambda x: x, observations, measure="nth_worst")) == pytest.approx(0.6, abs=0.03)


def test_contradictory_observations_are_named_and_the_innocent_are_not():
    observations = Observations(["other", "up", "down"], [0.5, 0.8, 0.8], 0.002)
    summary = match(
        lambda x: {"up": x[:, 0] ** 2, "down": 1 - x[:, 0], "other": x[:, 1]}, observations
    ).summary
    assert summary["conflicts"] == [["up", "down"]]
    assert summary["explanation"].startswith("up and down conflict")
    assert json.loads(json.dumps(summary, allow_nan=False))["audit"]["yield"] is None


def test_a_matching_run_is_never_ruled_out_on_an_emulators_word():
    """The one run that matches looks like noise to the emulator."""
    spike = match(lambda x: x[:, 0], max_waves=1).runs[0].points[0]
    result = match(lambda x: 0.5 * (np.abs(x - spike).max(axis=1) < 0.01), max_waves=1)
    assert result.summary["stopped"] == "max_waves"
    assert result.region.contains(spike[None])


def test_an_observation_at_the_tip_of_a_cone_is_not_declared_out_of_reach():
    result = match(
        lambda x: np.linalg.norm(x - 0.4, axis=1),
        Observations(["a"], [0], [0.03]),
        ANALYTIC["box"](4),
        runs_per_wave=50,
        max_waves=2,
        audit_runs=16,
    )
    assert result.region.contains(np.full((1, 4), 0.4))


def test_a_simulator_that_always_fails_says_so(tmp_path):
    result = match(lambda x: np.full(len(x), np.nan))
    assert result.summary["stopped"] == "empty"
    assert "All 40 runs failed" in result.summary["explanation"]
    assert not through_netcdf(result.region.waves[0], tmp_path / "wave.nc").emulators["a"].usable


def test_the_audit_measures_the_errors_of_a_misplaced_region():
    result = match(lambda x: x[:, 0], audit_runs=2000)
    design = audit_design(result.region, result.surveys[-1], seed=2)
    points = design["point"].values
    # Shifting the simulator by a fifth of the strip's width loses a fifth of it, and wrongly keeps a fifth.
    runs = Runs(SQUARE.names, points, ("a",), points[:, :1] + 0.03, np.full(len(points), "ok", dtype=object))
    audit = audit_scores(result.region, design, runs)
    assert_allclose(audit["volume"], [0.15, 0.03, 0.12, 0.7], rtol=0.15)
    assert abs(audit["yield"] - 0.8) < 3 * audit["yield_se"] < 0.05
    assert audit["wrongly_excluded"] == pytest.approx(0.2, abs=0.04)
    assert (result.summary["audit"]["yield"], result.summary["audit"]["wrongly_excluded"]) == (1, 0)


def test_projections_of_a_slab_match_its_geometry():
    result = match(lambda x: x[:, 0] + 0.2 * x[:, 2], Observations(["a"], [0.6], [0.05]), ANALYTIC["box"](3))
    found = pair_projections(result.region, result.surveys[-1], seed=1)
    fine = (np.arange(120) + 0.5) / 120
    misfit = np.abs(fine[:, None] + 0.2 * fine - 0.6).reshape(12, 10, 120) / 0.05
    depth, least = (misfit <= 3).mean(axis=(1, 2)), misfit.min(axis=(1, 2))
    pair = found.sel(row="x0", column="x1")
    assert_allclose(pair["optical_depth"].mean("column_bin"), depth, atol=0.1)
    assert_allclose(found["marginal_depth"].sel(parameter="x0"), depth, atol=0.1)
    assert_allclose(pair["minimum_implausibility"], np.tile(least[:, None], 12), atol=0.4)
    assert np.array_equal(found["optical_depth"].sel(row="x1", column="x0"), pair["optical_depth"].values.T)


@pytest.mark.parametrize("function", [lambda x: x, lambda x: {"b": x[:, 0]}])
def test_a_function_that_returns_the_wrong_outputs_is_refused(function):
    with pytest.raises(InputError, match="must return"):
        match(function)
