"""A geometry that carries, as its data, the modes of each uncertain field and of its own uncertain shape."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.cache import cached_arrays
from cardiuq.core.errors import InputError, under
from cardiuq.core.files import file_digest
from cardiuq.fields.settings import ShapeSettings, VariationSettings
from cardiuq.geometry.build import Geometry, as_mesh, build_geometry, geometry_sources
from cardiuq.geometry.mesh import Mesh
from cardiuq.geometry.regions import atrial_coordinates, node_field
from cardiuq.geometry.settings import FieldSettings
from cardiuq.tissue.settings import SHAPE, TissueSettings
lazy from cardiuq.fields.expansion import KarhunenLoeve, standardised
lazy from cardiuq.fields.shapes import ShapeModel
lazy from cardiuq.geometry.atrium import generated_atrium

SHAPE_SD = "sd of shape"
_FIRST_OF_POPULATION = 10**9 + 1
"""Beyond the numbers that a study can name, so that no patient is among its own population."""


class _Elsewhere(Exception):
    """Carries an error about another section out through the building of the geometry."""


def sources_of(settings: TissueSettings, folder: Path) -> list[Path]:
    """Return every file that the tissue is read from."""
    population = settings.shape.population if settings.shape else 0
    others = [] if isinstance(population, int) else population
    return [path for each in (settings.geometry, *others) for path in geometry_sources(each, folder)]


def modes_of(geometry: Geometry, name: str) -> FloatArray:
    """Return (n_nodes, n) terms of a field's logarithm, or (n_nodes, 3, n) of the shape in mm."""
    modes = geometry.point_data[f"modes of {name}"]
    return modes.reshape(len(modes), 3, -1) if name == SHAPE else modes


def build_varied(settings: TissueSettings, folder: Path) -> tuple[Geometry, dict[str, float]]:
    """Return the geometry, at its mean shape, and the share of variance that each set of modes holds."""
    if not settings.coefficients():
        return _build(settings, folder)
    own = settings.model_dump_json(include={"model", "diffusivity", "geometry", "fields", "shape"})
    with under("simulator"):
        digests = tuple(map(file_digest, sources_of(settings, folder)))
    return _remembered(own, folder, digests)


@lru_cache(maxsize=2)
def _remembered(
    settings: str, folder: Path, digests: tuple[str | None, ...]
) -> tuple[Geometry, dict[str, float]]:
    """A study builds the same tissue for each of its plans and predictions."""
    return _build(TissueSettings.model_validate_json(settings), folder)


def _build(settings: TissueSettings, folder: Path) -> tuple[Geometry, dict[str, float]]:
    shares: dict[str, float] = {}

    def added(geometry: Geometry, name: str, found: dict[str, Any], **others: Any) -> Geometry:
        shares[name], modes = float(found["share"]), found["modes"].reshape(geometry.n_nodes, -1)
        return replace(geometry, point_data={**geometry.point_data, f"modes of {name}": modes, **others})

    def enrich(geometry: Geometry) -> Geometry:
        try:
            if settings.shape:
                with under("simulator", SHAPE):
                    found = _shape(geometry, settings.shape, folder, sources_of(settings, folder))
                geometry = replace(as_mesh(geometry), points=found["mean"])
                geometry = added(geometry, SHAPE, found, **{SHAPE_SD: found["sd"]})
            for name, field in settings.fields.items():
                with under("simulator", "fields", name):
                    geometry = added(geometry, name, _field(geometry, field))
        except InputError as error:
            raise _Elsewhere(error) from None
        return geometry

    try:
        with under("simulator", "geometry"):
            return build_geometry(
                settings.geometry, folder, enrich if settings.coefficients() else None
            ), shares
    except _Elsewhere as carrier:
        raise carrier.args[0] from None


def _field(geometry: Geometry, field: VariationSettings) -> dict[str, Any]:
    mesh, patterns = as_mesh(geometry), np.empty((geometry.n_nodes, len(field.patterns)))
    for index, name in enumerate(field.patterns):
        with under("patterns", name):
            patterns[:, index] = standardised(mesh, node_field(geometry, FieldSettings(data=name)))

    def make() -> dict[str, Any]:
        basis = KarhunenLoeve.of(
            mesh, field.length, field.modes, smoothness=field.smoothness, orthogonal_to=patterns
        )
        modes = np.column_stack([patterns * list(field.patterns.values()), field.sd * basis.modes])
        return {"modes": modes, "share": basis.share}

    return cached_arrays("fields", [mesh.points, mesh.triangles, patterns, field.model_dump_json()], make)


def _shape(geometry: Geometry, shape: ShapeSettings, folder: Path, sources: list[Path]) -> dict[str, Any]:
    uac, mesh = atrial_coordinates(geometry), as_mesh(geometry)

    def make() -> dict[str, Any]:
        return vars(
            ShapeModel.of(_population(shape, folder), mesh).posterior(shape.sd, shape.length, shape.modes)
        )

    key = [mesh.points, mesh.triangles, uac, shape.model_dump_json(), *map(file_digest, sources)]
    return cached_arrays("shapes", key, make)


def _population(shape: ShapeSettings, folder: Path) -> list[Mesh]:
    if isinstance(shape.population, int):
        return [generated_atrium(_FIRST_OF_POPULATION + index) for index in range(shape.population)]
    meshes = []
    for index, settings in enumerate(shape.population):
        with under("population", index):
            atrial_coordinates(geometry := build_geometry(settings, folder))
        meshes.append(as_mesh(geometry))
    return meshes
