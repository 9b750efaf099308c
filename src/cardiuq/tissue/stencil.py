"""Anisotropic diffusion on a grid.

The weights come from an energy that is a sum of squares in each cell of the grid. So for any fibres and any
mask the operator is symmetric, conserves charge and cannot amplify, and no current crosses a boundary. Of the
two diagonals of a face, the one nearer the fibre carries the mixed derivative. In a sheet no weight is then
negative while Dxx and Dyy are at least |Dxy|.
"""

import math
from collections.abc import Iterable
from functools import reduce
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.tissue.domain import Diffusivity, Grid, unit_vectors

_ALIGNMENT = 16


class Lattice:
    """A grid laid out with its longest axis slowest, which keeps neighbours close and halos small."""

    def __init__(self, grid: Grid) -> None:
        order = sorted(range(len(grid.shape)), key=lambda axis: -grid.shape[axis])
        self.axes = [axis for axis in order if grid.shape[axis] > 1] or order[:1]
        self.dx_mm = np.broadcast_to(grid.dx_mm, len(grid.shape))[self.axes]
        self.shape = tuple(grid.shape[axis] for axis in self.axes)
        if grid.mask is None:
            numbers = np.arange(grid.n_nodes, dtype=np.int32)
        else:
            numbers = np.where(grid.mask.ravel(), np.cumsum(grid.mask, dtype=np.int32) - 1, -1)
        numbers = numbers.reshape(grid.shape).transpose(order).reshape(self.shape)
        # Rows of whole vectors make loads aligned, which is worth a few empty places.
        spare = -self.shape[-1] % _ALIGNMENT
        spare *= spare <= 0.05 * self.shape[-1]
        self.numbers = np.full((*self.shape[:-1], self.shape[-1] + spare), -1, np.int32)
        self.numbers[..., : self.shape[-1]] = numbers
        self.n_nodes = grid.n_nodes

    def operator(self, diffusivity: Diffusivity) -> Stencil:
        return Stencil(self, diffusivity)

    def spacings_mm(self) -> FloatArray:
        return self.dx_mm

    def volumes(self) -> FloatArray:
        shares = _sum_pairs(self.cells(0, len(self.numbers)) * 1.0, range(len(self.shape)))
        result = np.empty(self.n_nodes)
        result[self.numbers[self.numbers >= 0]] = shares[self.numbers >= 0]
        return result * np.prod(self.dx_mm / 2)

    def cells(self, first: int, last: int) -> BoolArray:
        """Say which of the cells around the planes `first:last` lie in the box."""
        corners = [np.arange(first, last + 1), *(np.arange(n + 1) for n in self.numbers.shape[1:])]
        inside = [(upper >= 1) & (upper < max(n, 2)) for upper, n in zip(corners, self.shape, strict=True)]
        return reduce(np.logical_and.outer, inside)

    def surrounded(self, first: int, last: int) -> NDArray[np.int32]:
        """Return the nodes of the planes `first:last`, and of a layer all round them."""
        numbers = np.full((last - first + 2, *(n + 2 for n in self.numbers.shape[1:])), -1, np.int32)
        planes = self.numbers[max(first - 1, 0) : last + 1]
        top = int(first == 0)
        numbers[(slice(top, top + len(planes)), *[slice(1, -1)] * (numbers.ndim - 1))] = planes
        return numbers


class Stencil:
    """The `Operator` of a grid."""

    def __init__(self, lattice: Lattice, diffusivity: Diffusivity) -> None:
        self.lattice, self.diffusivity = lattice, diffusivity
        axes, shape = lattice.axes, lattice.numbers.shape
        fibres = diffusivity.directions
        self.oblique = [
            (a, b)
            for a, b in combinations(range(len(axes)), 2)
            if diffusivity.across is not None and np.any(fibres[..., axes[a]] * fibres[..., axes[b]])
        ]
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        forward = strides + [strides[a] + sign * strides[b] for a, b in self.oblique for sign in (1, -1)]
        self.offsets = np.array([sign * offset for offset in forward for sign in (1, -1)])
        self.fixed_offsets: IntArray | None = self.offsets
        self.reach = int(self.offsets.max())

    @property
    def nodes(self) -> NDArray[np.int32]:
        return self.lattice.numbers.ravel()

    def rows(self, start: int, stop: int) -> tuple[FloatArray, IntArray, float]:
        plane = self.lattice.numbers[0].size
        first, last = start // plane, -(-stop // plane)
        weights = self._weights(first, last).reshape(len(self.offsets), -1)
        weights = weights[:, start - first * plane : stop - first * plane]
        gershgorin = 2 * np.maximum(weights, 0).sum(axis=0).max()
        return weights, self.offsets[:, None], float(gershgorin)

    def _weights(self, first: int, last: int) -> FloatArray:
        numbers, inside = self.lattice.surrounded(first, last), self.lattice.cells(first, last)
        axes = set(range(numbers.ndim))
        conducts, tensor = self._cell_tensors(numbers, inside)
        edges = [2 * _sum_pairs(tensor[a, a], axes - {a}) for a in sorted(axes)]
        diagonals = []
        mixed = sum(abs(tensor[pair]) for pair in self.oblique)
        for a, b in self.oblique:
            face = 2 * _sum_pairs(tensor[a, b], axes - {a, b})
            # In full on all three faces at once, the lean towards the fibre would make the energy indefinite.
            lean = 2 * _sum_pairs(tensor[a, b] ** 2 / np.where(mixed > 0, mixed, 1.0), axes - {a, b})
            edges[a] -= _sum_pairs(lean, [b])
            edges[b] -= _sum_pairs(lean, [a])
            for sign in (1, -1):
                weight = lean + sign * face
                diagonals += [_side(_side(weight, a, way), b, sign * way) for way in (1, -1)]
        weights = []
        for a, edge in enumerate(edges):
            ends = conducts[tuple(slice(None) if axis == a else slice(1, -1) for axis in sorted(axes))]
            edge *= _side(ends, a, 1) & _side(ends, a, -1)
            weights += [_side(edge, a, 1), _side(edge, a, -1)]
        return np.array(weights + diagonals) / np.maximum(_sum_pairs(inside.astype(np.int8), axes), 1)

    def _cell_tensors(
        self, numbers: NDArray[np.int32], inside: BoolArray
    ) -> tuple[BoolArray, dict[tuple[int, int], FloatArray]]:
        """Return which nodes conduct, and each cell's tensor for a spacing of 1."""
        axes, dx, fibres = range(numbers.ndim), self.lattice.dx_mm, self.diffusivity.directions
        along, across = (values[numbers] if values.ndim else values for values in self.diffusivity.pair)
        fibres = unit_vectors(fibres[numbers] if fibres.ndim > 1 else fibres)[..., self.lattice.axes]
        size = along + across
        conducts = (numbers >= 0) & (size > 0)
        corners = _sum_pairs(conducts.astype(np.int8), axes)

        def mean(values: FloatArray) -> FloatArray:
            if values.ndim == 0:
                return values
            return _sum_pairs(values * conducts, axes) / np.maximum(corners, 1)

        scale = inside * 1.0
        if size.ndim:  # Resistances add: the size of a cell's tensor is the harmonic mean.
            scale /= np.maximum(mean(size) * mean(1 / np.where(conducts, size, 1.0)), 1.0)
        tensor = {}
        for a, b in [*((a, a) for a in axes), *self.oblique]:
            entry = mean((along - across) * fibres[..., a] * fibres[..., b] + across * (a == b))
            tensor[a, b] = (
                entry / (dx[a] * dx[b]) * (scale if a == b else scale * (corners == 2 ** len(axes)))
            )
        return conducts, tensor


def _side(values: NDArray, axis: int, way: int) -> NDArray:
    """Leave out the first entry along an axis, or with a negative `way` the last."""
    return values[(slice(None),) * axis + (slice(1, None) if way > 0 else slice(-1),)]


def _sum_pairs(values: NDArray, axes: Iterable[int]) -> NDArray:
    for axis in axes:
        values = _side(values, axis, 1) + _side(values, axis, -1)
    return values
