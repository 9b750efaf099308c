"""Sensitivity analysis and propagation on arrays, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from cardiuq.core.errors import InputError
from cardiuq.core.priors import Normal, Uniform
from cardiuq.core.space import ParameterSpace
from cardiuq.sensitivity import propagation, sensitivity
from cardiuq.sensitivity.settings import PropagationSettings, SensitivitySettings


def alike(d, prior):
    return ParameterSpace({f"x{k}": prior for k in range(d)})


def indices(function, space, seed=1, **keys):
    return sensitivity.run(function, space, SensitivitySettings(**keys), seed=seed).dataset


def ishigami(x):
    return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2


CIRCLE = alike(3, Uniform(-np.pi, np.pi))
MAIN, PAIR = np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0]), 0.08 * np.pi**8 / 225
FIRST, TOTAL = MAIN / (MAIN.sum() + PAIR), (MAIN + PAIR * np.array([1, 0, 1])) / (MAIN.sum() + PAIR)
SLOPES = np.array([3.0, -2.0, 1.0, 0.0])
SHARES = SLOPES**2 / 14


@pytest.mark.parametrize(
    "keys",
    [
        {"emulator": "pce", "runs": 200},
        {"emulator": "pce", "runs": 200, "rounds": 2},
        {"emulator": "gp", "runs": 300, "kernel": "squared_exponential"},
        {"emulator": "pce", "chaos": {"fit": "tensor", "degree": 9}},
        {"emulator": "none", "runs": 200_000},
    ],
    ids=str,
)
def test_every_route_gives_ishigamis_indices(keys):
    found = indices(ishigami, CIRCLE, **keys).isel(output=0)
    assert_allclose([found.first_order, found.total], [FIRST, TOTAL], atol=0.01)
    assert found.second_order.values[0, 2] == pytest.approx(TOTAL[2], abs=0.01)
    curve = (1 + 0.1 * np.pi**4 / 5) * np.sin(found.main_effect_at[0]) + 3.5
    assert_allclose(found.main_effect[0], curve, atol=0.25)


def test_sobols_g_function_is_within_three_hundredths_from_500_runs():
    a = np.array([0, 1, 4.5, 9, 99, 99, 99, 99])
    own = 1 / (3 * (1 + a) ** 2)
    whole, space = np.prod(1 + own), alike(8, Uniform(0, 1))
    found = indices(
        lambda x: np.prod((np.abs(4 * x - 2) + a) / (1 + a), axis=1), space, emulator="pce", runs=500
    )
    assert_allclose(found.first_order[0], own / (whole - 1), atol=0.03)
    assert_allclose(found.total[0], own * whole / (1 + own) / (whole - 1), atol=0.03)
    assert found.fixable.values.tolist() == [0, 0, 0, 0, 1, 1, 1, 1] or found.total_high[0, 3] < 0.01


@pytest.mark.parametrize(
    "keys", [{"emulator": "pce", "runs": 70}, {"emulator": "none", "runs": 1024}], ids=str
)
def test_intervals_from_few_runs_hold_the_truth(keys):
    held = []
    for seed in range(15):
        found = indices(ishigami, CIRCLE, seed, **keys).isel(output=0)
        if found.status == "ok":
            held += [(found.total_low <= TOTAL) & (found.total_high >= TOTAL)]
    assert len(held) > 10 and np.mean(held) > 0.85


@pytest.mark.parametrize("emulator", ["pce", "gp", "none"])
def test_a_constant_output_has_no_indices_and_spoils_no_other(emulator):
    def function(x):
        return {"flat": 0 * x[:, 0] + 3, "rounded": (x[:, 0] + 1e3) - x[:, 0], "line": x @ SLOPES}

    found = indices(
        function, alike(4, Uniform(0, 1)), emulator=emulator, runs=60 if emulator != "none" else None
    )
    assert found.status.values.tolist() == ["constant", "constant", "ok"]
    assert np.isnan(found.total[:2]).all() and np.isnan(found.first_order[:2]).all()
    assert_allclose(found.total[2], SHARES, atol=0.01)


def test_inputs_of_very_different_sizes_give_the_indices_of_rescaled_ones():
    sizes = np.array([1e8, 1e-9, 1.0])
    space = ParameterSpace({f"x{k}": Uniform(-np.pi * size, np.pi * size) for k, size in enumerate(sizes)})
    found = indices(lambda x: ishigami(x / sizes), space, emulator="pce", runs=150)
    assert_allclose(found.total, indices(ishigami, CIRCLE, emulator="pce", runs=150).total, atol=1e-6)


def test_fifty_inputs_that_are_mostly_inert_get_indices_with_intervals():
    found = indices(lambda x: ishigami(x[:, [7, 21, 40]]), alike(50, Uniform(-np.pi, np.pi)), emulator="pce")
    expected = np.zeros(50)
    expected[[7, 21, 40]] = TOTAL
    assert_allclose(found.total[0], expected, atol=0.01)
    assert (found.total_high - found.total_low).max() < 0.02 and found.fixable.sum() == 47


@pytest.mark.parametrize("emulator", ["pce", "none"])
def test_scattered_failures_are_passed_over_and_a_failed_corner_is_refused_with_its_cause(emulator):
    def function(x):
        y = x @ SLOPES
        return {
            "scattered": np.where(x[:, 0] * 1e6 % 1 < 1 / 7, np.nan, y),
            "corner": np.where(x[:, 1] > 0.8, np.nan, y),
        }

    found = indices(function, alike(4, Uniform(0, 1)), emulator=emulator)
    assert found.status.values.tolist() == ["ok", "failed_runs"]
    assert_allclose(found.total[0], SHARES, atol=0.02)
    assert np.isnan(found.total[1]).all() and "high x1" in found.reason.values[1]


def test_dependent_inputs_are_refused_for_sobol_indices_and_allowed_for_regression():
    space = ParameterSpace({"a": Normal(0, 1), "b": Normal(0, 1)}, np.array([[1, 0.5], [0.5, 1]]))
    with pytest.raises(InputError, match="correlated inputs"):
        indices(lambda x: x @ [2, 1], space)
    found = indices(lambda x: x @ [2, 1], space, method="regression", runs=4000)
    assert_allclose(found.regression[0], np.array([2, 1]) / np.sqrt(7), atol=0.02)
    # Spearman's correlation of two normals is 6 / pi * asin(rho / 2).
    assert_allclose(
        found.rank_correlation[0], 6 / np.pi * np.arcsin(np.array([2.5, 2]) / 7**0.5 / 2), atol=0.02
    )


@pytest.mark.parametrize(
    "keys", [{}, {"emulator": "pce", "runs": 40}, {"emulator": "gp", "runs": 40}], ids=str
)
def test_propagation_gives_a_lognormals_moments_quantiles_and_tail(keys):
    settings = PropagationSettings(events={"high": {"output": "y", "above": 1.5}}, **keys)
    found = propagation.run(lambda x: np.exp(x @ [0.3, 0.4]), alike(2, Normal(0, 1)), settings).statistics
    mean = np.exp(0.125)
    assert (found["mean"].item(), found["sd"].item()) == pytest.approx(
        (mean, mean * np.expm1(0.25) ** 0.5), rel=0.03
    )
    assert_allclose(found["quantile"][0], np.exp(0.5 * norm.ppf(found.probability)), rtol=0.03)
    assert (
        found.event_probability_low.item() < norm.sf(np.log(1.5) / 0.5) < found.event_probability_high.item()
    )
