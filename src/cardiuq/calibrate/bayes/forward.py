"""What turns points into something to compare: a simulator, a function, or a ready log likelihood."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.runs import NOT_FINITE, OK, Runs, Simulator
from cardiuq.core.space import ParameterSpace

Function = Callable[[FloatArray], Mapping[str, ArrayLike] | ArrayLike]


@dataclass(frozen=True)
class LogLikelihood:
    """A function from (n, n_parameters) points to their (n,) log likelihoods. NaN marks a failed run."""

    function: Callable[[FloatArray], ArrayLike]

    def __call__(self, points: FloatArray) -> FloatArray:
        values = np.asarray(self.function(points.copy()), dtype=float)
        if values.shape != (len(points),):
            raise InputError(
                f"The function must return one value for each of {len(points)} points, not shape "
                f"{values.shape}."
            )
        return values


class Misfit(LogLikelihood):
    """A loss to be made small. The posterior is the prior times exp(-power * loss), and has no evidence."""

    def __call__(self, points: FloatArray) -> FloatArray:
        return -super().__call__(points)


@dataclass(frozen=True)
class FunctionSimulator:
    """A function from (n, n_parameters) points to {output: (n,)} or (n, n_outputs); NaN is failure."""

    function: Function
    parameters: tuple[str, ...]
    outputs: tuple[str, ...]
    units: Mapping[str, str] = field(default_factory=dict)
    fingerprint: str = ""

    def run(self, points: FloatArray, *, spare: bool = False) -> Runs:
        result = self.function(points.copy())
        if isinstance(result, Mapping):
            if missing := [name for name in self.outputs if name not in result]:
                raise InputError(
                    f"The function must return the observed output {missing[0]!r}; it gave {list(result)}."
                )
            result = np.column_stack([result[name] for name in self.outputs])
        values = np.column_stack([np.asarray(result, dtype=float)])
        if values.shape != (len(points), len(self.outputs)):
            raise InputError(
                f"The function must return a row for each of {len(points)} points and a column for each of "
                f"{len(self.outputs)} observations, not shape {values.shape}."
            )
        status = np.full(len(points), OK, dtype=object)
        status[~np.isfinite(values).all(axis=1)] = NOT_FINITE
        return Runs(self.parameters, points, self.outputs, values, status, self.units)


def as_simulator(model: Simulator | Function, space: ParameterSpace, outputs: Sequence[str]) -> Simulator:
    """Return the model as a simulator that takes the space's parameters."""
    if not len(space):
        raise InputError("There is nothing to calibrate. Give at least one parameter a prior.")
    if callable(model):
        return FunctionSimulator(model, space.names, tuple(outputs))
    if model.parameters != space.names:
        raise InputError(f"The simulator takes {model.parameters}. Give the priors in that order.")
    return model


def values_of(runs: Runs, outputs: Sequence[str]) -> FloatArray:
    """Return the named outputs, (n_runs, n_outputs). A run that lacks one of them is NaN throughout.

    The status is no guide: it may concern an output that is only to be predicted.
    """
    column = {name: index for index, name in enumerate(runs.outputs)}
    for name in outputs:
        if name not in column:
            hint = suggest(name, runs.outputs, f"It gives {', '.join(runs.outputs[:30])}.")
            raise InputError(f"{name!r} is observed, but the simulator has no such output. {hint}")
    values = np.ascontiguousarray(runs.values[:, [column[name] for name in outputs]])
    values[~np.isfinite(values).all(axis=1)] = np.nan
    return values


class Forward(Protocol):
    def __call__(self, points: FloatArray) -> tuple[FloatArray, FloatArray | None]:
        """Return the outputs, (n, n_outputs) and NaN where a run fails, and their variance unless exact."""


@dataclass(frozen=True)
class Direct:
    """The simulator itself."""

    simulator: Simulator
    outputs: tuple[str, ...]

    def __call__(self, points: FloatArray) -> tuple[FloatArray, None]:
        return values_of(self.simulator.run(points), self.outputs), None
