"""What several sections need from the results."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import Runs
from cardiuq.report.wording import TIMES
from cardiuq.store.results import Results


def matching_summary(results: Results) -> Mapping[str, Any]:
    return results.summary["history_matching"]


def unit_of(results: Results, name: str) -> str:
    """Return a parameter's or output's unit: the times sign for a multiplier, and "" if there is none."""
    if results.spec.settings["parameters"].get(name, {}).get("scales"):
        return TIMES
    return results.spec.units.get(name, "")


def draws(results: Results) -> FloatArray:
    """Return the draws from the final region, (n_draws, n_parameters). An empty region has none."""
    if results.nroy is None:
        return np.empty((0, len(results.space)))
    return np.column_stack([results.nroy[name].values for name in results.space.names])


def published_point(results: Results) -> FloatArray | None:
    """Return the point at which the model is as published. Only a cell model has one."""
    return np.array(results.spec.baseline) if results.spec.has_voltage else None


def bands(results: Results) -> dict[str, tuple[float, float]]:
    """Return each observed value, and the distance from it at which one output reaches the threshold."""
    observed = results.observations
    tolerance = results.matching.threshold * np.sqrt(observed.variance)
    return dict(
        zip(observed.outputs, zip(observed.value.tolist(), tolerance.tolist(), strict=True), strict=True)
    )


def runs_in_region(results: Results) -> Runs | None:
    """Return the audit's fresh runs inside the final region, unless that is empty."""
    if results.nroy is None:
        return None
    return results.audit_runs.take(results.audit["in_stratum"].values == 0)
