"""Rows of maps on one surface, each seen from several sides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from cardiuq.core.arrays import FloatArray
from cardiuq.report import drawing
from cardiuq.report.views import View

_PIXELS, _MARK_MM = 220, 2.0
_BAR, _TITLE = 0.8, 0.22


@dataclass(frozen=True, eq=False)
class Row:
    """`marks` are (n, 3) places by their marker, drawn where they can be seen."""

    title: str
    values: FloatArray
    colours: str = "viridis"
    limits: tuple[float, float] | None = None
    marks: Mapping[str, FloatArray] = field(default_factory=dict)


def limits_of(values: FloatArray, top_percent: float = 100) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    low, high = (float(known.min()), float(np.percentile(known, top_percent))) if known.size else (0.0, 1.0)
    return (low, high) if high > low else (low - 0.5, high + 0.5)


def surface_figure(surface: xr.Dataset, rows: Sequence[Row]) -> Figure:
    """`surface` has the coordinates x, y and z, and `faces`."""
    points = np.column_stack([surface[axis].values for axis in "xyz"])
    views = View.around(points, surface["faces"].values, _PIXELS)
    width = (drawing.WIDTH - _BAR) / max(len(views), 2)
    height = min(width * max(len(view.light) / view.light.shape[1] for view in views), 1.8)
    seen = [_Sight(view, points) for view in views]
    figure = Figure(figsize=(width * len(views) + _BAR, len(rows) * (height + _TITLE + 0.1)))
    for index, row in enumerate(reversed(rows)):
        bottom, limits = index * (height + _TITLE + 0.1) + 0.08, row.limits or limits_of(row.values)
        for column, sight in enumerate(seen):
            axes = drawing.place(figure, column * width + 0.04, bottom, width - 0.08, height)
            axes.imshow(sight.view.image(row.values, row.colours, limits), interpolation="none")
            axes.set_axis_off()
            for marker, places in row.marks.items():
                axes.plot(*sight.pixels(places), marker, color="white", mec="black", mew=0.7, markersize=4.5)
        across, up = figure.get_size_inches()
        figure.text(
            0.05 / across, (bottom + height + 0.06) / up, drawing.wrapped(row.title, across, 1), size=8.5
        )
        bar = drawing.place(figure, width * len(views) + 0.05, bottom, 0.1, height)
        beyond = np.nanmax(row.values, initial=-np.inf) > limits[1]
        figure.colorbar(
            ScalarMappable(Normalize(*limits), row.colours), bar, extend="max" if beyond else "neither"
        )
    return figure


@dataclass(frozen=True, eq=False)
class _Sight:
    view: View
    points: FloatArray

    def pixels(self, places: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the columns and rows of the places that face the viewer."""
        rows, columns = np.nonzero(self.view.light)
        shown = np.column_stack([self.view.sample(axis)[rows, columns] for axis in self.points.T])
        distances, nearest = KDTree(shown).query(places)
        return columns[nearest[distances < _MARK_MM]], rows[nearest[distances < _MARK_MM]]
