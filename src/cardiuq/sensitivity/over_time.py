"""Sobol indices of a trace, at each of its times."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.runs import Trace
from cardiuq.emulate.chaos import fit_expansion, folds
from cardiuq.emulate.components import Components
from cardiuq.emulate.emulator import FEWEST_RUNS
from cardiuq.gp.threads import one_thread
from cardiuq.sensitivity.analysis import Estimate
from cardiuq.sensitivity.direct import Indices, sampled_indices, width
from cardiuq.sensitivity.emulated import from_coefficients
from cardiuq.sensitivity.screen import MOST_UNEXPLAINED, Verdict, is_constant
from cardiuq.sensitivity.training import CHECKS, Training


@one_thread()
def indices_over_time(
    trace: Trace, points: FloatArray, training: Training | None, verdict: Verdict, rng: np.random.Generator
) -> xr.Dataset:
    """Return the indices from Saltelli's design or, with `training`, from a chaos of principal components."""
    d, whole = points.shape[1], np.isfinite(trace.values).all(axis=1)
    found = [Indices.undefined(d)] * len(trace.time_ms)
    if verdict.ok:
        found = [Indices.undefined(d, mean) for mean in trace.values[whole].mean(axis=0)]
        times = [t for t, column in enumerate(trace.values[whole].T) if not is_constant(column)]
        if training is None:
            each: Iterator[Indices] = (
                sampled_indices(trace.values[:, t].reshape(-1, width(d))) for t in times
            )
        else:
            each = _emulated(training, points, np.flatnonzero(whole), trace.values[whole][:, times], rng)
        for t, indices in zip(times, each, strict=False):
            found[t] = indices
    over = ("time_ms", "parameter")
    return xr.Dataset(
        Estimate.stacked([one.first for one in found]).clipped(0, 1).variables("first_order", over)
        | Estimate.stacked([one.total for one in found]).clipped(0, 1).variables("total", over)
        | {
            name: ("time_ms", [getattr(one, name) for one in found])
            for name in ("mean", "variance", "unexplained")
        },
        {"time_ms": ("time_ms", trace.time_ms, {"units": "ms"})},
        {"status": verdict.status, "reason": verdict.reason},
    )


def _emulated(
    training: Training, points: FloatArray, rows: IntArray, values: FloatArray, rng: np.random.Generator
) -> Iterator[Indices]:
    x, chaos = training.space.to_scaled(points[rows]), training.settings.chaos
    # Indices are shares, so a quiet stretch of the trace counts as much as a lively one.
    level, spread = values.mean(axis=0), values.std(axis=0)
    standard = (values - level) / spread
    components = Components.of(standard, most=30)
    scores = components.scores(standard)
    if chaos.quadrature:
        nodes = training.count - CHECKS
        expansions = training.quadrature.expansions(scores[:nodes], len(x) - nodes)
        x, standard = x[nodes:], standard[nodes:]
    else:
        fold, sparse = folds(len(x), rng), chaos.fit == "sparse"
        expansions = [
            fit_expansion(training.polynomials, x, score, fold, sparse=sparse, degree=chaos.degree)
            for score in scores.T
        ]
        typical = max(np.sum(rows < training.sizes[0]), FEWEST_RUNS)
        x, standard = x[:typical], standard[:typical]
    for evidence, centre, sd in zip(
        from_coefficients(expansions, components.patterns, x, standard), level, spread, strict=True
    ):
        one = evidence.indices()
        mean = centre + sd * one.mean
        if one.unexplained > MOST_UNEXPLAINED:
            yield Indices.undefined(x.shape[1], mean, one.unexplained)
        else:
            yield Indices(one.first, one.total, one.second, mean, sd**2 * one.variance, one.unexplained)
