"""Reading triangle meshes: VTK, PLY, OBJ, STL, CARP and NumPy archives."""

import io
import warnings
import zipfile
import zlib
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.errors import InputError
from cardiuq.geometry.mesh import Mesh, tidy_mesh
from cardiuq.geometry.settings import MM_PER_UNIT

MAX_FILE_BYTES = 4_000_000_000
CARP = (".pts", ".elem", ".lon")
SUFFIXES = (".vtk", ".vtu", ".vtp", ".ply", ".obj", ".stl", ".npz", *CARP)
# The sizes, in mm, that a mesh may have if its unit is not stated, and if it is.
_LIKELY_MM, _POSSIBLE_MM = (0.5, 1000.0), (1e-3, 5000.0)
_ONLY_SURFACES = "Only surfaces are read. Extract the surface, or turn the volume into a voxel `mask`."


@dataclass(frozen=True)
class _Content:
    """A file as it is: face `i` has the next `sizes[i]` points of `corners`, and row `i` of `cell_data`."""

    points: FloatArray
    corners: IntArray
    sizes: IntArray
    point_data: dict[str, np.ndarray] = field(default_factory=dict)
    cell_data: dict[str, np.ndarray] = field(default_factory=dict)
    unit: str | None = None
    """If the file states it."""


def mesh_sources(path: Path) -> list[Path]:
    """Return the files that hold a mesh. A CARP mesh goes by any of its files' names, or by their stem."""
    stem = path.with_suffix("") if path.suffix in CARP else path
    carp = [stem.with_name(stem.name + suffix) for suffix in CARP]
    if path.suffix in CARP or (path.suffix.lower() not in SUFFIXES and carp[0].exists()):
        return carp if carp[2].exists() or path.suffix == ".lon" else carp[:2]
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} is no kind of mesh that can be read. Give one of {', '.join(SUFFIXES)}.")
    return [path]


def read_mesh(path: Path | str, unit: str | None = None) -> Mesh:
    """Read a surface into mm. CARP's tags become the data `region`, and its .lon file `fibres`."""
    path = Path(path)
    sources = mesh_sources(path)
    for source in sources:
        if not source.is_file():
            raise InputError(f"There is no file {source}. Check the path.")
        if source.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{source} is larger than the limit for a mesh, {MAX_FILE_BYTES // 10**9} GB.")
    is_carp = len(sources) > 1
    content = _read_carp(*sources) if is_carp else _read_single(path)
    unit = unit or content.unit
    mesh = _triangulated(path, content, MM_PER_UNIT[unit or ("um" if is_carp else "mm")])
    size, (least, most) = np.ptp(mesh.points, axis=0).max(), _POSSIBLE_MM if unit else _LIKELY_MM
    if not least <= size <= most:
        raise InputError(
            f"{path} would be {size:.3g} mm across. Say which `unit` it is in: {', '.join(MM_PER_UNIT)}."
        )
    return mesh


def _triangulated(path: Path, content: _Content, mm_per_unit: float) -> Mesh:
    points, corners, sizes = (
        np.asarray(content.points, float),
        content.corners.astype(np.int64),
        content.sizes,
    )
    if not (sizes >= 3).any():
        raise InputError(f"{path} holds no triangles. Export the surface with its faces.")
    if corners.min() < 0 or corners.max() >= len(points):
        raise InputError(f"{path} has faces with points that it does not list. Export it again.")
    if not np.isfinite(points[corners]).all():
        raise InputError(f"{path} has points whose coordinates are not numbers. Export it again.")
    points = np.pad(points[:, :3], ((0, 0), (0, max(3 - points.shape[1], 0)))) * mm_per_unit
    fans = np.maximum(sizes - 2, 0)
    face = np.repeat(np.arange(len(sizes)), fans)
    first = (np.cumsum(sizes) - sizes)[face]
    second = first + 1 + np.arange(len(face)) - (np.cumsum(fans) - fans)[face]
    triangles = corners[np.column_stack([first, second, second + 1])]
    cell_data = {name: values[face] for name, values in _numeric(content.cell_data, len(sizes)).items()}
    mesh = tidy_mesh(points, triangles, _numeric(content.point_data, len(points)), cell_data, face)
    if not len(mesh.triangles):
        raise InputError(f"None of the triangles in {path} has any area. Export it again.")
    return mesh


def _numeric(data: dict[str, np.ndarray], rows: int) -> dict[str, np.ndarray]:
    usable = {name: v for name, v in data.items() if v.dtype.kind in "biuf" and len(v) == rows}
    flat = {name: values.reshape(rows, -1).astype(float) for name, values in usable.items()}
    return {name: values[:, 0] if values.shape[1] == 1 else values for name, values in flat.items()}


def _read_single(path: Path) -> _Content:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return _read_arrays(path)
    with path.open("rb") as file:
        is_polydata = suffix == ".vtp" or (
            suffix == ".vtk" and b"DATASET POLYDATA" in file.read(1024).upper()
        )
    return _read_polydata(path) if is_polydata else _read_with_meshio(path)


def read_archive(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to over {MAX_FILE_BYTES // 10**9} GB")
            return {name: np.atleast_1d(values) for name, values in archive.items()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise _damaged(path, str(error)) from None


def _read_arrays(path: Path) -> _Content:
    """Any array besides the points and `triangles` is data, of whichever of those it has a row for."""
    arrays = read_archive(path)
    unit = next((unit for unit in MM_PER_UNIT if f"points_{unit}" in arrays), None)
    names = ("points" if "points" in arrays else f"points_{unit}", "triangles")
    points, triangles = (arrays.pop(name, np.empty(0)) for name in names)
    are_points = points.shape[1:] in ((2,), (3,)) and points.dtype.kind in "iuf"
    if not (are_points and triangles.shape[1:] == (3,) and triangles.dtype.kind in "iu"):
        raise InputError(f"{path} needs the arrays `points`, (n, 3), and `triangles`, (m, 3) whole numbers.")
    of_faces = {name: values for name, values in arrays.items() if len(values) != len(points)}
    return _Content(points, triangles.ravel(), np.full(len(triangles), 3), arrays, of_faces, unit)


def _read_with_meshio(path: Path) -> _Content:
    # meshio.read would end the process on a damaged file, so the format's own reader is called.
    reader = import_module(f"meshio.{path.suffix.lower()[1:]}")
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            mesh = reader.read(_obj_geometry(path) if path.suffix.lower() == ".obj" else str(path))
    except Exception as error:
        raise _damaged(path, str(error)) from None
    if solid := [block.type for block in mesh.cells if block.dim == 3]:
        raise InputError(f"{path} holds {solid[0]} cells. {_ONLY_SURFACES}")
    for block in mesh.cells:
        if block.dim == 2 and block.type not in ("triangle", "quad") and not block.type.startswith("polygon"):
            raise InputError(f"{path} holds {block.type} cells. Export it with linear triangles.")
    blocks = [np.asarray(block.data) for block in mesh.cells] or [np.empty((0, 3), dtype=int)]
    return _Content(
        mesh.points,
        np.concatenate([block.ravel() for block in blocks]),
        np.concatenate([np.full(len(block), block.shape[-1]) for block in blocks]),
        {name: np.asarray(values) for name, values in mesh.point_data.items()},
        {name: np.concatenate(parts) for name, parts in mesh.cell_data.items() if len(parts)},
    )


def _obj_geometry(path: Path) -> io.StringIO:
    """Leave out normals and texture coordinates, which meshio refuses unless there is one for each point."""
    lines = path.read_text(encoding="latin-1").splitlines()
    return io.StringIO("\n".join(line for line in lines if not line.lstrip().startswith(("vn", "vt"))))


def _read_polydata(path: Path) -> _Content:
    try:
        from vtkmodules import vtkCommonCore, vtkIOLegacy, vtkIOXML
        from vtkmodules.util.numpy_support import vtk_to_numpy
    except ImportError:
        raise InputError(
            f"{path} is VTK POLYDATA, which needs the `vtk` extra: pip install 'cardiuq[vtk]'."
        ) from None
    reader: Any = vtkIOXML.vtkXMLPolyDataReader()
    if path.suffix.lower() == ".vtk":
        reader = vtkIOLegacy.vtkPolyDataReader()
        for kind in ("Scalars", "Vectors", "Normals", "Tensors", "Fields"):
            getattr(reader, f"ReadAll{kind}On")()
    # VTK reports a damaged file only by printing, and returns what it had read by then.
    complaints = vtkCommonCore.vtkStringOutputWindow()
    window: Any = vtkCommonCore.vtkOutputWindow
    logger: Any = vtkCommonCore.vtkLogger
    logger.SetStderrVerbosity(logger.VERBOSITY_OFF)
    window.SetInstance(complaints)
    reader.SetFileName(str(path))
    reader.Update()
    window.SetInstance(None)
    surface = reader.GetOutput()
    if complaints.GetOutput() or surface.GetPoints() is None:
        raise _damaged(path, complaints.GetOutput().strip().rpartition("): ")[2])
    if surface.GetNumberOfStrips():
        raise InputError(f"{path} holds triangle strips. Export it with triangles.")

    def arrays(data: Any, skip: int = 0) -> dict[str, np.ndarray]:
        found = filter(None, map(data.GetArray, range(data.GetNumberOfArrays())))
        return {array.GetName(): vtk_to_numpy(array)[skip:].copy() for array in found}

    return _Content(
        vtk_to_numpy(surface.GetPoints().GetData()).copy(),
        vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).copy(),
        np.diff(vtk_to_numpy(surface.GetPolys().GetOffsetsArray())),
        arrays(surface.GetPointData()),
        arrays(surface.GetCellData(), surface.GetNumberOfVerts() + surface.GetNumberOfLines()),
    )


def _read_carp(pts: Path, elem: Path, lon: Path | None = None) -> _Content:
    points = _numbers(pts, _counted_lines(pts), float, 3)
    rows = [line.strip().replace("\t", " ").partition(" ") for line in _counted_lines(elem)]
    if other := {row[0] for row in rows} - {"Tr"}:
        raise InputError(f"{elem} holds elements of type {min(other)[:20]!r}, not Tr. {_ONLY_SURFACES}")
    table = _numbers(elem, [row[2] for row in rows], np.int64, 3)
    data: dict[str, np.ndarray] = {"region": table[:, 3]} if table.shape[1] > 3 else {}
    if lon:
        lines = _lines(lon)
        # The header, which some writers leave out, is the count of vectors on each line.
        data["fibres"] = _numbers(lon, lines[len(lines[0].split()) == 1 :], float, 3)[:, :3]
        if len(data["fibres"]) != len(table):
            raise InputError(
                f"{lon} has {len(data['fibres']):,} fibres for {len(table):,} elements. Give the mesh's own."
            )
    return _Content(points[:, :3], table[:, :3].ravel(), np.full(len(table), 3), cell_data=data)


def _lines(path: Path) -> list[str]:
    lines = [
        line for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if line.strip()
    ]
    if not lines:
        raise _damaged(path, "it is empty")
    return lines


def _counted_lines(path: Path) -> list[str]:
    count, *lines = _lines(path)
    if count.strip() != str(len(lines)) or not lines:
        raise _damaged(path, f"its first line should count the {len(lines):,} others, but is {count[:40]!r}")
    return lines


def _numbers(path: Path, lines: list[str], dtype: type, columns: int) -> np.ndarray:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            table: np.ndarray = np.loadtxt(lines, dtype=dtype, ndmin=2)
    except ValueError as error:
        raise _damaged(path, str(error).partition(";")[0]) from None
    if table.shape[1] < columns or len(table) != len(lines):
        raise _damaged(path, f"each line should hold {columns} numbers")
    return table


def _damaged(path: Path, cause: str) -> InputError:
    detail = " ".join(cause.split())[:200].rstrip(".") or "it is damaged, or in another format"
    return InputError(f"{path} cannot be read as a mesh: {detail}. Export it again.")
