"""Functions whose Sobol indices are known, for the sensitivity benchmarks.

Where there is no closed form, the indices come from a plain pick-and-freeze estimate on 2^17 Sobol points,
which uses nothing of cardiuq's but the priors. Its error is below 0.001.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import qmc

from cardiuq.core.priors import LogNormal, LogUniform, Normal, Uniform
from cardiuq.core.space import ParameterSpace


@dataclass
class Problem:
    function: Callable
    priors: list
    exact: tuple | None = None

    @cached_property
    def space(self):
        return ParameterSpace({f"x{index + 1}": prior for index, prior in enumerate(self.priors)})

    @cached_property
    def indices(self):
        """The first-order and the total indices, shape (2, n_inputs)."""
        if self.exact is not None:
            return np.array(self.exact)
        d = len(self.priors)
        a, b = map(self.space.from_unit, np.hsplit(qmc.Sobol(2 * d, rng=0).random_base2(17), 2))
        at_a, at_b = self.function(a), self.function(b)
        change = np.array([self.function(np.where(own, b, a)) for own in np.eye(d, dtype=bool)]) - at_a
        return np.mean([(at_b - at_b.mean()) * change, change**2 / 2], axis=2) / np.var([at_a, at_b])


def ishigami(a=7.0, b=0.1):
    main, pair = np.array([(1 + b * np.pi**4 / 5) ** 2 / 2, a**2 / 8, 0]), 8 * b**2 * np.pi**8 / 225
    return Problem(
        lambda x: np.sin(x[:, 0]) * (1 + b * x[:, 2] ** 4) + a * np.sin(x[:, 1]) ** 2,
        [Uniform(-np.pi, np.pi)] * 3,
        np.array([main, main + pair * np.array([1, 0, 1])]) / (main.sum() + pair),
    )


def g_function(a):
    a = np.array(a, dtype=float)
    own = 1 / (3 * (1 + a) ** 2)
    whole = np.prod(1 + own)
    return Problem(
        lambda x: np.prod((np.abs(4 * x - 2) + a) / (1 + a), axis=1),
        [Uniform(0, 1)] * len(a),
        np.array([own, own * whole / (1 + own)]) / (whole - 1),
    )


def _borehole(x):
    rw, r, tu, hu, tl, hl, length, kw = x.T
    return 2 * np.pi * tu * (hu - hl) / (np.log(r / rw) * (1 + tu / tl) + 2 * length * tu / (rw**2 * kw))


def _piston(x):
    mass, area, volume, spring, pressure, ambient, gas = x.T
    force = pressure * area + 19.62 * mass - spring * volume / area
    heat = pressure * volume * ambient / gas
    working = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * heat) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * heat / working**2))


def _uniform(low, high):
    return [Uniform(*bounds) for bounds in zip(low, high, strict=True)]


def _decay(d, rate):
    return rate ** np.arange(d)


_WELL = _uniform(
    [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855], [0.15, 5e4, 115600, 1110, 116, 820, 1680, 12045]
)

STANDARD = {
    "ishigami": ishigami(),
    "borehole": Problem(_borehole, _WELL),
    "g_function": g_function([0, 1, 4.5, 9, 99, 99, 99, 99]),
}
OTHERS = {
    "borehole_normal": Problem(_borehole, [Normal(0.1, 0.0161812), LogNormal(3698, 4891, low=1), *_WELL[2:]]),
    "g_function_6": g_function([0, 0.5, 3, 9, 99, 99]),
    "g_function_8": g_function(np.arange(8) / 2),
    "g_function_10": g_function([1, 2, 5, 10, 20, 50, 100, 500, 500, 500]),
    "piston": Problem(
        _piston, _uniform([30, 0.005, 0.002, 1e3, 9e4, 290, 340], [60, 0.02, 0.01, 5e3, 11e4, 296, 360])
    ),
    "friedman": Problem(
        lambda x: 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5],
        [Uniform(0, 1)] * 10,
    ),
    "hill": Problem(
        lambda x: x[:, 3] / (1 + (x[:, 0] / x[:, 1]) ** x[:, 2]),
        [LogUniform(0.1, 10), LogNormal(1, 0.8), Uniform(0.7, 3), Normal(1, 0.15)],
    ),
    "wave": Problem(lambda x: np.cos(3 * x @ _decay(12, 0.75)), [Uniform(0, 1)] * 12),
    "hinge": Problem(lambda x: np.maximum(x @ _decay(6, 0.7), 0), [Normal(0, 1)] * 6),
    "step": Problem(lambda x: x[:, 3] + (x[:, :3] @ [1, 0.7, 0.4] > 1.2), [Uniform(0, 1)] * 6),
}
