"""The sampler alone, on regions of exactly known shape."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.random import default_rng
from scipy import stats

from cardiuq.calibrate.sampler import Sampler
from cardiuq.core.priors import LogUniform, Normal, Uniform
from cardiuq.core.space import ParameterSpace


@dataclass
class Exact:
    """The region in which `function` of the parameters is at most 1."""

    space: ParameterSpace
    function: object

    def score(self, x, floor=0.0):
        return np.maximum(self.function(self.space.from_scaled(x)), floor)

    def within(self, x, level):
        return self.score(x) <= level


def box(n):
    return ParameterSpace({f"x{k}": Uniform(0, 1) for k in range(n)})


def draw(space, function, seed=1, size=4000):
    population = Sampler(space, 1.0, default_rng(seed)).sample([Exact(space, function)], size)
    return space.from_scaled(population.x), population


def is_uniform(u):
    # 4,000 independent draws pass 0.031 one time in 1,000; this leaves room for slight dependence.
    return stats.kstest(u, "uniform").statistic < 0.045


def agrees(population, volume):
    return abs(population.volume - volume) < 3.5 * population.volume_se < 0.5 * volume


@pytest.mark.parametrize("half_width", [1e-2, 1e-5])
def test_a_ring_is_sampled_evenly_all_the_way_round(half_width):
    x, population = draw(box(2), lambda x: np.abs(np.hypot(*(x - 0.5).T) - 0.3) / half_width)
    assert agrees(population, 4 * np.pi * 0.3 * half_width)
    assert is_uniform(np.arctan2(*(x - 0.5).T) / (2 * np.pi) + 0.5)
    assert is_uniform((np.hypot(*(x - 0.5).T) - 0.3) / (2 * half_width) + 0.5)


def test_separate_parts_of_a_region_of_1e_8_are_sampled_in_proportion():
    small, large = np.array([0.01, 0.02, 0.002, 0.005]), np.array([0.004, 0.01, 0.02, 0.01])

    def two_boxes(x):
        return np.minimum(
            *((np.abs(x[:, :4] - at) / (sides / 2)).max(axis=1) for at, sides in ((0.2, small), (0.7, large)))
        )

    x, population = draw(box(6), two_boxes)
    assert agrees(population, 1e-8)
    assert np.mean(x[:, 0] < 0.5) == pytest.approx(0.2, abs=0.03)
    assert len(np.unique(x, axis=0)) > 3900
    assert is_uniform(x[:, 5])


def test_a_ball_in_15_dimensions_is_filled_to_its_edge():
    x, population = draw(box(15), lambda x: np.linalg.norm(x - 0.5, axis=1) / 0.35)
    assert agrees(population, 0.35**15 * 256 * np.pi**7 / 2027025)
    assert is_uniform((np.linalg.norm(x - 0.5, axis=1) / 0.35) ** 15)


def test_draws_follow_the_prior_far_into_its_tail():
    space = ParameterSpace({"a": Normal(0, 1), "b": LogUniform(1e-9, 1e8)})
    x, population = draw(space, lambda x: 6 - x[:, 0])
    assert agrees(population, stats.norm.sf(5))
    assert is_uniform(stats.norm.sf(x[:, 0]) / stats.norm.sf(5))
    assert is_uniform((np.log10(x[:, 1]) + 9) / 17)


def test_the_standard_error_matches_the_scatter_between_seeds():
    found = [draw(box(3), lambda x: np.abs(x - 0.4).max(axis=1) / 0.01, seed, 400)[1] for seed in range(30)]
    errors = np.array([np.log(each.volume / 8e-6) * each.volume / each.volume_se for each in found])
    assert abs(errors.mean()) < 3 / np.sqrt(30)
    assert 0.6 < errors.std() < 1.4


@pytest.mark.parametrize("function", [lambda x: 1.2 + np.abs(x[:, 0] - 0.3), lambda x: np.full(len(x), 5.0)])
def test_a_region_out_of_reach_is_empty(function):
    assert draw(box(2), function, size=400)[1].volume == 0


def test_a_thin_slab_among_thirty_parameters_is_well_mixed_and_uniform():
    """Six differences of pairs are each held within 0.05 of 0, which leaves 18 parameters free."""
    x, population = draw(box(30), lambda x: np.abs(x[:, :6] - x[:, 6:12]).max(axis=1) / 0.05)
    assert population.renewal >= 1
    assert agrees(population, (1 - 0.95**2) ** 6)
    assert is_uniform(x[:, 20])
    assert is_uniform(0.5 + (x[:, 0] - x[:, 6]) / 0.1)
