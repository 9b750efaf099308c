"""Surfaces made of triangles."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse import coo_array, csr_array
lazy from scipy.sparse.csgraph import connected_components, dijkstra

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray

UAC = "uac"
"""The name of the data that are universal atrial coordinates."""
_SIDES = [(0, 1), (1, 2), (2, 0)]


@dataclass(frozen=True, eq=False)
class Mesh:
    """`points` are (n_nodes, 3) in mm, and `triangles` (n_triangles, 3). Data have a row for each of either.

    `fibres` are unit vectors, (3,) or (n_triangles, 3); a zero row means that there is no direction.
    """

    points: FloatArray
    triangles: IntArray
    point_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    cell_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    fibres: FloatArray | None = None
    file_nodes: IntArray | None = None
    """The node that each of the file's points became, or -1 if no triangle uses it."""
    file_cells: IntArray | None = None
    """The file's face that each triangle came from."""

    dimension = 3

    @property
    def n_nodes(self) -> int:
        return len(self.points)

    @property
    def bounds(self) -> FloatArray:
        """The lowest and highest corner, (2, 3)."""
        return np.array([self.points.min(axis=0), self.points.max(axis=0)])

    @cached_property
    def spacing(self) -> float:
        """The median length of a triangle's side."""
        ends = self.points[self.triangles[:, _SIDES]]
        return float(np.median(np.linalg.norm(ends[:, :, 0] - ends[:, :, 1], axis=-1)))

    @cached_property
    def areas(self) -> FloatArray:
        return np.linalg.norm(self._normals, axis=1) / 2

    @cached_property
    def masses(self) -> FloatArray:
        """The area that each node stands for."""
        return self._sum_at_nodes(self.areas / 3)

    @cached_property
    def slopes(self) -> Any:
        """The sparse matrix from values at nodes to each triangle's gradient, (3 n_triangles, n_nodes)."""
        corners = self.points[self.triangles]
        opposite = np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1)
        parts = np.cross(self._normals[:, None], opposite) / (2 * self.areas[:, None, None]) ** 2
        columns, starts = np.repeat(self.triangles, 3, axis=0).ravel(), np.arange(0, parts.size + 1, 3)
        shape = (self.triangles.size, self.n_nodes)
        return csr_array((parts.transpose(0, 2, 1).ravel(), columns, starts), shape=shape)

    @cached_property
    def on_rim(self) -> BoolArray:
        """Which nodes lie on the edge of an opening."""
        return np.isin(np.arange(self.n_nodes), rim_edges(self.triangles))

    @property
    def edges(self) -> IntArray:
        """Each edge once, (n_edges, 2)."""
        return self._edges[0]

    def evaluate(self, function: Callable[[FloatArray, FloatArray, FloatArray], np.ndarray]) -> np.ndarray:
        """Return function(x, y, z) at each node."""
        return np.broadcast_to(function(*self.points.T), self.n_nodes)

    def cells(self) -> IntArray:
        return self.triangles

    def faces(self) -> IntArray:
        return self.triangles

    def to_nodes(self, values: np.ndarray) -> FloatArray:
        """Average the triangles' values, (n_triangles,), by area. Those that are NaN are left out."""
        known = np.isfinite(values)
        total = self._sum_at_nodes(self.areas * np.where(known, values, 0))
        with np.errstate(invalid="ignore"):
            return total / self._sum_at_nodes(self.areas * known)

    def gradient(self, values: FloatArray) -> FloatArray:
        """Return (n_nodes, 3): the mean gradient of the linear interpolant around each node."""
        gradients = (self.slopes @ values).reshape(-1, 3)
        return np.column_stack([self.to_nodes(component) for component in gradients.T])

    def shortest_path(self, start: int, end: int) -> IntArray | None:
        """Return the nodes of the shortest path along edges, or None if there is none."""
        _, previous = dijkstra(self.graph, directed=False, indices=end, return_predecessors=True)
        path = [start]
        while path[-1] != end and path[-1] >= 0:
            path.append(previous[path[-1]])
        return np.array(path) if path[-1] == end else None

    def without(self, removed: BoolArray) -> tuple[Mesh, BoolArray]:
        """Return the triangles that have no removed corner, with their fibres, and which nodes they keep."""
        whole = ~removed[self.triangles].any(axis=1)
        kept = np.bincount(self.triangles[whole].ravel(), minlength=self.n_nodes) > 0
        fibres = self.fibres[whole] if self.fibres is not None and self.fibres.ndim == 2 else self.fibres
        return Mesh(self.points[kept], (np.cumsum(kept) - 1)[self.triangles[whole]], fibres=fibres), kept

    def pieces(self) -> IntArray:
        """Return a label for each node, which those joined to it share."""
        return connected_components(self.graph, directed=False)[1]

    def with_collars(self, heights: FloatArray) -> Mesh:
        """Return the surface with a tube on each rim, ringed at these heights. New nodes come last."""
        edges, labels = rims(self.triangles)
        points, triangles = [self.points], [self.triangles]
        for label in np.unique(labels):
            nodes, ends = np.unique(edges[labels == label], return_inverse=True)
            axis = np.linalg.eigh(np.cov(self.points[nodes].T))[1][:, 0]
            for height in heights:
                ring = sum(map(len, points)) + np.arange(len(nodes))
                points.append(self.points[np.unique(edges[labels == label])] + height * axis)
                (a, b), (c, d) = nodes[ends].T, ring[ends].T
                triangles += [np.column_stack([a, b, d]), np.column_stack([a, d, c])]
                nodes = ring
        whole = Mesh(np.concatenate(points), np.concatenate(triangles))
        return Mesh(whole.points, whole.triangles[whole.areas > 1e-9 * self.areas.mean()])

    def refined(self) -> Mesh:
        """Cut each triangle into four. The nodes keep their numbers, and new ones follow."""
        edges, of_triangle = self._edges
        (a, b, c), (ab, bc, ca) = self.triangles.T, self.n_nodes + of_triangle.T
        quarters = np.array([(a, ab, ca), (ab, b, bc), (ca, bc, c), (ab, bc, ca)])

        def at_nodes(name: str, values: np.ndarray) -> np.ndarray:
            if np.array_equal(values, np.round(values.astype(float)), equal_nan=True):  # They are labels.
                return np.concatenate([values, values[edges[:, 0]]])
            middles = values[edges].mean(axis=1)
            if name.lower() == UAC and values.ndim == 2:
                middles = np.where(across_seam(values, edges)[:, None], values[edges[:, 0]], middles)
            return np.concatenate([values, middles])

        def in_quarters(values: np.ndarray) -> np.ndarray:
            return np.repeat(values, 4, axis=0)

        return Mesh(
            np.concatenate([self.points, self.points[edges].mean(axis=1)]),
            quarters.transpose(2, 0, 1).reshape(-1, 3),
            {name: at_nodes(name, values) for name, values in self.point_data.items()},
            {name: in_quarters(values) for name, values in self.cell_data.items()},
            in_quarters(self.fibres) if self.fibres is not None and self.fibres.ndim == 2 else self.fibres,
            self.file_nodes,
        )

    @cached_property
    def graph(self) -> Any:
        """The sparse matrix of the edges' lengths, each edge once."""
        a, b = self.edges.T
        lengths = np.linalg.norm(self.points[a] - self.points[b], axis=1)
        return csr_array((lengths, (a, b)), shape=(self.n_nodes, self.n_nodes))

    @cached_property
    def _normals(self) -> FloatArray:
        a, b, c = self.points[self.triangles.T]
        return np.cross(b - a, c - a)

    @cached_property
    def _edges(self) -> tuple[IntArray, IntArray]:
        ends = np.sort(self.triangles[:, _SIDES], axis=-1)
        codes, of_triangle = np.unique(ends[..., 0] * self.n_nodes + ends[..., 1], return_inverse=True)
        return np.column_stack(np.divmod(codes, self.n_nodes)), of_triangle.reshape(-1, 3)

    def _sum_at_nodes(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.triangles.ravel(), np.repeat(values, 3), self.n_nodes).astype(float)


def across_seam(uac: FloatArray, cells: IntArray) -> BoolArray:
    """Mark the edges or triangles in which atrial coordinates jump, from one wall to the other."""
    spans = np.ptp(uac[cells], axis=1).max(axis=1)
    return spans > 8 * np.median(spans)


def triangles_of(faces: IntArray) -> IntArray:
    """Cut faces of four corners in two."""
    return faces if faces.shape[1] == 3 else np.concatenate([faces[:, :3], faces[:, [0, 2, 3]]])


def rim_edges(faces: IntArray) -> IntArray:
    """Return the edges, (n, 2), that only one face has."""
    size, after = faces.max(initial=0) + 1, np.roll(faces, -1, axis=1)
    codes, counts = np.unique(np.minimum(faces, after) * size + np.maximum(faces, after), return_counts=True)
    return np.column_stack(np.divmod(codes[counts == 1], size))


def rims(faces: IntArray) -> tuple[IntArray, IntArray]:
    """Return the rims' edges, and for each the number of its rim, from 0."""
    edges, size = rim_edges(faces), faces.max(initial=0) + 1
    labels = connected_components(coo_array((np.ones(len(edges)), edges.T), (size, size)), False)[1]
    return edges, np.unique(labels[edges[:, 0]], return_inverse=True)[1]


def tidy_mesh(
    points: FloatArray,
    triangles: IntArray,
    point_data: Mapping[str, np.ndarray],
    cell_data: Mapping[str, np.ndarray],
    file_cells: IntArray,
) -> Mesh:
    """Join points that coincide, and drop unused points and triangles that are repeated or have no area.

    Exporters repeat points along seams, which would otherwise be cuts. What is kept stays in its order.
    """
    _, first, same = np.unique(points + 0.0, axis=0, return_index=True, return_inverse=True)
    joined = first[same.ravel()]
    whole = Mesh(points, joined[triangles])
    kept = np.sort(np.unique(np.sort(whole.triangles, axis=1), axis=0, return_index=True)[1])
    kept = kept[whole.areas[kept] > 1e-12 * whole.spacing**2]
    used = np.unique(whole.triangles[kept])
    numbers = np.full(len(points), -1)
    numbers[used] = np.arange(len(used))
    return Mesh(
        points[used],
        numbers[whole.triangles[kept]],
        {name: values[used] for name, values in point_data.items()},
        {name: values[kept] for name, values in cell_data.items()},
        file_nodes=numbers[joined],
        file_cells=file_cells[kept],
    )
