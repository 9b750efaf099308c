"""How far one run of a random simulator lies from its mean, as a function of that mean."""

from typing import NamedTuple

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray


class Scatter(NamedTuple):
    """A standard deviation that is a straight line in the output. By default there is none."""

    offset: float = 0.0
    slope: float = 0.0

    @classmethod
    def of(cls, means: FloatArray, variances: FloatArray, inside: BoolArray, *, early: bool) -> Scatter:
        """Take the line's shape from every run, and its size from those inside the region.

        While the region is wide, the scatter also varies with the parameters, so a high size is taken.
        """
        if not variances[inside].any():
            return cls()
        line = cls(*np.linalg.lstsq(np.vander(means, 2, increasing=True), np.sqrt(variances))[0])
        fitted = np.maximum(line.variance(means[inside]), 0.1 * variances[inside].mean())
        ratios = variances[inside] / fitted
        size = np.sqrt(max(ratios.mean(), early * np.quantile(ratios, 0.9)))
        return cls(float(size * line.offset), float(size * line.slope))

    def variance(self, mean: FloatArray) -> FloatArray | float:
        return np.maximum(self.offset + self.slope * mean, 0) ** 2 if any(self) else 0.0
