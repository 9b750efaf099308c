"""A population's shapes, and what it says of one patient's.

    measured = mean + principal components + remainder + error

A few shapes span little of a new one, so the remainder matters. It is a process on the surface, whose
variance at each scale is what the components miss of shapes that were left out, or of this patient's.
So few also tie the scales together by chance, and fine detail would then seem to fix the whole shape. So
their covariance is shrunk most of the way to its diagonal.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial.transform import Rotation

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError
from cardiuq.fields.expansion import principal_modes
from cardiuq.fields.matern import Spectrum, spectral_density
from cardiuq.geometry.mesh import Mesh
from cardiuq.geometry.regions import at_coordinates, atrial_coordinates
from cardiuq.geometry.remesh import Coarsening
from cardiuq.gp.threads import one_thread

FEWEST_SHAPES = 3
_SCALES, _PATCHES, _BAND = 200, 300, 15
_SHRINKAGE = 0.9


def corresponding(mesh: Mesh, template: Mesh) -> FloatArray:
    """Return the points of `mesh` that have the atrial coordinates of the template's nodes."""
    return at_coordinates(mesh, atrial_coordinates(template)) @ mesh.points


def aligned(points: FloatArray, target: FloatArray, weights: FloatArray) -> FloatArray:
    """Turn and move (n, 3) points to lie nearest the target. Their size is part of their shape."""
    own, centre = (np.average(each, axis=0, weights=weights) for each in (points, target))
    return Rotation.align_vectors(target - centre, points - own, weights)[0].apply(points - own) + centre


@dataclass(frozen=True, eq=False)
class ShapePosterior:
    """`mean` is (n_nodes, 3) in the measured mesh's frame. `sd` is the root mean square distance from it.

    A shape is the mean plus `modes`, (n_nodes, 3, n_modes), times standard normal coefficients. They hold the
    `share` of the variance.
    """

    mean: FloatArray
    sd: FloatArray
    modes: FloatArray
    share: float

    def sample(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return (count, n_nodes, 3) shapes."""
        return self.mean + np.einsum("nxm,cm->cnx", self.modes, rng.normal(size=(count, self.modes.shape[2])))


@dataclass(frozen=True, eq=False)
class ShapeModel:
    """`shapes`, (n_shapes, n_nodes, 3), lie on the nodes of `template`, and are aligned with it."""

    template: Mesh
    shapes: FloatArray

    @classmethod
    def of(cls, population: Sequence[Mesh], template: Mesh) -> ShapeModel:
        """Every mesh needs the data `uac`. The patient's own is the usual template."""
        if len(population) < FEWEST_SHAPES:
            raise InputError(f"A shape model needs at least {FEWEST_SHAPES} meshes. Add some.")
        shapes, weights = np.array([corresponding(each, template) for each in population]), template.masses
        for _ in range(3):
            mean = aligned(shapes.mean(axis=0) if _ else shapes[0], template.points, weights)
            shapes = np.array([aligned(each, mean, weights) for each in shapes])
        return cls(template, shapes)

    @property
    def mean(self) -> FloatArray:
        return self.shapes.mean(axis=0)

    @one_thread()
    def components(self) -> tuple[FloatArray, FloatArray]:
        """Return each principal component's mean squared displacement, and (n_nodes, 3, n) displacements."""
        count, weights = len(self.shapes) - 1, np.repeat(self.template.masses / self.template.masses.sum(), 3)
        features = (self.shapes - self.mean).reshape(count + 1, -1).T / np.sqrt(count)
        variances, modes = principal_modes(features, weights, count)
        return variances[:count], modes.reshape(-1, 3, count)

    @one_thread()
    def posterior(self, sd_mm: float, length_mm: float = 0.0, n_modes: int = 8) -> ShapePosterior:
        """Take the template as the measurement, with errors of this sd and correlation length."""
        measured, triangles = self.template.points, self.template.triangles
        patches = Coarsening.of(self.template, min(_PATCHES, len(measured) // 8))
        surface = Mesh(self._smoothed(), triangles)
        spectrum = Spectrum.of(surface, min(max(_SCALES, n_modes), len(measured) // 4))
        basis, weights = spectrum.functions, surface.masses / surface.masses.sum()
        noise, fine_noise = _error_spectrum(spectrum, sd_mm, length_mm)
        seen = spectrum.project(measured - self.mean)
        others = np.array([spectrum.project(each - self.mean) for each in self.shapes])
        prior = _prior(others.reshape(len(others), -1), seen.ravel(), np.repeat(noise, 3))
        gain = np.linalg.solve(prior + np.diag(np.repeat(noise, 3)), prior).T
        covariance = (np.eye(len(prior)) - gain) @ prior

        # Detail beyond the basis is kept as far as its local size exceeds the error's.
        detail = measured - self.mean - basis @ seen
        spread = patches.to_fine
        power = spread @ (spread.T @ np.square(detail).mean(axis=1) / np.maximum(spread.sum(axis=0), 1e-9))
        kept = np.clip(1 - fine_noise / np.maximum(power, 1e-300), 0.05, 1)
        mean = self.mean + basis @ (gain @ seen.ravel()).reshape(-1, 3) + kept[:, None] * detail

        # Moving or turning the whole changes no shape.
        centred = mean - weights @ mean
        motions = [
            *(np.broadcast_to(axis, mean.shape) for axis in np.eye(3)),
            *np.cross(np.eye(3)[:, None], centred),
        ]
        rigid = np.linalg.qr(np.array([spectrum.project(each).ravel() for each in motions]).T)[0]
        free = np.eye(len(prior)) - rigid @ rigid.T
        covariance = free @ (covariance + covariance.T) / 2 @ free
        by_node = sum(((basis @ covariance[axis::3, axis::3]) * basis).sum(axis=1) for axis in range(3))
        variance = by_node + 3 * kept * fine_noise
        values, vectors = np.linalg.eigh(covariance)
        _, modes = principal_modes(vectors * np.sqrt(np.maximum(values, 0)), np.ones(len(values)), n_modes)
        modes = np.einsum("nk,kxm->nxm", basis, modes.reshape(-1, 3, n_modes), optimize=True)
        share = weights @ np.square(modes).sum(axis=(1, 2)) / (weights @ variance)
        return ShapePosterior(mean, np.sqrt(variance), modes, float(share))

    def _smoothed(self) -> FloatArray:
        """Return the template's points without the roughness that would distort distances along it."""
        links = (self.template.graph + self.template.graph.T).astype(bool).astype(float)
        points, degree = self.template.points, links.sum(axis=1)[:, None]
        for _ in range(10):
            points = (points + links @ points / degree) / 2
        return points


def _error_spectrum(spectrum: Spectrum, sd_mm: float, length_mm: float) -> tuple[FloatArray, float]:
    """Return the error's variance in each coefficient, and at a node beyond them all."""
    masses, area = spectrum.masses, spectrum.masses.sum()
    density = np.full(len(spectrum.eigenvalues), masses @ masses / area)
    if length_mm:
        density = np.maximum(spectral_density(spectrum.eigenvalues, length_mm, 2), density * 1e-6)
        density *= min(area / density.sum(), 1)
    return sd_mm**2 * density, sd_mm**2 * max(1 - density.sum() / area, 1e-6)


def _prior(others: FloatArray, seen: FloatArray, noise: FloatArray) -> FloatArray:
    """Return the covariance of a new shape's coefficients. Those of the `others` are (n_shapes, n)."""

    def missed(known: FloatArray, shape: FloatArray) -> FloatArray:
        span, offset = (known - known.mean(axis=0)).T, shape - known.mean(axis=0)
        return np.square(offset - span @ np.linalg.lstsq(span, offset, rcond=1e-8)[0])

    def in_bands(squares: FloatArray) -> FloatArray:
        return uniform_filter1d(squares, 3 * _BAND, mode="reflect")

    left_out = np.mean([missed(np.delete(others, i, axis=0), each) for i, each in enumerate(others)], axis=0)
    own = in_bands(missed(others, seen) / noise - 1) * noise
    remainder = np.maximum(np.repeat(left_out.reshape(-1, 3).mean(axis=1), 3), own) + 1e-6 * noise
    sample = np.cov(others.T) * (1 + 1 / len(others))
    by_scale = np.repeat(sample.diagonal().reshape(-1, 3).mean(axis=1), 3)
    return (1 - _SHRINKAGE) * sample + np.diag(_SHRINKAGE * by_scale + remainder)
