"""Sparse symmetric systems with thousands of right-hand sides, which SuperLU would take one by one."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.jit import jit

_BLOCK = 64


class Cholesky:
    """L D L' of a positive definite matrix, with its rows and columns in an order that keeps L sparse."""

    def __init__(self, matrix: Any) -> None:
        self.factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        self._order = np.argsort(self.factors.perm_c)
        self._lower, self._diagonal = sparse.tril(self.factors.L, -1, "csc"), self.factors.U.diagonal()

    def solve(self, right: FloatArray) -> FloatArray:
        """`right` is (n, k)."""
        result, lower = np.empty(right.shape), self._lower
        for start in range(0, right.shape[1], _BLOCK):
            block = np.ascontiguousarray(right[self._order, start : start + _BLOCK])
            _substitute(lower.indptr, lower.indices, lower.data, self._diagonal, block)
            result[self._order, start : start + _BLOCK] = block
        return result


@jit
def _substitute(
    starts: IntArray, rows: IntArray, lower: FloatArray, diagonal: FloatArray, x: FloatArray
) -> None:
    own = np.empty(x.shape[1])
    for column in range(len(x)):
        size = 0.0
        for k in range(len(own)):
            own[k] = x[column, k]
            size += abs(own[k])
        for entry in range(starts[column], starts[column + 1] if size else 0):
            other, weight = x[rows[entry]], lower[entry]
            for k in range(len(own)):
                other[k] -= weight * own[k]
    for column in range(len(x) - 1, -1, -1):
        for k in range(len(own)):
            own[k] = x[column, k] / diagonal[column]
        for entry in range(starts[column], starts[column + 1]):
            other, weight = x[rows[entry]], lower[entry]
            for k in range(len(own)):
                own[k] -= weight * other[k]
        for k in range(len(own)):
            x[column, k] = own[k]
