"""The Gaussian-process model, and the factorisation that fitting and prediction share.

    y(x) = h(x)' beta + f(x) + e,   cov f = variance * k(|x - x'| / length_scales),   var e = variance *
    nugget

`beta` has a flat prior and is integrated out (Rasmussen and Williams 2006, section 2.7).
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.linalg import lapack

from cardiuq.core.arrays import FloatArray
from cardiuq.gp.kernels import Kernel

Mean = Literal["linear", "constant", "zero"]


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """`length_scales` is (n_inputs,), in the inputs' units. `nugget` is a share of the process variance.

    With `axes`, (n_inputs, n_inputs), the length scales are instead those of the columns of `x @ axes`.
    """

    kernel: Kernel
    mean: Mean
    length_scales: FloatArray
    nugget: float
    axes: FloatArray | None = None
    reduced_to: int | None = None
    """If only the first few axes have a learned length scale, how many. The trend has the rest."""

    @property
    def turning(self) -> FloatArray:
        return np.eye(len(self.length_scales)) if self.axes is None else self.axes


@dataclass(frozen=True, eq=False)
class Trend:
    """The mean's basis functions: h(x) = offset + (x - centre) @ directions, orthonormal on the runs."""

    centre: FloatArray
    offset: FloatArray
    directions: FloatArray

    @classmethod
    def of(cls, x: FloatArray, mean: Mean) -> Trend:
        """Slopes that the runs cannot determine, with enough left over to judge the rest, are left out."""
        n, n_inputs = x.shape
        centre, slopes = x.mean(axis=0), np.empty((n_inputs, 0))
        if mean == "zero":
            return cls(centre, np.empty(0), slopes)
        if mean == "linear":
            width = spans(x)
            _, singular, axes = np.linalg.svd((x - centre) / width, full_matrices=False)
            varied = singular > 1e-9 * max(singular[0], 1.0)
            if n >= 1.5 * varied.sum() + 4:
                slopes = axes[varied].T / singular[varied] / width[:, None]
        offset = np.r_[n**-0.5, np.zeros(slopes.shape[1])]
        return cls(centre, offset, np.c_[np.zeros(n_inputs), slopes])

    def __call__(self, x: FloatArray) -> FloatArray:
        return self.offset + (x - self.centre) @ self.directions


def spans(x: FloatArray) -> FloatArray:
    """Return each input's range, or 1 if it does not vary."""
    width = np.ptp(x, axis=0)
    return np.where(width > 0, width, 1.0)


@dataclass(frozen=True, eq=False)
class Factors:
    """Generalised least squares for one correlation matrix R = U'U and basis H, with U'^-1 H = QT.

    `residual` is U'^-1 (y - H beta).
    """

    upper: FloatArray
    q: FloatArray
    t: FloatArray
    beta: FloatArray
    residual: FloatArray

    @classmethod
    def of(cls, correlation: FloatArray, nugget: float, basis: FloatArray, y: FloatArray) -> Factors:
        """Factorise in place. Only the lower triangle of `correlation` is read."""
        np.fill_diagonal(correlation, 1 + nugget)
        upper, failed = lapack.dpotrf(correlation.T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The correlation matrix is singular. Use a larger nugget.")
        whitened = lapack.dtrtrs(upper, np.column_stack([basis, y]), trans=1)[0]
        q, t = np.linalg.qr(whitened[:, :-1])
        projection = q.T @ whitened[:, -1]
        return cls(upper, q, t, np.linalg.solve(t, projection), whitened[:, -1] - q @ projection)

    @property
    def freedom(self) -> int:
        return max(len(self.residual) - len(self.beta), 1)

    @property
    def variance(self) -> float:
        """The process variance that maximises the restricted likelihood."""
        return max(float(self.residual @ self.residual) / self.freedom, 1e-280)

    @property
    def log_likelihood(self) -> float:
        """The restricted log likelihood at that variance; with a zero mean, the ordinary one."""
        determinants = np.log(self.upper.diagonal()).sum() + np.log(np.abs(self.t.diagonal())).sum()
        return float(-self.freedom * (np.log(2 * np.pi * self.variance) + 1) / 2 - determinants)

    def solve(self, whitened: FloatArray) -> FloatArray:
        """Return U^-1 times the argument."""
        return lapack.dtrtrs(self.upper, whitened)[0]
