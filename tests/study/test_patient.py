"""One patient, from a mesh and electrodes to ablation plans."""

import meshio
import numpy as np
import pytest
import xarray as xr

import cardiuq
from cardiuq.geometry.build import as_mesh
from cardiuq.geometry.grid import Grid

SHEET = as_mesh(Grid((21, 21), 1.0))
RING = """\
simulator:
  kind: tissue
  model: corrado2016
  geometry: {box: [42, 42], dx: 0.35}
  scar: [{sphere: {centre: [21, 21], radius: 19}}, {sphere: {centre: [21, 21], radius: 21}, outside: true}]
  diffusivity: 0.12
  sets: {membrane.tau_close: 60, membrane.tau_open: 60}
  fields:
    D: {scales: tissue.diffusivity, sd: 0.05, length: 30, modes: 2}
  probes: {a: [21, 41], b: [41, 21], c: [21, 1], d: [35, 35], e: [35, 7], f: [7, 35]}
  protocols:
    s1: {site: &west {sphere: {centre: [1, 21], radius: 2}}}
outputs: ["*.lat"]
synthetic: {sd: 0.5}
activation_map: {}
ablation:
  runs: 10
  protocols:
    burst:
      site: *west
      s2_site: {sphere: {centre: [21, 41], radius: 5}}
      beats: 1
      burst: {cycle_length: 120, beats: 2}
      duration: 2000
  plans:
    across: {line: {points: [[38, 21], [42, 21]]}}
    notch: {line: {points: [[38, 21], [40, 21]]}}
"""


@pytest.fixture
def patient(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    meshio.write_points_cells("mesh.vtk", 1000 * SHEET.points, [("triangle", SHEET.triangles)])
    places = np.random.default_rng(1).uniform(0, 20, (40, 2)).round(2)
    rows = [f"{x};{y};0;{2 * x + 5:.2f}".replace(".", ",") for x, y in places]
    (tmp_path / "sites.csv").write_text("\n".join(["Mapping, day 1", "X;Y;Z;LAT", *rows, "1;1;0;"]))
    return tmp_path


def test_a_table_of_electrodes_becomes_a_map(patient, command):
    assert "1 rows had no time" in command(
        "activation", "mesh.vtk", "sites.csv", "-o", "m.nc", "--unit", "um"
    )
    found = xr.load_dataset("m.nc")
    assert np.abs(found["lat"][0] - (2 * found.x + 5)).median() < 0.1
    assert found["cv"].median() == pytest.approx(0.5, rel=0.02)
    command("activation", "mesh.vtk", "sites.csv", "-o", "m.vtu", "--unit", "um")
    assert np.array_equal(meshio.read("m.vtu").point_data["lat_sd"], found["lat_sd"][0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "which `unit`"),
        (["--unit", "m"], "which `unit`"),
        (["--unit", "inch"], "--unit"),
        (["--unit", "um", "--method", "rbf"], "--method"),
    ],
)
def test_a_wrong_unit_or_method_is_named(patient, command, options, message):
    assert message in command("activation", "mesh.vtk", "sites.csv", "-o", "m.nc", *options, status=2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("notch:", "None:", "ablation.plans: Plans need different names"),
        ("[[38, 21], [40, 21]]", "[[38, 21]]", "line 27, ablation.plans.notch.line.points"),
        ("      burst: {cycle_length: 120, beats: 2}\n", "", "needs a `burst`"),
        ("runs: 10", "inputs: posterior", "no posterior without `calibration`"),
        ("{sd: 0.5}", "{sd: 0.5, truth: {D_3: 1}}", "synthetic.truth.D_3"),
        ("scales: tissue.diffusivity", "scales: membrane.tau", "simulator.fields.D"),
    ],
)
def test_mistakes_are_found_before_anything_runs(tmp_path, old, new, message):
    (tmp_path / "ring.yaml").write_text(RING.replace(old, new))
    with pytest.raises(cardiuq.InputError, match=message):
        cardiuq.load_study(tmp_path / "ring.yaml")


@pytest.mark.slow
def test_only_a_line_across_a_ring_ends_its_reentry(project):
    (project.folder / "study.yaml").write_text(RING)
    project.run()
    results = cardiuq.open_results(project.results)
    found = {name: each["probability"] for name, each in results.summary["ablation"]["plans"].items()}
    assert found["across"] == 0
    assert min(found["none"], found["notch"]) >= 0.8
    anchored = results.ablation.groups["anchors"]["anchored"].sel(plan="none")
    assert anchored.max() == found["none"]
    assert results.summary["activation_map"]["protocols"]["s1"]["sites"] == 6
    assert "across" in (project.results / "report.html").read_text()
