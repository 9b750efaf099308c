"""Shape models, on generated atria whose true shapes are known."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from cardiuq.fields.shapes import ShapeModel, aligned, corresponding
from cardiuq.geometry.atrium import generated_atrium
from cardiuq.geometry.mesh import rims


def distance(points, truth):
    offsets = aligned(points, truth.points, truth.masses) - truth.points
    return np.sqrt(np.average(np.square(offsets).sum(axis=1), weights=truth.masses))


def test_a_generated_atrium_is_a_sphere_with_five_openings():
    mesh = generated_atrium(3, 2000)
    assert (mesh.n_nodes - len(mesh.edges) + len(mesh.triangles), rims(mesh.triangles)[1].max() + 1) == (
        -3,
        5,
    )


def test_coordinates_match_two_meshes_of_one_atrium():
    coarse, fine = generated_atrium(3, 2000), generated_atrium(3, 5000)
    assert np.median(np.linalg.norm(corresponding(fine, coarse) - coarse.points, axis=1)) < 0.05


def test_shapes_that_differ_in_pose_and_size_have_size_as_their_one_component():
    mesh, sizes = generated_atrium(1, 2000), np.array([0.9, 1, 1.05, 1.2])
    turns = Rotation.random(4, rng=1)
    population = [
        replace(mesh, points=size * turns[i].apply(mesh.points) + 30 * i) for i, size in enumerate(sizes)
    ]
    variances, _ = ShapeModel.of(population, mesh).components()
    radius2 = np.cov(mesh.points.T, aweights=mesh.masses, bias=True).trace()
    assert_allclose(variances, [sizes.var(ddof=1) * radius2, 0, 0], rtol=1e-3, atol=1e-6)


def test_the_posterior_is_nearer_than_the_noisy_mesh_and_knows_its_error():
    truth, *others = (generated_atrium(number, 2000) for number in range(13))
    noisy = replace(truth, points=truth.points + default_rng(1).normal(0, 0.5, truth.points.shape))
    found = ShapeModel.of(others, noisy).posterior(0.5)
    assert distance(found.mean, truth) < distance(noisy.points, truth) / 2
    # It allows for fine detail under the noise, which these smooth atria lack.
    assert 1 < np.sqrt(np.mean(found.sd**2)) / distance(found.mean, truth) < 1.6
    spread = found.sample(500, default_rng(2)).var(axis=0).sum(axis=1)
    assert spread.mean() / np.mean(found.sd**2) == pytest.approx(found.share, rel=0.15)
