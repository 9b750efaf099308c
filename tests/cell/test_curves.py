"""Queries on piecewise cubics, against brute force on a fine grid."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

from cardiuq.cell.curves import Curves


@given(st.integers(0, 10_000), st.integers(3, 12))
def test_queries_agree_with_a_finely_sampled_spline(seed, n_knots):
    rng = np.random.default_rng(seed)
    knots = np.cumsum(rng.uniform(0.5, 2, n_knots))
    spline, lengths = CubicSpline(knots, rng.normal(size=n_knots)), np.diff(knots)
    coefficients = spline.c[::-1].T * lengths[:, None] ** np.arange(4)
    curves = Curves(np.array([0, n_knots - 1]), np.column_stack([knots[:-1], lengths, coefficients]))
    start, end = np.sort(rng.uniform(knots[0], knots[-1], 2))
    time = np.linspace(start, end, 50_001)
    values = spline(time)
    level = (values.min() + values.max()) / 2
    first_fall = np.append(np.diff(values) < 0, True).argmax()
    after = values[first_fall:]

    assert curves.at(end) == pytest.approx(values[-1])
    assert curves.highest(start, end)[0] == pytest.approx(values.max(), abs=1e-5)
    assert curves.lowest(start, end)[0] == pytest.approx(values.min(), abs=1e-5)
    assert curves.steepest(start, end)[0] == pytest.approx(spline(time, 1).max(), abs=1e-4)
    assert curves.rises_to(level, start, end) == pytest.approx(time[(values >= level).argmax()], abs=1e-3)
    assert curves.falls_to(level, start, end) == pytest.approx(time[(values <= level).argmax()], abs=1e-3)
    assert np.isnan(curves.rises_to(values.max() + 0.01, start, end))
    assert curves.rebound(start, end) == pytest.approx((after - np.minimum.accumulate(after)).max(), abs=1e-4)
