import numpy as np
import pytest

from cardiuq.core.priors import LogUniform, Normal, Uniform
from cardiuq.core.space import ParameterSpace
from cardiuq.report.constraints import constraints

SPACE = ParameterSpace(dict.fromkeys("abc", Uniform(0, 1)))


def described(keep, space=SPACE, seed=0):
    points = space.sample(200_000, np.random.default_rng(seed))
    return constraints(space, points[keep(*points.T)][:4000])


@pytest.mark.parametrize(
    ("keep", "verdicts"),
    [
        (lambda a, b, c: a < 2, ["free", "free", "free"]),
        (lambda a, b, c: abs(a - 0.3) < 0.1, ["constrained", "free", "free"]),
        (lambda a, b, c: abs(a - b) < 0.05, ["combination", "combination", "free"]),
        (lambda a, b, c: abs(a + b + c - 1.5) < 0.05, ["combination"] * 3),
        (
            lambda a, b, c: abs(np.hypot(a - 0.5, b - 0.5) - 0.45) < 0.02,
            ["combination", "combination", "free"],
        ),
        (lambda a, b, c: (a > 0.5) | (a * 1000 % 1 < 0.5), ["shifted", "free", "free"]),
    ],
    ids=["everything", "slab", "diagonal", "plane", "ring", "lopsided"],
)
def test_verdicts_follow_the_shape_of_the_region(keep, verdicts):
    assert [each.verdict for each in described(keep)] == verdicts


def test_a_range_is_the_central_95_percent_and_is_measured_against_its_own_prior():
    space = ParameterSpace({"a": LogUniform(1e-4, 1), "b": Normal(0, 1)})
    a, b = described(lambda a, b: a < 0.01, space)

    assert np.log10(a.ranges[0]) == pytest.approx([-3.95, -2.05], abs=0.02)
    assert (a.prior_share, b.prior_share) == pytest.approx((0.475, 0.95), abs=0.015)
    assert a.at_edge


def test_separate_parts_are_not_joined_into_one_range():
    a, *_ = described(lambda a, b, c: abs(abs(a - 0.5) - 0.3) < 0.1)

    assert np.ravel(a.ranges) == pytest.approx([0.105, 0.295, 0.705, 0.895], abs=0.005)
    assert not a.at_edge


@pytest.mark.parametrize("seed", range(5))
def test_a_thin_tail_is_not_a_separate_part(seed):
    assert all(len(each.ranges) == 1 for each in described(lambda a, b, c: a + b + c < 0.5, seed=seed))


def test_a_partner_of_another_is_never_called_free():
    a, b, _ = described(lambda a, b, c: abs(a - 0.5 * b - 0.25 * c - 0.1) < 0.12)
    assert a.partners[0] == "b"
    assert b.verdict == "combination"
