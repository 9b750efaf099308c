import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from cardiuq.core.errors import InputError
from cardiuq.core.priors import LogNormal, LogUniform, Normal, Uniform
from cardiuq.core.space import ParameterSpace

U = np.array([0.001, 0.2, 0.5, 0.9, 0.999])
KNOWN = [
    (Uniform(-2, 5), stats.uniform(-2, 7)),
    (LogUniform(1e-9, 1e8), stats.loguniform(1e-9, 1e8)),
    (Normal(5.4, 0.3), stats.norm(5.4, 0.3)),
    (Normal(1, 2, low=0, high=2), stats.truncnorm(-0.5, 0.5, 1, 2)),
    (Normal(0, 1, low=12), stats.truncnorm(12, np.inf)),
    (Normal(0, 1, high=-12), stats.truncnorm(-np.inf, -12)),
    (LogNormal(np.exp(0.5), np.sqrt(np.e**2 - np.e)), stats.lognorm(1)),
]


@pytest.mark.parametrize(("prior", "reference"), KNOWN)
def test_priors_agree_with_scipy(prior, reference):
    x = reference.ppf(U)
    assert_allclose(prior.quantile(U), x, rtol=1e-9)
    assert_allclose(prior.cdf(x), U, rtol=1e-8)
    assert_allclose(prior.log_density(x), reference.logpdf(x), rtol=1e-8)


def test_a_lognormal_has_the_stated_mean_and_sd_of_the_value_itself():
    x = LogNormal(3, 1).quantile((np.arange(100_000) + 0.5) / 100_000)
    assert_allclose([x.mean(), x.std()], [3, 1], rtol=1e-3)


def test_the_support_includes_its_ends_and_nothing_beyond():
    for prior in Uniform(0.3, 7), LogUniform(0.3, 7), Normal(1, 3, 0.3, 7), LogNormal(1, 3, 0.3, 7):
        points = np.array([[0.3], [7], [0.29], [7.01], [0], [-1], [np.nan], [np.inf]])
        assert ParameterSpace({"a": prior}).contains(points).tolist() == [True] * 2 + [False] * 6


@pytest.mark.parametrize(
    ("kind", "arguments", "key"),
    [
        (Uniform, (2, 1), "low"),
        (Uniform, (0, np.inf), "high"),
        (LogUniform, (0, 1), "low"),
        (LogUniform, (2, 2), "low"),
        (Normal, (0, 0), "sd"),
        (Normal, (0, -1), "sd"),
        (Normal, (0, 1, 3, 2), "low"),
        (Normal, (0, 1, 100), "low"),
        (LogNormal, (-1, 1), "mean"),
        (LogNormal, (1, 0), "sd"),
        (LogNormal, (1, 1, -1), "low"),
    ],
)
def test_an_impossible_prior_is_refused_with_the_field_at_fault(kind, arguments, key):
    with pytest.raises(InputError, match=f"`{key}`") as refusal:
        kind(*arguments)
    assert refusal.value.key == (key,)


@pytest.mark.parametrize("prior", [prior for prior, _ in KNOWN])
def test_the_scaled_density_integrates_to_one(prior):
    scaled = np.linspace(-1, 4, 100_001)[:, None]
    density = np.exp(ParameterSpace({"a": prior}).scaled_log_density(scaled))
    assert_allclose(density.sum() * 5e-5, 1, atol=1e-3)


def test_scaled_coordinates_are_linear_in_the_value_or_its_logarithm():
    space = ParameterSpace({"a": Normal(0, 1), "b": LogUniform(1, 100)})
    scaled = space.to_scaled(np.array([[-4.0, 1], [0, 10], [4, 100]]))
    assert_allclose(np.diff(scaled, 2, axis=0), 0, atol=1e-12)
    assert_allclose(scaled[:, 1], [0, 0.5, 1], atol=1e-12)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(1e-6, 1 - 1e-6), st.floats(1e-9, 1e8), st.floats(0.01, 5))
def test_coordinates_round_trip_at_any_size(u, size, spread):
    priors = (
        Uniform(0, size),
        LogUniform(size, size * (1 + spread)),
        LogNormal(size, size * spread, high=size),
    )
    space = ParameterSpace(dict(zip("abc", priors, strict=True)))
    points = space.from_unit(np.full((1, 3), u))
    assert_allclose(space.to_unit(points), u, atol=1e-9)
    assert_allclose(space.from_scaled(space.to_scaled(points)), points, rtol=1e-8)
