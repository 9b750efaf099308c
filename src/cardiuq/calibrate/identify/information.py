"""The Fisher information at a fit: its rank, and the changes of parameters that the data barely notice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from cardiuq.calibrate.identify.data import Data
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.space import ParameterSpace

_STEPS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
_ROUNDING = 1e-7


def sizes_of(space: ParameterSpace, x: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return what a unit of each scaled coordinate is worth, and whether that is a share of the value.

    It is one wherever the prior keeps to one sign. Otherwise it is in the parameter's own unit.
    """
    ends, (point, moved) = (
        space.quantiles(np.outer([1e-3, 1 - 1e-3], np.ones(len(x)))),
        space.from_scaled(np.array([x, x + 1e-7])),
    )
    relative = (ends.prod(axis=0) > 0) & (point != 0)
    return (moved - point) / 1e-7 / np.where(relative, np.abs(point), 1), relative


def _slopes(data: Data, x: FloatArray, step: float) -> FloatArray:
    return np.hstack([rows[1:] for rows in data.linearised(x, step, central=True)])


def best_step(data: Data, x: FloatArray) -> float:
    """Return the step whose differences change least when it is halved, be that by curvature or by noise."""
    errors = []
    for step in _STEPS:
        coarse, fine = _slopes(data, x, 2 * step), _slopes(data, x, step)
        size = np.linalg.norm(fine, axis=1)
        errors.append(np.sum(np.linalg.norm(coarse - fine, axis=1) / np.where(size > 0, size, 1)))
    return _STEPS[int(np.argmin(np.nan_to_num(errors, nan=np.inf)))]


@dataclass(frozen=True, eq=False)
class Information:
    """`root` is a square root of the Fisher matrix in scaled coordinates: `root.T @ root`.

    Each row of `redundant` is a direction in which no output changes by more than the differences' own error.
    """

    root: FloatArray
    redundant: FloatArray

    @classmethod
    def at(cls, data: Data, x: FloatArray, step: float) -> Information:
        fine, d = _slopes(data, x, step), len(x)
        error, size = _slopes(data, x, 2 * step) - fine, np.linalg.norm(fine, axis=1)
        root = np.zeros((d, d))
        root[: fine.shape[1]] = np.linalg.qr(fine.T, mode="r")
        # With every parameter's effect given the same size, the rank does not depend on units or priors.
        size = np.where(size > _ROUNDING**2 * size.max(), size, max(size.max(), 1.0))
        _, singular, directions = np.linalg.svd(root / size)
        lost = singular <= 3 * np.linalg.norm((directions / size) @ error, axis=1) + _ROUNDING
        return cls(root, _simplest(directions[lost]) / size)

    @property
    def rank(self) -> int:
        return len(self.root) - len(self.redundant)

    @cached_property
    def sd(self) -> FloatArray:
        """Each parameter's, with the others free; infinite if it is part of a redundancy."""
        errors, directions = self.axes(np.ones(len(self.root)))
        return np.where(
            self.redundant.any(axis=0), np.inf, np.linalg.norm(errors[:, None] * directions, axis=0)
        )

    def axes(self, sizes: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the sd along each axis that the data fix, weakest first, and those axes as rows.

        Both are in coordinates that are `sizes` times the scaled ones.
        """
        rest = qr((self.redundant * sizes).T)[0][:, len(self.redundant) :]
        _, singular, directions = np.linalg.svd(self.root / sizes @ rest, full_matrices=False)
        return 1 / singular[::-1], directions[::-1] @ rest.T


def _simplest(directions: FloatArray) -> FloatArray:
    """Return a basis in which each row has a parameter to itself, so separate redundancies stay apart."""
    if not len(directions):
        return directions
    pivots = qr(directions, pivoting=True)[2][: len(directions)]
    rows = np.linalg.solve(directions[:, np.sort(pivots)], directions)
    return np.where(np.abs(rows) > 1e-3, rows, 0.0)


def in_words(space: ParameterSpace, change: FloatArray, relative: BoolArray, *, least: float = 0.0) -> str:
    """Say what moves, largest first, leaving out what is under the share `least` of the largest."""
    order = np.argsort(-np.abs(change), kind="stable")
    change = change * np.sign(change[order[0]])
    parts = [
        f"{space.names[k]} {'rises' if change[k] > 0 else 'falls'} by "
        + (f"{float(f'{100 * abs(change[k]):.2g}'):g}%" if relative[k] else f"{abs(change[k]):.2g}")
        for k in order
        if abs(change[k]) > least * change[order[0]]
    ]
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
