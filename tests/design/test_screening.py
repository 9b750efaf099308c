"""Patterned and sequential designs."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardiuq.design.screening import fractional_factorial, full_factorial, morris
from cardiuq.design.sequential import least_sure


def test_a_full_factorial_has_every_combination_once():
    assert sorted(map(tuple, 12 * full_factorial([2, 3], 2))) == [(a, b) for a in (3, 9) for b in (2, 6, 10)]


@pytest.mark.parametrize(
    ("dimensions", "resolution", "runs"), [(7, 3, 8), (8, 4, 16), (5, 5, 16), (8, 5, 64)]
)
def test_a_fraction_has_the_textbook_size_and_confounds_no_shorter_word(dimensions, resolution, runs):
    signs = 4 * fractional_factorial(dimensions, resolution) - 2
    words = (word for size in range(1, resolution) for word in combinations(range(dimensions), size))
    assert len(signs) == runs and not any(signs[:, word].prod(axis=1).sum() for word in words)


@given(st.integers(1, 8), st.integers(1, 6), st.sampled_from([None, 4]), st.integers(0, 2**32))
def test_each_morris_trajectory_moves_every_input_once(count, dimensions, levels, seed):
    design = morris(count, dimensions, np.random.default_rng(seed), levels)
    moves = np.diff(design.reshape(count, dimensions + 1, dimensions), axis=1) != 0
    assert (moves.sum(axis=1) == 1).all() and (moves.sum(axis=2) == 1).all()
    assert design.min() >= 0 and design.max() < 1


def test_further_runs_go_to_each_place_of_doubt_and_do_not_crowd():
    x = np.linspace(0, 1, 201)[:, None]
    variance = np.exp(-(((x[:, 0] - 0.25) / 0.05) ** 2)) + 0.8 * np.exp(-(((x[:, 0] - 0.75) / 0.05) ** 2))
    assert x[least_sure(x, variance, np.array([[0], [0.5], [1.0]]), 2), 0] == pytest.approx([0.25, 0.75])
