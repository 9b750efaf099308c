"""Measurements that a simulator's outputs are compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.runs import SCATTER, Runs


@dataclass(frozen=True, init=False, eq=False)
class Observations:
    """One measured `value` for each named output; every array has shape (n_outputs,).

    `sd` is the measurement's standard error. `discrepancy_sd` is how far the best simulator run may be
    expected to lie from reality. An error's `key` is `(output, field)`.
    """

    outputs: tuple[str, ...]
    value: FloatArray
    sd: FloatArray
    discrepancy_sd: FloatArray

    def __init__(
        self, outputs: Sequence[str], value: ArrayLike, sd: ArrayLike, discrepancy_sd: ArrayLike = 0.0
    ) -> None:
        object.__setattr__(self, "outputs", tuple(outputs))
        for field, given in (("value", value), ("sd", sd), ("discrepancy_sd", discrepancy_sd)):
            object.__setattr__(
                self, field, np.broadcast_to(np.array(given, dtype=float), len(outputs)).copy()
            )
        if not self.outputs:
            raise InputError("There are no observations. Give at least one output's `value` and `sd`.")
        for index, name in enumerate(self.outputs):
            if self.outputs.index(name) != index:
                raise InputError(f"{name!r} is observed twice. Keep one, or combine them.", key=(name,))
            _check(name, self.value[index], self.sd[index], self.discrepancy_sd[index])

    @classmethod
    def from_entries(cls, entries: Mapping[str, Mapping[str, float]]) -> Observations:
        """Build from {output: {"value": ..., "sd": ..., "discrepancy_sd": ...}}, as in a study file."""
        fields = ("value", "sd", "discrepancy_sd")
        return cls(list(entries), *([entry[field] for entry in entries.values()] for field in fields))

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def variance(self) -> FloatArray:
        """The variance of measurement and discrepancy together."""
        return self.sd**2 + self.discrepancy_sd**2

    def select(self, outputs: Sequence[str]) -> Observations:
        """Return the named observations, in that order."""
        rows = [self.outputs.index(name) for name in outputs]
        return Observations(outputs, self.value[rows], self.sd[rows], self.discrepancy_sd[rows])

    def simulated(self, runs: Runs) -> FloatArray:
        """Return the runs' values of the observed outputs, matched by name: (n_runs, n_outputs)."""
        for name in self.outputs:
            if name not in runs.outputs:
                hint = suggest(name, runs.outputs, f"It gives {', '.join(runs.outputs)}.")
                raise InputError(
                    f"{name!r} is observed, but the simulator has no such output. {hint}", key=(name,)
                )
        return runs.select(self.outputs).values

    def scatter(self, runs: Runs) -> FloatArray:
        """Return the variance that a random simulator adds to each of those values; else 0."""
        columns = (runs[name + SCATTER] if name + SCATTER in runs.outputs else 0 for name in self.outputs)
        return np.column_stack([np.broadcast_to(each, len(runs)) ** 2.0 for each in columns])


def _check(name: str, value: float, sd: float, discrepancy_sd: float) -> None:
    if not np.isfinite(value):
        raise InputError(
            f"The `value` of {name!r} must be a finite number, not {value:g}.", key=(name, "value")
        )
    if not 0 < sd < np.inf:
        raise InputError(
            f"The `sd` of {name!r} must be above 0, not {sd:g}. Give the measurement's standard error.",
            key=(name, "sd"),
        )
    if not 0 <= discrepancy_sd < np.inf:
        raise InputError(
            f"The `discrepancy_sd` of {name!r} must be 0 or more, not {discrepancy_sd:g}.",
            key=(name, "discrepancy_sd"),
        )
