"""Pictures of values on a tissue's surface, drawn without a display, and films made of them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw
lazy from scipy.ndimage import gaussian_filter

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.geometry.mesh import triangles_of

_PIXELS, _GAP, _CHUNK = 300, 12, 20_000
_UNKNOWN = (0.78, 0.78, 0.78)
_COLOURS, _SHADES, _FRAME_MS, _LABEL_PIXELS = 42, 6, 80, 18


@dataclass(frozen=True, eq=False)
class View:
    """For each pixel: the three `nodes` of the triangle seen, their `weights`, and the `light`.

    A pixel that shows no tissue has no light. `extent` is in mm if the tissue is flat.
    """

    nodes: IntArray
    weights: FloatArray
    light: FloatArray
    extent: tuple[float, float, float, float] | None = None

    @classmethod
    def of(cls, points: FloatArray, faces: IntArray) -> View:
        """Look at a flat tissue from above, and at any other from two opposite sides."""
        triangles = triangles_of(faces)
        if np.ptp(points[:, 2]) == 0:
            (left, bottom), (right, top) = points[:, :2].min(axis=0), points[:, :2].max(axis=0)
            return cls(*_rasterise(points, triangles), (left, right, bottom, top))
        sides = [
            _rasterise(points @ _camera(turn, tilt).T, triangles) for turn, tilt in ((-65, 25), (115, -25))
        ]
        gap = [np.zeros_like(part[:, :_GAP]) for part in sides[0]]
        rows = min(len(side[0]) for side in sides)
        parts: Any = zip(sides[0], gap, sides[1], strict=True)
        nodes, weights, light = (np.concatenate([each[:rows] for each in three], axis=1) for three in parts)
        return cls(nodes, weights, light)

    @classmethod
    def around(cls, points: FloatArray, faces: IntArray, pixels: int) -> list[View]:
        """Look at a surface from four sides, with its longest axis level. A flat one has one view."""
        centred = points - points.mean(axis=0)
        spread, axes = np.linalg.eigh(centred.T @ centred)
        if spread[0] <= 1e-12 * spread[2]:
            return [
                cls(
                    *_rasterise(
                        points if np.ptp(points[:, 2]) == 0 else centred @ axes[:, ::-1], faces, pixels
                    )
                )
            ]
        level, up = axes[:, 2], axes[:, 1]
        turns = (
            np.cos(angle) * up + np.sin(angle) * np.cross(level, up) for angle in np.arange(4) * np.pi / 2
        )
        directed = (faces * len(points) + np.roll(faces, 1, axis=1)).ravel()
        is_oriented, views = len(np.unique(directed)) > 0.99 * len(directed), []
        for top in turns:
            turned = centred @ np.array([level, top, np.cross(level, top)]).T
            nodes, weights, light = _rasterise(turned, faces, pixels)
            # The inside, seen through an opening, would pass for the near wall.
            facing = np.sign(np.linalg.det(np.diff(turned[nodes, :2], axis=2)))
            views.append(cls(nodes, weights, light * ((facing * facing.sum() > 0) | (not is_oriented))))
        return views

    def sample(self, values: FloatArray) -> FloatArray:
        return np.where(self.light > 0, (values[self.nodes] * self.weights).sum(axis=-1), np.nan)

    def image(self, values: FloatArray, colours: str, limits: tuple[float, float]) -> FloatArray:
        """Return RGBA pixels, top row first. Tissue with no value is grey."""
        shares = (self.sample(values) - limits[0]) / (limits[1] - limits[0])
        rgb = np.where(np.isnan(shares)[..., None], _UNKNOWN, colormaps[colours](shares)[..., :3])
        return np.dstack([rgb * self.light[..., None], self.light > 0])

    def film(
        self, frames: FloatArray, labels: Sequence[str], colours: str, limits: tuple[float, float]
    ) -> bytes:
        """Return a GIF of (n_frames, n_nodes) values. One palette serves every frame."""
        lights = np.linspace(1, 0.5, _SHADES)
        palette = lights[:, None, None] * colormaps[colours](np.linspace(0, 1, _COLOURS))[:, :3]
        white, shade = _COLOURS * _SHADES, np.abs(self.light[..., None] - lights).argmin(axis=-1)
        entries = (255 * np.append(palette, [1, 1, 1, 0, 0, 0])).round().astype(np.uint8).tobytes()
        images = []
        for values, label in zip(frames, labels, strict=True):
            shares = np.clip(np.nan_to_num((self.sample(values) - limits[0]) / (limits[1] - limits[0])), 0, 1)
            codes = np.where(self.light > 0, shade * _COLOURS + (shares * (_COLOURS - 1)).round(), white)
            margins = ((_LABEL_PIXELS, 0), (0, max(80 - codes.shape[1], 0)))
            image = Image.fromarray(np.pad(codes, margins, constant_values=white).astype(np.uint8))
            image.putpalette(entries)
            ImageDraw.Draw(image).text((2, 1), label, fill=white + 1, font_size=13)
            images.append(image)
        images[0].save(
            file := io.BytesIO(), "GIF", save_all=True, append_images=images[1:], duration=_FRAME_MS, loop=0
        )
        return file.getvalue()


def _camera(turn_degrees: float, tilt_degrees: float) -> FloatArray:
    """Return the directions to the right, up, and towards the viewer."""
    turn, tilt = np.radians([turn_degrees, tilt_degrees])
    towards = np.array([np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)])
    right = np.array([-np.sin(turn), np.cos(turn), 0])
    return np.array([right, np.cross(towards, right), towards])


def _rasterise(
    points: FloatArray, triangles: IntArray, pixels: int = _PIXELS
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Find the nearest triangle at each pixel's centre. The viewer looks down the third axis."""
    low, size = points.min(axis=0), np.ptp(points, axis=0)
    scaled = (points - low) * pixels / size[:2].max()
    columns, rows = np.maximum(np.round(size[:2] * pixels / size[:2].max()), 1).astype(int)
    hits = [
        _hits(scaled, triangles[at : at + _CHUNK], columns, rows) for at in range(0, len(triangles), _CHUNK)
    ]
    pixel, seen, shares = (np.concatenate(parts) for parts in zip(*hits, strict=True))
    order = np.lexsort((-(scaled[seen, 2] * shares).sum(axis=1), pixel))
    front = order[np.unique(pixel[order], return_index=True)[1]]
    nodes, weights = np.zeros((rows * columns, 3), dtype=np.int64), np.zeros((rows * columns, 3))
    nodes[pixel[front]], weights[pixel[front]] = seen[front], shares[front]
    depth = (scaled[nodes, 2] * weights).sum(axis=1).reshape(rows, columns)
    is_tissue = weights.any(axis=1).reshape(rows, columns)
    light = _lighting(depth, is_tissue) if size[2] > 0 else is_tissue.astype(float)
    return nodes.reshape(rows, columns, 3)[::-1], weights.reshape(rows, columns, 3)[::-1], light[::-1]


def _hits(
    points: FloatArray, triangles: IntArray, columns: int, rows: int
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return each pixel inside each triangle, with its nodes and the pixel's barycentric weights."""
    corners = points[triangles, :2] - 0.5
    first = np.maximum(np.ceil(corners.min(axis=1)), 0).astype(int)
    spans = np.maximum(
        np.minimum(np.floor(corners.max(axis=1)), [columns - 1, rows - 1]).astype(int) - first + 1, 0
    )
    counts = spans.prod(axis=1)
    owner = np.repeat(np.arange(len(triangles)), counts)
    row, column = np.divmod(np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner], spans[owner, 0])
    pixels = first[owner] + np.column_stack([column, row])
    offsets = corners[owner] - pixels[:, None]
    after, before = np.roll(offsets, -1, axis=1), np.roll(offsets, 1, axis=1)
    areas = after[..., 0] * before[..., 1] - after[..., 1] * before[..., 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = areas / areas.sum(axis=1, keepdims=True)
    inside = (weights >= -1e-9).all(axis=1)
    return (pixels @ [1, columns])[inside], triangles[owner[inside]], weights[inside]


def _lighting(depth: FloatArray, is_tissue: np.ndarray) -> FloatArray:
    """Darken slopes. They are taken from the smoothed depth, so that a voxel shape's steps do not show."""
    if min(depth.shape) < 2:
        return is_tissue.astype(float)
    smooth = gaussian_filter(depth, 2.5) / np.maximum(gaussian_filter(is_tissue.astype(float), 2.5), 1e-9)
    return is_tissue * (0.55 + 0.45 / np.sqrt(1 + np.square(np.gradient(smooth)).sum(axis=0)))
