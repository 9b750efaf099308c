"""Profile likelihoods: one parameter is moved step by step, and the others are fitted again each time."""

import numpy as np

from cardiuq.calibrate.bayes.optimise import bounds
from cardiuq.calibrate.identify.data import Data
from cardiuq.calibrate.identify.descent import descend
from cardiuq.core.arrays import FloatArray
from cardiuq.core.space import ParameterSpace

DROP_95 = 1.9207
"""Half the 95% point of chi-squared with one degree of freedom."""
MOST_STEPS = 24


def reach(space: ParameterSpace, x: FloatArray) -> FloatArray:
    """Return the prior's ends, or where it has none, places well into its tails."""
    return np.clip(bounds(space), np.minimum(x, 0) - 0.5, np.maximum(x, 1) + 0.5)


def profile(data: Data, best: FloatArray, k: int, sd: float, step: float) -> FloatArray:
    """Return three rows, padded with NaN: the coordinate, the greatest log likelihood there, and about what
    that would be if no other parameter were held back by its prior's bound.

    Each side ends once it is well below the 95% level, at the prior's end, or where the model fails.
    """
    (low, high), top = bounds(data.space), float(data.log_likelihood(best[None])[0])
    found = np.full((3, 2 * MOST_STEPS + 1), np.nan)
    found[:, MOST_STEPS] = best[k], top, top
    for sign, end in zip((-1, 1), reach(data.space, best)[:, k], strict=True):
        x, heading, drop, length, count = best, np.eye(len(best))[k], 0.0, min(0.7 * sd, 0.02), 0
        for _ in range(2 * MOST_STEPS):
            if count == MOST_STEPS or drop > 1.5 * DROP_95 or sign * (end - x[k]) < 1e-9:
                break
            move = sign * min(length, abs(end - x[k]))
            guesses = np.clip(x + move * np.array([heading, np.eye(len(best))[k]]), low, high)
            new, height = descend(data, guesses[data.log_likelihood(guesses).argmax()], step, held=k, most=60)
            rise = np.sqrt(max(top - height, 0)) - np.sqrt(drop)
            if rise > 1.5 and length > 1e-6:
                length /= 3  # The valley was lost, or its wall is steep.
                continue
            count += 1
            found[:, MOST_STEPS + sign * count] = new[k], height, height + _forgone(data, new, k, step)
            heading, x, drop = (new - x) / move, new, max(top - height, 0)
            length = min(length * (2 if rise < 0.3 else 1), 0.15)
    return found


def _forgone(data: Data, x: FloatArray, k: int, step: float) -> float:
    (low, high), others = bounds(data.space), np.arange(len(x)) != k
    if not ((x <= low) | (x >= high))[others].any():
        return 0.0
    gradient, fisher = data.normal_equations(x, step)
    if not np.isfinite(gradient).all():
        return 0.0
    return float(
        gradient[others] @ np.linalg.pinv(fisher[np.ix_(others, others)], 1e-12) @ gradient[others] / 2
    )


def interval(found: FloatArray, top: float) -> FloatArray:
    """Return where a profile last falls through the 95% level on each side.

    An end is infinite if it does not, or does so only because of the bounds on other parameters.
    """
    at, depth, unbound = found[:, np.isfinite(found[1])]
    depth = np.sqrt(np.maximum(top - depth, 0))  # A parabola is straight in this.
    inside, ends = np.flatnonzero(depth < np.sqrt(DROP_95)), np.array([-np.inf, np.inf])
    for side, (inner, outer) in enumerate([(inside[0], inside[0] - 1), (inside[-1], inside[-1] + 1)]):
        if 0 <= outer < len(at) and top - unbound[-side] > DROP_95:
            ends[side] = np.interp(np.sqrt(DROP_95), depth[[inner, outer]], at[[inner, outer]])
    return ends
