"""From the `geometry` section to a grid or mesh, with its data and fibres."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest, under
from cardiuq.core.tables import read_table
from cardiuq.geometry.grid import Grid
from cardiuq.geometry.mesh import Mesh, triangles_of
from cardiuq.geometry.mesh_files import mesh_sources, read_archive, read_mesh
from cardiuq.geometry.settings import Ellipsoid, FibreAngle, GeometrySettings
lazy from cardiuq.geometry.atrium import SPHERE_MM2, generated_atrium
lazy from cardiuq.geometry.remesh import nodes_at_spacing, remeshed

Geometry = Grid | Mesh

MAX_NODES, MAX_MESH_NODES = 500_000_000, 50_000_000
"""The first counts a grid's whole box."""
_FIBRE_NAMES = ("fibres", "fibers", "fibre", "fiber")


def geometry_sources(settings: GeometrySettings, folder: Path) -> list[Path]:
    """Return every file that a geometry is read from."""
    named = [folder / Path(name).expanduser() for name in (settings.mask, *settings.data.values()) if name]
    return named + (mesh_sources(folder / Path(settings.mesh).expanduser()) if settings.mesh else [])


def build_geometry(
    settings: GeometrySettings, folder: Path = Path(), enrich: Callable[[Geometry], Geometry] | None = None
) -> Geometry:
    """Return the geometry. Paths are relative to `folder`, and the keys of errors to the section.

    `enrich` sees it before its spacing is changed, so that every spacing inherits the same data.
    """
    # Shapes given by a formula are made at the fine spacing, unless there are data for the coarse one.
    direct = settings.refine if (settings.box or settings.ellipsoid) and not (settings.data or enrich) else 0
    geometry = _shape(settings, folder, (settings.dx or 0) / 2**direct)
    for name, file in settings.data.items():
        with under("data", name):
            geometry = _with_data(geometry, name, folder / Path(file).expanduser())
    with under("fibres"):
        geometry = replace(geometry, fibres=_fibres(geometry, settings))
    geometry = enrich(geometry) if enrich else geometry
    if isinstance(geometry, Mesh) and (settings.coarsen > 1 or (settings.mesh and settings.dx)):
        with under("coarsen" if settings.coarsen > 1 else "dx"):
            geometry = remeshed(geometry, (settings.dx or geometry.spacing) * settings.coarsen)
    halvings = settings.refine - direct
    with under("refine"):
        if isinstance(geometry, Grid):
            _require_size(math.prod(2**halvings * count for count in geometry.shape))
        else:
            _require_size(4**halvings * geometry.n_nodes, MAX_MESH_NODES)
    for _ in range(halvings):
        geometry = geometry.refined()
    return geometry


def as_mesh(geometry: Geometry) -> Mesh:
    """Return a mesh as it is, and a sheet as triangles on the same nodes."""
    if isinstance(geometry, Mesh):
        return geometry
    is_sheet = geometry.dimension == 2
    mesh = Mesh(geometry.points, triangles_of(geometry.faces()), geometry.point_data) if is_sheet else None
    if mesh is None or not mesh.masses.all():
        raise InputError("This needs a surface: a mesh, or a sheet that is nowhere only one node wide.")
    return mesh


def describe_geometry(geometry: Geometry) -> str:
    size = " x ".join(f"{length:.4g}" for length in np.ptp(geometry.bounds, axis=0)[: geometry.dimension])
    kind = "mesh" if isinstance(geometry, Mesh) else "grid"
    return f"a {kind} of {geometry.n_nodes:,} nodes {geometry.spacing:.3g} mm apart, spanning {size} mm"


def _shape(settings: GeometrySettings, folder: Path, dx: float) -> Geometry:
    if settings.mesh is not None:
        with under("mesh"):
            return read_mesh(folder / Path(settings.mesh).expanduser(), settings.unit)
    if settings.mask is not None:
        with under("mask"):
            return _voxels(folder / Path(settings.mask).expanduser(), dx)
    with under("dx"):
        if settings.atrium is not None:
            return generated_atrium(settings.atrium, nodes_at_spacing(SPHERE_MM2, dx))
        return _shell(settings.ellipsoid, dx) if settings.ellipsoid else _box(settings.box or [], dx)


def _box(lengths: list[float], dx: float) -> Grid:
    _require_size(math.prod(length / dx + 1 for length in lengths))
    if min(lengths) < dx * (1 - 1e-9):
        raise InputError(
            f"dx is longer than a side of {min(lengths):g} mm. Lower it, or leave that side out."
        )
    return Grid(tuple(round(length / dx) + 1 for length in lengths), dx)


def _shell(shape: Ellipsoid, dx: float) -> Grid:
    outer = np.array(shape.radii)
    _require_size(math.prod(2 * radius / dx + 1 for radius in shape.radii))
    if shape.wall < 2 * dx:
        raise InputError(f"A wall of {shape.wall:g} mm would have holes. Keep dx to half of it or less.")
    low = np.floor(outer / dx + 1e-9)
    high = np.floor(np.minimum(outer, [np.inf, np.inf, shape.base]) / dx + 1e-9)
    box = Grid(tuple(int(n) for n in low + high + 1), dx, tuple(-low * dx))

    def radius(axes: FloatArray) -> FloatArray:
        a, b, c = axes
        return box.evaluate(lambda x, y, z: np.sqrt((x / a) ** 2 + (y / b) ** 2 + (z / c) ** 2))

    of_inner, of_outer = radius(outer - shape.wall), radius(outer)
    wall = (of_inner >= 1) & (of_outer <= 1)
    # Along a ray from the centre, the surfaces lie at these multiples of the node's distance.
    inner, outside = 1 / of_inner[wall], 1 / of_outer[wall]
    return replace(box, mask=wall.reshape(box.shape), point_data={"depth": (1 - inner) / (outside - inner)})


def _voxels(path: Path, dx: float) -> Grid:
    labels = _read_array(path)
    if not 1 <= labels.ndim <= 3:
        raise InputError(f"{path} has {labels.ndim} axes. A mask has one to three.")
    mask = np.nan_to_num(labels) != 0
    if mask.sum() < 2:
        raise InputError(f"{path} marks no tissue. Voxels that are not zero are tissue.")
    return Grid(labels.shape, dx, mask=mask, point_data={"label": labels[mask].astype(float)})


def _require_size(nodes: float, limit: int = MAX_NODES) -> None:
    if nodes > limit:
        raise InputError(f"This needs {nodes:.3g} nodes; the limit is {limit:,}. Every length is in mm.")


def _read_array(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError, EOFError:
        raise InputError(f"{path} is not an array of numbers. Write it with numpy.save.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {array.dtype}, not real numbers. Write it with numpy.save.")
    _require_size(array.size / 3)
    return np.array(array)


def _read_data(name: str, path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        return _read_array(path)
    if path.suffix.lower() != ".npz":
        return read_table(path, [name]).numbers(name, missing=np.nan)
    arrays = {key: values for key, values in read_archive(path).items() if values.dtype.kind in "biuf"}
    if name not in arrays:
        raise InputError(f"{path} has no numbers called {name!r}. It has {', '.join(arrays) or 'none'}.")
    return arrays[name]


def _with_data(geometry: Geometry, name: str, path: Path) -> Geometry:
    values = _read_data(name, path)
    values, rows = values.astype(float), len(np.atleast_1d(values))
    if isinstance(geometry, Grid):
        if values.shape in (geometry.shape, (*geometry.shape, 3)):
            values = values[geometry.to_box(np.ones(geometry.n_nodes, dtype=bool), False)]
        elif values.shape not in ((geometry.n_nodes,), (geometry.n_nodes, 3)):
            raise InputError(
                f"{path} has shape {values.shape}. Give the grid's shape, {geometry.shape}, or a row for "
                f"each of its {geometry.n_nodes:,} nodes."
            )
        return replace(geometry, point_data={**geometry.point_data, name: values})
    nodes, faces = geometry.file_nodes, geometry.file_cells
    assert nodes is not None and faces is not None
    if values.ndim in (1, 2) and rows == len(nodes):
        numbers, first = np.unique(nodes, return_index=True)
        return replace(geometry, point_data={**geometry.point_data, name: values[first[numbers >= 0]]})
    if values.ndim in (1, 2) and rows == faces.max() + 1:
        others = {other: data for other, data in geometry.point_data.items() if other != name}
        return replace(geometry, point_data=others, cell_data={**geometry.cell_data, name: values[faces]})
    raise InputError(
        f"{path} has shape {values.shape}. Give a row for each of the mesh's {len(nodes):,} points, or each "
        f"of its {faces.max() + 1:,} faces."
    )


def _fibres(geometry: Geometry, settings: GeometrySettings) -> FloatArray:
    given = settings.fibres
    data = {**(geometry.cell_data if isinstance(geometry, Mesh) else {}), **geometry.point_data}
    vectors = [name for name, values in data.items() if values.shape[1:] == (3,)]
    if given is None:
        given = next((name for name in vectors if name.lower() in _FIBRE_NAMES), [1.0])
    if isinstance(given, FibreAngle):
        return _turning(geometry, settings, np.radians(np.broadcast_to(given.angle, 2)))
    if isinstance(given, list):
        if not any(given) or any(given[geometry.dimension :]):
            raise InputError(
                f"Give a direction within the geometry's {geometry.dimension} axes, such as [1]."
            )
        return _unit(np.pad(given, (0, 3 - len(given))))
    if given not in vectors:
        listing = f"Its vectors are {', '.join(vectors)}." if vectors else "Load some under `data`."
        raise InputError(f"The geometry has no vectors {given!r}. {suggest(given, vectors, listing)}")
    directions = _unit(np.nan_to_num(data[given], posinf=0, neginf=0))
    if isinstance(geometry, Mesh) and given in geometry.point_data:
        # A fibre has no sense, so the corners' are turned to agree before they are averaged.
        corners = directions[geometry.triangles]
        agree = np.where(np.einsum("tcx,tx->tc", corners, corners[:, 0]) < 0, -1, 1)
        return _unit(np.einsum("tc,tcx->tx", agree, corners))
    return directions


def _turning(geometry: Geometry, settings: GeometrySettings, angles: FloatArray) -> FloatArray:
    if settings.ellipsoid:
        depth = geometry.point_data["depth"]
        axes = np.array(settings.ellipsoid.radii) - settings.ellipsoid.wall * (1 - depth[:, None])
        outward = _unit(geometry.points / axes**2)
        around = _unit(np.cross([0, 0, 1], outward))
        angle = np.interp(depth, [0, 1], angles)[:, None]
        return np.cos(angle) * around + np.sin(angle) * np.cross(outward, around)
    if isinstance(geometry, Mesh) or geometry.dimension == 1:
        raise InputError("Only sheets, slabs and ellipsoids take an angle. Give a direction, or name data.")
    if angles[0] != angles[1] and geometry.dimension == 2:
        raise InputError("A sheet has no wall for the fibres to turn through. Give one angle.")
    heights = geometry.bounds[:, 2]
    angle = (
        angles[0]
        if angles[0] == angles[1]
        else geometry.evaluate(lambda x, y, z: np.interp(z, heights, angles))
    )
    return np.stack([np.cos(angle), np.sin(angle), np.zeros_like(angle)], axis=-1)


def _unit(vectors: FloatArray) -> FloatArray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)
