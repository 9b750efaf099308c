"""Emulators from few runs: over a cheap level, and on a few directions among many inputs."""

import numpy as np
from numpy.random import default_rng

from cardiuq.emulate.levels import fit_over
from cardiuq.emulate.process import fit_emulator


def scores(emulator, new, truth):
    mean, variance = emulator.predict(new)
    return np.std(mean - truth) / np.std(truth), np.mean(np.abs(mean - truth) < 1.96 * np.sqrt(variance))


def test_a_cheap_level_supplies_what_few_costly_runs_miss():
    def cheap(x):
        return np.sin(7 * x[:, 0]) * np.cos(5 * x[:, 1]) + x[:, 2] ** 2

    def costly(x):
        return 1.3 * cheap(x) + 0.5 * x[:, 1] + 0.1 * cheap(x) ** 2

    rng = default_rng(1)
    many, few, new = np.split(rng.random((1330, 3)), [300, 330])
    both = fit_over(fit_emulator(many, cheap(many), rng), few, costly(few), rng)
    error, covered = scores(both, new, costly(new))
    assert error < scores(fit_emulator(few, costly(few), rng), new, costly(new))[0] / 5
    assert covered > 0.88


def test_a_bend_along_one_direction_of_forty_is_found_in_a_hundred_runs():
    rng = default_rng(1)
    x, direction = rng.normal(size=(2100, 40)), rng.normal(size=40) / 40**0.5
    y = x @ direction + 0.5 * np.tanh(3 * x @ direction)
    emulator = fit_emulator(x[:100], y[:100], rng)
    plane = np.linalg.lstsq(np.insert(x[:100], 0, 1, axis=1), y[:100])[0]
    error, covered = scores(emulator, x[100:], y[100:])
    assert error < np.std(x[100:] @ plane[1:] - y[100:]) / np.std(y[100:])
    assert covered > 0.88
