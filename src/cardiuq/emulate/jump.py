"""An output that jumps, as an action potential's duration does when its dome no longer reaches the threshold.

A smooth emulator smears a jump, and then misjudges how the inputs interact. This one has a boundary, and an
ordinary emulator for each side of it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.emulate.boundary import Boundary

if TYPE_CHECKING:
    from cardiuq.emulate.emulator import Emulator


@dataclass(frozen=True, eq=False)
class Jump:
    """`beyond` marks those of the runs at `x` that belong to the second of the `sides`."""

    x: FloatArray
    beyond: BoolArray
    sides: tuple[Emulator, Emulator]

    @cached_property
    def boundary(self) -> Boundary:
        return Boundary.fit(self.x, self.beyond)

    def values(self, x: FloatArray) -> FloatArray:
        """Return each side's prediction, (2, n)."""
        return np.array([side.median(x) for side in self.sides])

    def variances(self, x: FloatArray) -> FloatArray:
        """Return the variance about each side's prediction, (2, n)."""
        return np.array(
            [each.latent_variance(x) * each.warp.stretch(each.median(x)) ** 2 for each in self.sides]
        )

    @cached_property
    def left_out(self) -> tuple[FloatArray, FloatArray]:
        """The `values` and `variances` at each run, as predicted without it."""
        values, variances = self.values(self.x), self.variances(self.x)
        for index, side in enumerate(self.sides):
            check, own = side.validation, self.beyond == index
            values[index, own], variances[index, own] = check.loo_mean, (check.widening * check.loo_sd) ** 2
        return values, variances

    def sharp(self, x: FloatArray, boundaries: FloatArray | None = None) -> FloatArray:
        """Return the predictions, (n, k), for each of (n_terms, k) `boundaries`, or for its own."""
        chosen = self.boundary.coefficients[:, None] if boundaries is None else boundaries
        beyond = self.boundary.levels(x, chosen) > 0
        values = np.zeros((2, len(x), 1))
        for row, side, needed in zip(
            values, self.sides, (~beyond.all(axis=1), beyond.any(axis=1)), strict=True
        ):
            row[needed, 0] = side.median(x[needed])
        return np.where(beyond, values[1], values[0])

    def mean(self, x: FloatArray) -> FloatArray:
        return mixture(self.boundary.chance(x), self.values(x), np.zeros((2, 1)))[0]

    def variance(self, x: FloatArray) -> FloatArray:
        return mixture(self.boundary.chance(x), self.values(x), self.variances(x))[1]

    variance_bound = variance


def mixture(chance: FloatArray, values: FloatArray, variances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and variance of a value that takes the second side with this `chance`."""
    weights = np.array([1 - chance, chance])
    mean = (weights * values).sum(axis=0)
    return mean, (weights * (variances + (values - mean) ** 2)).sum(axis=0)
