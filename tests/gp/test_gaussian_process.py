import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, Matern, WhiteKernel
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

from cardiuq.gp.estimator import GaussianProcess
from cardiuq.gp.kernels import KERNELS
from cardiuq.gp.likelihood import Likelihood
from cardiuq.gp.posterior import Posterior

LENGTHS = np.array([0.4, 0.9, 2.0])
PEERS = {
    "matern52": Matern(LENGTHS, nu=2.5),
    "matern32": Matern(LENGTHS, nu=1.5),
    "squared_exponential": RBF(LENGTHS),
}
X, NEW = np.split(default_rng(1).random((90, 3)), [60])


def smooth(x):
    return np.sin(5 * x[:, 0]) + x[:, 1] * np.exp(x[:, 2])


@pytest.mark.parametrize("kernel", KERNELS)
def test_predictions_and_likelihood_agree_with_scikit_learn(kernel):
    ours = GaussianProcess(kernel, mean="zero", nugget=1e-4, length_scales=LENGTHS).fit(X, smooth(X))
    covariance = ConstantKernel(ours.variance_) * (PEERS[kernel] + WhiteKernel(1e-4))
    peer = GaussianProcessRegressor(covariance, alpha=0, optimizer=None).fit(X, smooth(X))
    for option in ("return_std", "return_cov"):
        for mine, theirs in zip(
            *(model.predict(NEW, **{option: True}) for model in (ours, peer)), strict=True
        ):
            assert_allclose(mine, theirs, atol=1e-9)
    assert_allclose(ours.log_likelihood_, peer.log_marginal_likelihood_value_, rtol=1e-9)


def test_the_linear_mean_is_the_limit_of_a_wide_linear_kernel():
    ours = GaussianProcess(nugget=1e-3, length_scales=LENGTHS).fit(X, smooth(X))
    covariance = ConstantKernel(ours.variance_) * (PEERS["matern52"] + WhiteKernel(1e-3) + 1e6 * DotProduct())
    peer = GaussianProcessRegressor(covariance, alpha=0, optimizer=None).fit(X, smooth(X))
    assert_allclose(ours.predict(3 * NEW, return_std=True), peer.predict(3 * NEW, return_std=True), atol=1e-4)


def test_the_fit_reaches_as_good_a_likelihood_as_scikit_learn():
    y = smooth(X) + default_rng(2).normal(0, 0.05, len(X))
    peer = GaussianProcessRegressor(ConstantKernel() * PEERS["matern52"] + WhiteKernel(0.01)).fit(X, y)
    assert GaussianProcess(mean="zero").fit(X, y).log_likelihood_ > peer.log_marginal_likelihood_value_ - 0.05


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("mean", ["linear", "constant", "zero"])
def test_the_gradient_matches_finite_differences(kernel, mean):
    likelihood, theta = Likelihood(X, smooth(X), kernel, mean), np.log([*LENGTHS, 1e-2])
    numerical = approx_fprime(theta, lambda at: likelihood.value_and_gradient(at)[0], 1e-6)
    assert_allclose(likelihood.value_and_gradient(theta)[1], numerical, atol=1e-3)


def test_leave_one_out_equals_refitting_without_each_run():
    full = GaussianProcess(nugget=1e-4, length_scales=LENGTHS).fit(X, smooth(X)).posterior_
    means, variances = full.leave_one_out()
    for row in (0, 17, 59):
        rest = Posterior(np.delete(X, row, axis=0), np.delete(smooth(X), row), full.hyperparameters)
        assert_allclose(means[row], rest.mean(X[[row]]), rtol=1e-7)
        assert_allclose(
            variances[row] / full.process_variance, rest.variance(X[[row]]) / rest.process_variance
        )


def test_inputs_of_very_different_size_give_the_same_answer():
    sizes = np.array([1e8, 1e-9, 1])
    plain = GaussianProcess().fit(X, smooth(X)).predict(NEW, return_std=True)
    sized = GaussianProcess().fit(X * sizes, 1e-12 * smooth(X)).predict(NEW * sizes, return_std=True)
    assert_allclose(np.multiply(sized, 1e12), plain, atol=0.05 * plain[1].mean())


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(2, 160), st.integers(1, 6), st.sampled_from(KERNELS), st.booleans())
def test_any_fit_is_finite_and_its_variance_bound_holds(n, n_inputs, kernel, repeats):
    rng = default_rng(n)
    x, new = rng.random((n, n_inputs)), rng.uniform(-0.5, 1.5, (300, n_inputs))
    x = x.round(1) if repeats else x
    posterior = GaussianProcess(kernel).fit(x, np.exp(x.mean(axis=1))).posterior_
    assert np.isfinite(posterior.mean(new)).all()
    assert (posterior.variance(new) > 0).all()
    assert (posterior.variance_bound(new) >= posterior.variance(new)).all()


def test_results_do_not_depend_on_the_batch_or_the_threads():
    x, new = np.split(default_rng(3).random((1200, 3)), [200])
    with threadpool_limits(1):
        whole = np.array(GaussianProcess().fit(x, smooth(x)).predict(new, return_std=True))
    with threadpool_limits(2):
        model = GaussianProcess().fit(x, smooth(x))
        parts = [model.predict(part, return_std=True) for part in np.split(new, [1, 8, 333])]
    assert np.array_equal(np.hstack(parts), whole)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_the_estimator_checks():
    assert {result["status"] for result in check_estimator(GaussianProcess())} <= {"passed", "skipped"}


def test_scoring_points_imports_no_fitting_library():
    code = "import sys, cardiuq.calibrate.region; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "cardiuq.gp.posterior" in loaded
    assert {"sklearn", "scipy.stats", "scipy.optimize"}.isdisjoint(loaded)
