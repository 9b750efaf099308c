"""A matrix of panels, one for each pair of parameters, drawn as images on a single Axes for speed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure

from cardiuq.core.arrays import BoolArray, FloatArray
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
    ticks: FloatArray
    tick_labels: Sequence[str]


def density_layer(density: FloatArray, label: str) -> Layer:
    values = np.where(density > 0, density, np.nan)
    pairs = values[np.triu_indices(len(values), 1)]
    high = float(np.nanmax(pairs))
    scale = Scale(min(float(np.nanquantile(pairs, 0.02)), high / 10), high, log=True)
    colours = ListedColormap(colormaps["viridis_r"](np.linspace(0, 1, 32)))
    return Layer(values, label, colours, LogNorm(scale.low, scale.high), *scale.ticks(4))


def implausibility_layer(lowest: FloatArray, threshold: float) -> Layer:
    """Blue is below the threshold and orange above it, in steps that reach the values found."""
    name, found = "Minimum implausibility", lowest[np.isfinite(lowest)]
    typical = np.quantile(found, 0.9) if len(found) else 0
    if len(found) and found.min() > threshold:
        scale = Scale.around([found.min(), typical], log=True, margin=0)
        colours = ListedColormap(colormaps["Oranges"](np.linspace(0.1, 1, 32)))
        return Layer(lowest, name, colours, LogNorm(scale.low, scale.high), *scale.ticks(4))
    ratio = max(typical / threshold, 3) ** (1 / 3)
    steps = [0, threshold / 3, 2 * threshold / 3, threshold]
    steps += [float(f"{threshold * ratio**power:.2g}") for power in (1, 2, 3)]
    colours = ListedColormap(_BLUES + _ORANGES)
    norm = BoundaryNorm(steps, colours.N, extend="max")
    return Layer(lowest, name, colours, norm, np.array(steps), [number(step) for step in steps])


def pair_plot(
    labels: Sequence[str],
    scales: Sequence[Scale],
    layers: Sequence[Layer],
    *,
    sample: FloatArray,
    mark: FloatArray | None,
) -> Figure:
    """Draw the first layer below the diagonal, any second above it, and `sample`'s histograms on it.

    `sample` is (n_draws, n_shown). `mark` is a point to show in every panel.
    """
    n, legend = len(labels), _Legend.of(labels, scales)
    left, bottom, side = (
        legend.name_room + legend.tick_width,
        legend.name_room + legend.tick_height,
        legend.side,
    )
    figure = Figure(figsize=(left + side + max(legend.tick_width / 2, 0.2), bottom + side + 0.65))
    axes = place(figure, left, bottom, side, side)

    n_bins = layers[0].values.shape[-1]
    gap = max(round(0.16 * n / side * n_bins), 1)  # In bins.
    pitch = 1 + gap / n_bins
    for index, layer in enumerate(layers):
        image, extent = _mosaic(layer, gap, below=index == 0), (0, n * pitch, 0, n * pitch)
        axes.imshow(image, origin="lower", extent=extent, interpolation="none", aspect="auto")
        width = side / len(layers)
        _colour_bar(place(figure, left + width * index + 0.15, bottom + side + 0.3, width - 0.3, 0.1), layer)
    axes.set(xlim=(0, (n - 1) * pitch + 1), ylim=(0, (n - 1) * pitch + 1))
    axes.set_axis_off()
    drawn = np.tri(n, dtype=bool) | (len(layers) > 1)
    _frames(axes, drawn, pitch)
    _histograms(axes, scales, sample, pitch)
    if mark is not None:
        _mark(axes, scales, mark, drawn, pitch)
    legend.write(axes, pitch)
    return figure


@dataclass(frozen=True)
class _Legend:
    """The names and ticks along the left and the bottom, as plain text, and the inches that they need."""

    names: Sequence[str]
    ticks: Sequence[tuple[FloatArray, Sequence[str]]]  # Positions from 0 to 1, and labels.
    side: float
    name_room: float
    tick_width: float
    tick_height: float
    names_turned: bool
    ticks_turned: bool

    @classmethod
    def of(cls, labels: Sequence[str], scales: Sequence[Scale]) -> Self:
        n = len(labels)
        most = 3 if n > 4 else 5
        ticks = [(scale.position(scale.ticks(most)[0]), scale.ticks(most)[1]) for scale in scales]
        tick_width = text_width([text for _, texts in ticks for text in texts]) + 0.15
        room = WIDTH - tick_width - max(tick_width / 2, 0.2)
        side = min(room - 2 * LINE - 0.08, 2.3 * n)
        names_turned = text_width(labels) > side / n - 0.05
        names = [wrapped(label, 1.3) for label in labels] if names_turned else labels
        name_room = (text_width(names) if names_turned else LINE) + 0.08
        side = min(room - name_room, 2.3 * n)
        middles = np.concatenate(
            [index * side / n + at * (side / n - 0.12) for index, (at, _) in enumerate(ticks)]
        )
        widths = np.array([text_width([text]) for _, texts in ticks for text in texts])
        ticks_turned = bool((np.diff(middles) < (widths[1:] + widths[:-1]) / 2 + 0.02).any()) or n > 6
        tick_height = tick_width if ticks_turned else 0.25
        return cls(names, ticks, side, name_room, tick_width, tick_height, names_turned, ticks_turned)

    def write(self, axes: Axes, pitch: float) -> None:
        inch, marks, turn = axes.get_xlim()[1] / self.side, [], 90 * self.names_turned
        for index, (name, ticks) in enumerate(zip(self.names, self.ticks, strict=True)):
            x, y = pitch * index, pitch * (len(self.names) - 1 - index)
            axes.text(
                x + 0.5, -self.tick_height * inch, name, ha="center", va="top", ma="right", rotation=turn
            )
            axes.text(-self.tick_width * inch, y + 0.5, name, ha="right", va="center", rotation=90 - turn)
            for at, text in zip(*ticks, strict=True):
                marks += [[(x + at, 0), (x + at, -0.035 * inch)], [(0, y + at), (-0.035 * inch, y + at)]]
                axes.text(
                    x + at, -0.06 * inch, text, ha="center", va="top", size=7, rotation=90 * self.ticks_turned
                )
                axes.text(-0.06 * inch, y + at, text, ha="right", va="center_baseline", size=7)
        axes.add_collection(
            LineCollection(marks, colors="black", linewidths=0.5, clip_on=False), autolim=False
        )


def _mosaic(layer: Layer, gap: int, *, below: bool) -> FloatArray:
    """Return one triangle's panels as an image, with the first parameter at the top left."""
    n, _, n_bins, _ = layer.values.shape
    values = np.ma.masked_invalid(layer.values)
    colours = layer.colours.with_extremes(bad=PALE)(layer.norm(values.ravel())).reshape(*values.shape, 4)
    colours[np.tri(n, dtype=bool).T if below else np.tri(n, dtype=bool)] = 0
    padded = np.pad(colours[::-1], [(0, 0), (0, 0), (0, gap), (0, gap), (0, 0)])
    image = padded.transpose(0, 2, 1, 3, 4).reshape(n * (n_bins + gap), -1, 4)
    return np.asarray(image.repeat(4, axis=0).repeat(4, axis=1))  # Some viewers blur large pixels.


def _frames(axes: Axes, drawn: BoolArray, pitch: float) -> None:
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0], [np.nan, np.nan]])
    corners = pitch * np.argwhere(drawn[::-1].T)
    axes.plot(*(corners[:, None] + square).reshape(-1, 2).T, color=GREY, linewidth=0.4, clip_on=False)


def _histograms(axes: Axes, scales: Sequence[Scale], sample: FloatArray, pitch: float) -> None:
    outlines = []
    for index, scale in enumerate(scales):
        counts, edges = np.histogram(scale.position(sample[:, index]), 20, (0, 1))
        heights = np.pad(0.85 * counts.repeat(2) / counts.max(initial=1), 1)
        corner = pitch * np.array([index, len(scales) - 1 - index])
        outlines.append(corner + np.column_stack([edges.repeat(2), heights]))
    axes.add_collection(PolyCollection(outlines, facecolors="#A9B4BE", linewidths=0), autolim=False)


def _mark(axes: Axes, scales: Sequence[Scale], mark: FloatArray, drawn: BoolArray, pitch: float) -> None:
    at = np.array([float(scale.position(value)) for scale, value in zip(scales, mark, strict=True)])
    at[(at < 0) | (at > 1)] = np.nan
    starts = pitch * np.arange(len(at))
    x, y = np.meshgrid(starts + at, starts[::-1] + at)
    apart = drawn & ~np.eye(len(at), dtype=bool)
    axes.plot(x[apart], y[apart], "o", color="white", mec="black", mew=0.6, ms=3 if len(at) > 5 else 5)
    lines = [[(x, y), (x, y + 1)] for x, y in zip(starts + at, starts[::-1], strict=True)]
    axes.add_collection(LineCollection(lines, colors="black", linewidths=0.8), autolim=False)


def _colour_bar(axes: Axes, layer: Layer) -> None:
    n = layer.colours.N
    axes.imshow(layer.colours(np.arange(n))[None], extent=(0, 1, 0, 1), aspect="auto", interpolation="none")
    stepped = isinstance(layer.norm, BoundaryNorm)
    positions = np.arange(n) / n if stepped else layer.norm(layer.ticks)
    axes.set_xticks(positions, layer.tick_labels, size=7)
    axes.set(yticks=[], xlim=(0, 1), title=layer.label)
    axes.spines[:].set_visible(False)
