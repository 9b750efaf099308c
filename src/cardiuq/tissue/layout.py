"""One rank's share of a domain, in blocks of one vector each.

The places are cut into stripes, which are dealt to the ranks in turn, so that a front keeps them all busy.
Blocks, and all that is computed for them, are the same however they are dealt.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.tissue.domain import CHUNK, Operator
from cardiuq.tissue.schedule import Stripe

# The columns of the table of blocks: its first place in this rank's voltage, its first row of weights,
# how many rows it has, and its row of stimulus.
PLACE, WEIGHTS, NEIGHBOURS, PACE = range(4)
# A stripe is this many halos wide, where the domain allows.
_STRIPE_IN_HALOS, _MOST_STRIPES = 24, 8


@dataclass(frozen=True)
class Border:
    """Where a stripe meets one of another rank: slices of this rank's voltage, and a number for both."""

    rank: int
    number: int
    send: slice
    receive: slice


@dataclass(frozen=True, eq=False)
class Layout:
    """A slot is a lane of a block."""

    n_places: int
    blocks: NDArray[np.int32]
    numbers: IntArray
    """Of each block, among all those of the domain."""
    stripes: list[Stripe]
    halo: int
    """How many blocks away a neighbour can be."""
    nodes: NDArray[np.int32]
    """(n_blocks, lanes), with -1 in empty slots."""
    weights: NDArray
    offsets: list[int]
    """On a grid, how far off the neighbour is for each of a block's rows of weights."""
    windows: NDArray[np.int32]
    """On a mesh, each row of weights is for neighbours within two vectors from this far off the block."""
    picks: NDArray[np.uint8]
    """Where in its window each lane's neighbour is."""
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
    numbers, tables, stripes = [np.zeros(0, np.int64)], [np.zeros((0, 4), np.int32)], []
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
        stripes.append(Stripe(first, last, left, right))
        size = stop + width
    return Layout(
        size + 2 * lanes,  # The last window may overhang.
        np.concatenate(tables),
        np.concatenate(numbers),
        stripes,
        halo,
        nodes[np.concatenate(numbers)],
        _joined(rows.weights),
        [] if operator.fixed_offsets is None else operator.fixed_offsets.tolist(),
        np.concatenate(rows.windows),
        _joined(rows.picks),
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
    """Gathers the vectors of weights, and on a mesh their windows."""

    def __init__(self, operator: Operator, lanes: int, dtype: DTypeLike) -> None:
        self.operator, self.lanes, self.dtype = operator, lanes, dtype
        self.weights: list[NDArray] = [np.zeros((0, lanes), dtype)]
        self.windows, self.picks = [np.zeros(0, np.int32)], [np.zeros((0, lanes), np.uint8)]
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
            if len(weights) and self.operator.fixed_offsets is None:
                offsets = _in_blocks(offsets, lanes, 0)[occupied[start:stop]]
                used, windows, picks, weights = _in_windows(offsets, weights)
                table[:, NEIGHBOURS] = used.sum(axis=1)
                table[:, WEIGHTS] += np.cumsum(table[:, NEIGHBOURS]) - table[:, NEIGHBOURS]
                self.weights.append(weights[used])
                self.windows.append(windows[used].astype(np.int32))
                self.picks.append(picks[used].astype(np.uint8))
            elif len(weights):
                # Blocks with equal weights share them, so that a uniform grid's stay in the nearest cache.
                distinct, which = _distinct(weights.reshape(len(weights), -1))
                table[:, WEIGHTS] += which * weights.shape[1]
                self.weights.append(weights[distinct].reshape(-1, lanes))
            tables.append(table)
        return np.concatenate(tables)


def _in_windows(offsets: IntArray, weights: NDArray) -> tuple[NDArray, ...]:
    """Regroup (n_blocks, k, lanes) into rows whose neighbours can all be picked from two vectors.

    Each lane's offsets rise, and then are 0. Return which rows are used, then windows, picks and weights.
    """
    n_blocks, _, lanes = offsets.shape
    nowhere, padding = 2**40, ((0, 0), (0, 1), (0, 0))
    places = np.pad(np.where(offsets, offsets + np.arange(lanes), nowhere), padding, constant_values=nowhere)
    weights, taken = np.pad(weights, padding), np.zeros((n_blocks, 1, lanes), np.int64)
    rows: list[tuple[NDArray, ...]] = []
    while True:
        place, weight = (np.take_along_axis(values, taken, axis=1) for values in (places, weights))
        used = place.min(axis=2) < nowhere
        if rows and not used.any():
            return tuple(np.concatenate(parts, axis=1) for parts in zip(*rows, strict=True))
        window = place.min(axis=2) * used
        picks = place - window[..., None]
        fits = picks < 2 * lanes
        rows.append((used | (not rows), window, picks * fits, weight * fits))
        taken += fits


def _distinct(rows: NDArray) -> tuple[IntArray, IntArray]:
    """Return one of each kind of row, in their order of appearance, and the kind of every row."""
    rows = np.ascontiguousarray(rows)
    keys = rows.view(np.dtype((np.void, rows[0].nbytes))).ravel().tolist()
    kinds: dict[object, int] = {}
    which = np.array([kinds.setdefault(key, len(kinds)) for key in keys])
    return np.unique(which, return_index=True)[1], which


def _in_blocks(values: NDArray, lanes: int, fill: int) -> NDArray:
    """Turn (k, n_places) into (n_blocks, k, lanes)."""
    if spare := -values.shape[1] % lanes:
        values = np.concatenate([values, np.full((len(values), spare), fill, values.dtype)], axis=1)
    return values.reshape(len(values), -1, lanes).transpose(1, 0, 2)


def _joined(parts: list[NDArray]) -> NDArray:
    return np.concatenate(parts, out=aligned((sum(map(len, parts)), parts[0].shape[1]), parts[0].dtype))
