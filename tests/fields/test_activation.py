"""Activation maps, against dense algebra and waves whose times are known."""

import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose

from cardiuq import InputError
from cardiuq.fields.activation import fit_activation
from cardiuq.fields.kriging import Kriging, Readings
from cardiuq.fields.settings import MapSettings


def wave(points):
    """From beyond a corner, at 0.5 mm/ms."""
    return np.hypot(points[:, 0] + 10, points[:, 1] + 10) / 0.5


def sites(count, seed=1):
    return default_rng(seed).random((count, 3)) * [40, 30, 0]


def error(mesh, found, truth=wave, step=0):
    return np.sqrt(np.mean((found.mean(step) - truth(mesh.points)) ** 2))


def test_kriging_equals_conditioning_with_a_vague_prior_on_each_level():
    rng = default_rng(1)
    among = np.exp(-np.abs(np.subtract.outer(*[rng.random(7)] * 2)))
    site, step = np.divmod(np.arange(12), 2)
    readings = Readings(site, step, rng.normal(size=12), rng.random(12) / 10)
    kriging = Kriging(readings, among[:6, :6], 2.0, 0.05, 0.7)
    site, step = np.append(site, 6), np.append(step, 1)
    joint = 2 * among[np.ix_(site, site)] * 0.7 ** np.abs(step - step[:, None]) + 1e6 * (
        step == step[:, None]
    )
    joint[:12, :12] += np.diag(readings.known + 0.05)

    def given(rows, target):
        gain = np.linalg.solve(joint[np.ix_(rows, rows)], joint[rows, target])
        return gain @ readings.times[rows], joint[target, target] - gain @ joint[rows, target]

    new = among[6:, :6]
    assert_allclose(
        [*kriging.mean(new, 1), *(2 - kriging.explained(new, 1))], given(range(12), 12), atol=1e-5
    )
    errors, variances = kriging.left_out()
    assert_allclose([readings.times[0] - errors[0], variances[0]], given(range(2, 12), 0), atol=1e-5)


@pytest.mark.parametrize("method", ["spde", "eigen"])
def test_a_wave_its_speed_and_its_noise_are_recovered(sheet, method):
    points = sites(150)
    times = wave(points) + default_rng(2).normal(size=150)
    found = fit_activation(sheet, points, times, settings=MapSettings(method=method))
    inner = ~sheet.on_rim
    assert error(sheet, found) < 1
    assert np.mean(np.abs(found.mean() - wave(sheet.points))[inner] < 1.96 * found.sd()[inner]) > 0.9
    assert np.sqrt(found.kriging.nugget) == pytest.approx(1, abs=0.25)
    low, middle, high = found.velocity()[inner].T
    assert np.median(middle) == pytest.approx(0.5, rel=0.05)
    assert np.mean((low < 0.5) & (high > 0.5)) > 0.8
    draws = found.sample(1000, default_rng(3))
    assert_allclose(draws.std(axis=1), found.sd(), rtol=0.12)


def test_the_order_of_the_readings_changes_nothing(sheet):
    points, order = sites(30), default_rng(1).permutation(30)
    first, second = (fit_activation(sheet, points[rows], wave(points[rows])) for rows in (slice(None), order))
    assert np.array_equal(first.mean(), second.mean())
    assert np.array_equal(first.cross_validation()[0][order], second.cross_validation()[0])


def test_a_sparsely_measured_interval_borrows_from_its_neighbour(sheet):
    def premature(points):
        return 1.05 * wave(points) + 12

    steady, few = sites(60), sites(5, 2)
    times, intervals = np.append(wave(steady), premature(few)), np.repeat([np.inf, 300], [60, 5])
    linked = fit_activation(sheet, np.concatenate([steady, few]), times, sd=0.3, intervals=intervals)
    alone = fit_activation(sheet, few, premature(few), sd=0.3)
    assert error(sheet, linked, premature, 1) < error(sheet, alone, premature) / 3


def test_an_error_of_position_counts_as_the_slope_times_its_size(sheet):
    points = sites(80)
    found = fit_activation(sheet, points, wave(points), settings=MapSettings(position_sd=1.5))
    assert np.sqrt(np.median(found.kriging.readings.known)) == pytest.approx(1.5 / 0.5, rel=0.05)


def test_the_next_site_lies_where_nothing_was_measured(sheet):
    points = sites(40) * [0.4, 1, 1]
    assert fit_activation(sheet, points, wave(points), sd=1).next_sites(1)[0, 0] > 25


@pytest.mark.parametrize(
    ("points", "times", "message"),
    [
        (sites(4), np.arange(4), "needs 5 sites"),
        (sites(6), [1, 2, 3, 4, 5, np.nan], "not numbers"),
        (sites(6), np.arange(5), "for each reading"),
        (1000 * sites(6), np.arange(6), "mm from the surface"),
    ],
)
def test_readings_that_cannot_be_mapped_are_refused(sheet, points, times, message):
    with pytest.raises(InputError, match=message):
        fit_activation(sheet, points, times)
