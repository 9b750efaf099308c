"""Parts of a geometry, points on it, and fields over it."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
lazy from scipy.spatial import KDTree

from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.errors import InputError, suggest, under
from cardiuq.geometry.build import Geometry
from cardiuq.geometry.mesh import UAC, Mesh, across_seam
from cardiuq.geometry.settings import Atrial, FieldSettings, Line, Position, Selection
lazy from cardiuq.geometry.locate import Locator

_AXES = ("x", "y", "z")
_OFF_SURFACE_MM = 2.0
"""How far from a mesh a point on it may be given, since measured positions are never exact."""


def select(geometry: Geometry, selection: Selection, *, seal: bool = False) -> BoolArray:
    """Return which nodes are selected; there is at least one.

    Data on triangles select the nodes that are at least half surrounded. With `seal` they select every
    corner, so that a barrier one triangle wide has no gaps.
    """
    chosen, slack = np.ones(geometry.n_nodes, dtype=bool), 1e-6 * geometry.spacing
    if selection.box:
        for axis, (low, high) in enumerate(np.sort(selection.box, axis=0).T):
            chosen &= geometry.evaluate(partial(_within, axis, low - slack, high + slack))
    if sphere := selection.sphere:
        with under("sphere", "centre"):
            centre = in_mm(geometry, sphere.centre)
        chosen &= squared_distance(geometry, centre) <= (sphere.radius + slack) ** 2
    if selection.line:
        with under("line"):
            chosen &= _along(geometry, selection.line)
    if selection.nodes:
        with under("nodes"):
            chosen &= _listed(geometry, selection.nodes)
    if selection.data is not None:
        with under("data"):
            chosen &= _matching(geometry, selection, seal)
    chosen ^= selection.outside
    if not chosen.any():
        raise InputError(f"No node lies here. {_extent(geometry)}")
    return chosen


def atrial_coordinates(geometry: Geometry) -> FloatArray:
    uac = next((values for name, values in geometry.point_data.items() if name.lower() == UAC), np.empty(0))
    if not isinstance(geometry, Mesh) or uac.shape[1:] not in ((2,), (3,)) or not np.isfinite(uac).all():
        raise InputError(
            f"This needs a mesh with two atrial coordinates for each point, as the data `{UAC}`. Load them "
            f"with `data: {{{UAC}: FILE}}`."
        )
    return uac[:, :2]


def at_coordinates(geometry: Geometry, wanted: FloatArray) -> Any:
    """Return the matrix that takes values at the nodes to (n, 2) atrial coordinates."""
    return _atlas(geometry).weights(wanted)


@lru_cache(maxsize=2)
def _atlas(geometry: Geometry) -> Any:
    uac, triangles = atrial_coordinates(geometry), geometry.faces()
    return Locator(uac, triangles[~across_seam(uac, triangles)])


def in_mm(geometry: Geometry, position: Position | Sequence[float]) -> list[float]:
    if isinstance(position, Atrial):
        return (at_coordinates(geometry, np.array([position.uac])) @ geometry.points)[0].tolist()
    return list(position)


def nearest_node(geometry: Geometry, position: Position | Sequence[float]) -> int:
    """Return the node at a point of the geometry."""
    point = in_mm(geometry, position)
    if len(point) < geometry.dimension:
        raise InputError(f"A point here needs {geometry.dimension} coordinates; found {len(point)}.")
    squares = squared_distance(geometry, [*point, 0, 0][:3])
    reach = max(2 * geometry.spacing, _OFF_SURFACE_MM) if isinstance(geometry, Mesh) else geometry.spacing
    if (distance := np.sqrt(squares.min())) > reach * (1 + 1e-6):
        raise InputError(f"This point is {distance:.3g} mm from the nearest node. {_extent(geometry)}")
    return int(squares.argmin())


def coordinate(geometry: Geometry, axis: int) -> FloatArray:
    return geometry.evaluate(lambda *axes: axes[axis])


def squared_distance(geometry: Geometry, point: Sequence[float]) -> FloatArray:
    """Return each node's from a point, over as many axes as the point has."""
    return geometry.evaluate(
        lambda *axes: np.asarray(sum((axis - at) ** 2 for axis, at in zip(axes, point, strict=False)))
    )


def node_field(geometry: Geometry, field: FieldSettings) -> FloatArray:
    """Return a finite value for each node."""
    with under("data"):
        values, on_triangles = _data(geometry, field.data)
        if isinstance(geometry, Mesh) and on_triangles:
            values = geometry.to_nodes(values)
        unknown = ~np.isfinite(values)
        if unknown.all() or (unknown.any() and field.missing is None):
            raise InputError(
                f"{field.data!r} is not a number at {unknown.sum():,} nodes. Give their value as `missing`."
            )
        if field.to:
            ends = field.between or [values[~unknown].min(), values[~unknown].max()]
            if ends[0] == ends[1]:
                raise InputError(f"{field.data!r} is the same everywhere. Give `between`, or other data.")
            values = np.interp(values, ends, field.to)
    return np.where(unknown, field.missing or 0.0, values)


def _within(axis: int, low: float, high: float, *axes: FloatArray) -> BoolArray:
    return (low <= axes[axis]) & (axes[axis] <= high)


def _extent(geometry: Geometry) -> str:
    spans = [
        f"{name} {low:.4g} to {high:.4g}" for name, (low, high) in zip(_AXES, geometry.bounds.T, strict=True)
    ]
    listing = ", ".join(spans[: geometry.dimension])
    return f"The geometry spans {listing} mm, with nodes {geometry.spacing:.3g} mm apart."


def _data(geometry: Geometry, name: str) -> tuple[FloatArray, bool]:
    """Return the data of this name, and whether they are on triangles."""
    data = {**(geometry.cell_data if isinstance(geometry, Mesh) else {}), **geometry.point_data}
    if name in _AXES and name not in data:
        return coordinate(geometry, _AXES.index(name)), False
    known = [*(each for each, values in data.items() if values.ndim == 1), *_AXES]
    if name not in known:
        hint = suggest(name, known, f"There are {', '.join(known)}.")
        raise InputError(f"The geometry has no data {name!r} with one number for each node. {hint}")
    return data[name], name not in geometry.point_data


def _matching(geometry: Geometry, selection: Selection, seal: bool) -> BoolArray:
    values, on_triangles = _data(geometry, selection.data or "")
    chosen = np.isfinite(values)
    if selection.values:
        # A file may hold 0.1 in single precision.
        chosen &= np.isin(values.astype(np.float32), np.array(selection.values, dtype=np.float32))
    if selection.low is not None:
        chosen &= values >= selection.low
    if selection.high is not None:
        chosen &= values <= selection.high
    if (selection.values, selection.low, selection.high) == (None, None, None):
        chosen &= values != 0
    if not chosen.any():
        found = np.unique(values[np.isfinite(values)])
        listing = (
            ", ".join(f"{value:g}" for value in found)
            if len(found) < 20
            else f"{found[0]:g} to {found[-1]:g}"
        )
        raise InputError(f"{selection.data!r} has no such value. It has {listing or 'none'}.")
    if isinstance(geometry, Mesh) and on_triangles:
        share = geometry.to_nodes(chosen.astype(float))
        return share > 0 if seal else share >= 0.5 - 1e-9
    return chosen


def _listed(geometry: Geometry, listed: Sequence[int]) -> BoolArray:
    if not isinstance(geometry, Mesh):
        raise InputError("A grid's nodes change with dx. Select them by position.")
    nodes = np.arange(geometry.n_nodes) if geometry.file_nodes is None else geometry.file_nodes
    if max(listed) >= len(nodes):
        raise InputError(f"The mesh's points are numbered from 0 to {len(nodes) - 1}; found {max(listed)}.")
    return np.isin(np.arange(geometry.n_nodes), nodes[listed])


def _along(geometry: Geometry, line: Line) -> BoolArray:
    if isinstance(geometry, Mesh):
        return _along_edges(geometry, line)
    # No two neighbours, diagonal ones included, can then lie on opposite sides and both be spared.
    points = np.array([in_mm(geometry, point) for point in line.points])
    radius = max(line.width / 2, geometry.dx * np.sqrt(points.shape[1]) / 2) * (1 + 1e-6)
    chosen = np.zeros(geometry.n_nodes, dtype=bool)
    for start, end in pairwise(points):
        chosen |= geometry.evaluate(partial(_squared_distance_to_segment, start, end)) <= radius**2
    return chosen


def _squared_distance_to_segment(start: FloatArray, end: FloatArray, *axes: FloatArray) -> FloatArray:
    offsets, direction = [axis - at for axis, at in zip(axes, start, strict=False)], end - start
    pairs = list(zip(offsets, direction, strict=True))
    share = np.clip(sum(offset * step for offset, step in pairs) / (direction @ direction or 1), 0, 1)
    return np.asarray(sum((offset - share * step) ** 2 for offset, step in pairs))


def _along_edges(mesh: Mesh, line: Line) -> BoolArray:
    stops = []
    for index, point in enumerate(line.points):
        with under("points", index):
            stops.append(nearest_node(mesh, point))
    paths = [mesh.shortest_path(start, end) for start, end in pairwise(stops)]
    if any(path is None for path in paths):
        raise InputError("These points lie on parts of the mesh that are not joined.")
    spine = KDTree(mesh.points[np.concatenate([path for path in paths if path is not None])])
    return np.isfinite(spine.query(mesh.points, distance_upper_bound=line.width / 2 + 1e-9)[0])
