"""Correlation functions, in loops that the compiler turns into vector code.

Inputs are already divided by their length scales. The innermost loops run over points, never over a sum, so
a point's result does not depend on the others. `columns` holds points as (n_inputs, n_points), `rows` holds
them as (n_points, n_inputs), and both come from `padded`.
"""

import math
from typing import Any, Literal, get_args

import numpy as np
from numba import float64
from numba.extending import intrinsic

from cardiuq.core.arrays import FloatArray
from cardiuq.core.jit import jit

Kernel = Literal["matern52", "matern32", "squared_exponential"]
KERNELS: tuple[Kernel, ...] = get_args(Kernel)

# Each kernel is (1 + a t + b t^2) exp(-t), with t = sqrt(c r^2), or t = c r^2 if it has no root. Its slope,
# -2 dk/d(r^2), is (p + q t) exp(-t). The entries are (root, c, a, b, p, q).
Shape = tuple[float, float, float, float, float, float]
SHAPES: dict[Kernel, Shape] = {
    "matern52": (1.0, 5.0, 1.0, 1 / 3, 5 / 3, 5 / 3),
    "matern32": (1.0, 3.0, 1.0, 0.0, 3.0, 0.0),
    "squared_exponential": (0.0, 0.5, 0.0, 0.0, 1.0, 0.0),
}

BLOCK = 192
"""Points handled together: few enough to stay in cache, and a multiple of every BLAS tile's width."""

_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ROUNDER = 1.5 * 2.0**52


def padded(points: FloatArray) -> FloatArray:
    """Return (n_points, n_inputs) points with columns of zeros added, up to a multiple of four."""
    rows = np.zeros((len(points), -(-points.shape[1] // 4) * 4))
    rows[:, : points.shape[1]] = points
    return rows


@jit
def transform(points: FloatArray, matrix: FloatArray) -> FloatArray:
    """Return `points @ matrix`. BLAS would round a point's result differently in batches of other sizes."""
    rows = np.zeros((len(points), matrix.shape[1]))
    for i in range(len(points)):
        for k in range(len(matrix)):
            coordinate = points[i, k]
            for j in range(matrix.shape[1]):
                rows[i, j] += coordinate * matrix[k, j]
    return rows


@intrinsic
def _multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(arguments[0], arguments[1], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return float64(float64, float64, float64), generate


_fma: Any = _multiply_add


@jit
def _decay(t: float) -> float:
    """exp(-t) for 0 <= t <= 700, to rounding error. The C library's would stop the loop from vectorising."""
    shifted = _fma(t, -1.4426950408889634, _ROUNDER)
    twos = shifted - _ROUNDER
    rest = _fma(twos, -1.9082149292705877e-10, _fma(twos, -0.6931471803691238, -t))
    series = 0.0
    for coefficient in _TAYLOR:
        series = _fma(series, rest, coefficient)
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


@jit
def squared_distances(point: FloatArray, columns: FloatArray, t: FloatArray) -> None:
    """Set `t` to the squared distance between one point and the first `len(t)` columns."""
    for j in range(len(t)):
        t[j] = 0.0
    for k in range(0, len(point), 4):
        p0, p1, p2, p3 = point[k], point[k + 1], point[k + 2], point[k + 3]
        c0, c1, c2, c3 = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
        for j in range(len(t)):
            d0, d1, d2, d3 = c0[j] - p0, c1[j] - p1, c2[j] - p2, c3[j] - p3
            t[j] = _fma(d3, d3, _fma(d2, d2, _fma(d1, d1, _fma(d0, d0, t[j]))))


@jit
def _arguments(point: FloatArray, columns: FloatArray, shape: Shape, t: FloatArray) -> None:
    """Set `t` to the kernel's argument between one point and the first `len(t)` columns."""
    squared_distances(point, columns, t)
    # The cap keeps products of correlations clear of denormal numbers, which are slow.
    for j in range(len(t)):
        scaled = shape[1] * t[j]
        t[j] = min(math.sqrt(scaled) if shape[0] else scaled, 100.0)


@jit
def _correlation(t: float, shape: Shape) -> float:
    return _fma(_fma(shape[3], t, shape[2]), t, 1.0) * _decay(t)


@jit
def correlate(rows: FloatArray, columns: FloatArray, shape: Shape, out: FloatArray) -> None:
    """Fill `out`, (n_rows, n_columns), with correlations."""
    for i in range(len(rows)):
        t = out[i]
        _arguments(rows[i], columns, shape, t)
        for j in range(len(t)):
            t[j] = _correlation(t[j], shape)


@jit
def correlate_with_slope(
    rows: FloatArray, columns: FloatArray, shape: Shape, out: FloatArray, slope: FloatArray
) -> None:
    """Fill the lower triangles of `out` and `slope` for one set of points, given both ways."""
    for i in range(len(rows)):
        # Whole vectors are quicker than a ragged end, so a little of the upper triangle is written too.
        end = min((i + 32) // 32 * 32, len(rows))
        t, row_slope = out[i][:end], slope[i][:end]
        _arguments(rows[i], columns, shape, t)
        for j in range(end):
            row_slope[j] = _fma(shape[5], t[j], shape[4]) * _decay(t[j])
            t[j] = _correlation(t[j], shape)


@jit
def add_weighted(
    rows: FloatArray, weights: FloatArray, columns: FloatArray, shape: Shape, t: FloatArray, total: FloatArray
) -> None:
    """Add to `total` each column's weighted sum of correlations with the rows. `t` is scratch space."""
    for i in range(len(rows)):
        _arguments(rows[i], columns, shape, t)
        weight = weights[i]
        for j in range(len(t)):
            total[j] = _fma(weight, _correlation(t[j], shape), total[j])
