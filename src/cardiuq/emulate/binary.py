"""An emulator of an output that is yes or no, such as block or sustained re-entry."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.emulate.choice import fit_best
from cardiuq.emulate.emulator import Emulator, accuracy


def is_binary(y: FloatArray) -> bool:
    """Whether the values are 0 and 1, and both occur."""
    return np.array_equal(np.unique(y), [0, 1])


def unwarped(emulator: Emulator) -> float:
    """The merit that keeps an output on its own scale."""
    return -np.inf if emulator.warp.scale else accuracy(emulator)


@dataclass(frozen=True, eq=False)
class BinaryEmulator:
    """Gives the chance of a yes, from an emulator of the values 0 and 1.

    A logistic curve, fitted to that emulator's predictions of unseen runs, turns its mean into a probability
    (probabilistic least-squares classification; Rasmussen and Williams 2006, section 6.5).
    """

    emulator: Emulator

    @cached_property
    def _curve(self) -> FloatArray:
        check = self.emulator.validation
        yes, basis = check.simulated.sum(), np.column_stack([np.ones(len(check.simulated)), check.loo_mean])
        # Platt's targets stop short of 0 and 1, so that runs that separate cleanly give a finite slope.
        target = np.where(check.simulated, (yes + 1) / (yes + 2), 1 / (len(basis) - yes + 2))
        curve = np.zeros(2)
        for _ in range(200):
            chance = expit(basis @ curve)
            curvature = basis.T * (chance * (1 - chance) + 1e-3) @ basis + 1e-9 * np.eye(2)
            curve += np.linalg.solve(curvature, basis.T @ (target - chance))
        return curve

    def probability(self, x: FloatArray) -> FloatArray:
        return expit(self._curve[0] + self._curve[1] * self.emulator.posterior.mean(x))

    @property
    def left_out(self) -> FloatArray:
        """Each run's chance of a yes, as predicted without it."""
        return expit(self._curve[0] + self._curve[1] * self.emulator.validation.loo_mean)


def fit_binary(x: FloatArray, yes: BoolArray, rng: np.random.Generator, **options: Any) -> BinaryEmulator:
    """Fit (n,) answers at (n, n_inputs) points. The options are those of `fit_best`."""
    if not np.isin(yes, (0, 1)).all():
        raise ValueError("A yes/no emulator needs values of 0 or 1. Leave out the runs that failed.")
    emulator = fit_best(x, np.asarray(yes, dtype=float), rng, merit=unwarped, **options)
    if not len(emulator.validation.simulated):
        raise ValueError(emulator.validation.reason)
    return BinaryEmulator(emulator)
