"""Runs and points as xarray datasets, with one variable for each parameter and output."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.runs import Runs, Trace
from cardiuq.store.netcdf import UNKNOWN_UNIT, labelled

TIME = "time_ms"


def points_to_dataset(
    names: Sequence[str], points: FloatArray, dimension: str, units: Mapping[str, str]
) -> xr.Dataset:
    return labelled(xr.Dataset(_variables(names, points, dimension, "parameter")), units)


def points_matrix(points: Any, names: Sequence[str]) -> FloatArray:
    """Return the named columns of a DataFrame, Dataset or mapping of arrays, shape (n_points, n_names)."""
    if not hasattr(points, "keys"):
        raise InputError(f"The points must be a DataFrame with the columns {', '.join(names)}.")
    columns = [_column(points, name) for name in names]
    lengths = {len(column) for column in columns} or {len(points)}
    if len(lengths) > 1 or 0 in lengths:
        raise InputError("The points need columns of one length, with at least one row.")
    return np.column_stack([np.empty((lengths.pop(), 0)), *columns])


def _column(points: Any, name: str) -> FloatArray:
    if name not in points:
        raise InputError(f"The points have no column {name!r}. {suggest(name, map(str, points), 'Add it.')}")
    try:
        column = np.atleast_1d(np.asarray(points[name], dtype=float))
    except (TypeError, ValueError) as error:
        raise InputError(f"The points' column {name!r} must hold numbers: {error}.") from None
    if column.ndim != 1:
        raise InputError(f"The points have more than one column {name!r}. Keep one.")
    if not np.isfinite(column).all():
        row = np.flatnonzero(~np.isfinite(column))[0]
        raise InputError(f"The points' column {name!r} holds {column[row]} at position {row}. Give a number.")
    return column


def runs_to_dataset(runs: Runs) -> xr.Dataset:
    """Traces share the dimension `time_ms` if they share their times; otherwise each has `<name>.time_ms`."""
    variables = _variables(runs.parameters, runs.points, "run", "parameter")
    variables |= _variables(runs.outputs, runs.values, "run", "output")
    variables["status"] = xr.Variable("run", runs.status)
    times = [trace.time_ms for trace in runs.traces.values()]
    shared = all(np.array_equal(time, times[0]) for time in times)
    for name, trace in runs.traces.items():
        dimension = TIME if shared else f"{name}.{TIME}"
        variables[name] = xr.Variable(("run", dimension), trace.values, {"role": "trace"})
        variables[dimension] = xr.Variable(dimension, trace.time_ms, {"units": "ms"})
    return labelled(xr.Dataset(variables), runs.units)


def runs_from_dataset(dataset: xr.Dataset) -> Runs:
    parameters, outputs, traces = (_with_role(dataset, role) for role in ("parameter", "output", "trace"))
    units = {name: dataset[name].attrs["units"] for name in (*parameters, *outputs, *traces)}

    def matrix(names: Sequence[str]) -> FloatArray:
        return np.column_stack(
            [np.empty((dataset.sizes["run"], 0)), *(dataset[name].values for name in names)]
        )

    return Runs(
        parameters,
        matrix(parameters),
        outputs,
        matrix(outputs),
        dataset["status"].values.astype(object),
        {name: unit for name, unit in units.items() if unit != UNKNOWN_UNIT},
        {name: Trace(dataset[dataset[name].dims[1]].values, dataset[name].values) for name in traces},
    )


def _variables(names: Sequence[str], matrix: FloatArray, dimension: str, role: str) -> dict[str, xr.Variable]:
    return {name: xr.Variable(dimension, matrix[:, i], {"role": role}) for i, name in enumerate(names)}


def _with_role(dataset: xr.Dataset, role: str) -> tuple[str, ...]:
    return tuple(
        str(name) for name, variable in dataset.data_vars.items() if variable.attrs.get("role") == role
    )
