"""What an analysis returns."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.core.arrays import FloatArray
from cardiuq.core.space import ParameterSpace


@dataclass(frozen=True, eq=False)
class Analysis:
    """Datasets by name, and a `summary` that JSON can hold. Its `notes` are what a reader must be told."""

    groups: Mapping[str, xr.Dataset]
    summary: dict[str, Any]

    @classmethod
    def of(
        cls, groups: Mapping[str, xr.Dataset], summary: Mapping[str, Any], units: Mapping[str, str]
    ) -> Analysis:
        for dataset in groups.values():
            for name, variable in dataset.variables.items():
                if variable.dtype.kind in "fiu":
                    counts = name in dataset.dims or name == "lp"
                    variable.attrs.setdefault("units", units.get(str(name), "1" if counts else "unknown"))
        return cls(groups, _plain(summary))

    def tree(self) -> xr.DataTree:
        """Return the groups as ArviZ lays them out, with the summary in the root's attributes."""
        return xr.DataTree.from_dict(
            {"/": xr.Dataset(attrs={"summary": json.dumps(self.summary)}), **self.groups}
        )

    @property
    def posterior(self) -> xr.Dataset:
        return self.groups["posterior"]

    def draws(self, names: Sequence[str] | None = None) -> FloatArray:
        """Return the posterior with its chains end to end, (n_draws, n_names)."""
        return np.column_stack(
            [self.posterior[name].values.ravel() for name in names or self.posterior.data_vars]
        )


@dataclass(frozen=True, eq=False)
class Draws:
    """What a method found: `points` is (n_chains, n_draws, n_variables), in own units."""

    points: FloatArray
    summary: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    groups: dict[str, xr.Dataset] = field(default_factory=dict)
    by_variable: Mapping[str, FloatArray] = field(default_factory=dict)


def chains_dataset(names: Sequence[str], points: FloatArray) -> xr.Dataset:
    """`points` is (n_chains, n_draws, n_names)."""
    return xr.Dataset(
        {name: (("chain", "draw"), points[:, :, index]) for index, name in enumerate(names)},
        coords={"chain": np.arange(points.shape[0]), "draw": np.arange(points.shape[1])},
    )


def describe(values: FloatArray) -> dict[str, float]:
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
    sd = values.std(ddof=1) if values.size > 1 else np.nan
    return {"mean": values.mean(), "sd": sd, "q05": low, "median": median, "q95": high}


def describe_parameters(space: ParameterSpace, points: FloatArray) -> dict[str, dict[str, float]]:
    """`points` is (..., n_parameters)."""
    prior_sd = space.quantiles(np.outer((np.arange(4000) + 0.5) / 4000, np.ones(len(space)))).std(axis=0)
    return {name: describe(points[..., k]) | {"prior_sd": prior_sd[k]} for k, name in enumerate(space.names)}


def failure_notes(runs: int, failed: int) -> list[str]:
    if failed <= 0.01 * runs:
        return []
    return [f"{failed / runs:.0%} of the runs failed. Points that fail are taken to be impossible."]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
