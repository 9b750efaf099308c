"""Smooth fields as sums of a few patterns, each with a standard normal coefficient."""

from dataclasses import dataclass

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError
from cardiuq.core.seeds import stream
from cardiuq.fields.matern import Spectrum, spectral_density
from cardiuq.geometry.mesh import Mesh
from cardiuq.gp.threads import one_thread

_SPARE_MODES = 48


@dataclass(frozen=True, eq=False)
class KarhunenLoeve:
    """`modes` is (n_nodes, n_modes), scaled so that the field's mean variance is 1.

    `share` is how much of the whole process's variance they hold.
    """

    modes: FloatArray
    share: float

    @classmethod
    @one_thread()
    def of(
        cls,
        mesh: Mesh,
        length_mm: float,
        n_modes: int,
        *,
        smoothness: float = 2.0,
        orthogonal_to: FloatArray | None = None,
    ) -> KarhunenLoeve:
        """Return the leading modes of a Matérn process, less its mean and any (n_nodes, k) chosen fields."""
        weights = mesh.masses / mesh.masses.sum()
        chosen = np.column_stack([np.ones(mesh.n_nodes), *([] if orthogonal_to is None else [orthogonal_to])])
        if 2 * (n_modes + chosen.shape[1]) > mesh.n_nodes:
            raise InputError(f"{mesh.n_nodes} nodes cannot carry {n_modes} modes. Ask for fewer.")
        spectrum = Spectrum.of(mesh, 2 * n_modes + _SPARE_MODES)
        features = spectrum.functions * np.sqrt(spectral_density(spectrum.eigenvalues, length_mm, smoothness))
        # Beyond the last eigenvalue, the variance is that of a plane.
        beyond = (1 + spectrum.eigenvalues[-1] * length_mm**2 / (2 * smoothness)) ** -smoothness
        root = np.sqrt(weights)[:, None]
        features -= chosen @ np.linalg.lstsq(root * chosen, root * features)[0]
        variances, modes = principal_modes(features, weights, n_modes)
        kept = variances[:n_modes].sum()
        return cls(modes / np.sqrt(kept), float(kept / (variances.sum() + beyond)))


def principal_modes(features: FloatArray, weights: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    """Return every variance, and the first modes at their own size, of `features` times white noise.

    A slight unevenness in the weights settles the order and sign of modes that symmetry would leave to
    rounding, so that a coefficient means the same on every machine.
    """
    uneven = stream(0, "modes").normal(size=len(weights))
    variances, turn = np.linalg.eigh(features.T @ ((weights * (1 + 1e-4 * uneven))[:, None] * features))
    modes = features @ turn[:, : -count - 1 : -1]
    return variances[::-1], modes * np.sign(uneven @ modes)


def standardised(mesh: Mesh, values: FloatArray) -> FloatArray:
    """Return a field with a mean of 0 and a variance of 1 over the surface."""
    centred = values - np.average(values, weights=mesh.masses)
    if not (size := np.sqrt(np.average(centred**2, weights=mesh.masses))) > 1e-9 * np.abs(values).max():
        raise InputError("These data are the same everywhere. Remove them, or give others.")
    return centred / size
