import numpy as np
import pytest
from scipy.spatial import ConvexHull

from cardiuq.geometry.build import as_mesh
from cardiuq.geometry.grid import Grid
from cardiuq.geometry.mesh import Mesh


@pytest.fixture(scope="session")
def sphere():
    """Of radius 10 mm."""
    corners = np.array([np.roll([0, a, b * 1.618034], k) for a in (1, -1) for b in (1, -1) for k in range(3)])
    mesh = Mesh(corners, ConvexHull(corners).simplices.astype(np.int64))
    for _ in range(4):
        mesh = mesh.refined()
        mesh = Mesh(10 * mesh.points / np.linalg.norm(mesh.points, axis=1, keepdims=True), mesh.triangles)
    return mesh


@pytest.fixture(scope="session")
def sheet():
    """40 by 30 mm."""
    return as_mesh(Grid((41, 31), 1.0))
