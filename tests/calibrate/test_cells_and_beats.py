"""Filters, populations and the hierarchical model, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from cardiuq.calibrate.assimilate.filters import Dynamics, assimilate
from cardiuq.calibrate.assimilate.settings import AssimilationSettings
from cardiuq.calibrate.population.hierarchy import calibrate_cells
from cardiuq.calibrate.population.members import populate
from cardiuq.calibrate.population.settings import HierarchicalSettings, PopulationSettings
from cardiuq.core.errors import InputError
from cardiuq.core.priors import Normal, Uniform
from cardiuq.core.space import ParameterSpace

PLANE = ParameterSpace({"a": Normal(0, 1), "b": Normal(0, 1)})


def kalman_filter(values, transition, noise, covariance, reading, sd):
    """Return each beat's means and sds, and the log evidence."""
    mean, rows, evidence = np.zeros(len(covariance)), [], 0.0
    for beat, value in enumerate(values):
        if beat:
            mean, covariance = transition @ mean, transition @ covariance @ transition.T + noise
        if np.isfinite(value):
            variance = reading @ covariance @ reading + sd**2
            evidence += stats.norm(reading @ mean, variance**0.5).logpdf(value)
            gain = covariance @ reading / variance
            mean, covariance = (
                mean + gain * (value - reading @ mean),
                covariance - np.outer(gain, gain) * variance,
            )
        rows.append([mean, covariance.diagonal() ** 0.5])
    return *np.swapaxes(rows, 0, 1), evidence


VALUES = np.where(np.arange(20) == 6, np.nan, np.random.default_rng(1).normal(1, 0.4, 20))


@pytest.mark.parametrize("name", ["ensemble_kalman", "particle"])
def test_a_filter_of_a_drifting_and_a_constant_parameter_is_the_kalman_filter(name):
    settings = AssimilationSettings(filter=name, sd={"y": 0.4}, drift={"a": 0.2})
    result = assimilate(lambda x: {"y": x @ [1, 0.5]}, PLANE, {"y": VALUES}, settings)
    mean, sd, evidence = kalman_filter(
        VALUES, np.eye(2), np.diag([0.04, 0]), np.eye(2), np.array([1, 0.5]), 0.4
    )
    found = result.groups["filtered"]
    assert_allclose((found["mean"] - mean) / sd, 0, atol=0.1)
    assert_allclose(found["sd"], sd, rtol=0.1)
    assert result.summary["log_evidence"] == pytest.approx(evidence, abs=0.2)


@pytest.mark.parametrize("name", ["ensemble_kalman", "particle"])
def test_a_filter_of_a_noisy_state_is_the_kalman_filter(name):
    def advance(beat, points, states, rng):
        new = points + 0.3 * rng.normal(size=points.shape) + (0 if states is None else 0.6 * states)
        return new, new

    settings = AssimilationSettings(filter=name, sd={"y": 0.4})
    model, space = Dynamics(["y"], advance, corrected=True), ParameterSpace({"a": Normal(0, 1)})
    found = assimilate(model, space, {"y": VALUES}, settings).groups["filtered"]
    transition, start = np.array([[1, 0], [1, 0.6]]), np.array([[1, 1], [1, 1.09]])
    mean, sd, _ = kalman_filter(VALUES, transition, np.diag([0, 0.09]), start, np.array([0, 1]), 0.4)
    assert_allclose((np.column_stack([found["mean"], found["state_mean"]]) - mean) / sd, 0, atol=0.1)
    assert_allclose(np.column_stack([found["sd"], found["state_sd"]]), sd, rtol=0.1)


def test_a_population_within_ranges_is_the_prior_restricted_to_them():
    settings = PopulationSettings(match="ranges", size=500, ranges={"y": (0, 0.2)})
    result = populate(
        lambda x: {"y": np.hypot(*x.T)}, ParameterSpace(dict.fromkeys("ab", Uniform(-1, 1))), None, settings
    )
    radii = result.groups["population"]["y"].values
    assert len(radii) == 500 and stats.kstest((radii / 0.2) ** 2, "uniform").pvalue > 0.01
    assert result.summary["share"] == pytest.approx(np.pi * 0.04 / 4, rel=0.15)


def test_ranges_that_no_model_meets_are_refused_with_the_nearest():
    settings = PopulationSettings(match="ranges", size=20, ranges={"y": (-2, -1)}, max_runs=20_000)
    with pytest.raises(InputError, match="outside -2 to -1"):
        populate(lambda x: {"y": np.hypot(*x.T)}, PLANE, None, settings)


def test_a_population_has_the_cells_distribution_and_the_prior_in_what_they_leave_open():
    rng = np.random.default_rng(2)
    cells = np.where(np.arange(100) < 30, 1.5, -0.5) + rng.normal(0, 0.15, 100)
    result = populate(lambda x: {"y": x[:, 0]}, PLANE, {"y": cells}, PopulationSettings(size=400))
    members = result.groups["population"]
    assert result.summary["converged"] and stats.ks_2samp(members["y"], cells).statistic < 0.1
    assert stats.kstest(members["b"], "norm").pvalue > 0.01


def test_the_hierarchical_model_parts_the_spread_between_cells_from_the_error_of_each():
    values, sd = np.random.default_rng(3).normal(0.4, 0.6, 25), 0.4
    space, settings = ParameterSpace({"a": Normal(0, 1)}), HierarchicalSettings(sd={"y": sd}, ess=1000)
    result = calibrate_cells(lambda x: {"y": x[:, 0]}, space, {"y": values}, settings)
    mean, spread = np.meshgrid(np.linspace(-1, 2, 300), np.linspace(0, 2, 300))
    weights = stats.norm(mean, np.hypot(spread, sd)).pdf(values[:, None, None]).prod(axis=0)
    weights *= stats.norm.pdf(mean) * stats.norm(0, 0.5).pdf(spread)
    pull = spread**2 / (spread**2 + sd**2)
    first = mean + pull * (values[0] - mean)
    drawn = result.posterior
    assert result.summary["converged"]
    for draws, exact, own in (
        (drawn.a_median, mean, 0),
        (drawn.a_sd, spread, 0),
        (drawn.a[..., 0], first, pull * sd**2),
    ):
        centre = np.average(exact, weights=weights)
        width = np.average((exact - centre) ** 2 + own, weights=weights) ** 0.5
        assert draws.mean().item() == pytest.approx(centre, abs=0.1 * width)
        assert draws.std().item() == pytest.approx(width, rel=0.1)
