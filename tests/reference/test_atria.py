"""Public atrial meshes, against the facts that come with them."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from cardiuq.geometry.build import build_geometry
from cardiuq.geometry.regions import node_field, select
from cardiuq.geometry.settings import FieldSettings, GeometrySettings, Selection


def read(shared, name):
    return build_geometry(GeometrySettings(mesh=name), shared / "data" / "atria")


def test_a_clinical_map_in_polydata_keeps_its_missing_activation_times(shared):
    mesh = read(shared, "openep/openep_mesh_2_dense.vtk")
    lat = mesh.point_data["LAT"][mesh.file_nodes[mesh.file_nodes >= 0]]
    assert (len(mesh.file_nodes), np.nanmin(lat), np.nanmax(lat)) == (8848, 20, 175)
    assert np.isnan(lat).sum() == 62
    assert np.isfinite(node_field(mesh, FieldSettings(data="LAT", missing=0))).all()
    assert not select(mesh, Selection(data="LAT", low=0))[np.isnan(mesh.point_data["LAT"])].any()


def test_a_carp_atrium_is_in_micrometres_with_a_fibre_in_each_triangle(shared):
    mesh = read(shared, "roney_atlas/la_endo_1.pts")
    assert (mesh.n_nodes, len(mesh.triangles)) == (60100, 119477)
    assert mesh.points[0] == pytest.approx([30.151058594, 34.658054688, 23.474355469])
    assert mesh.fibres[0] == pytest.approx([-0.82267, 0.48917, 0.2897], abs=1e-4)
    assert set(mesh.cell_data["region"]) == {11, 13, 21, 23, 25, 27}


def test_a_model_atrium_gives_its_fibres_and_scar(shared):
    mesh = read(shared, "fibernet/LA_model.vtk")
    assert (mesh.n_nodes, mesh.fibres.shape) == (8843, (17444, 3))
    scar = select(mesh, Selection(data="scar"))
    assert mesh.areas @ scar[mesh.triangles].mean(axis=1) == pytest.approx(
        mesh.areas @ mesh.cell_data["scar"], rel=0.05
    )


@pytest.fixture
def cases(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("atria_cases")


@pytest.mark.parametrize("n_sites", [30, 100, 300])
def test_the_clinical_map_is_interpolated_better_along_the_surface(shared, cases, n_sites):
    mesh = read(shared, "openep/openep_mesh_2_dense.vtk")
    methods = ["spde", "Euclidean GP", "thin plate", "linear RBF"]
    (error, covered), *others = cases.held_out(
        mesh, mesh.point_data["LAT"], n_sites, range(6), methods
    ).values()
    assert error < min(other[0] for other in others)
    assert 0.88 <= covered <= 0.99


def test_four_real_atria_bring_a_noisy_fifth_nearer_its_truth(shared, cases):
    meshes = cases.real_atria(shared / "data" / "atria")
    noisy, posterior, _ = np.transpose([cases.left_out_shape(meshes, index, 1, 0) for index in range(5)])
    assert (posterior < noisy / 2).all()
