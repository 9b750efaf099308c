from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import stats

from cardiuq.calibrate.implausibility import Comparison, Constraint, Measure
from cardiuq.calibrate.settings import HistoryMatchingSettings
from cardiuq.core.errors import InputError
from cardiuq.emulate.process import fit_emulator

X, NEW = np.split(default_rng(1).random((2100, 4)), [100])


@pytest.fixture(scope="module")
def emulators():
    outputs = (
        np.sin(7 * X[:, 0] * X[:, 1]),
        np.cos(5 * X[:, 2]) * X[:, 3],
        np.exp(9 * np.sin(5 * X[:, 0]) * X[:, 3]),
    )
    fitted = [fit_emulator(X, y, default_rng(1)) for y in outputs]
    assert [bool(emulator.warp.scale) for emulator in fitted] == [False, False, True]
    return fitted


def test_implausibility_is_the_gap_over_the_combined_standard_deviation(emulators):
    compare, mean = Comparison(emulators[0], 0.5, 0.3**2, 3), np.array([1.9])
    assert_allclose(compare(mean, 0.5**2), 2)  # 3, 5 and 7 are the sides of a triangle with an angle of 120°
    assert_allclose(compare(mean, 0.0), 1.4 / 0.3)
    assert_allclose(compare(mean, 1e8), 1.4e-4, rtol=1e-4)


@settings(derandomize=True, deadline=None)
@given(sd=st.floats(1e-6, 1e6), error=st.floats(1e-6, 1e6))
def test_a_match_at_the_very_edge_survives_an_emulator_error_of_any_size(emulators, sd, error):
    predicted = np.array([3 * sd + 1.5 * error])
    assert Comparison(emulators[0], 0.0, sd**2, 3)(predicted, error**2) <= 3 * (1 + 1e-12)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    measure=st.sampled_from([Measure(), Measure(2), Measure(3), Measure(norm_scale=0.8)]),
    sd=st.floats(1e-3, 1),
    level=st.floats(0.5, 10),
)
def test_the_shortcuts_give_exactly_the_full_computation(emulators, measure, sd, level):
    comparisons = [Comparison(emulator, 0.5, sd**2, 3) for emulator in emulators]
    constraint, exact = (
        Constraint(comparisons, measure),
        measure(np.array([c.exact(NEW) for c in comparisons])),
    )
    assert np.array_equal(constraint.score(NEW), exact)
    assert np.array_equal(constraint.score(NEW, level), np.maximum(exact, level))
    assert np.array_equal(constraint.within(NEW, level), exact <= level)


def test_widening_only_ever_lowers_the_implausibility(emulators):
    for emulator in emulators:
        compare = Comparison(emulator, 0.5, 1e-4, 3)
        assert (replace(compare, emulator=emulator.widened(2, "")).exact(NEW) <= compare.exact(NEW)).all()


def test_one_wild_output_decides_by_default_and_is_forgiven_by_the_second_worst():
    each = np.array([[0.5], [100], [1]])
    assert Measure.of(HistoryMatchingSettings(), 3)(each) == 100
    assert Measure.of(HistoryMatchingSettings(measure="nth_worst"), 3)(each) == 1


@pytest.mark.parametrize("n_outputs", [1, 6])
def test_the_multivariate_threshold_cuts_off_the_same_tail_as_for_one_output(n_outputs):
    radius = stats.chi.isf(2 * stats.norm.sf(3), n_outputs)
    measure = Measure.of(HistoryMatchingSettings(measure="multivariate"), n_outputs)
    assert_allclose(measure(np.full((n_outputs, 1), radius / np.sqrt(n_outputs))), 3)


def test_nth_beyond_the_number_of_outputs_is_refused():
    with pytest.raises(InputError, match="only 2 outputs"):
        Measure.of(HistoryMatchingSettings(measure="nth_worst", nth=3), 2)
