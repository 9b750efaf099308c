"""Turning a Gaussian process's axes to follow its function.

A length scale for each input suits a function that bends along the inputs. Most simulators bend along
combinations of them, such as a ratio of two conductances. The principal axes of the fitted process's own
gradients are those combinations, as in an active subspace. Their mean is taken out, since the trend has it.
"""

from dataclasses import replace

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.gp.likelihood import for_runs, maximise_likelihood
from cardiuq.gp.model import spans
from cardiuq.gp.posterior import Posterior
from cardiuq.gp.threads import one_thread

_ROUNDS = 2
_STEP = 1e-3


def angles(n_inputs: int) -> int:
    """Return how many numbers it takes to fix the axes."""
    return n_inputs * (n_inputs - 1) // 2


@one_thread()
def turned(posterior: Posterior, tuning_runs: int) -> Posterior:
    """Return the process on turned axes, with length scales from its first `tuning_runs` runs.

    It is returned unchanged unless the log likelihood gains more than the number of angles (Akaike's rule).
    """
    x, y, kernel = posterior.x, posterior.y, posterior.hyperparameters.kernel
    cost = angles(x.shape[1])
    if not 0 < 2 * cost < len(x):
        return posterior
    best = latest = posterior
    for _ in range(_ROUNDS):
        axes = _bending_axes(latest)
        found = maximise_likelihood(x[:tuning_runs] @ axes, y[:tuning_runs], kernel=kernel)
        latest = Posterior(x, y, replace(for_runs(found, len(x)), axes=axes))
        if latest.log_likelihood <= best.log_likelihood:
            break
        best = latest
    return best if best.log_likelihood > posterior.log_likelihood + cost else posterior


def _bending_axes(posterior: Posterior) -> FloatArray:
    x, width = posterior.x, spans(posterior.x)
    slopes = [posterior.mean(x + step) - posterior.mean(x - step) for step in np.diag(_STEP * width)]
    return np.linalg.eigh(np.cov(slopes))[1] / width[:, None]
