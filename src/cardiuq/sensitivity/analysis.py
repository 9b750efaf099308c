"""What the forward analyses return, and the steps that they share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import stdtrit

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError
from cardiuq.core.runs import NOT_FINITE, OK, Runs, Simulator, concatenate
from cardiuq.core.space import ParameterSpace
lazy from cardiuq.design.cube import FILLS

if TYPE_CHECKING:
    import xarray as xr

Function = Callable[[FloatArray], Mapping[str, ArrayLike] | ArrayLike]
"""Takes (n, n_parameters) points, and returns {output: (n,)}, (n,) or (n, n_outputs). NaN marks a failure."""

GROUPS = 16
"""A sample is made of this many independent parts, whose differences measure its error."""
Z = 1.959964
"""Half the width of a 95% interval, in standard deviations."""


@dataclass(frozen=True, eq=False)
class Analysis:
    """The main `dataset` and its `summary`; a dataset for each of the `traces`; any `emulators`.

    For propagation, `dataset` holds the samples and `statistics` describes them.
    """

    dataset: xr.Dataset
    summary: dict[str, Any]
    statistics: xr.Dataset | None = None
    emulators: xr.Dataset | None = None
    traces: Mapping[str, xr.Dataset] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Values with the ends of their 95% intervals."""

    value: FloatArray
    low: FloatArray
    high: FloatArray

    @classmethod
    def around(cls, value: FloatArray, reach: FloatArray | float) -> Estimate:
        return cls(value, value - reach, value + reach)

    @classmethod
    def undefined(cls, *shape: int) -> Estimate:
        return cls.around(np.full(shape, np.nan), 0)

    @classmethod
    def stacked(cls, parts: list[Estimate]) -> Estimate:
        return cls(*np.stack([[part.value, part.low, part.high] for part in parts], axis=1))

    def __getitem__(self, index: Any) -> Estimate:
        return Estimate(self.value[index], self.low[index], self.high[index])

    def clipped(self, low: float, high: float) -> Estimate:
        return Estimate(*np.clip([self.value, self.low, self.high], low, high))

    def variables(self, name: str, dimensions: tuple[str, ...], unit: str = "1") -> dict[str, Any]:
        parts = {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}
        return {key: (dimensions, values, {"units": unit}) for key, values in parts.items()}


def student(freedom: FloatArray | float) -> FloatArray:
    """Return `Z` for a standard deviation that was itself estimated, with these degrees of freedom."""
    return stdtrit(freedom, 0.975)


def group_sizes(n: int) -> list[int]:
    return [len(part) for part in np.array_split(np.arange(n), min(GROUPS, n))]


def grouped(design: str, n: int, dimensions: int, rng: np.random.Generator) -> FloatArray:
    """Return `n` points of the unit cube, as independent designs of the `group_sizes` end to end."""
    return np.vstack([FILLS[design](size, dimensions, rng) for size in group_sizes(n)])


def number(value: Any) -> float | None:
    """Return a value for JSON, which has no NaN."""
    return float(value) if np.isfinite(value) else None


def common_unit(runs: Runs, names: tuple[str, ...]) -> str:
    units = {runs.units.get(name, "unknown") for name in names}
    return units.pop() if len(units) == 1 else "mixed"


def simulate_rounds(
    simulator: Simulator | Function,
    space: ParameterSpace,
    rounds: int,
    design: Callable[[Runs | None], FloatArray],
) -> Runs:
    """Return the runs of every round, where `design` gives a round's points from the runs before it."""
    if not callable(simulator) and simulator.parameters != space.names:
        raise InputError(f"The simulator takes {simulator.parameters}. Give the priors in that order.")
    parts: list[Runs] = []
    for _ in range(rounds):
        points = design(concatenate(parts) if parts else None)
        parts.append(_call(simulator, space, points) if callable(simulator) else simulator.run(points))
    return concatenate(parts)


def _call(function: Function, space: ParameterSpace, points: FloatArray) -> Runs:
    result = function(points.copy())
    if isinstance(result, Mapping):
        outputs, values = tuple(result), np.column_stack(list(result.values())).astype(float)
    else:
        values = np.column_stack([np.asarray(result, dtype=float)])
        outputs = ("y",) if values.shape[1] == 1 else tuple(f"y{j + 1}" for j in range(values.shape[1]))
    if values.shape != (len(points), len(outputs)):
        raise InputError(
            f"The function must return one value of each output for each of {len(points)} points, not shape "
            f"{values.shape}."
        )
    status = np.where(np.isfinite(values).all(axis=1), OK, NOT_FINITE).astype(object)
    return Runs(space.names, points, outputs, values, status)
