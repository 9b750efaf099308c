"""A change of scale for outputs that span decades or have a few huge values."""

from dataclasses import dataclass

import numpy as np

from cardiuq.core.arrays import FloatArray


@dataclass(frozen=True)
class Warp:
    """asinh((y - centre) / scale): linear near `centre`, logarithmic far away. Scale 0 changes nothing."""

    centre: float = 0.0
    scale: float = 0.0

    def forward(self, y: FloatArray) -> FloatArray:
        return np.arcsinh((y - self.centre) / self.scale) if self.scale else y

    def inverse(self, warped: FloatArray) -> FloatArray:
        return self.centre + self.scale * np.sinh(np.clip(warped, -300, 300)) if self.scale else warped

    def stretch(self, y: FloatArray) -> FloatArray:
        """Return the change in `y` for each unit of its warped value."""
        return np.hypot(y - self.centre, self.scale) if self.scale else np.ones_like(y)

    def moments(self, mean: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and variance of `y` when its warped value is normal (Johnson's SU distribution)."""
        if not self.scale:
            return mean, variance
        with np.errstate(over="ignore"):
            spread = np.expm1(variance) * (np.exp(variance) * np.cosh(2 * mean) + 1) / 2
            return self.centre + self.scale * np.sinh(mean) * np.exp(variance / 2), self.scale**2 * spread


def candidate_warps(y: FloatArray, focus: float) -> list[Warp]:
    """Return a logarithm, if `y` keeps one sign, and a warp that compresses what lies far from `focus`."""
    warps = [Warp(focus, float(np.quantile(np.abs(y - focus), 0.25)))]
    if np.all(y > 0) or np.all(y < 0):
        warps.append(Warp(0.0, float(np.abs(y).min()) / 100))
    return [warp for warp in warps if warp.scale > 1e-100 * np.abs(y).max()]
