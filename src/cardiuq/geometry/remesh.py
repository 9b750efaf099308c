"""Even meshes of a given spacing, as the duals of centroidal Voronoi cells (Valette and Chassery 2004).

Cells grow along edges, so none reaches across a gap.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.cache import cached_arrays
from cardiuq.core.errors import InputError
from cardiuq.geometry.locate import Locator
from cardiuq.geometry.mesh import Mesh

FEWEST_NODES, MOST_NODES = 100, 5_000_000
_RELAXATIONS = 6


@dataclass(frozen=True, eq=False)
class Coarsening:
    """`mesh` stands for `fine`. `cells` is the coarse node of each fine one, or -1 on a speck of a piece."""

    fine: Mesh
    mesh: Mesh
    cells: IntArray

    @classmethod
    def of(cls, fine: Mesh, n_nodes: int) -> Coarsening:
        """Return about `n_nodes` nodes. Each takes its data from the nearest fine one."""
        found = cached_arrays("cells", [fine.points, fine.triangles, n_nodes], lambda: _cells(fine, n_nodes))
        seeds, cells = found["seeds"], found["cells"]
        centres = _centres(fine, cells)
        # Triangles that come twice lie back to back, and without both the surface stays whole.
        corners = cells[fine.triangles]
        faces = np.flatnonzero((corners != np.roll(corners, 1, axis=1)).all(axis=1))
        _, first, counts = np.unique(np.sort(corners[faces]), axis=0, return_index=True, return_counts=True)
        faces = np.sort(faces[first[counts % 2 == 1]])
        faces = faces[Mesh(centres, corners[faces]).areas > 1e-9 * fine.areas.mean()]
        used, triangles = np.unique(corners[faces], return_inverse=True)
        cells = np.where(np.isin(cells, used), np.searchsorted(used, cells), _grow(fine, seeds[used])[1])
        mesh = Mesh(
            centres[used],
            triangles.reshape(-1, 3),
            {name: values[seeds[used]] for name, values in fine.point_data.items()},
            {name: values[faces] for name, values in fine.cell_data.items()},
            fine.fibres[faces] if fine.fibres is not None and fine.fibres.ndim == 2 else fine.fibres,
            None if fine.file_nodes is None else np.where(fine.file_nodes < 0, -1, cells[fine.file_nodes]),
        )
        return cls(fine, mesh, cells)

    @classmethod
    def to_at_most(cls, fine: Mesh, n_nodes: int) -> Coarsening:
        """Leave a mesh as it is if it is small enough, since cells of under two nodes would be uneven."""
        if fine.n_nodes <= n_nodes:
            return cls(fine, fine, np.arange(fine.n_nodes))
        return cls.of(fine, n_nodes // 2)

    @cached_property
    def to_fine(self) -> sparse.csr_array:
        """The matrix that interpolates values at the coarse nodes. A speck's rows are zero."""
        if self.mesh is self.fine:
            return sparse.eye_array(self.fine.n_nodes, format="csr")
        near = np.maximum(self.cells, 0)[:, None]
        weights = Locator(self.mesh.points, self.mesh.triangles).weights(self.fine.points, near)
        return (weights * (self.cells >= 0)[:, None]).tocsr()


def nodes_at_spacing(area_mm2: float, spacing_mm: float) -> int:
    count = float(area_mm2) / (np.sqrt(3) / 2) / spacing_mm / spacing_mm
    if not FEWEST_NODES <= count <= MOST_NODES:
        raise InputError(
            f"A spacing of {spacing_mm:g} mm gives {count:.3g} nodes, and a made mesh may have from "
            f"{FEWEST_NODES} to {MOST_NODES:,}. Every length is in mm."
        )
    return round(count)


def remeshed(mesh: Mesh, spacing_mm: float) -> Mesh:
    """Return the surface with nodes about this far apart, whether it was finer or coarser."""
    n_nodes = nodes_at_spacing(mesh.areas.sum(), spacing_mm)
    # Most of the area must lie in triangles that are well below a cell's size.
    while np.quantile(mesh.areas, 0.9, weights=mesh.areas, method="inverted_cdf") > 0.2 * spacing_mm**2:
        mesh = mesh.refined()
    return Coarsening.of(mesh, n_nodes).mesh


def _cells(mesh: Mesh, count: int) -> dict[str, IntArray]:
    """Return each cell's seed, and each node's cell, by Lloyd's relaxation."""
    seeds = _spread(mesh, count)
    for _ in range(_RELAXATIONS):
        cells = _grow(mesh, seeds)[1]
        seeds = _first_of_each(cells, np.square(mesh.points - _centres(mesh, cells)[cells]).sum(axis=1))
    return {"seeds": seeds, "cells": cells}


def _grow(mesh: Mesh, seeds: IntArray) -> tuple[FloatArray, IntArray]:
    """Return each node's distance from the nearest seed, and that seed's position among them, or -1."""
    distances, _, sources = dijkstra(mesh.graph, False, seeds, return_predecessors=True, min_only=True)
    positions = np.full(mesh.n_nodes + 1, -1)
    positions[seeds] = np.arange(len(seeds))
    return distances, positions[np.maximum(sources, -1)]


def _first_of_each(cells: IntArray, order: FloatArray) -> IntArray:
    """Return the node of each cell that is least in `order`."""
    least = np.full(cells.max() + 1, np.inf)
    np.minimum.at(least, cells, order)
    nodes = np.flatnonzero(order == least[cells])
    return nodes[np.unique(cells[nodes], return_index=True)[1]]


def _spread(mesh: Mesh, count: int) -> IntArray:
    """Add seeds where cells reach furthest, many at a time."""
    shares = (np.arange(count // 8) + 0.5) / max(count // 8, 1)
    seeds = np.searchsorted(np.cumsum(mesh.masses), shares * mesh.masses.sum())
    seeds = np.union1d(seeds, np.unique(mesh.pieces(), return_index=True)[1])
    while len(seeds) < min(count, mesh.n_nodes):
        distances, cells = _grow(mesh, seeds)
        far = _first_of_each(cells, -distances)
        far = far[np.argsort(-distances[far], kind="stable")]
        far = far[distances[far] >= 0.7 * distances[far[0]]]
        crowded = KDTree(mesh.points[far]).query_pairs(0.9 * distances[far[-1]], output_type="ndarray")
        seeds = np.append(seeds, np.delete(far, crowded[:, 1])[: count - len(seeds)])
    return seeds


def _centres(mesh: Mesh, cells: IntArray) -> FloatArray:
    """Return each cell's centroid, or that of its part of a rim, so that openings keep their size."""
    touches = np.bincount(cells, mesh.on_rim) > 0
    weights = mesh.masses * (mesh.on_rim | ~touches[cells])
    sums = [np.bincount(cells, weights * axis) for axis in mesh.points.T]
    return np.column_stack(sums) / np.bincount(cells, weights)[:, None]
