"""Further runs where emulators are least sure."""

import numpy as np
lazy from scipy.spatial import KDTree

from cardiuq.core.arrays import FloatArray, IntArray


def least_sure(candidates: FloatArray, variance: FloatArray, existing: FloatArray, n: int) -> IntArray:
    """Return the rows of `n` of the (m, n_inputs) candidates, chosen by their predictive `variance` (m,).

    A run would also teach the emulator about its surroundings. So each choice lowers the variance of the
    candidates that lie nearer to it than to any other run, in proportion to the square of the distance.
    """
    if n > len(candidates):
        raise ValueError(f"Cannot choose {n} of {len(candidates)} candidates.")
    gap = KDTree(existing).query(candidates)[0] ** 2
    rate = (variance + 1e-300) / np.maximum(gap, 1e-100)
    chosen = np.empty(n, dtype=np.int64)
    for index in range(n):
        chosen[index] = row = (rate * gap).argmax()
        np.minimum(gap, np.square(candidates - candidates[row]).sum(axis=1), out=gap)
        gap[row] = -1
    return chosen
