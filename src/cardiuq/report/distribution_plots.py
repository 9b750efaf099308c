"""Figures of propagated outputs: histograms, response to a drug, and an emulator of one input."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from cardiuq.core.arrays import FloatArray
from cardiuq.report import drawing
from cardiuq.report.drawing import Scale
from cardiuq.report.trace_plot import BAND_COLOUR


def histograms(values: Mapping[str, FloatArray]) -> Figure:
    """Draw each output's finite values, under its label."""
    key = [
        Line2D([], [], color=drawing.BLUE, linewidth=2.5, label="Middle 95%"),
        Line2D([], [], label="Median", **drawing.PUBLISHED),
    ]
    columns = 2 if len(values) in (1, 2, 4) else 3
    size = (drawing.WIDTH / columns, 1.8 if columns == 2 else 1.45)
    figure, panels = drawing.panels(len(values), columns, size, left=0.25, bottom=0.6, top=0.1, key=key)
    for axes, (title, sample) in zip(panels, values.items(), strict=True):
        least, low, median, high, most = np.quantile(sample, [0.001, 0.025, 0.5, 0.975, 0.999])
        scale = Scale.around([least, most])
        bins = int(np.clip(np.sqrt(len(sample)), 8, 50))
        ends = Scale.around([least, most], margin=0)
        counts, edges = np.histogram(sample, bins, range=(ends.low, ends.high))
        axes.stairs(counts, edges, fill=True, color=drawing.SKY)
        axes.plot([low, high], [0, 0], color=drawing.BLUE, linewidth=2.5, clip_on=False, zorder=3)
        axes.plot(median, 0, clip_on=False, zorder=4, **drawing.PUBLISHED)
        axes.set(yticks=[], ylim=(0, 1.05 * counts.max()))
        axes.spines["left"].set_visible(False)
        scale.apply(axes, "x", label=title)
    return figure


def dose_response(curves: Mapping[str, Mapping[float, FloatArray]]) -> Figure:
    """Draw each output's finite values against concentration, as a median within two bands."""
    key = [
        Line2D([], [], color=drawing.BLUE, marker="o", label="Median"),
        Patch(facecolor=(drawing.SKY, 0.64), label="Middle 50%"),
        Patch(facecolor=BAND_COLOUR, label="Middle 95%"),
    ]
    levels = [0.025, 0.25, 0.5, 0.75, 0.975]
    quantiles = [
        np.transpose([np.quantile(each, levels) for each in curve.values()]) for curve in curves.values()
    ]
    scales = [Scale.around(each) for each in quantiles]
    size = (4.8, 3.0) if len(curves) == 1 else (drawing.WIDTH / 2, 2.5)
    left = max(scale.label_width() for scale in scales) + 0.5
    figure, panels = drawing.panels(len(curves), 2, size, left=left, top=0.1, key=key)
    for axes, (title, curve), rows, scale in zip(panels, curves.items(), quantiles, scales, strict=True):
        doses = np.array(list(curve))
        for band in (rows[[0, 4]], rows[[1, 3]]):
            axes.fill_between(doses, *band, color=BAND_COLOUR, linewidth=0)
        axes.plot(doses, rows[2], color=drawing.BLUE, marker="o")
        Scale.around(doses, log=doses[0] > 0 and doses[-1] > 5 * doses[0]).apply(
            axes, "x", 7, label="Concentration (in the IC50s' unit)"
        )
        scale.apply(axes, "y", label=title)
    return figure


@dataclass(frozen=True, eq=False)
class Emulated:
    """One output of one input: the emulator on a grid, the runs, and the propagated samples."""

    mean: FloatArray
    sd: FloatArray
    runs: FloatArray
    samples: FloatArray


def emulator_curves(
    title: str, grid: FloatArray, points: FloatArray, inputs: FloatArray, outputs: Mapping[str, Emulated]
) -> Figure:
    """Draw each emulator, with the distribution of `inputs` along one axis and its result along the other."""
    key = [
        Line2D([], [], label="Runs", **drawing.PUBLISHED),
        Line2D([], [], color=drawing.BLUE, label="Emulator"),
        Patch(facecolor=BAND_COLOUR, label="± 2 sd"),
        Patch(label="Input and output", **drawing.BAND),
    ]
    across = Scale.around(grid, margin=0)
    scales = [Scale.around([each.mean - 2 * each.sd, each.mean + 2 * each.sd]) for each in outputs.values()]
    size = (5.2, 3.6) if len(outputs) == 1 else (drawing.WIDTH / 2, 2.7)
    left = max(scale.label_width() for scale in scales) + 0.5
    figure, panels = drawing.panels(len(outputs), 2, size, left=left, top=0.1, key=key)
    for axes, (name, each), up in zip(panels, outputs.items(), scales, strict=True):
        axes.fill_between(
            grid, each.mean - 2 * each.sd, each.mean + 2 * each.sd, color=BAND_COLOUR, linewidth=0
        )
        axes.plot(grid, each.mean, color=drawing.BLUE)
        axes.plot(points, each.runs, zorder=3, **drawing.PUBLISHED)
        for sample, along, other, way in (
            (inputs, across, up, "vertical"),
            (each.samples, up, across, "horizontal"),
        ):
            counts, edges = np.histogram(sample, 60, range=(along.low, along.high))
            heights = other.value(0.18 * counts / counts.max(initial=1))
            axes.stairs(heights, edges, baseline=other.low, fill=True, orientation=way, **drawing.BAND)  # type: ignore[arg-type]
        across.apply(axes, "x", label=title)
        up.apply(axes, "y", label=name)
    return figure
