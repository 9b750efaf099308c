"""Panels of variables over time, each a line within any bands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from cardiuq.core.arrays import FloatArray
from cardiuq.report import drawing
from cardiuq.report.drawing import Scale

MOST_TRACES = 12
MOST_TIMES = 1500
BAND_COLOUR = (drawing.SKY, 0.4)


@dataclass(frozen=True, eq=False)
class Curves:
    """`line` is (n_times,), and each of `bands` is (2, n_times)."""

    time_ms: FloatArray
    line: FloatArray
    unit: str
    bands: Sequence[FloatArray] = ()


def active_times(curves: FloatArray) -> slice:
    """Return a few enough times of (n_curves, n_times), up to a little after the curves have settled."""
    known = np.nan_to_num(curves - curves[:, -1:])
    moving = np.flatnonzero((np.abs(known) > 0.02 * np.abs(known).max()).any(axis=0))
    end = min(int(1.25 * moving[-1]) + 2, curves.shape[1]) if len(moving) else curves.shape[1]
    return _until(end)


def _until(end: int) -> slice:
    return slice(0, max(end, 2), max(-(-end // MOST_TIMES), 1))


def trace_figure(traces: Mapping[str, Curves], key: Sequence[Artist] = ()) -> Figure:
    shown = dict(list(traces.items())[:MOST_TRACES])
    scales = [Scale.around(np.vstack([each.line, *each.bands])) for each in shown.values()]
    columns = 2 if len(shown) in (1, 2, 4) else 3
    size = (5.0, 2.8) if len(shown) == 1 else (drawing.WIDTH / columns, 2.3 if columns == 2 else 1.9)
    left = max(scale.label_width() for scale in scales) + 0.35
    figure, panels = drawing.panels(len(shown), columns, size, left=left, top=0.35, key=key)
    # One end for all, so that panels can be compared.
    end_ms = max(
        each.time_ms[active_times(np.vstack([each.line, *each.bands])).stop - 1] for each in shown.values()
    )
    for axes, (name, curves), scale in zip(panels, shown.items(), scales, strict=True):
        span = _until(int(np.searchsorted(curves.time_ms, end_ms, side="right")))
        time = curves.time_ms[span]
        for band in curves.bands:
            axes.fill_between(time, *band[:, span], color=BAND_COLOUR, linewidth=0)
        axes.plot(curves.time_ms[: span.stop], curves.line[: span.stop], color=drawing.BLUE)
        axes.set_title(drawing.wrapped(name, size[0] - left))
        Scale.around(time, margin=0.02).apply(axes, "x", label="Time (ms)")
        scale.apply(axes, "y", label="" if curves.unit == "1" else curves.unit)
    return figure
