"""Vector exp2 and log2 in LLVM IR, good to about 1e-12, with IEEE results at the extremes."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

LANES = 8
REAL = ir.VectorType(ir.DoubleType(), LANES)
BITS = ir.VectorType(ir.IntType(64), LANES)


def splat(value: float, vector: ir.VectorType = REAL) -> ir.Constant:
    return ir.Constant(vector, [value] * LANES)


def call(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    """Call an external function that returns the type of its first argument."""
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(args[0].type, [a.type for a in args]), name)
    return builder.call(function, args)


def intrinsic(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    return call(builder, f"llvm.{name}.v{LANES}f64", *args)


def _fit(function: Callable, degree: int, low: float, high: float) -> Sequence[float]:
    """Return the coefficients of a near-minimax polynomial, lowest first."""
    return Chebyshev.interpolate(function, degree, (low, high)).convert(kind=Polynomial).coef.real.tolist()


def _polynomial(builder: ir.IRBuilder, coefficients: Sequence[float], x: ir.Value) -> ir.Value:
    total = splat(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = intrinsic(builder, "fma", total, x, splat(coefficient))
    return total


def _avx512(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    all_lanes, current_rounding = ir.IntType(8)(-1), ir.IntType(32)(4)
    return call(
        builder, f"llvm.x86.avx512.mask.{name}.pd.512", *args, splat(0.0), all_lanes, current_rounding
    )


def _clamp(builder: ir.IRBuilder, x: ir.Value, low: float, high: float) -> ir.Value:
    """Limit x, and keep NaN."""
    x = builder.select(builder.fcmp_ordered("<", x, splat(low)), splat(low), x)
    return builder.select(builder.fcmp_ordered(">", x, splat(high)), splat(high), x)


def exp2(builder: ir.IRBuilder, x: ir.Value, *, avx512: bool) -> ir.Value:
    """Return 2^floor(x) times a polynomial in the fraction."""
    if avx512:
        round_down_quietly = ir.IntType(32)(9)
        fraction = _avx512(builder, "reduce", x, round_down_quietly)
    else:
        x = _clamp(builder, x, -1023.0, 1024.0)  # The exponent fields of 0 and of infinity.
        whole = intrinsic(builder, "floor", x)
        fraction = builder.fsub(x, whole)
    # The fit is exact at both ends, so that exp2(x) - 1 keeps its relative accuracy on either side of 0.
    bulge = _fit(lambda r: (np.expm1(r * math.log(2)) - r) / (r * (r - 1)), 6, 0, 1)
    mantissa = _polynomial(builder, (Polynomial(bulge) * [0, -1, 1] + [1, 1]).coef.real.tolist(), fraction)
    if avx512:
        return _avx512(builder, "scalef", mantissa, x)
    biased = builder.bitcast(builder.fadd(whole, splat(2.0**52 + 1023)), BITS)
    return builder.fmul(mantissa, builder.bitcast(builder.shl(biased, splat(52, BITS)), REAL))


def log2(builder: ir.IRBuilder, x: ir.Value, *, avx512: bool) -> ir.Value:
    """Write x as 2^k m with m in [0.75, 1.5), and take log2(m) from the series in z = (m - 1) / (m + 1)."""
    if avx512:
        three_quarters_to_three_halves, nan_if_negative = 3, 8
        m = _avx512(builder, "getmant", x, ir.IntType(32)(three_quarters_to_three_halves | nan_if_negative))
        k = builder.fsub(_avx512(builder, "getexp", x), _avx512(builder, "getexp", m))
    else:
        bits = builder.add(builder.bitcast(x, BITS), splat(1 << 51, BITS))
        field = builder.or_(builder.lshr(bits, splat(52, BITS)), splat(0x433 << 52, BITS))
        k = builder.fsub(builder.bitcast(field, REAL), splat(2.0**52 + 1023))
        m = builder.add(builder.and_(bits, splat((1 << 52) - 1, BITS)), splat(0x3FE8 << 48, BITS))
        m = builder.bitcast(m, REAL)
        k = builder.select(builder.fcmp_ordered("<", x, splat(math.inf)), k, x)
        k = builder.select(builder.fcmp_ordered("==", x, splat(0.0)), splat(-math.inf), k)
        k = builder.select(builder.fcmp_ordered("<", x, splat(0.0)), splat(math.nan), k)
    z = builder.fdiv(builder.fsub(m, splat(1.0)), builder.fadd(m, splat(1.0)))
    series = _fit(lambda s: 2 / math.log(2) * np.arctanh(np.sqrt(s)) / np.sqrt(s), 5, 0, 0.04)
    return intrinsic(builder, "fma", _polynomial(builder, series, builder.fmul(z, z)), z, k)
