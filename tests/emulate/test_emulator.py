import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import stats

from cardiuq.emulate.process import fit_emulator
from cardiuq.emulate.validation import HeldOut, judge
from cardiuq.emulate.warp import Warp
from cardiuq.gp.model import Hyperparameters
from cardiuq.gp.posterior import Posterior

X, NEW = np.split(default_rng(1).random((4200, 3)), [200])
NORMAL = stats.norm.ppf((np.arange(150) + 0.5) / 150)


def coverage(emulator, truth):
    mean, variance = emulator.predict(NEW)
    return np.mean(np.abs(truth - mean) <= 1.96 * np.sqrt(variance))


def test_intervals_of_a_noisy_output_cover_at_their_stated_rate():
    rng = default_rng(2)
    y, fresh = (np.sin(4 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.2, len(x)) for x in (X, NEW))
    # The noise's sd is known to 5% from 200 runs; two such errors move the coverage to 92% or 97%.
    assert 0.92 <= coverage(fit_emulator(X, y, rng), fresh) <= 0.975


@pytest.mark.parametrize("y", [np.zeros(200), np.full(200, -85.0), (X[:, 0] + 0.7) - X[:, 0]])
def test_a_constant_output_is_predicted_as_that_constant(y):
    emulator = fit_emulator(X, y, default_rng(1))
    mean, variance = emulator.predict(NEW)
    assert emulator.validation.verdict == "valid"
    assert_allclose(mean, y[0], atol=1e-12)
    assert variance.max() < 1e-18


def test_an_exactly_linear_output_is_valid_and_exact():
    emulator = fit_emulator(X, X @ [1, -2, 3], default_rng(1))
    assert emulator.validation.verdict == "valid"
    assert_allclose(emulator.predict(NEW)[0], NEW @ [1, -2, 3], atol=1e-9)


def test_an_output_spanning_decades_is_accurate_at_its_small_end():
    emulator = fit_emulator(X, np.exp(14 * X[:, 0] * X[:, 1]), default_rng(1))
    assert_allclose(emulator.predict(NEW)[0], np.exp(14 * NEW[:, 0] * NEW[:, 1]), rtol=0.05)


def test_an_emulator_of_a_jump_is_widened_with_a_reason():
    emulator = fit_emulator(X, X[:, 1] + (X[:, 0] + X[:, 2] > 1), default_rng(1), rarity=1e-3)
    mean, variance = emulator.predict(NEW)
    assert emulator.validation.verdict == "widened"
    assert "errors" in emulator.validation.reason.lower()
    errors = np.abs(NEW[:, 1] + (NEW[:, 0] + NEW[:, 2] > 1) - mean) / np.sqrt(variance)
    # No widening makes these errors normal, but it should halve the share beyond three standard deviations.
    assert np.mean(errors > 3) < np.mean(errors * emulator.validation.widening > 3) / 2


def test_too_few_runs_leave_the_emulator_out():
    emulator = fit_emulator(X[:5], X[:5, 0], default_rng(1))
    assert not emulator.usable
    assert "Only 5 runs" in emulator.validation.reason


def test_the_verdict_follows_the_size_of_the_errors():
    assert judge(NORMAL, NORMAL, 0.5, 1e-3) == ("valid", "", 1)
    assert judge(NORMAL / 3, NORMAL, 0.5, 1e-3) == ("valid", "", 1)
    assert judge(2 * NORMAL, NORMAL, 0.5, 1e-3)[::2] == ("widened", pytest.approx(2, rel=0.05))
    assert judge(NORMAL, 3 * NORMAL, 1e-9, 1e-3)[::2] == ("widened", pytest.approx(3, rel=0.05))
    assert judge(NORMAL, 30 * NORMAL, 0.0, 1e-3)[0] == "left_out"


def test_held_out_diagnostics_match_their_definitions():
    rng = default_rng(1)
    covariance, residuals = np.cov(rng.normal(size=(6, 9))), rng.normal(size=6)
    held_out = HeldOut.of(residuals, covariance, freedom=40)
    distance, widest = residuals @ np.linalg.solve(covariance, residuals), covariance.diagonal().argmax()
    assert_allclose(held_out.mahalanobis, distance)
    assert_allclose(held_out.p_value, stats.f.sf(distance / 6, 6, 40))
    assert_allclose(held_out.pivoted_errors[0], held_out.errors[widest])


def test_warped_moments_are_those_of_johnsons_distribution():
    expected = stats.johnsonsu(-0.7 / 0.5, 1 / 0.5, loc=2, scale=3).stats()
    assert_allclose(Warp(2, 3).moments(np.array(0.7), np.array(0.25)), expected)


def test_a_switch_along_a_slanted_direction_is_followed():
    y, truth = (np.tanh(8 * (x @ [1, -1, 0.7] - 0.3)) for x in (X, NEW))
    emulator = fit_emulator(X, y, default_rng(1))
    # Turned, it is a function of one input, known at 200 places.
    assert np.std(emulator.predict(NEW)[0] - truth) < 0.005
    assert np.array_equal(emulator.predict(NEW[7:8])[0], emulator.predict(NEW)[0][7:8])


def test_the_variance_is_larger_where_the_output_is_noisier():
    y = X[:, 1] + np.sin(3 * X[:, 0]) + default_rng(3).normal(0, np.where(X[:, 0] > 0.5, 0.2, 0.01))
    variance = fit_emulator(X, y, default_rng(1)).predict(NEW)[1]
    assert np.median(variance[NEW[:, 0] > 0.7]) > 3 * np.median(variance[NEW[:, 0] < 0.3])


def test_leaving_two_out_equals_refitting_without_them():
    y, hyperparameters = (
        np.sin(5 * X[:30].sum(axis=1)),
        Hyperparameters("matern52", "linear", np.ones(3), 1e-4),
    )
    full, rest = Posterior(X[:30], y, hyperparameters), Posterior(X[2:30], y[2:], hyperparameters)
    errors, variance = full.leave_two_out()
    assert_allclose(errors[0, 1], y[1] - rest.mean(X[1:2])[0])
    assert_allclose(variance[0, 1] / full.process_variance, rest.variance(X[1:2])[0] / rest.process_variance)
