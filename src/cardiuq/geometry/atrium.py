"""Generated surfaces that resemble a left atrium: a dome with a valve, four veins and an appendage.

Their data `uac` follow the universal atrial coordinates of the public atlas of Roney et al. The
first runs from the septum to the lateral wall. The second runs from the valve up the posterior wall, over the
roof at 0.5, and down the anterior wall. Here they are elliptic coordinates on the flattened dome.
"""

import numpy as np
lazy from scipy.spatial import ConvexHull

from cardiuq.core.arrays import FloatArray
from cardiuq.core.cache import cached_arrays
from cardiuq.core.seeds import stream
from cardiuq.geometry.mesh import UAC, Mesh

VEINS = np.array([[0.13, 0.31], [0.12, 0.555], [0.87, 0.32], [0.88, 0.555]])
"""The right inferior and superior, then the left, where the real atlas has them."""
APPENDAGE = np.array([0.84, 0.8])
_RADII_MM = np.array([29.0, 22.0, 24.0])
SPHERE_MM2 = 8900.0
"""About the area before the openings are cut."""
_VALVE_ANGLE, _VEIN_ANGLE = 0.62, 0.19
_HALF_WIDTH, _SPREAD = 1.7, 1.3
"""These place the veins on the dome, and keep each pair apart."""
_WAVES = 24


def generated_atrium(number: int, n_nodes: int = 5000) -> Mesh:
    """Return one of an endless population. All of a size share their nodes and triangles."""
    dome = cached_arrays("domes", [n_nodes], lambda: _dome(n_nodes))
    directions, triangles = dome["directions"], dome["triangles"]
    points, data = _shaped(directions, stream(number, "atrium")), {UAC: _coordinates(directions)}
    return Mesh(
        points, triangles, data, file_nodes=np.arange(len(points)), file_cells=np.arange(len(triangles))
    )


def _dome(n_nodes: int) -> dict[str, np.ndarray]:
    """Return the unit sphere with its five openings."""
    centres = np.array([*_directions(VEINS), [0, 0, -1]])
    angles = np.array([*[_VEIN_ANGLE] * len(VEINS), _VALVE_ANGLE])
    step = np.sqrt(4 * np.pi / n_nodes / (np.sqrt(3) / 2))
    lattice = _fibonacci(n_nodes)
    lattice = lattice[(lattice @ centres.T < np.cos(angles + 0.55 * step)).all(axis=1)]
    rims = [_circle(centre, angle, step) for centre, angle in zip(centres, angles, strict=True)]
    directions = np.concatenate([lattice, *rims])
    rim = np.repeat(np.arange(-1, len(rims)), [len(lattice), *map(len, rims)])
    triangles = np.sort(ConvexHull(directions).simplices).astype(np.int64)
    triangles = triangles[(rim[triangles[:, 0]] < 0) | (np.ptp(rim[triangles], axis=1) > 0)]
    triangles = np.unique(triangles, axis=0)
    inward = np.linalg.det(directions[triangles]) < 0
    triangles[inward] = triangles[inward, ::-1]
    return {"directions": directions, "triangles": triangles}


def _shaped(directions: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Stretch the sphere, draw out its veins and appendage, and bend it smoothly."""
    angles = np.arccos(np.clip(directions @ _directions(np.array([*VEINS, APPENDAGE])).T, -1, 1))
    heights = np.array([*[0.2] * len(VEINS), 0.3]) * np.exp(0.2 * rng.normal(size=len(VEINS) + 1))
    radius = 1 + np.exp(-((angles / 0.3) ** 2)) @ heights
    points = (
        directions * radius[:, None] * _RADII_MM * np.exp(0.05 * rng.normal() + 0.05 * rng.normal(size=3))
    )
    waves = np.cos(directions @ rng.normal(0, 1.3, (3, _WAVES)) + rng.uniform(0, 2 * np.pi, _WAVES))
    return points + waves @ rng.normal(0, 1.5 * np.sqrt(2 / _WAVES), (_WAVES, 3))


def _directions(uac: FloatArray) -> FloatArray:
    across = np.tanh(_SPREAD * (2 * uac[:, 1] - 1)) / np.tanh(_SPREAD)
    flat = np.cosh(_HALF_WIDTH * across + 1j * np.pi * (1 - uac[:, 0]))
    disc = flat.real / np.cosh(_HALF_WIDTH) + 1j * flat.imag / np.sinh(_HALF_WIDTH)
    tilt, turn = np.abs(disc) * (np.pi - _VALVE_ANGLE), np.angle(disc)
    return np.column_stack([np.sin(tilt) * np.cos(turn), np.sin(tilt) * np.sin(turn), np.cos(tilt)])


def _coordinates(directions: FloatArray) -> FloatArray:
    x, y, z = directions.T
    disc = np.arccos(np.clip(z, -1, 1)) / (np.pi - _VALVE_ANGLE) * np.exp(1j * np.arctan2(y, x))
    elliptic = np.arccosh(disc.real * np.cosh(_HALF_WIDTH) + 1j * disc.imag * np.sinh(_HALF_WIDTH))
    across = np.arctanh(np.copysign(elliptic.real, elliptic.imag) / _HALF_WIDTH * np.tanh(_SPREAD)) / _SPREAD
    return np.clip(np.column_stack([1 - np.abs(elliptic.imag) / np.pi, (across + 1) / 2]), 0, 1)


def _fibonacci(count: int) -> FloatArray:
    z, turn = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.column_stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z])


def _circle(centre: FloatArray, angle: float, step: float) -> FloatArray:
    first = np.cross(centre, [0, 1, 0])
    first /= np.linalg.norm(first)
    turns = np.linspace(0, 2 * np.pi, max(round(2 * np.pi * np.sin(angle) / step), 5), endpoint=False)[
        :, None
    ]
    around = np.cos(turns) * first + np.sin(turns) * np.cross(centre, first)
    return np.cos(angle) * centre + np.sin(angle) * around
