"""Where the monodomain equation is solved, and how well that place conducts."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.errors import InputError
lazy from cardiuq.tissue.stencil import Lattice
lazy from cardiuq.tissue.surface import Triangulation

Values = float | FloatArray
"""One number for the whole domain, or one for each node."""

# How many places are assembled at once, which bounds the memory that assembly takes.
CHUNK = 2**17


@dataclass(frozen=True, eq=False)
class Diffusivity:
    """In mm^2/ms, along and across the fibres. Fibres lie along x unless given; a zero vector means none."""

    along: Values
    across: Values | None = None
    fibres: ArrayLike | None = None

    def __post_init__(self) -> None:
        for values in self.pair:
            if not (np.isfinite(values).all() and (values >= 0).all()):
                raise InputError(
                    "A diffusivity is negative or not finite. Give values of 0 or more.",
                    key=("simulator", "diffusivity"),
                )
        if not np.isfinite(self.directions).all():
            raise InputError(
                "A fibre direction is not finite. Give (0, 0, 0) where there is none.",
                key=("simulator", "diffusivity"),
            )

    @property
    def pair(self) -> tuple[FloatArray, FloatArray]:
        across = self.along if self.across is None else self.across
        return np.asarray(self.along, float), np.asarray(across, float)

    @cached_property
    def directions(self) -> FloatArray:
        """The fibres with three components: (3,) or (n, 3)."""
        given = np.asarray([1.0] if self.fibres is None else self.fibres, float)
        if given.shape[-1] == 3:
            return given
        return np.concatenate([given, np.zeros((*given.shape[:-1], 3 - given.shape[-1]))], axis=-1)


def unit_vectors(vectors: FloatArray) -> FloatArray:
    """Scale along the last axis, and leave zero vectors as they are."""
    length = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    return vectors / np.where(length > 0, length, 1.0)


class Operator(Protocol):
    """Diffusion among places in a line, each empty or holding a node, with neighbours at most `reach` apart.

    Place i gains `weights[k, i] * (V[i + offsets[k, i]] - V[i])` for each k, per ms.
    """

    reach: int
    fixed_offsets: IntArray | None
    """The offsets, if all places share them."""

    @property
    def nodes(self) -> NDArray[np.int32]:
        """The node at each place, or -1."""

    def rows(self, start: int, stop: int) -> tuple[FloatArray, IntArray, float]:
        """Return the weights and offsets of some places, and their part of a bound on the spectrum."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Nodes at multiples of `dx_mm`, out to the faces of a box. Those in `mask` are numbered in C order."""

    shape: tuple[int, ...]
    dx_mm: float | tuple[float, ...]
    mask: BoolArray | None = None

    @cached_property
    def n_nodes(self) -> int:
        return math.prod(self.shape) if self.mask is None else int(np.count_nonzero(self.mask))

    @cached_property
    def discretisation(self) -> Lattice:
        return Lattice(self)


@dataclass(frozen=True, eq=False)
class Surface:
    """Triangles (n_triangles, 3) between points (n_nodes, 3)."""

    points_mm: FloatArray
    triangles: IntArray

    @property
    def n_nodes(self) -> int:
        return len(self.points_mm)

    @cached_property
    def discretisation(self) -> Triangulation:
        return Triangulation(self)


Domain = Grid | Surface


def volumes(domain: Domain) -> FloatArray:
    """Return the length, area or volume that each node stands for."""
    return domain.discretisation.volumes()


def divergence(domain: Domain, diffusivity: Diffusivity, values: FloatArray) -> FloatArray:
    """Return the integral of div(D grad u) over each node's volume. As a matrix, this is symmetric."""
    operator = domain.discretisation.operator(diffusivity)
    nodes, result = operator.nodes, np.zeros(domain.n_nodes)
    for start in range(0, len(nodes), CHUNK):
        places = np.arange(start, min(start + CHUNK, len(nodes)))
        weights, offsets, _ = operator.rows(start, start + len(places))
        here, there = nodes[places], nodes.take(places + offsets, mode="clip")
        result[here[here >= 0]] = (weights * (values[there] - values[here])).sum(axis=0)[here >= 0]
    return result * volumes(domain)
