"""Finding points among triangles, in space or in a surface's own coordinates."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from cardiuq.core.arrays import FloatArray, IntArray

_NEAREST_NODES = 4


class Locator:
    """Triangles between `nodes`, which have two coordinates or three."""

    def __init__(self, nodes: FloatArray, triangles: IntArray) -> None:
        self._nodes, self._triangles = nodes, triangles
        self._around = np.argsort(triangles.ravel(), kind="stable") // 3
        self._counts = np.bincount(triangles.ravel(), minlength=len(nodes))
        self._starts, self._used = np.cumsum(self._counts) - self._counts, np.flatnonzero(self._counts)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._nodes[self._used])

    def weights(self, points: FloatArray, near: IntArray | None = None) -> sparse.csr_array:
        """Return the matrix that takes values at the nodes to the closest place to each point.

        Only the triangles around `near`, (n_points, k), are tried; by default around the nearest nodes.
        """
        if near is None:
            near = self._used[
                self._tree.query(points, k=range(1, min(_NEAREST_NODES, len(self._used)) + 1))[1]
            ]
        least = np.full(len(points), np.inf)
        chosen, weights = np.zeros(len(points), dtype=np.int64), np.zeros((len(points), 3))
        for centre in near.T:
            for slot in range(self._counts[centre].max(initial=0)):
                rows = np.flatnonzero((self._counts[centre] > slot) & (least > 1e-24))
                if not len(rows):
                    break
                tried = self._around[self._starts[centre[rows]] + slot]
                shares, squares = _closest(self._nodes[self._triangles[tried]] - points[rows, None])
                closer = squares < least[rows]
                rows = rows[closer]
                least[rows], chosen[rows], weights[rows] = squares[closer], tried[closer], shares[closer]
        entries = (weights.ravel(), self._triangles[chosen].ravel(), np.arange(0, weights.size + 1, 3))
        return sparse.csr_array(entries, shape=(len(points), len(self._nodes)))


def _closest(corners: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the weights of each triangle's point that is closest to the origin, and its squared distance."""
    sides = np.roll(corners, -1, axis=1) - corners
    lengths, rows = np.einsum("tcx,tcx->tc", sides, sides), np.arange(len(corners))
    along = np.clip(-np.einsum("tcx,tcx->tc", corners, sides) / np.maximum(lengths, 1e-300), 0, 1)
    side = np.square(corners + along[..., None] * sides).sum(axis=2).argmin(axis=1)
    weights = np.zeros((len(corners), 3))
    weights[rows, side], weights[rows, (side + 1) % 3] = 1 - along[rows, side], along[rows, side]

    u, v = sides[:, 0], -sides[:, 2]
    uv, pu, pv = (np.einsum("tx,tx->t", a, b) for a, b in ((u, v), (-corners[:, 0], u), (-corners[:, 0], v)))
    determinant = lengths[:, 0] * lengths[:, 2] - uv**2
    determinant[determinant <= 1e-12 * lengths[:, 0] * lengths[:, 2]] = np.nan
    b, c = (lengths[:, 2] * pu - uv * pv) / determinant, (lengths[:, 0] * pv - uv * pu) / determinant
    inner = np.column_stack([1 - b - c, b, c])
    weights = np.where((inner >= 0).all(axis=1, keepdims=True), inner, weights)
    return weights, np.square(np.einsum("tc,tcx->tx", weights, corners)).sum(axis=1)
