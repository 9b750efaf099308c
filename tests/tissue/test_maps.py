"""Maps as files, for ParaView and in the report."""

import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from typer.testing import CliRunner
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersVerdict import vtkCellSizeFilter
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

import cardiuq
from cardiuq.cli import app, report
from cardiuq.geometry.grid import Grid
from cardiuq.report.views import View
from cardiuq.study.analyses import find_stage
from cardiuq.study.driver import DriverRecord
from cardiuq.study.plan import load_plan

SIMULATOR = {"kind": "tissue", "model": "corrado2016", "diffusivity": 0.2}


def write(folder, **simulator):
    (path := folder / "study.yaml").write_text(json.dumps({"simulator": SIMULATOR | simulator}))
    return path


def read_with_vtk(path):
    reader, sizes = vtkXMLUnstructuredGridReader(), vtkCellSizeFilter()
    reader.SetFileName(str(path))
    sizes.SetInputConnection(reader.GetOutputPort())
    sizes.Update()
    return sizes.GetOutput()


@pytest.mark.parametrize(("box", "size"), [([8], "Length"), ([8, 2], "Area"), ([8, 2, 1], "Volume")])
def test_paraview_reads_the_frames_and_maps_that_python_gives(tmp_path, box, size):
    protocols = {"first": {}, "later": {"times": [10], "duration": 60}}
    study = write(tmp_path, geometry={"box": box, "dx": 0.5}, protocols=protocols)
    command = ["maps", str(study), "-o", str(tmp_path / "run.pvd"), "--protocol", "later", "--every", "10"]
    assert CliRunner().invoke(app, command).output.endswith("run.pvd: ok.\n")
    maps = cardiuq.load_study(study).maps(every_ms=10)
    frames = list(ElementTree.parse(tmp_path / "run.pvd").iter("DataSet"))
    assert [float(frame.get("timestep")) for frame in frames] == [10, 20, 30, 40, 50, 60]
    frame, nodal = read_with_vtk(tmp_path / frames[1].get("file")), read_with_vtk(tmp_path / "run/maps.vtu")
    assert_array_equal(frame.GetPointData().GetArray("voltage"), maps["later.voltage"][1])
    assert_array_equal(vtk_to_numpy(nodal.GetPointData().GetArray("lat")), maps["later.lat"])
    assert vtk_to_numpy(frame.GetCellData().GetArray(size)).sum() == pytest.approx(np.prod(box))
    assert_array_equal(maps["later.voltage"][1] > 0.5, maps["later.lat"] < 10)


def test_maps_say_which_of_the_given_points_each_node_is():
    grid = Grid((21, 5), 0.5)
    order = np.random.default_rng(1).permutation(grid.n_nodes)
    squares = np.argsort(order)[grid.cells()]
    mesh = grid.points[order], np.concatenate([squares[:, :3], squares[:, [0, 2, 3]]])
    scar = {"sphere": {"centre": [5, 1], "radius": 0.1}}
    maps = cardiuq.tissue_study(**SIMULATOR, geometry={"mesh": mesh}, scar=scar).maps(every_ms=0)
    assert maps.sizes["node"] == grid.n_nodes - 1
    assert_array_equal(mesh[0][maps.source_node], np.column_stack([maps.x, maps.y, maps.z]))


def test_a_picture_shows_the_nearest_surface_and_a_film_every_frame():
    sheet, block = Grid((11, 6), 1.0), Grid((6, 6, 6), 1.0)
    view = View.of(sheet.points, sheet.faces())
    rows, columns = view.light.shape
    x, y = np.meshgrid(10 * (np.arange(columns) + 0.5) / columns, 5 - 5 * (np.arange(rows) + 0.5) / rows)
    assert_allclose(view.sample(sheet.points @ [1, 100, 0]), x + 100 * y)
    frames = np.outer([0, 0.5, 1], sheet.points[:, 0])
    assert Image.open(io.BytesIO(view.film(frames, "abc", "inferno", (0, 10)))).n_frames == 3
    above, below = np.array_split(View.of(block.points, block.faces()).sample(block.points[:, 2]), 2, axis=1)
    assert np.isclose(above, 5).mean() > 0.1 and np.isclose(below, 5).mean() < 0.01


def test_a_study_of_tissue_reports_its_maps_and_an_animation(tmp_path):
    study = write(tmp_path, geometry={"box": [8, 4], "dx": 0.5}, probes={"end": [8, 2]})
    plan = load_plan(study, tmp_path / "results")
    plan.begin(DriverRecord(1))
    layout = plan.layout
    for stage in ("design_baseline", "collect baseline", "conclude_baseline", "record_maps", "summarise"):
        name, *arguments = stage.split()
        find_stage(name)(layout, *arguments)
    report(layout)
    results = cardiuq.open_results(layout.root)
    outputs = results.summary["baseline"]["outputs"]
    assert results.maps.lat.max() == pytest.approx(outputs["activation_time"])
    assert all("units" in each.attrs for each in xr.load_dataset(layout.maps).data_vars.values())
    assert layout.report.read_text().count("data:image/gif") == 1
    assert {"tissue1_maps.svg", "tissue1_film.gif"} <= {path.name for path in layout.figures.iterdir()}
