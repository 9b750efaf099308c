"""The piece of tissue that a study describes: its conducting nodes, regions, probes and electrodes."""

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.errors import InputError, suggest, under
from cardiuq.core.seeds import stream
from cardiuq.geometry.build import Geometry
from cardiuq.geometry.mesh import Mesh, rims
from cardiuq.geometry.regions import in_mm, nearest_node, node_field, select, squared_distance
from cardiuq.geometry.settings import FieldSettings, Position
from cardiuq.tissue import domain
from cardiuq.tissue.settings import SHAPE, Place, TissueSettings
from cardiuq.tissue.variation import build_varied, modes_of


class Preparation:
    """`geometry` is what conducts, and every array here is over its nodes. `whole` includes the scar."""

    def __init__(self, settings: TissueSettings, folder: Path) -> None:
        self.settings = settings
        self.whole, self.shares = build_varied(settings, folder)
        self.geometry: Geometry = self.whole
        self._kept = np.ones(self.whole.n_nodes, dtype=bool)
        for name, region in settings.regions.items():
            with under("simulator", "regions", name):
                select(self.whole, region)
        if settings.scar is not None:
            with under("simulator", "scar"):
                self.geometry, self._kept = self.whole.without(self._union(settings.scar, seal=True))
                if self.geometry.n_nodes < 2:
                    raise InputError("The scar leaves no tissue. Make it smaller.")
        self.probes = {name: self._probe(name, point) for name, point in settings.probes.items()}
        for name in settings.electrodes:
            with under("simulator", "electrodes", name):
                self._check_electrode(name)

    @cached_property
    def domain(self) -> domain.Grid | domain.Surface:
        """The geometry as the solver takes it."""
        if isinstance(self.geometry, Mesh):
            return domain.Surface(self.geometry.points, self.geometry.triangles)
        return domain.Grid(self.geometry.shape, self.geometry.dx, self.geometry.mask)

    @cached_property
    def volumes(self) -> FloatArray:
        """The length, area or volume that each node stands for."""
        return domain.volumes(self.domain)

    @property
    def source_nodes(self) -> IntArray:
        """Each node's number among a mesh file's points, or -1 if it is new; or its place in a grid's box."""
        if not isinstance(self.whole, Mesh):
            return self.whole.from_box(np.arange(np.prod(self.whole.shape)).reshape(self.whole.shape))[
                self._kept
            ]
        assert self.whole.file_nodes is not None
        numbers, (nodes, first) = np.full(self.whole.n_nodes, -1), np.unique(self.whole.file_nodes, True)
        numbers[nodes[nodes >= 0]] = first[nodes >= 0]
        return numbers[self._kept]

    @cached_property
    def points(self) -> FloatArray:
        return self.geometry.points

    @cached_property
    def faces(self) -> IntArray:
        return self.geometry.faces()

    @cached_property
    def _pieces(self) -> IntArray:
        return self.geometry.pieces()

    def place(self, place: Place) -> BoolArray:
        chosen = self._union(place)[self._kept]
        if not chosen.any():
            raise InputError("All of this is scar. Move it, or change the scar.")
        return chosen

    def field(self, field: FieldSettings) -> FloatArray:
        return node_field(self.whole, field)[self._kept]

    def modes(self, name: str) -> FloatArray:
        """Return a field's modes, or the shape's; see `cardiuq.tissue.variation.modes_of`."""
        return modes_of(self.whole, name)[self._kept]

    def reshaped(self, coefficients: FloatArray) -> Preparation:
        """Return the same tissue with its nodes moved by the shape's modes."""
        if not coefficients.any():
            return self
        assert isinstance(self.geometry, Mesh)
        moved = copy(self)
        moved.geometry = replace(self.geometry, points=self.points + self.modes(SHAPE) @ coefficients)
        for name in ("domain", "volumes", "points"):
            vars(moved).pop(name, None)
        return moved

    @cached_property
    def whole_nodes(self) -> IntArray:
        """Each node's number in `whole`."""
        return np.flatnonzero(self._kept)

    @cached_property
    def rims(self) -> tuple[IntArray, IntArray]:
        """The edges of openings and scars, and which of those each belongs to."""
        return rims(self.faces)

    def joined_to(self, site: BoolArray) -> BoolArray:
        """Return the nodes that a wave from a site could reach."""
        return np.isin(self._pieces, np.unique(self._pieces[site]))

    def sample(self, most: int, among: BoolArray | None = None) -> IntArray:
        """Return up to `most` nodes, always the same ones, spread at random."""
        nodes = np.arange(self.geometry.n_nodes) if among is None else np.flatnonzero(among)
        return np.sort(stream(0, "nodes").choice(nodes, min(most, len(nodes)), replace=False))

    def probe_offsets(self) -> dict[str, float]:
        """Return the distance in mm from each probe to the node that stands for it."""
        given = {name: [*in_mm(self.whole, at), 0, 0][:3] for name, at in self.settings.probes.items()}
        return {name: math.dist(given[name], self.points[node]) for name, node in self.probes.items()}

    def inverse_distances(self, electrodes: Iterable[str]) -> list[FloatArray]:
        points = ([*self.settings.electrodes[name], 0, 0][:3] for name in electrodes)
        with np.errstate(divide="ignore"):
            return [squared_distance(self.geometry, point) ** -0.5 for point in points]

    def _union(self, place: Place, *, seal: bool = False) -> BoolArray:
        chosen, regions = np.zeros(self.whole.n_nodes, dtype=bool), self.settings.regions
        for index, part in enumerate(place if isinstance(place, list) else [place]):
            with under(*[index] * isinstance(place, list)):
                if isinstance(part, str) and part not in regions:
                    hint = suggest(part, regions, "Define it under `simulator.regions`.")
                    raise InputError(f"There is no region {part!r}. {hint}")
                chosen |= select(self.whole, regions[part] if isinstance(part, str) else part, seal=seal)
        return chosen

    def _probe(self, name: str, point: Position) -> int:
        with under("simulator", "probes", name):
            node = nearest_node(self.whole, point)
            if not self._kept[node]:
                raise InputError("This point lies in scar. Move it, or change the scar.")
        return int(np.count_nonzero(self._kept[:node]))

    def _check_electrode(self, name: str) -> None:
        if name in self.probes:
            raise InputError(f"A probe is also called {name!r}. Rename one.")
        if self.inverse_distances([name])[0].max() > 1.000001 / self.geometry.spacing:
            raise InputError(
                f"An electrode must be at least the nodes' spacing, {self.geometry.spacing:.3g} mm, from the "
                "tissue. Give it three coordinates, and move it away."
            )
