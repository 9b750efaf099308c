"""Cables, sheets, slabs and voxel shapes."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
lazy from scipy import ndimage

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray

# A cell's corners in VTK's order: a line has the first two, a square four and a cube all.
_CORNERS = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)])


@dataclass(frozen=True, eq=False)
class Grid:
    """Nodes `dx` apart from `origin`, on one to three axes. They are numbered in C order over the mask.

    `point_data` are (n_nodes,) or (n_nodes, k). `fibres` are unit vectors, (3,) or (n_nodes, 3).
    """

    shape: tuple[int, ...]
    dx: float
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    mask: BoolArray | None = None
    point_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    fibres: FloatArray | None = None

    @property
    def dimension(self) -> int:
        return len(self.shape)

    @cached_property
    def n_nodes(self) -> int:
        return math.prod(self.shape) if self.mask is None else int(self.mask.sum())

    @property
    def spacing(self) -> float:
        return self.dx

    @property
    def bounds(self) -> FloatArray:
        """The lowest and highest corner, (2, 3)."""
        return np.array([[axis.min() for axis in self._axes], [axis.max() for axis in self._axes]])

    @property
    def points(self) -> FloatArray:
        return np.column_stack([self.from_box(axis) for axis in self._axes])

    def evaluate(self, function: Callable[[FloatArray, FloatArray, FloatArray], np.ndarray]) -> np.ndarray:
        """Return function(x, y, z) at each node, without listing every node's coordinates."""
        return self.from_box(function(*self._axes))

    def from_box(self, values: np.ndarray) -> np.ndarray:
        """Return the nodes' values from an array that broadcasts to the grid's shape."""
        values = np.broadcast_to(values, self.shape)
        return values.flatten() if self.mask is None else values[self.mask]

    def to_box(self, values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """Return the nodes' values in the grid's shape, with `fill` outside the mask."""
        if self.mask is None:
            return values.reshape(*self.shape, *values.shape[1:])
        box = np.full((*self.shape, *values.shape[1:]), fill, dtype=values.dtype)
        box[self.mask] = values
        return box

    def gradient(self, values: FloatArray) -> FloatArray:
        """Return (n_nodes, 3), by central differences, or one-sided ones beside an edge or a NaN."""
        box, result = self.to_box(values), np.zeros((self.n_nodes, 3))
        for axis in (axis for axis, size in enumerate(self.shape) if size > 1):
            before = np.diff(box, axis=axis, prepend=np.nan)
            after = np.diff(box, axis=axis, append=np.nan)
            result[:, axis] = self.from_box(np.fmax(before, after) + np.fmin(before, after)) / (2 * self.dx)
        return result

    def cells(self) -> IntArray:
        """Return the nodes of each line, square or cube whose corners are all in the mask."""
        corners = self._corners(_CORNERS[: 2**self.dimension, : self.dimension])
        return corners[(corners >= 0).all(axis=-1)]

    def faces(self) -> IntArray:
        """Return the squares of the surface, (n_faces, 4). A sheet is all surface, and a cable has none."""
        if self.dimension < 3:
            return self.cells() if self.dimension == 2 else np.empty((0, 4), dtype=np.int64)
        inside = self.to_box(np.ones(self.n_nodes, dtype=bool), False)
        whole = np.logical_and.reduce([inside[self._shifted(corner, (1, 1, 1))] for corner in _CORNERS])
        numbers, faces = self._numbers(), []
        for axis in range(3):
            around = np.roll(_CORNERS[:4], axis + 1, axis=1)
            change = np.diff(whole.astype(np.int8), axis=axis, prepend=np.int8(0), append=np.int8(0))
            for sign in (-1, 1):  # Each face is listed anticlockwise as seen from outside.
                corners = np.argwhere(change == sign)[:, None] + around[::-sign]
                faces.append(numbers[tuple(np.moveaxis(corners, -1, 0))])
        return np.concatenate(faces)

    def without(self, removed: BoolArray) -> tuple[Grid, BoolArray]:
        """Return the rest of the grid with its fibres, and which nodes it keeps."""
        kept = ~removed
        fibres = self.fibres[kept] if self.fibres is not None and self.fibres.ndim == 2 else self.fibres
        return Grid(self.shape, self.dx, self.origin, self.to_box(kept, False), fibres=fibres), kept

    def pieces(self) -> IntArray:
        """Return a label for each node, which those joined to it share."""
        if self.mask is None:
            return np.zeros(self.n_nodes, dtype=np.int64)

        return self.from_box(ndimage.label(self.mask)[0])

    def refined(self) -> Grid:
        """Return the same shape and data at half the spacing. A mask's voxels are each cut in two."""
        if self.mask is None:
            shape, origin = tuple(2 * size - 1 for size in self.shape), self.origin
        else:
            shape = tuple(2 * size for size in self.shape)
            x, y, z = (at - self.dx / 4 * (axis < self.dimension) for axis, at in enumerate(self.origin))
            origin = x, y, z
        parents = self._numbers()[np.ix_(*(np.arange(size) // 2 for size in shape))]
        mask = None if self.mask is None else parents >= 0
        parents = parents[parents >= 0]
        fibres = self.fibres[parents] if self.fibres is not None and self.fibres.ndim == 2 else self.fibres
        data = {name: values[parents] for name, values in self.point_data.items()}
        return Grid(shape, self.dx / 2, origin, mask, data, fibres)

    @cached_property
    def _axes(self) -> list[FloatArray]:
        indices = np.ix_(*map(np.arange, self.shape))
        return [
            np.asarray(start + self.dx * index)
            for start, index in itertools.zip_longest(self.origin, indices, fillvalue=0)
        ]

    def _numbers(self) -> IntArray:
        return self.to_box(np.arange(self.n_nodes), -1)

    def _corners(self, offsets: IntArray) -> IntArray:
        numbers = self._numbers()
        return np.stack([numbers[self._shifted(offset, offsets.max(axis=0))] for offset in offsets], axis=-1)

    def _shifted(self, offset: IntArray, reach: IntArray | tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(slice(o, n - r + o) for o, r, n in zip(offset, reach, self.shape, strict=True))
