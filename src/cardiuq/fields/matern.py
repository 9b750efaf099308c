"""Matérn processes on a surface, which solve (kappa^2 - Laplacian)^((nu + 1) / 2) f = white noise.

Distance is along the surface, and no flux crosses a rim. With kappa = sqrt(2 nu) / length, both forms have a
variance of 1 on a wide plane, and more beside a rim. `places` are sparse rows of weights on the nodes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from cardiuq.core.arrays import FloatArray
from cardiuq.core.seeds import stream
from cardiuq.fields.cholesky import Cholesky
from cardiuq.geometry.mesh import Mesh
from cardiuq.geometry.remesh import Coarsening

_BLOCK = 64
_NODES_FOR_A_MODE = 16


class Matern(Protocol):
    def among(self, places: Any) -> FloatArray:
        """Return the covariance, (n_places, n_places)."""

    def columns(self, places: Any) -> FloatArray:
        """Return the covariance with every node, (n_nodes, n_places)."""

    def variance(self, places: Any) -> FloatArray: ...

    def sample(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return (n_nodes, count) draws."""


def spectral_density(eigenvalues: FloatArray, length_mm: float, smoothness: float) -> FloatArray:
    """Return the variance of the coefficient of each orthonormal eigenfunction."""
    kappa2 = 2 * smoothness / length_mm**2
    return 4 * np.pi * smoothness / kappa2 * (1 + eigenvalues / kappa2) ** -(smoothness + 1)


def _weighted_slopes(mesh: Mesh) -> Any:
    """Return G, where G'G is the stiffness matrix."""
    return sparse.diags_array(np.repeat(np.sqrt(mesh.areas), 3)) @ mesh.slopes


def _operator(mesh: Mesh, kappa2: float) -> Any:
    slopes = _weighted_slopes(mesh)
    return (sparse.diags_array(kappa2 * mesh.masses) + slopes.T @ slopes).tocsc()


@dataclass(frozen=True, eq=False)
class Spde:
    """By linear elements (Lindgren, Rue and Lindström 2011), for a whole `smoothness`.

    With A = kappa^2 M + K, the covariance is proportional to A^-1 (M A^-1)^nu. Only A is factorised, since
    the precision matrix itself loses most of its digits once the length is long.
    """

    mesh: Mesh
    length_mm: float
    smoothness: int = 1

    def among(self, places: Any) -> FloatArray:
        left, right = self._halves(places)
        return left.T @ right

    def columns(self, places: Any) -> FloatArray:
        return self._scale * self._smoothed(self._solve(places.T.toarray()), self.smoothness)

    def variance(self, places: Any) -> FloatArray:
        blocks = (places[start : start + _BLOCK] for start in range(0, places.shape[0], _BLOCK))
        return np.concatenate([np.einsum("np,np->p", *self._halves(block)) for block in blocks])

    def sample(self, count: int, rng: np.random.Generator) -> FloatArray:
        noise = np.sqrt(self.mesh.masses)[:, None] * rng.normal(size=(self.mesh.n_nodes, count))
        if self.smoothness % 2 == 0:  # The noise must then have the covariance A, not M.
            slopes = _weighted_slopes(self.mesh)
            noise = np.sqrt(self._kappa2) * noise + slopes.T @ rng.normal(size=(slopes.shape[0], count))
        return np.sqrt(self._scale) * self._smoothed(self._solve(noise), self.smoothness // 2)

    @property
    def _kappa2(self) -> float:
        return 2 * self.smoothness / self.length_mm**2

    @property
    def _scale(self) -> float:
        return 4 * np.pi * self.smoothness * self._kappa2**self.smoothness

    @cached_property
    def _solve(self) -> Any:
        return Cholesky(_operator(self.mesh, self._kappa2)).solve

    def _smoothed(self, values: FloatArray, times: int) -> FloatArray:
        for _ in range(times):
            values = self._solve(self.mesh.masses[:, None] * values)
        return values

    def _halves(self, places: Any) -> tuple[FloatArray, FloatArray]:
        """Return L and R, where L'R is the covariance. They share most of their solves."""
        half = self._smoothed(self._solve(places.T.toarray()), (self.smoothness - 1) // 2)
        return self._scale * self.mesh.masses[:, None] * half, self._smoothed(half, 1 - self.smoothness % 2)


@dataclass(frozen=True, eq=False)
class Part:
    """A process on the first `n_nodes` of a larger surface."""

    whole: Matern
    n_nodes: int
    n_others: int

    def among(self, places: Any) -> FloatArray:
        return self.whole.among(self._padded(places))

    def columns(self, places: Any) -> FloatArray:
        return self.whole.columns(self._padded(places))[: self.n_nodes]

    def variance(self, places: Any) -> FloatArray:
        return self.whole.variance(self._padded(places))

    def sample(self, count: int, rng: np.random.Generator) -> FloatArray:
        return self.whole.sample(count, rng)[: self.n_nodes]

    def _padded(self, places: Any) -> Any:
        return places @ sparse.eye_array(self.n_nodes, self.n_nodes + self.n_others, format="csr")


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The lowest eigenvalues of minus the Laplace-Beltrami operator, in 1/mm^2, and their `functions`.

    Those are (n_nodes, n_modes), and orthonormal under the nodes' `masses`.
    """

    eigenvalues: FloatArray
    functions: FloatArray
    masses: FloatArray

    @classmethod
    def of(cls, mesh: Mesh, n_modes: int) -> Spectrum:
        """A large mesh is solved on a coarser one, so the cost grows linearly with its nodes."""
        working = Coarsening.to_at_most(mesh, max(_NODES_FOR_A_MODE * n_modes, 4000))
        coarse, n_nodes = working.mesh, working.mesh.n_nodes
        root, shift = np.sqrt(coarse.masses), 1 / coarse.masses.sum()
        solve = Cholesky(_operator(coarse, shift)).factors.solve
        inverse = LinearOperator((n_nodes, n_nodes), lambda x: root * solve(root * x.ravel()), dtype=float)
        start = stream(0, "spectrum").normal(size=n_nodes)
        values, vectors = eigsh(inverse, min(n_modes, n_nodes - 1), v0=start, tol=1e-9)
        functions = working.to_fine @ (vectors[:, ::-1] * np.sign(start @ vectors[:, ::-1]) / root[:, None])
        # Gram-Schmidt in order, since interpolation leaves them only nearly orthonormal.
        lower = np.linalg.cholesky(functions.T @ (mesh.masses[:, None] * functions))
        return cls(np.maximum(1 / values[::-1] - shift, 0), functions @ np.linalg.inv(lower).T, mesh.masses)

    def project(self, values: FloatArray) -> FloatArray:
        """Return the coefficients, (n_modes, k), of (n_nodes, k) values."""
        return self.functions.T @ (self.masses[:, None] * values)


@dataclass(frozen=True, eq=False)
class Eigenbasis:
    """As a sum over eigenfunctions (Solin and Särkkä 2020), which lacks detail finer than the last."""

    spectrum: Spectrum
    length_mm: float
    smoothness: float = 1

    def among(self, places: Any) -> FloatArray:
        features = self._features(places)
        return features @ features.T

    def columns(self, places: Any) -> FloatArray:
        return self.spectrum.functions @ (self._features(places) * self._sd).T

    def variance(self, places: Any) -> FloatArray:
        return np.square(self._features(places)).sum(axis=1)

    def sample(self, count: int, rng: np.random.Generator) -> FloatArray:
        return self.spectrum.functions @ (self._sd[:, None] * rng.normal(size=(len(self._sd), count)))

    @cached_property
    def _sd(self) -> FloatArray:
        return np.sqrt(spectral_density(self.spectrum.eigenvalues, self.length_mm, self.smoothness))

    def _features(self, places: Any) -> FloatArray:
        return places @ self.spectrum.functions * self._sd
