"""A matrix of panels, one for each pair of parameters, drawn as images on a single Axes for speed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure

from cardiuq.core.arrays import FloatArray
from cardiuq.report.drawing import GREY, LINE, PALE, WIDTH, Scale, place, text_width, wrapped
from cardiuq.report.wording import number

_BLUES = ["#08519C", "#4292C6", "#9ECAE1"]
_ORANGES = ["#FEE6CE", "#FDAE6B", "#E6550D", "#8C2D04"]


@dataclass(frozen=True)
class Layer:
    """Values by [parameter a, parameter b, bin of a, bin of b], and their colour bar. NaN is left pale."""

    values: FloatArray
    label: str
    colours: Colormap
    norm: Normalize
    ticks: Sequence[float]


def density_layer(density: FloatArray, label: str) -> Layer:
    values = np.where(density > 0, density, np.nan)
    pairs = values[np.triu_indices(len(values), 1)]
    high = float(np.nanmax(pairs))
    scale = Scale(min(float(np.nanquantile(pairs, 0.02)), high / 10), high, log=True)
    colours = ListedColormap(colormaps["YlGnBu"](np.linspace(0.1, 1, 32)))
    return Layer(values, label, colours, LogNorm(scale.low, scale.high), scale.ticks(5)[0].tolist())


def implausibility_layer(lowest: FloatArray, threshold: float) -> Layer:
    """Blue is below the threshold and orange above it, in steps that reach the values found."""
    typical = np.quantile(lowest[np.isfinite(lowest)], 0.9) if np.isfinite(lowest).any() else 0
    ratio = max(typical / threshold, 3) ** (1 / 3)
    steps = [0, threshold / 3, 2 * threshold / 3, threshold]
    steps += [float(f"{threshold * ratio**power:.2g}") for power in (1, 2, 3)]
    colours = ListedColormap(_BLUES + _ORANGES)
    norm = BoundaryNorm(steps, colours.N, extend="max")
    return Layer(lowest, "Minimum implausibility", colours, norm, steps)


def pair_plot(
    labels: Sequence[str],
    scales: Sequence[Scale],
    layers: Sequence[Layer],
    *,
    sample: FloatArray,
    mark: FloatArray | None,
) -> Figure:
    """Draw the first layer below the diagonal and the last above it, with `sample`'s histograms on it.

    `sample` is (n_draws, n_shown) and may be empty. `mark` is a point to ring in every panel.
    """
    n = len(labels)
    side = min(WIDTH - 1.2, 2.3 * n)
    panel = side / n
    names = [wrapped(label, panel, lines=3) for label in labels]
    ticks = [scale.ticks(3 if panel < 1 else 5) for scale in scales]
    tick_room = text_width([text for _, texts in ticks for text in texts]) + 0.15
    name_room = LINE * max(name.count("\n") + 1 for name in names) + 0.08
    upright = tick_room - 0.1 > panel / max(len(values) for values, _ in ticks)
    left, bottom = name_room + tick_room, name_room + (tick_room if upright else 0.25)
    figure = Figure(figsize=(left + side + 0.2, bottom + side + 0.65))
    axes = place(figure, left, bottom, side, side)

    n_bins = layers[0].values.shape[-1]
    gap = max(round(0.16 / panel * n_bins), 1) if n > 2 else round(0.12 * n_bins)  # In bins.
    pitch = 1 + gap / n_bins
    for layer, below in ((layers[0], True), (layers[-1], False)):
        image = _mosaic(layer, gap, below=below)
        extent = (0, n * pitch, 0, n * pitch)
        axes.imshow(image, origin="lower", extent=extent, interpolation="none", aspect="auto")
    _frames(axes, n, pitch)
    _histograms(axes, scales, sample, pitch)
    if mark is not None:
        _rings(axes, scales, mark, pitch)
    _label(axes, names, scales, ticks, pitch, pad=(bottom - name_room, tick_room), upright=upright)
    width = side / len(layers)
    for index, layer in enumerate(layers):
        _colour_bar(place(figure, left + width * index + 0.1, bottom + side + 0.3, width - 0.3, 0.1), layer)
    return figure


def _mosaic(layer: Layer, gap: int, *, below: bool) -> FloatArray:
    """Return one triangle's panels as an image, with the first parameter at the top left."""
    n, _, n_bins, _ = layer.values.shape
    values = np.ma.masked_invalid(layer.values)
    colours = layer.colours.with_extremes(bad=PALE)(layer.norm(values.ravel())).reshape(*values.shape, 4)
    colours[np.tri(n, dtype=bool).T if below else np.tri(n, dtype=bool)] = 0
    padded = np.pad(colours[::-1], [(0, 0), (0, 0), (0, gap), (0, gap), (0, 0)])
    image = padded.transpose(0, 2, 1, 3, 4).reshape(n * (n_bins + gap), -1, 4)
    return np.asarray(image.repeat(4, axis=0).repeat(4, axis=1))  # Some viewers blur large pixels.


def _frames(axes: Axes, n: int, pitch: float) -> None:
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0], [np.nan, np.nan]])
    corners = pitch * np.indices((n, n)).reshape(2, -1).T
    axes.plot(*(corners[:, None] + square).reshape(-1, 2).T, color=GREY, linewidth=0.4, clip_on=False)
    axes.spines[:].set_visible(False)
    axes.set(xlim=(0, n * pitch - pitch + 1), ylim=(0, n * pitch - pitch + 1))


def _histograms(axes: Axes, scales: Sequence[Scale], sample: FloatArray, pitch: float) -> None:
    outlines = []
    for index, scale in enumerate(scales):
        counts, edges = np.histogram(scale.position(sample[:, index]), 20, (0, 1))
        heights = np.pad(0.85 * counts.repeat(2) / max(counts.max(), 1), 1)
        corner = pitch * np.array([index, len(scales) - 1 - index])
        outlines.append(corner + np.column_stack([edges.repeat(2), heights]))
    axes.add_collection(PolyCollection(outlines, facecolors="#A9B4BE", linewidths=0), autolim=False)


def _rings(axes: Axes, scales: Sequence[Scale], mark: FloatArray, pitch: float) -> None:
    at = np.array([float(scale.position(value)) for scale, value in zip(scales, mark, strict=True)])
    at[(at < 0) | (at > 1)] = np.nan
    starts = pitch * np.arange(len(at))
    x, y = np.meshgrid(starts + at, starts[::-1] + at)
    apart = ~np.eye(len(at), dtype=bool)
    axes.plot(x[apart], y[apart], "o", color="white", mec="black", mew=0.6, ms=3 if len(at) > 5 else 5)
    lines = [[(x, y), (x, y + 1)] for x, y in zip(starts + at, starts[::-1], strict=True)]
    axes.add_collection(LineCollection(lines, colors="black", linewidths=0.8), autolim=False)


def _label(
    axes: Axes,
    names: Sequence[str],
    scales: Sequence[Scale],
    ticks: Sequence[tuple[FloatArray, list[str]]],
    pitch: float,
    *,
    pad: tuple[float, float],
    upright: bool,
) -> None:
    """Write ticks and names along the bottom and the left, as plain text: Matplotlib's ticks are slow."""
    n = len(names)
    inch = axes.get_xlim()[1] / (axes.bbox.width / axes.figure.dpi)
    marks = []
    for index, (name, scale, (values, texts)) in enumerate(zip(names, scales, ticks, strict=True)):
        x, y = pitch * index, pitch * (n - 1 - index)
        axes.text(x + 0.5, -pad[0] * inch, name, ha="center", va="top")
        axes.text(-pad[1] * inch, y + 0.5, name, ha="right", va="center", ma="center", rotation=90)
        for at, text in zip(scale.position(values), texts, strict=True):
            marks += [[(x + at, 0), (x + at, -0.035 * inch)], [(0, y + at), (-0.035 * inch, y + at)]]
            axes.text(x + at, -0.06 * inch, text, ha="center", va="top", size=7, rotation=90 * upright)
            axes.text(-0.06 * inch, y + at, text, ha="right", va="center_baseline", size=7)
    axes.add_collection(LineCollection(marks, colors="black", linewidths=0.5, clip_on=False), autolim=False)
    axes.set_axis_off()


def _colour_bar(axes: Axes, layer: Layer) -> None:
    n = layer.colours.N
    axes.imshow(layer.colours(np.arange(n))[None], extent=(0, 1, 0, 1), aspect="auto", interpolation="none")
    stepped = isinstance(layer.norm, BoundaryNorm)
    positions = np.arange(n) / n if stepped else layer.norm(np.array(layer.ticks))
    axes.set_xticks(positions, [number(tick, 2) for tick in layer.ticks], size=7)
    axes.set(yticks=[], xlim=(0, 1), title=layer.label)
    axes.spines[:].set_visible(False)
