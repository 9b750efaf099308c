"""Whether chains have converged (Vehtari et al. 2021), by ArviZ's own estimators."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from arviz_stats.base import array_stats

from cardiuq.core.arrays import FloatArray


class Diagnostics(NamedTuple):
    """Each is (n_variables,). A variable that never moved has an infinite R-hat."""

    rhat: FloatArray
    ess_bulk: FloatArray
    ess_tail: FloatArray

    @classmethod
    def of(cls, draws: FloatArray) -> Diagnostics:
        """`draws` is (n_chains, n_draws, n_variables)."""
        draws = np.moveaxis(draws, 2, 0)
        with np.errstate(all="ignore"):
            return cls(
                np.nan_to_num(array_stats.rhat(draws), nan=np.inf),
                np.nan_to_num(array_stats.ess(draws)),
                np.nan_to_num(array_stats.ess(draws, method="tail", prob=(0.05, 0.95))),
            )

    @property
    def ess(self) -> FloatArray:
        return np.minimum(self.ess_bulk, self.ess_tail)

    def shortfall(self, rhat: float, ess: float) -> float:
        """Return how many times longer the chains look like needing to be; at most 1 if they pass."""
        return float(max((self.rhat.max() - 1) / (rhat - 1), ess / max(self.ess.min(), 1)))

    def complaint(self, names: Sequence[str], rhat: float, ess: float, runs: int) -> str:
        worst, fewest = int(self.rhat.argmax()), int(self.ess.argmin())
        return (
            f"The chains did not converge in {runs:,} runs, so do not use these draws as the posterior. "
            f"R-hat is {self.rhat[worst]:.3f} for {names[worst]} (at most {rhat:g} passes), and the "
            f"effective sample size is {self.ess[fewest]:.0f} for {names[fewest]} (at least {ess:g} passes). "
            "Raise max_runs, or calibrate fewer parameters."
        )


def settled(draws: FloatArray) -> FloatArray:
    """Return (n_chains, n_draws, ...) without the first tenth of each chain."""
    return draws[:, draws.shape[1] // 10 :]


def grown(
    chains: dict[str, FloatArray], new: dict[str, list[FloatArray]], thin: int, most: int = 2000
) -> dict[str, FloatArray | int]:
    """Append new draws to the chains, halving those longer than `most`. `thin` is sweeps per draw."""
    joined = {
        name: np.concatenate([chains[name], np.stack(draws, axis=1)], axis=1) for name, draws in new.items()
    }
    stride = 2 if next(iter(joined.values())).shape[1] > most else 1
    return {**{name: draws[:, ::stride] for name, draws in joined.items()}, "thin": thin * stride}
