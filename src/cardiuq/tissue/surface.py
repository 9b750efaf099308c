"""Anisotropic diffusion on a triangle mesh: linear finite elements with lumped mass.

The operator is symmetric and cannot amplify, whatever the shape of the triangles.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.tissue.domain import Diffusivity, Surface, unit_vectors

# A sliver would set the step for the whole mesh. The triangles with the fastest modes are therefore slowed,
# but only this share of the area, and only to this multiple of the typical rate.
_SLIVER_AREA, _SLIVER_RATE = 1e-3, 8.0
_POWER_ITERATIONS = 12


class Triangulation:
    """A mesh with its nodes ordered so that neighbours are close."""

    def __init__(self, surface: Surface) -> None:
        points, triangles = np.asarray(surface.points_mm, float), np.asarray(surface.triangles)
        corners = points[triangles]
        sides = np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1)  # Each is opposite its corner.
        normals = np.cross(sides[:, 0], sides[:, 1])
        areas, lengths = np.linalg.norm(normals, axis=1) / 2, np.linalg.norm(sides, axis=2)
        self.kept = areas > 1e-12 * lengths.max(axis=1) ** 2
        self.triangles, self.areas, self.sides = triangles[self.kept], areas[self.kept], sides[self.kept]
        self.normals = unit_vectors(normals[self.kept])
        self.n_nodes = len(points)
        self.spacing_mm = float(np.median(lengths[self.kept])) if self.kept.any() else 1.0
        shares = np.repeat(self.areas / 3, 3)
        self.mass = np.bincount(self.triangles.ravel(), shares, self.n_nodes).astype(float)
        self.ends = np.roll(self.triangles, 1, axis=1).ravel(), np.roll(self.triangles, -1, axis=1).ravel()
        links = self.symmetric(np.ones(self.triangles.size))
        self.order = reverse_cuthill_mckee(links, symmetric_mode=True).astype(np.int32)

    def operator(self, diffusivity: Diffusivity) -> Elements:
        conductances = self.symmetric(self._without_slivers(self._conductances(diffusivity)).ravel())
        rates = sparse.diags_array(1 / np.where(self.mass > 0, self.mass, 1.0)) @ conductances
        return Elements(rates.tocsr()[self.order][:, self.order].sorted_indices(), self.order)

    def spacings_mm(self) -> FloatArray:
        return np.full(2, self.spacing_mm)

    def volumes(self) -> FloatArray:
        return self.mass

    def symmetric(self, on_sides: FloatArray) -> sparse.csr_array:
        half = sparse.csr_array((on_sides, self.ends), shape=(self.n_nodes, self.n_nodes))
        return half + half.T

    def _conductances(self, diffusivity: Diffusivity) -> FloatArray:
        """Return what each triangle adds to the conductance of each of its sides."""
        along, across = (self._on_triangles(values) for values in diffusivity.pair)
        before, after = np.roll(self.sides, 1, axis=1), np.roll(self.sides, -1, axis=1)
        energy = across[:, None] * np.einsum("tsi,tsi->ts", before, after)
        if diffusivity.across is not None:
            fibres = diffusivity.directions
            if fibres.ndim == 1:
                samples = [fibres]
            elif len(fibres) == len(self.kept):
                samples = [fibres[self.kept]]
            else:
                samples = [fibres[corner] for corner in self.triangles.T]
            for fibre in samples:
                # A gradient is a side turned by a right angle, so the fibre is turned likewise.
                turned = np.cross(self.normals, unit_vectors(fibre))
                turned = unit_vectors(turned * (np.linalg.norm(turned, axis=1) > 1e-6)[:, None])
                parts = np.einsum("tsi,ti->ts", self.sides, turned)
                products = np.roll(parts, 1, axis=1) * np.roll(parts, -1, axis=1)
                energy += ((along - across) / len(samples))[:, None] * products
        return -energy / (4 * self.areas[:, None])

    def _on_triangles(self, values: FloatArray) -> FloatArray:
        if values.ndim == 0 or len(values) != self.n_nodes:
            return np.broadcast_to(values, len(self.kept))[self.kept]
        with np.errstate(divide="ignore"):
            return 3 / (1 / values[self.triangles]).sum(axis=1)

    def _without_slivers(self, conductances: FloatArray) -> FloatArray:
        own = conductances.sum(axis=1, keepdims=True) - conductances
        rates = (own / self.mass[self.triangles]).max(axis=1)
        if not rates.any():
            return conductances
        live = rates > 0
        typical, rare = np.quantile(
            rates[live], [0.5, 1 - _SLIVER_AREA], weights=self.areas[live], method="inverted_cdf"
        )
        limit = max(rare, _SLIVER_RATE * typical)
        return conductances * (limit / np.maximum(rates, limit))[:, None]


class Elements:
    """The `Operator` of a mesh."""

    fixed_offsets: IntArray | None = None

    def __init__(self, rates: sparse.csr_array, nodes: NDArray[np.int32]) -> None:
        self.rates, self.nodes = rates, nodes
        rows = np.repeat(np.arange(len(nodes)), np.diff(rates.indptr))
        self.reach = int(np.abs(rates.indices - rows).max(initial=1))
        # For any positive x, the largest of |A| x / x bounds the spectrum (Collatz and Wielandt).
        sizes, x = abs(rates) + sparse.diags_array(abs(rates.sum(axis=1))), np.ones(len(nodes))
        for _ in range(_POWER_ITERATIONS):
            x = sizes @ x
            x = x / max(x.max(), 1e-300) + 1e-12
        self.fastest = float((sizes @ x / x).max())

    def rows(self, start: int, stop: int) -> tuple[FloatArray, IntArray, float]:
        part = self.rates[start:stop]
        counts = np.diff(part.indptr)
        row = np.repeat(np.arange(stop - start), counts)
        entry = np.arange(part.nnz) - part.indptr[row]
        shape = (counts.max(initial=1), stop - start)
        weights, offsets = np.zeros(shape), np.zeros(shape, np.int64)
        weights[entry, row], offsets[entry, row] = part.data, part.indices - start - row
        return weights, offsets, self.fastest
