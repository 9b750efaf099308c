"""Polynomial chaos, and the emulators of traces, jumps and yes/no outputs."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from cardiuq.core.priors import LogNormal, LogUniform, Normal, Uniform
from cardiuq.core.space import ParameterSpace
from cardiuq.emulate.binary import fit_binary
from cardiuq.emulate.chaos import fit_chaos
from cardiuq.emulate.choice import fit_best
from cardiuq.emulate.components import fit_field
from cardiuq.emulate.jump import Jump
from cardiuq.emulate.polynomials import Polynomials, total_degree
from cardiuq.emulate.quadrature import Quadrature
from cardiuq.emulate.splitting import across_jump
from cardiuq.emulate.storage import emulators_from_dataset, emulators_to_dataset
from cardiuq.gp.moments import normal_moments

PRIORS = [Uniform(-3, 1e8), LogUniform(1e-9, 1e-6), Normal(2, 3), Normal(0, 1, -0.5, 2), LogNormal(1, 0.5)]


def covered(emulator, x, y):
    mean, variance = emulator.predict(x)
    return np.mean(np.abs(y - mean) <= 1.96 * np.sqrt(variance))


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_polynomials_are_orthonormal_under_their_prior(prior):
    space, scores = ParameterSpace({"a": prior}), np.linspace(-7.5, 7.5, 20_001)
    x, weights = space.to_scaled(space.quantiles(norm.cdf(scores)[:, None])), norm.pdf(scores)
    for polynomials in Polynomials.of(space).variants():
        values = polynomials.table(x, 5)[:, 0]
        assert_allclose(values * weights @ values.T / weights.sum(), np.eye(6), atol=1e-5)


@settings(max_examples=10)
@given(st.integers(1, 3), st.integers(1, 4), st.booleans(), st.integers(0, 2**32))
def test_quadrature_recovers_any_polynomial_of_its_degree(n_inputs, degree, sparse, seed):
    polynomials = Polynomials.of(ParameterSpace(dict(zip("abc", PRIORS[2 : 2 + n_inputs], strict=False))))
    rule, terms = Quadrature(polynomials, degree, sparse=sparse), total_degree(n_inputs, degree)
    truth = default_rng(seed).normal(size=len(terms))
    found_terms, found = rule.project((truth @ polynomials.basis(rule.nodes, terms))[:, None])
    expected = dict(zip(map(tuple, terms), truth, strict=True))
    assert_allclose(found[:, 0], [expected.get(tuple(term), 0) for term in found_terms], atol=1e-8)


@pytest.mark.parametrize("sparse", [True, False])
def test_regression_finds_a_polynomials_degree_and_moments(sparse):
    space = ParameterSpace({"a": Normal(0, 1), "b": Uniform(-1, 1), "idle": Uniform(0, 1)})
    points = space.sample(80, rng := default_rng(1))
    y = 2 + points[:, 0] ** 2 + 3 * points[:, 0] * points[:, 1] ** 2
    chaos = fit_chaos(space.to_scaled(points), y, rng, polynomials=Polynomials.of(space), sparse=sparse).model
    assert chaos.degree == 3
    assert (chaos.mean, chaos.variance) == pytest.approx((3, 2 + 9 / 5), rel=1e-7)


@pytest.mark.parametrize("noise", [0, 0.2])
def test_a_chaos_covers_fresh_runs_at_its_stated_rate(noise):
    rng, shares = default_rng(2), []
    for _ in range(5):
        x = rng.random((2150, 4))
        y = np.exp(x[:, 0] * x[:, 1]) + np.abs(x[:, 2] - 0.4) + rng.normal(0, noise, len(x))
        shares.append(covered(fit_chaos(x[:150], y[:150], rng), x[150:], y[150:]))
    assert 0.92 < np.mean(shares) < 0.985


def test_thirty_inputs_at_degree_four_take_little_memory_and_a_lone_high_term_is_found():
    x = (rng := default_rng(3)).uniform(-1, 1, (1600, 30))
    y = x @ 0.7 ** np.arange(30) + 3 * x[:, 7] * x[:, 13] * x[:, 22] * x[:, 29]
    tracemalloc.start()
    emulator = fit_chaos(x[:600], y[:600], rng, degree=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The whole basis of 46,376 terms would take 220 MB.
    assert peak < 150e6
    assert_allclose(emulator.predict(x[600:])[0], y[600:], atol=1e-6)


def test_auto_keeps_the_kind_that_predicts_better_and_stores_either():
    x = (rng := default_rng(4)).random((80, 2))
    cubic = fit_best(x, x[:, 0] ** 3 * x[:, 1], rng)
    bump = fit_best(x, np.exp(-30 * (x[:, 0] - 0.7 * x[:, 1]) ** 2), rng)
    assert (cubic.kind, bump.kind) == ("pce", "gp") and set(bump.candidates) == {"gp", "pce"}
    stored = emulators_from_dataset(emulators_to_dataset({"cubic": cubic, "bump": bump}, ["a", "b"]))
    for name, emulator in (("cubic", cubic), ("bump", bump)):
        assert_array_equal(stored[name].predict(x / 2), emulator.predict(x / 2))


def test_a_jump_gets_an_emulator_for_each_side_which_is_stored_whole():
    x = (rng := default_rng(5)).random((2200, 3))
    y = x[:, 2] + 2 * (x[:, 0] + x[:, 1] ** 2 > 0.9)
    smooth = fit_chaos(x[:200], y[:200], rng)
    parted = across_jump(smooth, lambda x, y: fit_chaos(x, y, rng), rng)
    assert isinstance(parted.model, Jump)
    assert np.mean(np.abs(parted.model.sharp(x[200:])[:, 0] - y[200:]) < 1e-6) > 0.97
    stored = emulators_from_dataset(emulators_to_dataset({"y": parted, "smooth": smooth}, list("abc")))
    assert_array_equal(stored["y"].predict(x[200:]), parted.predict(x[200:]))


def test_a_trace_emulator_counts_the_components_that_it_drops():
    x, time = (rng := default_rng(6)).random((600, 2)), np.linspace(0, 1, 50)
    traces = (1 + x[:, :1]) / (1 + np.exp((time - 0.3 - 0.4 * x[:, 1:]) / 0.05))
    few, many = (fit_field(x[:100], traces[:100], rng, most=most, kind="pce") for most in (2, 10))
    assert few.truncation.sum() > 100 * many.truncation.sum()
    assert_allclose(many.mean(x[100:]), traces[100:], atol=0.05)
    assert all(0.9 < covered(each, x[100:], traces[100:]) < 0.99 for each in (few, many))


def test_a_yes_or_no_emulator_gives_honest_chances():
    x = (rng := default_rng(7)).random((3150, 2))
    yes = np.hypot(*x.T) < 0.7
    chance = fit_binary(x[:150], yes[:150], rng).probability(x[150:])
    assert np.mean((chance > 0.5) == yes[150:]) > 0.96
    assert chance.mean() == pytest.approx(np.pi * 0.49 / 4, abs=0.03)


def test_closed_form_moments_of_a_gaussian_process_are_the_functions():
    x = (rng := default_rng(8)).uniform(-3, 3, (120, 2))
    emulator = fit_best(x, np.sin(x[:, 0]) + x[:, 1], rng, kind="gp", kernel="squared_exponential")
    found = normal_moments(
        x, emulator.y, emulator.model, np.array([0.3, 0]), np.array([[0.25, 0.1], [0.1, 0.16]])
    )
    mean, damping = np.sin(0.3) * np.exp(-0.125), np.exp(-0.125)
    variance = (1 - np.cos(0.6) * np.exp(-0.5)) / 2 - mean**2 + 0.16 + 2 * 0.1 * np.cos(0.3) * damping
    assert (found.mean, found.variance) == pytest.approx((mean, variance), abs=1e-3)
