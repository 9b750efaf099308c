"""An emulator of a costly simulator that leans on many runs of a cheap one.

The cheap level's prediction is a further input. The trend in that input is the autoregressive model of
Kennedy and O'Hagan (2000), and the process lets the relation bend (Perdikaris et al. 2017).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.emulate.emulator import Emulator
from cardiuq.emulate.process import fit_emulator
from cardiuq.emulate.validation import Validation


@dataclass(frozen=True, eq=False)
class TwoLevels:
    """`top` is validated on the costly runs, so its variance covers the errors of `cheap` too."""

    cheap: Emulator
    top: Emulator

    @property
    def validation(self) -> Validation:
        return self.top.validation

    def predict(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.top.predict(np.column_stack([x, self.cheap.median(x)]))

    def widened(self, factor: float, reason: str) -> TwoLevels:
        return replace(self, top=self.top.widened(factor, reason))


def fit_over(
    cheap: Emulator, x: FloatArray, y: FloatArray, rng: np.random.Generator, **options: Any
) -> TwoLevels:
    """Fit the costly runs over a Gaussian process of the cheap ones, with `fit_emulator`'s options."""
    guide, known = cheap.median(x), {row.tobytes(): index for index, row in enumerate(cheap.x)}
    # At its own runs the cheap emulator is exact, which it will not be where this one is used.
    if shared := [(at, known[row.tobytes()]) for at, row in enumerate(x) if row.tobytes() in known]:
        here, there = np.transpose(shared)
        guide[here] = cheap.warp.inverse(cheap.local_error.posterior.leave_one_out()[0][there])
    return TwoLevels(cheap, fit_emulator(np.column_stack([x, guide]), y, rng, **options))
