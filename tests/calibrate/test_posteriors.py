"""Each calibration method and observation model, against closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from cardiuq.calibrate.bayes.calibration import calibrate
from cardiuq.calibrate.bayes.forward import LogLikelihood
from cardiuq.calibrate.bayes.likelihood import Likelihood, without_missing
from cardiuq.calibrate.bayes.settings import CalibrationSettings, LikelihoodSettings
from cardiuq.core.observations import Observations
from cardiuq.core.priors import Normal, Uniform
from cardiuq.core.space import ParameterSpace

SLOPES = np.array([[1.0, 0.5, 0.0], [0.3, -1.0, 0.4], [1.0, 1.0, 1.0], [0.0, 0.2, -0.1]])
CENTRE, WIDTH = np.array([1.0, -2.0, 0.0]), np.array([1.0, 2.0, 0.5])
SPACE = ParameterSpace({name: Normal(*each) for name, *each in zip("abc", CENTRE, WIDTH, strict=True)})
DATA = Observations(list("wxyz"), [0.9, 1.2, 0.1, -0.3], [0.3, 0.2, 0.4, 0.3])


def linear(x):
    return x @ SLOPES.T


def closed_form(power=1.0):
    precision = power / DATA.sd**2
    covariance = np.linalg.inv(np.diag(WIDTH**-2) + SLOPES.T * precision @ SLOPES)
    return covariance @ (
        CENTRE / WIDTH**2 + SLOPES.T @ (precision * DATA.value)
    ), covariance.diagonal() ** 0.5


def errors(result, power=1.0):
    """Return the worst error of a mean, in sds, and the worst relative error of an sd."""
    (mean, sd), draws = closed_form(power), result.draws()
    return np.abs((draws.mean(0) - mean) / sd).max(), np.abs(draws.std(0) / sd - 1).max()


def run(model=linear, space=SPACE, data=DATA, start=None, **keys):
    return calibrate(model, space, data, CalibrationSettings(**keys), start=start)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"start": np.random.default_rng(1).normal([3, 1, 0], 0.1, (500, 3))},
        {"emulator": {"runs_per_round": 30, "check_runs": 20}},
    ],
    ids=["from the prior", "from a region in the wrong place", "through emulators"],
)
def test_mcmc_gives_the_linear_gaussian_posterior_and_evidence(keys):
    result = run(**keys)
    evidence = stats.multivariate_normal(SLOPES @ CENTRE, SLOPES * WIDTH**2 @ SLOPES.T + np.diag(DATA.sd**2))
    assert result.summary["converged"] and max(errors(result)) < 0.1
    assert result.summary["log_evidence"] == pytest.approx(evidence.logpdf(DATA.value), abs=0.05)


def test_a_power_tempers_the_posterior_and_leaves_no_evidence():
    result = run(likelihood={"power": 0.2})
    assert max(errors(result, 0.2)) < 0.1 and result.summary["log_evidence"] is None


@pytest.mark.parametrize("scheme", ["inversion", "sampler"])
def test_ensemble_kalman_methods_give_the_linear_gaussian_posterior(scheme):
    assert max(errors(run(method="eki", eki={"scheme": scheme}))) < 0.01


@pytest.mark.parametrize("scheme", ["sequential", "rejection"])
def test_abc_approaches_the_posterior_as_its_tolerance_falls(scheme):
    loose, tight = (run(method="abc", abc={"scheme": scheme, "tolerance": each}) for each in (3, 0.6))
    assert errors(loose)[1] > 0.4 and max(errors(tight)) < 0.2


def test_optimise_finds_the_mode_from_every_start():
    result = run(method="optimise", optimise={"starts": 4})
    assert_allclose(result.draws()[0], closed_form()[0], atol=0.01)
    assert result.summary["optimise"]["agreeing"] == 4


def test_glue_with_the_likelihood_as_its_measure_is_importance_sampling():
    result = run(method="glue", glue={"measure": "exponential", "shape": len(DATA) / 2, "keep": 1})
    assert max(errors(result)) < 0.1


@pytest.mark.parametrize("widths", [(0.1, 0.1), (0.03, 0.4)])
def test_two_separate_modes_get_their_weights(widths):
    def log_likelihood(x):
        parts = [
            stats.norm(at, width).logpdf(x).sum(axis=1) for at, width in zip((2.5, -2.5), widths, strict=True)
        ]
        return logsumexp(parts, b=[[0.3], [0.7]], axis=0)

    result = run(LogLikelihood(log_likelihood), ParameterSpace(dict.fromkeys("abc", Uniform(-5, 5))), None)
    assert np.mean(result.draws()[:, 0] > 0) == pytest.approx(0.3, abs=0.03)
    assert result.summary["log_evidence"] == pytest.approx(-3 * np.log(10), abs=0.05)


def test_chains_that_run_out_say_that_they_did_not_converge():
    summary = run(max_runs=1000).summary
    assert summary["converged"] is False and summary["log_evidence"] is None
    assert "max_runs" in summary["notes"][0]


def test_failed_runs_are_outside_the_posterior():
    space, data = ParameterSpace({"a": Uniform(-5, 5)}), Observations(["y"], [0.0], [1.0])
    draws = run(lambda x: np.where(x > 0, x, np.nan), space, data).draws()
    assert draws.min() > 0 and draws.mean() == pytest.approx(np.sqrt(2 / np.pi), abs=0.04)


def test_an_unknown_noise_level_gives_students_posterior():
    values, n = np.random.default_rng(2).normal(1, 3, 8), 8
    data, space = (
        Observations(list("stuvwxyz"), values, np.ones(n)),
        ParameterSpace({"mean": Uniform(-50, 50)}),
    )
    result = run(lambda x: x.repeat(n, axis=1), space, data, likelihood={"unknown_noise": True})
    mean, scale = result.draws(["mean", "noise_scale"]).T
    assert stats.kstest((mean - values.mean()) / stats.sem(values), stats.t(n - 1).cdf).statistic < 0.035
    assert stats.kstest(n * values.var() / scale**2, stats.chi2(n - 1).cdf).statistic < 0.035


def test_the_order_of_a_functions_outputs_does_not_matter():
    def named(x):
        return dict(reversed(list(zip("wxyz", linear(x).T, strict=True))))

    assert_array_equal(run(named, method="eki").draws(), run(method="eki").draws())


@settings(max_examples=20)
@given(st.floats(0, 0.99), st.floats(-0.9, 0.9), st.booleans(), st.integers(0, 2**32))
def test_correlated_and_serial_errors_with_a_gap_are_multivariate_normal(rho, pair, emulated, seed):
    rng, names = np.random.default_rng(seed), list("abcdefg")
    value, sd, variance = rng.normal(size=7), rng.uniform(0.5, 2, 7), emulated * rng.random(7)
    value[2], matrix = np.nan, np.eye(7)
    matrix[:5, :5], matrix[5, 6], matrix[6, 5] = rho ** np.abs(np.subtract(*np.indices((5, 5)))), pair, pair
    model = LikelihoodSettings(
        series={"trace": {"outputs": names[:5], "correlation": rho}},
        correlated=[{"outputs": names[5:], "correlation": pair}],
    )
    likelihood, seen = Likelihood(without_missing(names, value, sd), model, known=names), np.isfinite(value)
    exact = stats.multivariate_normal(cov=(np.outer(sd, sd) * matrix + np.diag(variance))[np.ix_(seen, seen)])
    found = likelihood.log_density(np.zeros((1, 6)), variance[None, seen] if emulated else None, {})
    assert found.item() == pytest.approx(exact.logpdf(value[seen]))


@pytest.mark.parametrize(
    ("name", "exact"), [("student_t", stats.t(4)), ("laplace", stats.laplace(0, 0.5**0.5))]
)
def test_heavy_tailed_errors_have_their_densities(name, exact):
    found = Likelihood(DATA, LikelihoodSettings(distribution=name)).log_density(np.zeros((1, 4)), None, {})
    assert found.item() == pytest.approx((exact.logpdf(DATA.value / DATA.sd) - np.log(DATA.sd)).sum())
