"""The style, scales and layout that all figures share.

Margins are set here in inches, because Matplotlib's layout engines draw each figure several times over.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from cardiuq.core.arrays import FloatArray
from cardiuq.core.priors import Prior
from cardiuq.report.wording import digits_for, number

WIDTH = 7.2  # Inches: the two columns of a journal page.
LINE = 0.14  # The height of a line of text.
LETTER = 0.072  # The width of a digit, which is a little above that of the mean letter.

# From Okabe and Ito's palette for colour-blind readers.
BLUE, SKY, VERMILION, ORANGE, GREEN = "#0072B2", "#56B4E9", "#D55E00", "#E69F00", "#009E73"
GREY, PALE = "#767676", "#E6E6E6"

XY: Sequence[Literal["x", "y"]] = ("x", "y")
MOST_DOTS = 200
DOTS: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 2, "markeredgewidth": 0}
BAND: dict[str, Any] = {"facecolor": (ORANGE, 0.25), "edgecolor": VERMILION, "linewidth": 0.6}
PUBLISHED: dict[str, Any] = {"linestyle": "", "marker": "o", "color": "white", "mec": "black", "mew": 0.7}

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.parse_math": False,
    "axes.titlesize": 8.5,
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "axes.prop_cycle": cycler(color=[BLUE, VERMILION, GREEN, ORANGE, SKY, "#CC79A7", "black", GREY]),
    "lines.linewidth": 1.0,
    "lines.markersize": 4,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "cardiuq",
}


@dataclass(frozen=True)
class Scale:
    """The range of an axis, linear or logarithmic."""

    low: float
    high: float
    log: bool = False

    @classmethod
    def around(cls, values: ArrayLike, *, log: bool = False, margin: float = 0.05) -> Scale:
        """Return the scale that holds the finite `values`, with a margin at each end."""
        flat = np.asarray(values, dtype=float).ravel()
        flat = flat[np.isfinite(flat) & ((flat > 0) | (not log))]
        low, high = (float(flat.min()), float(flat.max())) if flat.size else (1.0, 1.0)
        if high - low <= 1e-10 * abs(high):
            low, high = low - (0.1 * abs(low) or 1), high + (0.1 * abs(high) or 1)
        low, high = cls(low, high, log).value([-margin, 1 + margin]).tolist()
        return cls(low, high, log)

    @classmethod
    def of_prior(cls, prior: Prior, values: ArrayLike = ()) -> Scale:
        """Return a prior's whole range, or with long tails its central 99.8%, stretched to hold `values`."""
        ends, inner = prior.quantile(np.array([0.0, 1.0])), prior.quantile(np.array([0.001, 0.999]))
        overshoot = np.abs(cls(inner[0], inner[1], prior.log).position(ends) - [0, 1])
        flat = np.append(np.where(overshoot < 0.15, ends, inner), values)
        return cls(float(flat.min()), float(flat.max()), prior.log)

    def position(self, values: ArrayLike) -> FloatArray:
        """Map values to 0 at the low end and 1 at the high end."""
        low, high = self._stretched([self.low, self.high])
        return (self._stretched(values) - low) / (high - low)

    def value(self, positions: ArrayLike) -> FloatArray:
        low, high = self._stretched([self.low, self.high])
        stretched = low + (high - low) * np.asarray(positions)
        return np.exp(stretched) if self.log else stretched

    def _stretched(self, values: ArrayLike) -> FloatArray:
        array = np.asarray(values, dtype=float)
        return np.log(np.maximum(array, np.finfo(float).tiny)) if self.log else array

    def ticks(self, most: int) -> tuple[FloatArray, list[str]]:
        """Return up to `most` round values, and their labels."""
        options = []
        if self.log and self.high > 3 * self.low:
            powers = np.arange(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            options += [np.outer(10.0**powers, steps).ravel() for steps in ([1, 2, 5], [1, 3])]
            options += [10.0 ** powers[powers % stride == 0] for stride in (1, 2, 3, 5, 10, 20, 50, 100)]
        if not self.log or self.high < 10 * self.low:
            locators = (
                MaxNLocator(n, steps=[1, 2, 2.5, 5, 10], min_n_ticks=1) for n in range(most + 2, 0, -1)
            )
            options += [np.asarray(locator.tick_values(self.low, self.high)) for locator in locators]
        inside = [values[np.abs(self.position(values) - 0.5) <= 0.5 + 1e-9] for values in options]
        fitting = (values for least in (3, 2) for values in inside if least <= len(values) <= most)
        values = next(fitting, min((values for values in inside if len(values) > 1), key=len)[[0, -1]])
        values = np.where(~np.array(self.log) & (np.abs(values) < 1e-9 * (self.high - self.low)), 0, values)
        digits = digits_for(np.abs(values).max(), np.diff(values).min() / 10)
        return values, [number(value, digits) for value in values]

    def apply(self, axes: Axes, axis: Literal["x", "y"], most: int = 5, *, label: str) -> None:
        """Give one axis this range, with up to `most` ticks that need no offset or multiplier beside them."""
        inches = (axes.bbox.width if axis == "x" else axes.bbox.height) / axes.figure.dpi
        while axis == "x" and most > 2 and (self.label_width(most) + 0.1) * len(self.ticks(most)[0]) > inches:
            most -= 1
        getattr(axes, f"set_{axis}label")(wrapped(label, inches + 0.2))
        if self.log:
            axes.set(**{f"{axis}scale": "log"})
            getattr(axes, f"{axis}axis").minorticks_off()
        getattr(axes, f"{axis}axis").set_ticks(*self.ticks(most))
        getattr(axes, f"set_{axis}lim")(self.low, self.high)

    def label_width(self, most: int = 5) -> float:
        """Return the width in inches of the longest tick label."""
        return LETTER * max(map(len, self.ticks(most)[1]))


def wrapped(text: str, inches: float, lines: int = 2) -> str:
    """Break text to a width. If it is still too long its middle goes, since names often differ at the end."""
    letters = max(int(inches / LETTER), 4)
    broken = [""]
    for word in re.findall(r"[^ _.]*[ _.]*", text):
        if broken[-1] and len((broken[-1] + word).rstrip()) > letters:
            broken.append("")
        broken[-1] += word
    broken = [line.rstrip() for line in broken if line]
    if len(broken) <= lines and all(len(line) <= letters for line in broken):
        return "\n".join(broken)
    room = letters * lines
    if len(text) > room:
        text = f"{text[: room // 2 - 1]}…{text[-(room - room // 2) :]}"
    return "\n".join(text[start : start + letters].strip() for start in range(0, len(text), letters))


def text_width(texts: Sequence[str]) -> float:
    """Return room, in inches, for the longest line of any of `texts`."""
    lines = (line for text in texts for line in text.splitlines())
    return LETTER * max((len(line) + 0.5 * sum(map(line.count, "MWm@%")) for line in lines), default=0)


def place(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Add axes at a place given in inches."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def panels(
    n: int,
    columns: int,
    size: tuple[float, float],
    *,
    left: float = 0.6,
    bottom: float = 0.45,
    top: float = 0.25,
    key: Sequence[Artist] = (),
) -> tuple[Figure, list[Axes]]:
    """Lay out `n` panels, each `size` inches with its margins, under a key of labelled artists."""
    columns = min(columns, n)
    rows = math.ceil(n / columns)
    width, height = size
    key_columns, key_height = key_layout(key, width * columns)
    figure = Figure(figsize=(width * columns, height * rows + key_height))
    axes = [
        place(
            figure,
            width * (index % columns) + left,
            height * (rows - 1 - index // columns) + bottom,
            width - left - 0.2,
            height - bottom - top,
        )
        for index in range(n)
    ]
    add_key(figure, key, key_columns)
    return figure, axes


def key_layout(key: Sequence[Artist], width: float) -> tuple[int, float]:
    """Return the number of columns and the height of a key that fits `width` inches."""
    labels = [str(entry.get_label()) for entry in key]
    for rows in range(1, len(labels) + 1):
        columns = [labels[start : start + rows] for start in range(0, len(labels), rows)]
        if sum(0.9 * text_width(column) + 0.45 for column in columns) < width or len(columns) == 1:
            return len(columns), 0.18 * rows + 0.1
    return 0, 0.0


def add_key(figure: Figure, key: Sequence[Artist], columns: int) -> None:
    if key:
        figure.legend(
            handles=list(key),
            loc="upper center",
            ncols=columns,
            borderaxespad=0.1,
            handlelength=1.5,
            handletextpad=0.5,
            columnspacing=1.5,
        )


def wave_colours(n_waves: int) -> FloatArray:
    """Return a colour for each wave, (n_waves, 4), darker as the waves go on."""
    return np.asarray(colormaps["viridis"](np.linspace(0.68, 0.12, n_waves) if n_waves > 1 else [0.35]))


def wave_key(n_waves: int) -> list[Line2D]:
    """Return a key to the waves' colours. With many waves it names only some, the last among them."""
    colours = wave_colours(n_waves)
    return [
        Line2D([], [], linestyle="", marker="o", color=tuple(colours[index]), label=f"Wave {index + 1}")
        for index in np.unique(np.linspace(0, n_waves - 1, 8).round().astype(int))
    ]


def thinned(values: np.ndarray, most: int = MOST_DOTS) -> np.ndarray:
    """Return up to `most` evenly spaced rows."""
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).astype(int)]


def jitter(n: int, width: float) -> FloatArray:
    """Return offsets that spread `n` dots evenly across a strip, by steps of the golden ratio."""
    return width * (np.arange(n) * 0.618034 % 1 - 0.5)
