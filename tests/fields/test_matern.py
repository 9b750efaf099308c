"""Both Matérn processes and their Karhunen-Loève modes, against closed forms."""

import numpy as np
import pytest
from numpy.polynomial.legendre import legval
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import k1

from cardiuq.fields.expansion import KarhunenLoeve
from cardiuq.fields.matern import Eigenbasis, Spde, Spectrum
from cardiuq.geometry.build import as_mesh
from cardiuq.geometry.grid import Grid
from cardiuq.geometry.mesh import Mesh

FORMS = {"spde": Spde, "eigen": lambda mesh, *given: Eigenbasis(Spectrum.of(mesh, 256), *given)}


def at(mesh, *nodes):
    return sparse.eye_array(mesh.n_nodes, format="csr")[list(nodes)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("nu", [1, 2])
def test_on_a_sphere_the_covariance_is_the_legendre_series(sphere, form, nu):
    kappa2, degree = 2 * nu / 8**2, np.arange(2000)
    terms = (2 * degree + 1) * nu / (100 * kappa2) * (1 + degree * (degree + 1) / (100 * kappa2)) ** -(nu + 1)
    exact = legval(sphere.points @ sphere.points[100] / 100, terms)
    found = FORMS[form](sphere, 8, nu).columns(at(sphere, 100))[:, 0]
    # A rough field's variance lies partly beyond the mesh or the last mode, which shows at the peak alone.
    assert_allclose(found, exact, atol=0.015)
    assert np.sqrt(np.mean((found - exact) ** 2)) < 0.001


@pytest.mark.parametrize("form", FORMS)
def test_a_folded_sheet_correlates_along_itself_and_not_across_the_gap(form):
    flat = as_mesh(Grid((161, 41), 0.5))
    along, y, _ = flat.points.T
    points = np.column_stack([40 - np.abs(along - 40), y, 0.1 * np.sign(along - 40)])
    prior, start = FORMS[form](Mesh(points, flat.triangles), 3, 1), 30 * 41 + 20
    covariance = prior.columns(at(flat, start))[:, 0]
    beside, opposite = start + 6 * 41, 130 * 41 + 20
    assert np.linalg.norm(points[opposite] - points[start]) == pytest.approx(0.2)
    assert covariance[beside] == pytest.approx(2**0.5 * k1(2**0.5), abs=0.015)
    assert abs(covariance[opposite]) < (1e-8 if form == "spde" else 0.005)


@pytest.mark.parametrize("nu", [1, 2, 3])
def test_draws_have_the_covariance(sheet, nu):
    prior, places = Spde(sheet, 8, nu), at(sheet, 0, 40, 600, 660)
    draws = places @ prior.sample(3000, default_rng(1))
    sd = np.sqrt(prior.variance(places))
    # Three standard errors of a variance from 3,000 draws are 8%.
    assert_allclose(np.cov(draws) / np.outer(sd, sd), prior.among(places) / np.outer(sd, sd), atol=0.08)


def test_the_first_modes_of_a_rectangle_are_its_cosines(sheet):
    modes, (x, y, _) = KarhunenLoeve.of(sheet, 15, 2).modes, sheet.points.T
    for mode, cosine in zip(modes.T, [np.cos(np.pi * x / 40), np.cos(np.pi * y / 30)], strict=True):
        assert abs(np.corrcoef(mode, cosine)[0, 1]) > 0.9999


def test_modes_are_orthogonal_to_each_other_and_to_chosen_fields(sheet):
    chosen = np.column_stack([np.hypot(*sheet.points.T[:2]), sheet.points[:, 0] > 25])
    modes, weights = KarhunenLoeve.of(sheet, 15, 10, orthogonal_to=chosen).modes, sheet.masses / 1200
    gram = modes.T @ (weights[:, None] * modes)
    assert_allclose(modes.T @ (weights[:, None] * np.column_stack([chosen, weights > 0])), 0, atol=1e-10)
    assert_allclose(gram, np.diag(gram.diagonal()), atol=1e-5)
    assert gram.trace() == pytest.approx(1, abs=1e-4)
