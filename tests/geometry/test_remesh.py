"""Locating points on a surface, and remeshing it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cardiuq.geometry.atrium import generated_atrium
from cardiuq.geometry.build import as_mesh
from cardiuq.geometry.grid import Grid
from cardiuq.geometry.locate import Locator
from cardiuq.geometry.mesh import rims
from cardiuq.geometry.remesh import remeshed

SQUARE = as_mesh(Grid((5, 5), 1.0))


@given(st.tuples(*[st.floats(-2, 6)] * 3))
def test_the_closest_point_of_a_square_is_the_point_clipped(point):
    weights = Locator(SQUARE.points, SQUARE.triangles).weights(np.array([point]))
    assert_allclose((weights @ SQUARE.points)[0], np.clip(point, 0, [4, 4, 0]), atol=1e-6)
    assert weights.min() >= 0


@pytest.mark.parametrize("spacing", [1.2, 3])
def test_a_new_mesh_has_the_spacing_and_keeps_the_area_and_the_openings(spacing):
    old = generated_atrium(2, 3000)
    new = remeshed(old, spacing)
    assert new.spacing == pytest.approx(spacing, rel=0.06)
    assert new.areas.sum() == pytest.approx(old.areas.sum(), rel=0.02)
    assert (new.n_nodes - len(new.edges) + len(new.triangles), rims(new.triangles)[1].max() + 1) == (-3, 5)
