"""Simulation results, and what a simulator is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray, TextArray

OK = "ok"
NOT_FINITE = "not_finite"
TIMED_OUT = "timed_out_after_"
SCATTER = "_scatter"
"""Ends the name of an output that says how far a further replicate would lie from the mean of that name."""


def timed_out(limit_s: float | None) -> str:
    """Return the status of a run that met a time limit. It names the limit, since another may differ."""
    return f"{TIMED_OUT}{limit_s:.10g}s" if limit_s else TIMED_OUT


@dataclass(frozen=True)
class Trace:
    """One variable over time for each run: `time_ms` is (n_times,), `values` is (n_runs, n_times)."""

    time_ms: FloatArray
    values: FloatArray


@dataclass(frozen=True)
class Runs:
    """One row for each run, failed ones included.

    `points` is (n_runs, n_parameters) and `values` is (n_runs, n_outputs). `status` is `OK` where every
    requested output is finite, and otherwise names the failure; what could not be measured is NaN.
    `units` covers the parameters, outputs and traces whose unit is known.
    """

    parameters: tuple[str, ...]
    points: FloatArray
    outputs: tuple[str, ...]
    values: FloatArray
    status: TextArray
    units: Mapping[str, str] = field(default_factory=dict)
    traces: Mapping[str, Trace] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.status)

    def __getitem__(self, output: str) -> FloatArray:
        return self.values[:, self.outputs.index(output)]

    @property
    def ok(self) -> BoolArray:
        return np.asarray(self.status == OK, dtype=bool)

    def take(self, rows: IntArray | BoolArray | slice) -> Runs:
        """Return the given rows."""
        traces = {name: replace(trace, values=trace.values[rows]) for name, trace in self.traces.items()}
        return replace(
            self, points=self.points[rows], values=self.values[rows], status=self.status[rows], traces=traces
        )

    def select(self, outputs: Sequence[str]) -> Runs:
        """Return the named outputs, in that order."""
        columns = [self.outputs.index(name) for name in outputs]
        return replace(self, outputs=tuple(outputs), values=self.values[:, columns])


def concatenate(parts: Sequence[Runs]) -> Runs:
    """Join batches of the same parameters and outputs, in order."""
    first = parts[0]
    return replace(
        first,
        points=np.concatenate([part.points for part in parts]),
        values=np.concatenate([part.select(first.outputs).values for part in parts]),
        status=np.concatenate([part.status for part in parts]),
        traces={
            name: replace(trace, values=np.concatenate([part.traces[name].values for part in parts]))
            for name, trace in first.traces.items()
        },
    )


class Simulator(Protocol):
    """Turns a batch of points into runs. A row's result never depends on the other rows."""

    @property
    def parameters(self) -> tuple[str, ...]: ...

    @property
    def outputs(self) -> tuple[str, ...]: ...

    @property
    def units(self) -> Mapping[str, str]: ...

    @property
    def fingerprint(self) -> str:
        """A digest of all that decides a run's values, besides its point and the choice of outputs."""

    def run(self, points: FloatArray, *, spare: bool = False) -> Runs:
        """Simulate (n_runs, n_parameters) points.

        With `spare`, outputs that cost nothing more follow the requested ones, so that stored runs can serve
        a later study that observes them. They have no bearing on the status.
        """


def as_points(points: FloatArray, n_parameters: int) -> FloatArray:
    """Return what `Simulator.run` was given as floats, or refuse its shape."""
    points = np.asarray(points, dtype=float)
    if points.ndim != 2 or points.shape[1] != n_parameters:
        raise ValueError(f"Need points of shape (n_runs, {n_parameters}); got {points.shape}.")
    return points
