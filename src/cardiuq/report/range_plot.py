"""A row for each parameter: a sample of it against its prior. All rows share one Axes, for speed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon

from cardiuq.core.arrays import FloatArray
from cardiuq.core.priors import Prior
from cardiuq.report import drawing
from cardiuq.report.drawing import Scale
from cardiuq.report.wording import TIMES, label


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    unit: str
    prior: Prior
    values: FloatArray
    ranges: Sequence[tuple[float, float]]
    note: str
    published: float | None

    @cached_property
    def scale(self) -> Scale:
        return Scale.of_prior(self.prior, self.values)


def range_plot(rows: Sequence[Row], labels: tuple[str, str] = ("Kept", "95% of kept values")) -> Figure:
    """Neighbours with equal scales share the ticks below the last of them."""
    multiples = all(row.unit == TIMES for row in rows)
    names = [drawing.wrapped(row.name if multiples else label(row.name, row.unit), 1.8) for row in rows]
    key = [
        Line2D([], [], color="black", linewidth=0.6, label="Prior"),
        Patch(color=drawing.SKY, label=labels[0]),
        Line2D([], [], color=drawing.BLUE, linewidth=2.5, label=labels[1]),
    ]
    if any(row.published is not None for row in rows):
        key.append(Line2D([], [], label="Published model", **drawing.PUBLISHED))
    step = float(np.clip(3.6 / len(rows), 0.28, 1.0))
    ticked = [row.scale != following.scale for row, following in pairwise(rows)] + [True]
    floors = -np.cumsum([step + 0.2 * above for above in [False, *ticked[:-1]]])
    left, height = drawing.text_width(names) + 0.45, 0.45 - floors[-1]
    figure = Figure(figsize=(drawing.WIDTH, height + 0.3))
    axes = drawing.place(figure, left, 0, drawing.WIDTH - left - 1.5, height)
    axes.set(xlim=(0, 1), ylim=(-height, 0))
    axes.set_axis_off()
    drawing.add_key(figure, key, len(key))
    for row, name, floor, has_ticks in zip(rows, names, floors, ticked, strict=True):
        _draw(axes, row, floor, step - 0.08)
        axes.text(-0.025, floor + step / 2 - 0.04, name, ha="right", va="center", linespacing=1)
        axes.text(1.04, floor + step / 2 - 0.04, row.note, va="center", color=drawing.GREY)
        for value, text in zip(*row.scale.ticks(5), strict=True) if has_ticks else ():
            at = float(row.scale.position(value))
            axes.add_line(Line2D([at, at], [floor, floor - 0.05], color="black", lw=0.6, clip_on=False))
            axes.text(at, floor - 0.07, text, ha="center", va="top", size=7.5)
    axes.text(
        0.5,
        floors[-1] - 0.25,
        "Multiple of the published value" if multiples else "Value",
        ha="center",
        va="top",
    )
    return figure


def _draw(axes: Axes, row: Row, floor: float, height: float) -> None:
    edges = np.linspace(0, 1, 41)
    prior = np.diff(row.prior.cdf(row.scale.value(edges)))
    kept = np.histogram(np.clip(row.scale.position(row.values), 0, 1), edges)[0] / len(row.values)
    stretch = height / max(prior.max(), kept.max())
    outline = np.column_stack([edges.repeat(2), floor + stretch * np.pad(kept.repeat(2), 1)])
    axes.add_artist(Polygon(outline, facecolor=drawing.SKY, linewidth=0))
    middles = (edges[1:] + edges[:-1]) / 2
    axes.plot([0, *middles, 1], floor + stretch * np.pad(prior, 1, "edge"), color="black", linewidth=0.6)
    for ends in row.ranges:
        axes.plot(row.scale.position(ends), [floor, floor], color=drawing.BLUE, linewidth=2.5, clip_on=False)
    if row.published is not None and row.scale.low <= row.published <= row.scale.high:
        axes.plot(row.scale.position(row.published), floor, clip_on=False, **drawing.PUBLISHED)
