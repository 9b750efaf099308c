"""Figures of draws: intervals beside observations, bands along an axis, histograms and chains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from cardiuq.core.arrays import FloatArray
from cardiuq.report import drawing
from cardiuq.report.drawing import Scale

COLOURS = (drawing.BLUE, drawing.VERMILION, drawing.GREEN, drawing.ORANGE, drawing.SKY, drawing.GREY)
MOST_PANELS = 24


def _grid(
    n: int, height: float, key: Sequence[Artist], left: float, columns: int = 3
) -> tuple[Figure, list[Axes]]:
    columns = 2 if n in (1, 2, 4) else columns
    size = (drawing.WIDTH * (0.7 if n == 1 else 1 / columns), height)
    return drawing.panels(n, columns, size, left=left, bottom=0.5, top=0.1, key=key)


@dataclass(frozen=True)
class Intervals:
    """One quantity. Each of `rows` is a centre, an interval's two ends, and perhaps a wider interval's."""

    rows: Mapping[str, Sequence[float]]
    observed: float | None = None


def interval_figure(panels: Mapping[str, Intervals], inner: str, outer: str = "") -> Figure:
    """Draw a panel for each quantity. With several rows to a panel, the key names them by colour."""
    shown = dict(list(panels.items())[:MOST_PANELS])
    names = list(dict.fromkeys(name for each in shown.values() for name in each.rows))
    colour = {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(names)}
    plain = "black" if len(names) > 1 else drawing.BLUE
    key = [Line2D([], [], color=colour[name], linewidth=3, label=name) for name in names if len(names) > 1]
    key += [
        Line2D([], [], color=plain, linewidth=width, label=text)
        for width, text in ((3, inner), (0.8, outer))
        if text
    ]
    if any(each.observed is not None for each in shown.values()):
        key.append(Line2D([], [], color="black", linestyle=":", label="Observed"))
    figure, grid = _grid(len(shown), 0.8 + 0.13 * len(names), key, 0.2)
    for axes, (title, each) in zip(grid, shown.items(), strict=True):
        rows = {name: np.array(row, dtype=float) for name, row in each.rows.items()}
        for name, row in rows.items():
            level = [-names.index(name)] * 2
            for ends, width in ((row[1:3], 3), (row[3:], 0.8)):
                axes.plot(
                    ends, level[: len(ends)], color=colour[name], linewidth=width, solid_capstyle="butt"
                )
            axes.plot(row[0], level[0], **drawing.PUBLISHED)
        if each.observed is not None:
            axes.axvline(each.observed, color="black", linestyle=":")
        axes.set(yticks=[], ylim=(0.3 - len(names), 0.7))
        axes.spines["left"].set_visible(False)
        Scale.around(np.hstack([*rows.values(), np.array(each.observed, dtype=float)])).apply(
            axes, "x", label=title
        )
    return figure


def error_figure(names: Sequence[str], errors: FloatArray) -> Figure:
    """`errors` is (3, n_outputs): the centre and the interval of fitted minus observed, in sd."""
    key: list[Artist] = [
        Line2D([], [], color=drawing.BLUE, marker="o", label="Fitted, with its 90% interval"),
        Patch(color=drawing.PALE, label="Within 2 sd of the observation"),
    ]
    labels = [drawing.wrapped(name, 1.3, 1) for name in names] if len(names) <= 40 else []
    turned = drawing.text_width(labels) * len(labels) > 5.5
    bottom = drawing.text_width(labels) + 0.2 if turned else 0.45
    figure, (axes,) = drawing.panels(
        1, 1, (drawing.WIDTH, 1.7 + bottom), left=0.7, bottom=bottom, top=0.1, key=key
    )
    at = np.arange(1, len(names) + 1)
    axes.axhspan(-2, 2, color=drawing.PALE, linewidth=0)
    axes.axhline(0, color="black", linewidth=0.5)
    axes.vlines(at, errors[1], errors[2], color=drawing.BLUE)
    axes.plot(at, errors[0], "o", color=drawing.BLUE, markersize=4 if labels else 1.5)
    Scale(0.5, len(names) + 0.5).apply(axes, "x", label="" if labels else "Observation")
    if labels:
        axes.set_xticks(at, labels, rotation=90 * turned)
    Scale.around(np.append(errors, [-2.5, 2.5])).apply(axes, "y", label="Fitted minus observed (sd)")
    return figure


@dataclass(frozen=True, eq=False)
class Bands:
    """Each of `bands` is x, a centre and two ends; `observed` is x and y. All are rows of one array."""

    across: str
    bands: Mapping[str, FloatArray]
    observed: FloatArray | None = None


def band_figure(panels: Mapping[str, Bands], *, joined: bool = True) -> Figure:
    """Unless they are `joined`, the first of a panel's bands is drawn as separate intervals."""
    shown = dict(list(panels.items())[:MOST_PANELS])
    colour = dict(
        zip(dict.fromkeys(name for each in shown.values() for name in each.bands), COLOURS, strict=False)
    )
    fill: dict[str, Any] = drawing.DOTS | {"color": "black", "markersize": 3}
    key = [Line2D([], [], color=each, linewidth=2, label=name) for name, each in colour.items()]
    key += [Line2D([], [], label="Observed", **fill)] * any(
        each.observed is not None for each in shown.values()
    )
    arrays = [
        [*each.bands.values(), *([] if each.observed is None else [each.observed])] for each in shown.values()
    ]
    scales = [Scale.around(np.hstack([array[1:].ravel() for array in each])) for each in arrays]
    figure, grid = _grid(len(shown), 2.3, key, max(scale.label_width() for scale in scales) + 0.5, columns=2)
    for axes, (title, each), scale, drawn in zip(grid, shown.items(), scales, arrays, strict=True):
        for index, (name, band) in enumerate(each.bands.items()):
            x, centre, low, high = band[:, np.argsort(band[0], kind="stable")]
            if joined or index:
                axes.fill_between(x, low, high, color=colour[name], alpha=0.25, linewidth=0)
                axes.plot(x, centre, color=colour[name])
            else:
                axes.vlines(x, low, high, color=colour[name], linewidth=0.8, zorder=3)
                axes.plot(x, centre, color=colour[name], zorder=3, **drawing.DOTS)
        if each.observed is not None:
            axes.plot(*each.observed, **fill)
        Scale.around(np.hstack([array[0] for array in drawn]), margin=0.03).apply(
            axes, "x", label=each.across
        )
        scale.apply(axes, "y", label=title)
    return figure


def population_figure(
    members: Mapping[str, FloatArray],
    cells: Mapping[str, FloatArray],
    ranges: Mapping[str, Sequence[float]],
    noun: str,
) -> Figure:
    """Draw each output's histogram among the members, with the cells' and any range. Values are finite."""
    key: list[Artist] = [Patch(color=drawing.SKY, label="Models")]
    key += [Line2D([], [], color="black", label=noun)] * bool(cells)
    key += [Line2D([], [], color=drawing.VERMILION, label="Range")] * bool(ranges)
    shown = dict(list(members.items())[:MOST_PANELS])
    figure, grid = _grid(len(shown), 1.7, key, 0.25)
    for axes, (title, values) in zip(grid, shown.items(), strict=True):
        scale = Scale.around(np.hstack([values, cells.get(title, ()), ranges.get(title, ())]))
        edges = np.linspace(scale.low, scale.high, 17)
        axes.stairs(np.histogram(values, edges, density=True)[0], edges, fill=True, color=drawing.SKY)
        if title in cells:
            axes.stairs(np.histogram(cells[title], edges, density=True)[0], edges, color="black")
        for end in ranges.get(title, ()):
            axes.axvline(end, color=drawing.VERMILION)
        axes.set(yticks=[])
        axes.spines["left"].set_visible(False)
        scale.apply(axes, "x", label=title)
    return figure


def chain_figure(chains: Mapping[str, FloatArray]) -> Figure:
    """Draw the first four of each variable's (n_chains, n_draws)."""
    scales = [Scale.around(values[:4]) for values in chains.values()]
    figure, grid = _grid(len(chains), 1.7, (), max(scale.label_width() for scale in scales) + 0.45)
    for axes, (title, values), scale in zip(grid, chains.items(), scales, strict=True):
        at = drawing.thinned(np.arange(values.shape[1], dtype=float)).astype(int)
        for chain, colour in zip(values[:4], COLOURS, strict=False):
            axes.plot(at, chain[at], color=colour, linewidth=0.4)
        Scale.around(at, margin=0).apply(axes, "x", 4, label="Draw")
        scale.apply(axes, "y", 4, label=title)
    return figure
