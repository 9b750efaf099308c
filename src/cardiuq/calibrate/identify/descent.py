"""The nearest best fit, by Levenberg and Marquardt's method within the prior's bounds."""

import numpy as np

from cardiuq.calibrate.bayes.optimise import bounds
from cardiuq.calibrate.identify.data import Data
from cardiuq.core.arrays import FloatArray

_DAMPINGS = 10.0 ** np.arange(-2, 2)
_LONGEST_MOVE = 0.1


def descend(
    data: Data, x: FloatArray, step: float, *, held: int | None = None, most: int = 200
) -> tuple[FloatArray, float]:
    """Return where the climb from `x` ends, and its log likelihood. The coordinate `held` does not move."""
    (low, high), height, damping = bounds(data.space), float(data.log_likelihood(x[None])[0]), 1e-4
    for _ in range(most if np.isfinite(height) else 0):
        gradient, fisher = data.normal_equations(x, step)
        free = np.flatnonzero(
            ~(((x <= low) & (gradient < 0)) | ((x >= high) & (gradient > 0))) & (np.arange(len(x)) != held)
        )
        if not len(free) or not np.isfinite(fisher).all() or not gradient[free].any():
            break
        values, vectors = np.linalg.eigh(fisher[np.ix_(free, free)])
        along, values, gain = gradient[free] @ vectors, np.maximum(values, 0), 0.0
        while gain <= 0 and damping < 1e4:
            moves = (along / (values + values[-1] * damping * _DAMPINGS[:, None])) @ vectors.T
            moves /= np.maximum(np.abs(moves).max(axis=1, keepdims=True) / _LONGEST_MOVE, 1)
            tried = np.tile(x, (len(moves), 1))
            tried[:, free] = np.clip(x[free] + moves, low[free], high[free])
            best = (heights := data.log_likelihood(tried)).argmax()
            gain = heights[best] - height
            damping = max(damping * (_DAMPINGS[best] if gain > 0 else 1e4), 1e-14)
        if gain <= 0:
            break
        x, height = tried[best], float(heights[best])
        if gain < 1e-3 and best:
            break
    return x, height
