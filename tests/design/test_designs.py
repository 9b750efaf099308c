import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.stats import qmc

from cardiuq.design.cube import latin_hypercube, sobol
from cardiuq.design.subset import spread_subset


def has_one_point_in_each_interval(design):
    return (np.sort(np.floor(design * len(design)), axis=0) == np.arange(len(design))[:, None]).all()


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(1, 60), st.integers(1, 8), st.integers(0, 100))
def test_a_latin_hypercube_has_one_point_in_each_interval(n, dimensions, seed):
    design = latin_hypercube(n, dimensions, default_rng(seed))
    assert design.shape == (n, dimensions)
    assert has_one_point_in_each_interval(design)


def test_a_maximin_design_beats_the_best_of_many_random_ones():
    plain = max(pdist(qmc.LatinHypercube(5, rng=seed).random(80)).min() for seed in range(200))
    assert pdist(latin_hypercube(80, 5, default_rng(1))).min() > 1.25 * plain


def test_a_large_design_is_still_latin():
    assert has_one_point_in_each_interval(latin_hypercube(50_000, 11, default_rng(1)))


def test_sobol_points_are_balanced_scrambled_and_of_any_number():
    design = sobol(64, 6, default_rng(1))
    assert has_one_point_in_each_interval(design)
    assert np.array_equal(sobol(50, 6, default_rng(1)), design[:50])
    assert not np.allclose(sobol(64, 6, default_rng(2)), design)


def test_a_subset_leaves_smaller_holes_than_a_random_one():
    candidates = default_rng(1).random((6000, 2))
    for n in (40, 601):
        rows = spread_subset(candidates, n)
        assert len(set(rows)) == n
        spread, random = (
            KDTree(design).query(candidates)[0].max() for design in (candidates[rows], candidates[:n])
        )
        assert spread < 0.7 * random


def test_a_subset_keeps_away_from_existing_runs():
    line = np.linspace(0, 1, 101)[:, None]
    assert spread_subset(line, 1, existing=np.array([[0.0], [1.0]])).tolist() == [50]
