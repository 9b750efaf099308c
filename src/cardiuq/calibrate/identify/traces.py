"""Simulated traces set against recordings: what a figure shows, and what the residuals say."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.calibrate.identify.data import OBSERVATIONS, Source
from cardiuq.core.arrays import FloatArray

_MOST_SHOWN, _MOST_POINTS = 4000, 50


def set_against(
    sources: Mapping[str, Source], points: FloatArray, fitted: Container[str]
) -> tuple[dict[str, xr.Dataset], dict[str, dict[str, Any]]]:
    """Return each protocol's traces, thinned, and its figures. The first point is the best."""
    groups, figures, points = {}, {}, points[:_MOST_POINTS]
    for name, source in sources.items():
        if name == OBSERVATIONS:
            continue
        tracer, recorded = source.tracer, source.recorded
        shown, unit = slice(None, None, -(-len(tracer.time_ms) // _MOST_SHOWN)), {"units": tracer.unit}
        simulated = np.array([tracer.signals(point[None])[0, shown] for point in points])
        groups[name] = xr.Dataset(
            {
                "recorded": ("time_ms", recorded.values[shown], unit),
                "simulated": (("fit", "time_ms"), simulated, unit),
            },
            {"time_ms": ("time_ms", tracer.time_ms[shown], {"units": "ms"})},
        )
        misfits = recorded.misfits(tracer.sums(points, recorded))
        white = recorded.whitened(tracer.signals(points[:1]))[0]
        figures[name] = {
            "fitted": name in fitted,
            "samples": len(white),
            "rmse": misfits["rmse"][0],
            "worst_rmse": misfits["rmse"].max(),
            "error": misfits["error"][0],
            "spread": np.sqrt(simulated.var(axis=0).mean()),
            "sd": recorded.sd,
            "residual_sd": np.sqrt(np.square(white).mean()),
            "inflation": _inflation(white),
        }
    return groups, figures


def _inflation(residuals: FloatArray) -> float:
    """Return how many times larger means over stretches of residuals are than independence allows."""
    length = int(np.sqrt(len(residuals)))
    means = residuals[: length * (len(residuals) // length)].reshape(-1, length).mean(axis=1)
    return float(np.sqrt(length * np.square(means).mean() / max(np.square(residuals).mean(), 1e-300)))


def residual_notes(figures: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Say where the fitted residuals contradict the noise that was assumed."""
    notes = []
    for name, each in figures.items():
        n = each["samples"]
        if each["fitted"] and each["inflation"] > 1.3 + 3 / n**0.25:
            notes.append(
                f"The residuals of {name} are correlated in time. The model misses something, or the noise "
                f"is filtered. Intervals are too narrow, probably by {each['inflation']:.0f} times or more."
            )
        if each["fitted"] and each["sd"] and each["residual_sd"] > each["sd"] * (1.2 + 3 / n**0.5):
            notes.append(
                f"The model does not fit {name}. Its residuals have an sd of {each['residual_sd']:.3g}, "
                f"against the {each['sd']:g} that was stated."
            )
    return notes
