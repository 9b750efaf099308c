"""History-matching problems whose answers are known from mathematics or brute force."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cardiuq.calibrate.settings import HistoryMatchingSettings
from cardiuq.core.observations import Observations
from cardiuq.core.priors import LogNormal, LogUniform, Normal, Uniform
from cardiuq.core.space import ParameterSpace


@dataclass(frozen=True)
class Problem:
    """`function` maps (n, n_parameters) to a list of outputs.

    `enclose`, for a region too small to find by chance, returns points uniform over a set that is known to
    hold it, and that set's prior probability.
    """

    function: Callable
    space: ParameterSpace
    value: list
    sd: list
    runs_per_wave: int = HistoryMatchingSettings().runs_per_wave
    enclose: Callable | None = None

    @property
    def observations(self):
        return Observations([f"y{j}" for j in range(len(self.value))], self.value, self.sd)

    def __call__(self, x):
        return np.column_stack(self.function(x))

    def implausibility(self, x):
        return np.nan_to_num((np.abs(self(x) - self.value) / self.sd).max(axis=1), nan=np.inf)

    def truth(self, n=2_000_000):
        """Return the true volume, and draws from the core, where the implausibility is at most 2."""
        rng = np.random.default_rng(0)
        x, enclosed = self.enclose(n, rng) if self.enclose else (self.space.sample(n, rng), 1.0)
        scores = self.implausibility(x)
        return enclosed * np.mean(scores <= 3), x[scores <= 2][:5000]


def box(n, low=0.0, high=1.0):
    return ParameterSpace({f"x{k}": Uniform(low, high) for k in range(n)})


def ring(x):
    return [np.hypot(x[:, 0], x[:, 1])]


def two_parts(x):
    """Two wells of unequal width."""
    wide, narrow = (((x - centre) ** 2).sum(axis=1) for centre in ([0.25, 0.3, 0.3], [0.75, 0.7, 0.6]))
    return [
        np.exp(-wide / 0.08) + np.exp(-narrow / 0.04),
        x[:, 2] + 0.3 * np.sin(3 * x[:, 0]) - 0.5 * x[:, 1],
    ]


def two_cusps(x):
    """The observation is the least value, reached only at the tips of two cones."""
    return [
        np.minimum(np.linalg.norm(x[:, :3] - 0.25, axis=1), 1.5 * np.linalg.norm(x[:, :3] - 0.75, axis=1))
    ]


def failing_corner(x):
    """The corner takes about a third of what would otherwise match."""
    failed = (x[:, 0] > 0.6) & (x[:, 1] > 0.55)
    return [
        np.where(failed, np.nan, x[:, 0] + x[:, 1] ** 2 + 0.3 * np.sin(3 * x[:, 2])),
        x[:, 2] * np.exp(x[:, 3]),
    ]


def failing_slant(x):
    failed = x @ [1.0, -0.8, 0.6, 0.5, 0.0, 0.3] > 1.05
    return [np.where(failed, np.nan, np.exp(x[:, 0] - x[:, 4]) + x[:, 1] * x[:, 2])]


def fifteen_inputs(x):
    weights = 0.8 ** np.arange(15)
    return [
        np.exp(0.5 * (x - 0.5) @ weights),
        np.sin(2 * x[:, 3] + x[:, 7]) + x[:, 1] * x[:, 11] + 0.2 * x[:, 14],
        (x - 0.3) ** 2 @ weights[::-1],
    ]


def chain(x):
    """Output k is x_k plus a function of those before it, so the map keeps volumes."""
    return [x[:, 0]] + [x[:, k] + _link(x[:, k - 1], x[:, 0]) for k in range(1, x.shape[1])]


def _link(before, first):
    return 0.3 * np.sin(4 * before) + 0.4 * before * first


def tiny(n, volume, runs_per_wave):
    value, half_width = np.ravel(chain(np.linspace(0.35, 0.65, n)[None])), volume ** (1 / n) / 2

    def enclose(count, rng):
        x = value + rng.uniform(-half_width, half_width, (count, n))
        for k in range(1, n):
            x[:, k] -= _link(x[:, k - 1], x[:, 0])
        return x, volume

    return Problem(chain, box(n), list(value), [half_width / 3] * n, runs_per_wave, enclose)


def cliff(x):
    """The output jumps by hundreds of standard deviations across a plane that cuts the region."""
    return [x[:, 0] + np.sin(2 * x[:, 1]) + 20 * (x[:, 0] + x[:, 2] > 1.3), x[:, 1] - x[:, 2] ** 2]


def step(x):
    """A jump no larger than the output's own range, so that both sides hold part of the region."""
    return [x[:, 0] + x[:, 1] ** 2 + 0.2 * x[:, 3] + 0.7 * (x[:, 2] + 0.3 * x[:, 0] > 0.7)]


def decades(x):
    """Priors of very different sizes, and an output that spans six decades."""
    return [x[:, 0] * x[:, 1] * x[:, 2], x[:, 3] + np.log10(x[:, 0]) - 8]


def valleys(x):
    """Himmelblau's function, which has four separate minima."""
    return [(x[:, 0] ** 2 + x[:, 1] - 11) ** 2 + (x[:, 0] + x[:, 1] ** 2 - 7) ** 2]


def ishigami(x):
    return [np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2]


def sigmoid(x):
    """A steep switch along a curved surface."""
    return [np.tanh(25 * (x[:, 0] + x[:, 1] * x[:, 2] - 0.8)) + 0.5 * x[:, 3] + 0.1 * x[:, 4]]


def g_function(x):
    """Sobol's product, with a kink along every input."""
    inertness = np.array([0, 1, 4.5, 9, 99])
    return [np.prod((np.abs(4 * x - 2) + inertness) / (1 + inertness), axis=1)]


def banana(x):
    """Rosenbrock's curved valley, which is narrow beside its walls."""
    return [100 * (x[:, 1] - x[:, 0] ** 2) ** 2 + (1 - x[:, 0]) ** 2, x[:, 0] * x[:, 2] + np.exp(x[:, 3] / 2)]


def circuit(x):
    """The midpoint voltage of a push-pull amplifier."""
    rb1, rb2, rf, rc1, rc2, gain = ([50, 25, 0.5, 1.2, 0.25, 50] + x * [100, 45, 2.5, 1.3, 0.95, 250]).T
    load = gain * (rc2 + 9)
    return [((12 * rb2 / (rb1 + rb2) + 0.74) * load + 11.35 * rf + 0.74 * rf * load / rc1) / (load + rf)]


def bottleneck(x):
    """The slowest of three steps sets a rate, so the output has slanted kinks."""
    steps = [x[:, 0] + 0.5 * x[:, 1], 1.6 * x[:, 2] * np.sqrt(x[:, 3]), 1.2 - x[:, 4] * x[:, 0]]
    return [np.min(steps, axis=0), x[:, 5] ** 2 / (0.25 + x[:, 5] ** 2) * (1 - 0.6 * x[:, 6] * x[:, 1])]


def failing_ball(x):
    """Runs fail in a ball that lies across the region."""
    failed = np.linalg.norm(x[:, :3] - [0.5, 0.45, 0.6], axis=1) < 0.3
    return [np.where(failed, np.nan, x[:, 0] * (1 + x[:, 3]) + x[:, 1] ** 2)]


def ridges(x):
    """Every input matters, through two combinations."""
    first, second = ((x - 0.5) @ np.cos(rate * np.arange(x.shape[1])) for rate in (0.9, 2.3))
    return [np.sin(2 * first) + 0.2 * second, 1 / (1 + np.exp(-3 * second)) + 0.05 * first**2]


_MIXED = {"a": LogUniform(1e6, 1e10), "b": LogUniform(1e-10, 1e-8), "c": LogNormal(2, 1), "d": Normal(0, 1)}

PROBLEMS = {
    "ring": Problem(ring, box(2, -1, 1), [0.6], [0.01], 40),
    "two parts": Problem(two_parts, box(3), [0.9, 0.42], [0.04, 0.05], 60),
    "two cusps": Problem(two_cusps, box(4), [0.0], [0.03], 60),
    "failing corner": Problem(failing_corner, box(4), [1.35, 0.8], [0.04, 0.1], 80),
    "failing slant": Problem(failing_slant, box(6), [1.4], [0.04], 80),
    "15 inputs": Problem(fifteen_inputs, box(15), [1.1, 1.2, 0.5], [0.02, 0.03, 0.02], 150),
    "volume 1e-8": tiny(5, 1e-8, 60),
    "cliff": Problem(cliff, box(3), [1.4, 0.2], [0.03, 0.05], 60),
    "decades": Problem(decades, ParameterSpace(_MIXED), [0.1, 0.5], [0.005, 0.1], 60),
    "four valleys": Problem(valleys, box(2, -5, 5), [0.0], [1.0], 50),
    "ishigami": Problem(ishigami, box(3, -np.pi, np.pi), [9.0], [0.2], 80),
    "one input": Problem(lambda x: [np.sin(9 * x[:, 0]) + x[:, 0]], box(1), [0.7], [0.01], 15),
    "step": Problem(step, box(4), [1.2], [0.02], 80),
    "sigmoid": Problem(sigmoid, box(5), [0.9], [0.04]),
    "g-function": Problem(g_function, box(5), [1.6], [0.05]),
    "banana": Problem(banana, box(4, -2, 2), [0.0, 1.0], [4.0, 0.3]),
    "circuit": Problem(circuit, box(6), [5.0], [0.02]),
    "bottleneck": Problem(bottleneck, box(7), [0.6, 0.3], [0.02, 0.04]),
    "failing ball": Problem(failing_ball, box(4), [0.95], [0.04]),
    "ridges": Problem(ridges, box(14), [0.4, 0.75], [0.04, 0.02]),
}
