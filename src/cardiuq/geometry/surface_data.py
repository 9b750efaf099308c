"""A surface with its maps, as a dataset or as a file for ParaView."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr
lazy import meshio

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.files import replacing
from cardiuq.geometry.mesh import Mesh

_CELL_TYPES = {2: "line", 3: "triangle", 4: "quad", 8: "hexahedron"}


def node_coordinates(points: FloatArray) -> dict[str, tuple[str, FloatArray, dict[str, str]]]:
    return {name: ("node", at, {"units": "mm"}) for name, at in zip("xyz", points.T, strict=True)}


def surface_dataset(mesh: Mesh) -> xr.Dataset:
    """Return the coordinates `x`, `y` and `z` over `node`, and the `faces`."""
    faces = (("face", "corner"), mesh.triangles, {"units": "1"})
    return xr.Dataset({"faces": faces}, node_coordinates(mesh.points))


def write_vtu(path: Path, points: np.ndarray, cells: IntArray, data: Mapping[str, np.ndarray]) -> None:
    blocks = [(_CELL_TYPES[cells.shape[1]], cells)]
    with replacing(path) as scratch:
        meshio.write_points_cells(scratch, points, blocks, point_data=dict(data), file_format="vtu")
