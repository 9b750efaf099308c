"""Figures of a sensitivity analysis. Each takes datasets with the variables of sensitivity.nc."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cardiuq.core.arrays import FloatArray
from cardiuq.report import drawing
from cardiuq.report.drawing import Scale
from cardiuq.report.trace_plot import active_times

MOST_ROWS = 16
MOST_CELLS = 30
COLOURS = (drawing.BLUE, drawing.VERMILION, drawing.GREEN, drawing.ORANGE, "#CC79A7", drawing.SKY, "black")


def leading(sizes: xr.DataArray, most: int) -> list[str]:
    """Return the `most` parameters that reach the largest size anywhere, in the study's order."""
    peak = np.nan_to_num(np.abs(sizes.transpose("parameter", ...).values)).reshape(
        sizes.sizes["parameter"], -1
    )
    return sizes["parameter"].values[np.sort(np.argsort(-peak.max(axis=1), kind="stable")[:most])].tolist()


def interval_bars(
    indices: xr.Dataset, titles: Sequence[str], measures: Mapping[str, str], axis: str
) -> Figure:
    """Draw a panel for each output, with a row for each parameter and a mark for each of `measures`."""
    colours = dict(zip(measures, COLOURS, strict=False))
    key = [Line2D([], [], color=colours[name], marker="o", label=text) for name, text in measures.items()]
    indices = indices.sel(parameter=leading(indices[list(measures)[-1]], MOST_ROWS))
    names = [drawing.wrapped(name, 1.0, lines=1) for name in indices["parameter"].values]
    columns, left = 2 if len(titles) in (1, 2, 4) else 3, drawing.text_width(names) + 0.2
    size = (drawing.WIDTH / columns, 0.8 + max(0.16 * len(names), 0.5))
    figure, panels = drawing.panels(len(titles), columns, size, left=left, top=0.35, key=key)
    for axes, title, output in zip(panels, titles, indices["output"].values, strict=True):
        one, ends = indices.sel(output=output), [0.0]
        for offset, name in zip(
            (np.arange(len(measures)) - (len(measures) - 1) / 2) * 0.34, measures, strict=True
        ):
            rows, (value, low, high) = (
                np.arange(len(names)) + offset,
                (one[name + end].values for end in ("", "_low", "_high")),
            )
            axes.hlines(rows, low, high, color=colours[name], linewidth=1)
            axes.plot(value, rows, "o", color=colours[name], markersize=2.8)
            ends += [*value, *low, *high]
        axes.axvline(0, color=drawing.GREY, linewidth=0.5)
        axes.set_yticks(range(len(names)), names)
        axes.set(ylim=(len(names) - 0.5, -0.5), title=drawing.wrapped(title, size[0] - left))
        Scale.around(ends).apply(axes, "x", 4, label=axis)
    return figure


def heat_map(values: xr.DataArray) -> Figure:
    """Draw shares from 0 to 1, with a row for each output and a column for each parameter."""
    values = values.sel(parameter=leading(values, MOST_CELLS)).transpose("output", "parameter")[
        : 2 * MOST_CELLS
    ]
    rows, columns = (
        [drawing.wrapped(name, 1.8, lines=1) for name in values[key].values] for key in values.dims
    )
    left, bottom = drawing.text_width(rows) + 0.2, drawing.text_width(columns) + 0.2
    cell = min((drawing.WIDTH - left - 0.1) / len(columns), 0.42)
    figure = Figure(figsize=(left + cell * len(columns) + 0.1, bottom + 0.2 * len(rows) + 0.1))
    axes = drawing.place(figure, left, bottom, cell * len(columns), 0.2 * len(rows))
    axes.pcolormesh(values.values, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    for (row, column), share in np.ndenumerate(values.values):
        if share >= 0.005 and cell > 0.17:
            colour = "white" if share > 0.55 else "black"
            axes.text(
                column + 0.5,
                row + 0.5,
                f"{100 * share:.0f}",
                ha="center",
                va="center",
                size=6.5,
                color=colour,
            )
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=90)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure


def main_effects(indices: xr.Dataset, titles: Sequence[str], shares: FloatArray) -> Figure:
    """`shares`, over parameter and level, are the prior's probabilities below each level."""
    names = leading(indices["first_order"], len(COLOURS))
    shown = indices.sel(parameter=names)
    shares = shares[[indices["parameter"].values.tolist().index(name) for name in names]]
    curves = np.array(
        [
            shown[f"main_effect{end}"].transpose("output", "parameter", "level").values
            for end in ("", "_low", "_high")
        ]
    ).swapaxes(0, 1)
    scales = [Scale.around(each) for each in curves]
    figure, panels, room = _line_panels(len(titles), scales, names)
    for axes, title, (middle, low, high), scale in zip(panels, titles, curves, scales, strict=True):
        for index in range(len(names)):
            _line(axes, 100 * shares[index], middle[index], [low[index], high[index]], COLOURS[index])
        axes.set_title(drawing.wrapped(title, room))
        Scale(0, 100).apply(axes, "x", label="Prior percentile")
        scale.apply(axes, "y", label="")
    return figure


def over_time(traces: Mapping[str, xr.Dataset]) -> Figure:
    """Draw a row for each trace: its mean and spread, then its first-order and total indices."""
    totals = xr.concat(
        [trace["total"].fillna(0).quantile(0.9, "time_ms") for trace in traces.values()], "trace"
    )
    names = leading(totals, len(COLOURS))
    spreads = [
        trace["mean"].values + np.outer([-1, 1], np.sqrt(trace["variance"].values))
        for trace in traces.values()
    ]
    scales = [scale for spread in spreads for scale in (Scale.around(spread), Scale(0, 1.02), Scale(0, 1.02))]
    figure, panels, room = _line_panels(len(scales), scales, names, columns=3)
    for row, ((title, trace), spread) in enumerate(zip(traces.items(), spreads, strict=True)):
        shown = active_times(np.vstack([trace["mean"].values, spread]))
        trace, time = trace.isel(time_ms=shown), trace["time_ms"].values[shown]
        _line(panels[3 * row], time, trace["mean"].values, spread[:, shown], drawing.GREY)
        for axes, measure in zip(panels[3 * row + 1 :], ("first_order", "total"), strict=False):
            for name, colour in zip(names, COLOURS, strict=False):
                one = trace.sel(parameter=name)
                _line(
                    axes,
                    time,
                    one[measure].values,
                    [one[measure + end].values for end in ("_low", "_high")],
                    colour,
                )
        for column, heading in enumerate((f"{title}, mean ± sd", "First-order index", "Total index")):
            axes = panels[3 * row + column]
            axes.set_title(drawing.wrapped(heading, room))
            Scale.around(time, margin=0.02).apply(axes, "x", label="Time (ms)")
            scales[3 * row + column].apply(
                axes, "y", label="" if column else trace["mean"].attrs["units"].replace("unknown", "")
            )
    return figure


def _line_panels(
    n: int, scales: Sequence[Scale], names: Sequence[str], columns: int | None = None
) -> tuple[Figure, list[Axes], float]:
    """Return panels under a key of the parameters' colours, and the width of a title."""
    key = [
        Line2D([], [], color=colour, label=drawing.wrapped(name, 2, lines=1))
        for name, colour in zip(names, COLOURS, strict=False)
    ]
    columns = columns or (2 if n in (1, 2, 4) else 3)
    size, left = (
        (drawing.WIDTH / columns, 2.5 if columns == 2 else 2.0),
        max(s.label_width() for s in scales) + 0.3,
    )
    return *drawing.panels(n, columns, size, left=left, top=0.35, key=key), size[0] - left


def _line(axes: Axes, x: FloatArray, y: FloatArray, ends: FloatArray | list[FloatArray], colour: str) -> None:
    axes.fill_between(x, ends[0], ends[1], color=(colour, 0.25), linewidth=0)
    axes.plot(x, y, color=colour)
