import sys

import meshio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cardiuq.core.errors import InputError
from cardiuq.geometry.build import build_geometry
from cardiuq.geometry.grid import Grid
from cardiuq.geometry.mesh import Mesh
from cardiuq.geometry.mesh_files import read_mesh
from cardiuq.geometry.regions import nearest_node, node_field, select
from cardiuq.geometry.settings import FieldSettings, GeometrySettings, Selection

POLYDATA = """\
# vtk DataFile Version 3.0
a square and a triangle, after a line
ASCII
DATASET POLYDATA
POINTS 5 float
0 0 0  2 0 0  2 2 0  0 2 0  4 0 0
LINES 1 3
2 0 1
POLYGONS 2 9
4 0 1 2 3
3 1 4 2
CELL_DATA 3
SCALARS tag int
LOOKUP_TABLE default
7 8 9
POINT_DATA 5
SCALARS LAT float
LOOKUP_TABLE default
1 2 3 4 5
SCALARS voltage float
LOOKUP_TABLE default
5 4 3 2 1
"""


def build(folder=None, **section):
    return build_geometry(GeometrySettings(**section), *filter(None, [folder]))


def sheet(n=11):
    grid = Grid((n, n), 1.0)
    squares = grid.cells()
    return Mesh(grid.points, np.concatenate([squares[:, :3], squares[:, [0, 2, 3]]]))


def write_carp(stem, mesh, header="", newline="\n"):
    rows = {
        ".pts": [mesh.n_nodes, *(" ".join(map(str, 1000 * point)) for point in mesh.points)],
        ".elem": [len(mesh.triangles), *(f"Tr {a} {b} {c} {11 + (a > 50)}" for a, b, c in mesh.triangles)],
        ".lon": [header, *["0 2 0"] * len(mesh.triangles)],
    }
    for suffix, lines in rows.items():
        stem.with_suffix(suffix).write_text("\n".join(map(str, lines)) + "\n\n", newline=newline)


@pytest.mark.parametrize("suffix", [".vtk", ".vtu", ".ply", ".obj", ".stl"])
def test_every_format_gives_the_same_surface_in_mm(tmp_path, suffix):
    flat, path = sheet(), tmp_path / f"sheet{suffix}"
    meshio.write_points_cells(path, flat.points / 10, [("triangle", flat.triangles.astype(np.int32))])
    mesh = read_mesh(path, "cm")
    assert (mesh.n_nodes, len(mesh.triangles)) == (121, 200)
    assert mesh.areas.sum() == pytest.approx(100)
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(InputError, match="sheet"):
        read_mesh(path, "cm")


@pytest.mark.parametrize(("header", "newline", "name"), [("", "\n", "a.pts"), ("1", "\r\n", "a")])
def test_carp_is_in_micrometres_and_its_fibres_need_no_header(tmp_path, header, newline, name):
    write_carp(tmp_path / "a", sheet(), header, newline)
    mesh = build(tmp_path, mesh=name)
    assert_allclose(mesh.bounds, [[0, 0, 0], [10, 10, 0]])
    assert_allclose(mesh.fibres, np.tile([0, 1, 0], (200, 1)))
    assert set(mesh.cell_data["region"]) == {11, 12}
    with pytest.raises(InputError, match=r"1e\+04 mm across"):
        build(tmp_path, mesh=name, unit="mm")
    (tmp_path / "a.lon").write_text("1 0 0\n")
    with pytest.raises(InputError, match="1 fibres for 200 elements"):
        build(tmp_path, mesh=name)


def test_polydata_keeps_every_array_aligned_and_names_its_extra(tmp_path, monkeypatch):
    path = tmp_path / "map.vtk"
    path.write_text(POLYDATA)
    mesh = read_mesh(path)
    assert mesh.areas.sum() == pytest.approx(6)
    assert_array_equal(mesh.cell_data["tag"], [8, 8, 9])
    assert_array_equal(mesh.point_data["LAT"] + mesh.point_data["voltage"], 6)
    path.write_text(POLYDATA[:140])
    with pytest.raises(InputError, match="cannot be read"):
        read_mesh(path)
    monkeypatch.setitem(sys.modules, "vtkmodules", None)
    with pytest.raises(InputError, match=r"cardiuq\[vtk\]"):
        read_mesh(path)


def test_seams_are_joined_and_data_follow_the_files_numbering(tmp_path):
    points = ["0 0 0", "9 9 9", "1 0 0", "0 1 0", "1 0 0", "1 1 0", "0 1 0"]
    faces = ["1//1 3//1 4//1", "5//1 6//1 7//1", "3//1 4//1 1//1", "1//1 3//1 5//1"]
    lines = [*(f"v {point}" for point in points), "vn 0 0 1", *(f"f {face}" for face in faces)]
    (tmp_path / "a.obj").write_text("\n".join(lines))
    (tmp_path / "a.csv").write_text("g\n0\n99\n1\n2\n1\n3\n2\n")
    mesh = build(tmp_path, mesh="a.obj", data={"g": "a.csv"})
    assert (mesh.n_nodes, len(mesh.triangles), len(mesh.edges)) == (4, 2, 5)
    assert_allclose(mesh.point_data["g"], mesh.points @ [1, 2, 0])
    assert_allclose(mesh.points[select(mesh, Selection(nodes=[5]))], [[1, 1, 0]])


def test_a_volume_mesh_is_refused(tmp_path):
    meshio.write_points_cells(tmp_path / "a.vtu", np.eye(4)[:, :3], [("tetra", [[0, 1, 2, 3]])])
    with pytest.raises(InputError, match="tetra"):
        read_mesh(tmp_path / "a.vtu")


def test_a_shell_has_its_volume_a_closed_surface_and_tangent_fibres():
    shell = build(
        ellipsoid={"radii": [10, 10, 10], "wall": 4, "base": 10}, dx=0.5, fibres={"angle": [60, -60]}
    )
    assert shell.n_nodes * shell.dx**3 == pytest.approx(4 / 3 * np.pi * (10**3 - 6**3), rel=0.01)
    radius = np.linalg.norm(shell.points, axis=1)
    assert_allclose(shell.point_data["depth"], (radius - 6) / 4, atol=1e-12)
    assert_allclose((shell.fibres * shell.points).sum(axis=1), 0, atol=1e-12)
    assert shell.fibres[nearest_node(shell, [6, 0, 0])] == pytest.approx([0, 0.5, 3**0.5 / 2])
    # By the divergence theorem, outward faces enclose the cubes' volume.
    a, b, _, d = shell.points[shell.faces().T]
    assert (a * np.cross(b - a, d - a)).sum() / 3 == pytest.approx(len(shell.cells()) * 0.5**3)


@pytest.mark.parametrize("geometry", [sheet(), Grid((4, 5, 3), 0.5)], ids=["mesh", "grid"])
def test_refining_keeps_the_shape_and_gradients_are_exact_for_a_plane(geometry):
    fine = geometry.refined()
    assert_allclose(fine.bounds, geometry.bounds)
    assert fine.spacing == geometry.spacing / 2
    values = fine.points @ [2.0, -3.0, 0.0]
    values[len(values) // 2] = np.nan
    gradient = fine.gradient(values)
    known = np.isfinite(gradient).all(axis=1)
    assert known.mean() > 0.95
    assert_allclose(gradient[known] - [2, -3, 0], 0, atol=1e-12)


def test_a_masks_labels_are_data_and_refining_keeps_its_area(tmp_path):
    np.save(tmp_path / "m.npy", [[0, 1, 1], [2, 2, 0]])
    coarse, fine = (build(tmp_path, mask="m.npy", dx=1, refine=refine) for refine in (0, 1))
    for grid in (coarse, fine):
        chosen = select(grid, Selection(data="label", values=[2]))
        assert chosen.sum() * grid.dx**2 == 2
        assert_allclose(grid.points[chosen].mean(axis=0), [1, 0.5, 0])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(2, 8), st.floats(2, 8))
def test_a_line_from_edge_to_edge_has_no_gap(start, end):
    line = Selection(line={"points": [[start, 0, 0], [end, 10, 0]]})
    grid, mesh = Grid((21, 21), 0.5), sheet()
    assert ndimage.label(grid.to_box(~select(grid, line)), np.ones((3, 3)))[1] == 2
    spared = ~select(mesh, line)
    a, b = mesh.edges[spared[mesh.edges].all(axis=1)].T
    parts = connected_components(coo_array((np.ones(len(a)), (a, b)), shape=(121, 121)), directed=False)[1]
    assert parts[5] != parts[-5]


def test_fields_map_data_and_refuse_nan_unless_told_its_value():
    flat = sheet(3)
    mesh = Mesh(flat.points, flat.triangles, {"lat": np.array([np.nan, *range(8)])})
    assert_allclose(node_field(mesh, FieldSettings(data="x", to=[1, 3])), 1 + mesh.points[:, 0])
    with pytest.raises(InputError, match="not a number at 1 nodes"):
        node_field(mesh, FieldSettings(data="lat"))
    field = FieldSettings(data="lat", between=[0, 2], to=[0, 1], missing=9)
    assert_allclose(node_field(mesh, field)[:5], [9, 0, 0.5, 1, 1])


@pytest.mark.parametrize(
    ("section", "key", "words"),
    [
        ({"box": [20000, 7000, 3000], "dx": 0.2}, ("dx",), "the limit is"),
        ({"box": [20, 0.1], "dx": 0.2}, ("dx",), "longer than a side"),
        ({"box": [2, 2], "dx": 1, "fibres": [0, 0, 1]}, ("fibres",), "2 axes"),
        ({"mesh": "none.pts"}, ("mesh",), "no file none.pts"),
        ({"mesh": "a.step"}, ("mesh",), ".vtk"),
        ({"mask": __file__, "dx": 1}, ("mask",), "numpy.save"),
    ],
)
def test_mistakes_are_located(section, key, words):
    with pytest.raises(InputError, match=words) as caught:
        build(**section)
    assert caught.value.key == key
