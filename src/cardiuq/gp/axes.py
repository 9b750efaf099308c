"""Turning a Gaussian process's axes to follow its function.

A length scale for each input suits a function that bends along the inputs. Most simulators bend along
combinations of them, such as a ratio of two conductances. The principal axes of the fitted process's own
gradients are those combinations, as in an active subspace. Their mean is taken out, since the trend has it.
"""

import math
import warnings
from dataclasses import replace

import numpy as np
lazy from sklearn.cross_decomposition import PLSRegression

from cardiuq.core.arrays import FloatArray
from cardiuq.gp.likelihood import for_runs, maximise_likelihood
from cardiuq.gp.model import Hyperparameters, spans
from cardiuq.gp.posterior import Posterior
from cardiuq.gp.threads import one_thread

_ROUNDS = 2
_STEP = 1e-3
_MANY_INPUTS, _RUNS_FOR_AN_INPUT, _DIRECTIONS = 16, 3, 3


def angles(model: Hyperparameters) -> int:
    """Return how many numbers were fitted to fix the axes. The trend pays for most of a reduction's."""
    n_inputs = len(model.length_scales)
    return 0 if model.axes is None else n_inputs if model.reduced_to else math.comb(n_inputs, 2)


@one_thread()
def reduced(posterior: Posterior) -> Posterior:
    """Return a process that bends only along a few directions of partial least squares (Bouhlel et al. 2016).

    It is returned unchanged unless there are too few runs to learn a length scale for each input.
    """
    x, y, width = posterior.x, posterior.y, spans(posterior.x)
    if x.shape[1] < _MANY_INPUTS or len(x) >= _RUNS_FOR_AN_INPUT * x.shape[1] or np.ptp(y) == 0:
        return posterior

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It stops early where fewer directions explain everything.
        directions = PLSRegression(_DIRECTIONS, scale=False).fit(x / width, y / y.std()).x_weights_
    axes = np.linalg.qr(directions, mode="complete")[0] / width[:, None]
    start = replace(
        posterior.hyperparameters,
        length_scales=spans(x @ axes),
        nugget=1e-2,
        axes=axes,
        reduced_to=_DIRECTIONS,
    )
    return Posterior(x, y, maximise_likelihood(x, y, kernel=start.kernel, start=start))


@one_thread()
def turned(posterior: Posterior, tuning_runs: int) -> Posterior:
    """Return the process on turned axes, with length scales from its first `tuning_runs` runs.

    It is returned unchanged unless the log likelihood gains more than the number of angles (Akaike's rule).
    """
    x, y, kernel = posterior.x, posterior.y, posterior.hyperparameters.kernel
    cost = math.comb(x.shape[1], 2)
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
