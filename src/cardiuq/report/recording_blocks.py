"""Fitted and predicted traces beside their recordings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Plot, Table
from cardiuq.report.drawing import Scale
from cardiuq.report.posterior_blocks import known
from cardiuq.report.wording import label

_MOST_PROTOCOLS, _MOST_LINES = 6, 20


def trace_figure(traces: Mapping[str, xr.Dataset], noun: str) -> Figure:
    """Draw a row for each protocol. With a recording, the first simulation's residuals go beside it."""
    shown = dict(list(traces.items())[:_MOST_PROTOCOLS])
    recorded = all("recorded" in each for each in shown.values())
    key = [Line2D([], [], color="silver", linewidth=2, label="Recorded")] * recorded
    key.append(Line2D([], [], color=drawing.BLUE, linewidth=2, label=noun))
    size = (drawing.WIDTH / 2, 1.9)
    figure, grid = drawing.panels(len(shown) * (1 + recorded), 2, size, left=0.75, bottom=0.45, key=key)
    for index, (title, each) in enumerate(shown.items()):
        time, simulated, unit = each["time_ms"].values, each["simulated"].values, each["simulated"].units
        row = grid[index * (1 + recorded) :][: 1 + recorded]
        row[0].set_title(drawing.wrapped(title, 2.6, 1), loc="left")
        row[0].plot(time, simulated[:_MOST_LINES].T, color=drawing.BLUE, linewidth=0.5, zorder=3)
        values = [simulated[:_MOST_LINES]]
        if recorded:
            values = [np.vstack([*values, each["recorded"].values]), each["recorded"].values - simulated[0]]
            row[0].plot(time, each["recorded"].values, color="silver", linewidth=0.4)
            row[1].plot(time, values[1], color=drawing.GREY, linewidth=0.3)
            row[1].axhline(0, color="black", linewidth=0.5)
        for axes, drawn, name in zip(row, values, ("Signal", "Residual"), strict=False):
            Scale.around(time, margin=0).apply(axes, "x", label="Time (ms)")
            Scale.around(drawn).apply(axes, "y", label=label(name, unit))
    return figure


def recording_blocks(
    name: str, groups: Mapping[str, xr.Dataset], prefix: str, figures: Mapping[str, Any], noun: str
) -> list[Block]:
    """`figures` are by protocol, and each one's group is called `prefix.protocol`."""
    if not figures:
        return []
    roles = {title: "fitted" if each["fitted"] else "predicted" for title, each in figures.items()}
    traces = {f"{title}, {role}": groups[f"{prefix}.{title}"] for title, role in roles.items()}
    rows = [
        [
            label(title, groups[f"{prefix}.{title}"]["simulated"].units),
            roles[title],
            f"{each['samples']:,}",
            *(known(each[key], 4) for key in ("rmse", "error", "worst_rmse")),
            known(each["spread"], 2),
        ]
        for title, each in figures.items()
    ]
    return [
        Plot(name, trace_figure(traces, noun), "The recordings, thinned, and the residuals of the best fit."),
        Table(
            "Root mean square errors. The relative one is over the recording's range. The spread is the sd "
            "among the fits that are drawn.",
            ["Protocol", "Use", "Samples", "Best fit's error", "Relative", "Worst fit's", "Spread"],
            rows,
        ),
    ]
