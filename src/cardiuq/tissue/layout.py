"""One rank's share of a domain, in blocks of one vector each.

The places are cut into stripes, which are dealt to the ranks in turn, so that a front keeps them all busy.
Blocks, and all that is computed for them, are the same however they are dealt.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.tissue.domain import CHUNK, Operator

# The columns of the table of blocks: its first place in this rank's voltage, its first row of weights,
# how many rows it has, and its row of stimulus.
PLACE, WEIGHTS, NEIGHBOURS, PACE = range(4)
# A stripe is this many halos wide, where the domain allows.
_STRIPE_IN_HALOS, _MOST_STRIPES = 10, 8


@dataclass(frozen=True)
class Border:
    """Where a stripe meets one of another rank: slices of this rank's voltage, and a number for both."""

    rank: int
    number: int
    send: slice
    receive: slice


@dataclass(frozen=True, eq=False)
class Layout:
    """A slot is a lane of a block. The first `n_border_blocks` hold all that other ranks need."""

    n_places: int
    blocks: NDArray[np.int32]
    n_border_blocks: int
    nodes: NDArray[np.int32]
    """(n_blocks, lanes), with -1 in empty slots."""
    weights: NDArray
    offsets: NDArray[np.int32]
    borders: list[Border]
    fastest_per_ms: float
    n_nodes: int

    @cached_property
    def filled(self) -> NDArray[np.int32]:
        return np.flatnonzero(self.nodes >= 0).astype(np.int32)

    @cached_property
    def slot_of(self) -> NDArray[np.int32]:
        """The slot of each node, or -1 where another rank has it."""
        slots = np.full(self.n_nodes, -1, np.int32)
        slots[self.nodes.ravel()[self.filled]] = self.filled
        return slots

    def places(self, slots: NDArray) -> NDArray[np.int32]:
        block, lane = np.divmod(slots, self.nodes.shape[1])
        return (self.blocks[block, PLACE] + lane).astype(np.int32)

    def spread(self, values: FloatArray, blocks: slice = slice(None)) -> FloatArray:
        """Return the value in each slot. An empty slot is a lone copy of a node of its block."""
        nodes = self.nodes[blocks]
        return values[np.where(nodes >= 0, nodes, nodes.max(axis=1, keepdims=True))]


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Return zeros that start on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def aligned_copy(values: NDArray) -> NDArray:
    copy = aligned(values.shape, values.dtype)
    copy[...] = values
    return copy


def lay_out(
    operator: Operator, n_nodes: int, lanes: int, dtype: DTypeLike, rank: int, n_ranks: int, *, even: bool
) -> Layout:
    """Assemble this rank's rows. With `even` work everywhere, one stripe for each rank is enough."""
    nodes = _in_blocks(operator.nodes[None], lanes, -1)[:, 0]
    occupied = nodes.max(axis=1) >= 0
    halo = -(-operator.reach // lanes)
    cuts = _cuts(occupied, halo, n_ranks, even)
    rows, borders, size = _Rows(operator, lanes, dtype), [], 0
    numbers, tables, on_border = [np.zeros(0, np.int64)], [np.zeros((0, 4), np.int32)], [np.zeros(0, bool)]
    for stripe, (first, last) in list(enumerate(pairwise(cuts)))[rank::n_ranks]:
        start, stop, width = size + halo * lanes, size + (halo + last - first) * lanes, halo * lanes
        left, right = stripe > 0, stripe < len(cuts) - 2
        if left:
            borders.append(
                Border((rank - 1) % n_ranks, stripe, slice(start, start + width), slice(size, start))
            )
        if right:
            ends = slice(stop - width, stop), slice(stop, stop + width)
            borders.append(Border((rank + 1) % n_ranks, stripe + 1, *ends))
        own = first + np.flatnonzero(occupied[first:last])
        table = rows.add(first, last, occupied)
        table[:, PLACE] = start + (own - first) * lanes
        numbers.append(own)
        tables.append(table)
        on_border.append((left & (own < first + halo)) | (right & (own >= last - halo)))
        size = stop + width
    border = np.concatenate(on_border)
    order = np.argsort(~border, kind="stable")
    return Layout(
        size,
        np.concatenate(tables)[order],
        int(border.sum()),
        nodes[np.concatenate(numbers)[order]],
        _joined(rows.weights),
        _joined(rows.offsets),
        borders,
        rows.fastest,
        n_nodes,
    )


def _cuts(occupied: NDArray[np.bool_], halo: int, n_ranks: int, even: bool) -> list[int]:
    """Return the bounds of stripes that hold equal work, and of which none is thinner than a halo."""
    each = np.clip(len(occupied) // (n_ranks * halo * _STRIPE_IN_HALOS), 1, _MOST_STRIPES)
    n_stripes = n_ranks * (1 if even or n_ranks == 1 else int(each))
    work, cuts = np.cumsum(occupied), [0]
    for wanted in np.searchsorted(work, work[-1] * np.arange(1, n_stripes) / n_stripes, side="right"):
        cut = max(int(wanted), cuts[-1] + halo)
        if cut <= len(occupied) - halo:
            cuts.append(cut)
    return [*cuts, len(occupied)]


class _Rows:
    """Gathers the vectors of weights, and on a mesh of offsets."""

    def __init__(self, operator: Operator, lanes: int, dtype: DTypeLike) -> None:
        self.operator, self.lanes, self.dtype = operator, lanes, dtype
        self.weights: list[NDArray] = [np.zeros((0, lanes), dtype)]
        self.offsets = [np.zeros((0, lanes), np.int32)]
        self.fastest = 0.0

    def add(self, first: int, last: int, occupied: NDArray[np.bool_]) -> NDArray[np.int32]:
        """Assemble the occupied blocks in a range, and return their table."""
        tables, lanes = [], self.lanes
        chunk = max(CHUNK, 4 * self.operator.reach) // lanes
        for start in range(first, last, chunk):
            stop = min(start + chunk, last)
            weights, offsets, fastest = self.operator.rows(
                start * lanes, min(stop * lanes, len(self.operator.nodes))
            )
            self.fastest = max(self.fastest, fastest)
            weights = _in_blocks(weights.astype(self.dtype), lanes, 0)[occupied[start:stop]]
            table = np.zeros((len(weights), 4), np.int32)
            table[:, WEIGHTS] = sum(map(len, self.weights))
            if self.operator.fixed_offsets is None:
                offsets = _in_blocks(offsets, lanes, 0)[occupied[start:stop]]
                used = offsets.any(axis=2)
                used[:, 0] = True
                table[:, NEIGHBOURS] = used.sum(axis=1)
                table[:, WEIGHTS] += np.cumsum(table[:, NEIGHBOURS]) - table[:, NEIGHBOURS]
                self.weights.append(weights[used])
                self.offsets.append((offsets[used] + np.arange(lanes)).astype(np.int32))
            elif len(weights):
                # Blocks with equal weights share them, so that a uniform grid's stay in the nearest cache.
                distinct, which = _distinct(weights.reshape(len(weights), -1))
                table[:, WEIGHTS] += which * weights.shape[1]
                self.weights.append(weights[distinct].reshape(-1, lanes))
            tables.append(table)
        return np.concatenate(tables)


def _distinct(rows: NDArray) -> tuple[IntArray, IntArray]:
    """Return one of each kind of row, in their order of appearance, and the kind of every row."""
    rows = np.ascontiguousarray(rows)
    keys = rows.view(np.dtype((np.void, rows[0].nbytes))).ravel().tolist()
    kinds: dict[bytes, int] = {}
    which = np.array([kinds.setdefault(key, len(kinds)) for key in keys])
    return np.unique(which, return_index=True)[1], which


def _in_blocks(values: NDArray, lanes: int, fill: int) -> NDArray:
    """Turn (k, n_places) into (n_blocks, k, lanes)."""
    if spare := -values.shape[1] % lanes:
        values = np.concatenate([values, np.full((len(values), spare), fill, values.dtype)], axis=1)
    return values.reshape(len(values), -1, lanes).transpose(1, 0, 2)


def _joined(parts: list[NDArray]) -> NDArray:
    return np.concatenate(parts, out=aligned((sum(map(len, parts)), parts[0].shape[1]), parts[0].dtype))
