"""Vector exp2 and log2 in LLVM IR, good to 1e-12 in doubles and 3e-7 in singles, and IEEE at the extremes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

LANES = 8
REAL = ir.VectorType(ir.DoubleType(), LANES)


@dataclass(frozen=True)
class _Format:
    """An IEEE format, and the degrees of polynomial that it deserves."""

    width: int
    fraction_bits: int
    bias: int
    exp_degree: int
    log_degree: int


def _format(x: ir.Value) -> _Format:
    return _Format(64, 52, 1023, 6, 5) if x.type.element == ir.DoubleType() else _Format(32, 23, 127, 3, 2)


def splat(value: float, vector: ir.VectorType = REAL) -> ir.Constant:
    return ir.Constant(vector, [value] * vector.count)


def call(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    """Call an external function that returns the type of its first argument."""
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(args[0].type, [a.type for a in args]), name)
    return builder.call(function, args)


def intrinsic(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    return call(builder, f"llvm.{name}.v{args[0].type.count}f{_format(args[0]).width}", *args)


def _fit(function: Callable, degree: int, low: float, high: float) -> Sequence[float]:
    """Return the coefficients of a near-minimax polynomial, lowest first."""
    return Chebyshev.interpolate(function, degree, (low, high)).convert(kind=Polynomial).coef.real.tolist()


def _polynomial(builder: ir.IRBuilder, coefficients: Sequence[float], x: ir.Value) -> ir.Value:
    total = splat(coefficients[-1], x.type)
    for coefficient in coefficients[-2::-1]:
        total = intrinsic(builder, "fma", total, x, splat(coefficient, x.type))
    return total


def _avx512(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    """Call an instruction on a whole register of doubles or singles."""
    real = args[0].type
    all_lanes, current_rounding = ir.IntType(real.count)(-1), ir.IntType(32)(4)
    name = f"llvm.x86.avx512.mask.{name}.{'pd' if real == REAL else 'ps'}.512"
    return call(builder, name, *args, splat(0.0, real), all_lanes, current_rounding)


def _clamp(builder: ir.IRBuilder, x: ir.Value, low: float, high: float) -> ir.Value:
    """Limit x, and keep NaN."""
    lowest, highest = splat(low, x.type), splat(high, x.type)
    x = builder.select(builder.fcmp_ordered("<", x, lowest), lowest, x)
    return builder.select(builder.fcmp_ordered(">", x, highest), highest, x)


def exp2(builder: ir.IRBuilder, x: ir.Value, *, avx512: bool) -> ir.Value:
    """Return 2^floor(x) times a polynomial in the fraction."""
    form, real = _format(x), x.type
    whole_numbers = ir.VectorType(ir.IntType(form.width), real.count)
    if avx512:
        round_down_quietly = ir.IntType(32)(9)
        fraction = _avx512(builder, "reduce", x, round_down_quietly)
    else:
        x = _clamp(
            builder, x, -float(form.bias), form.bias + 1.0
        )  # The exponent fields of 0 and of infinity.
        whole = intrinsic(builder, "floor", x)
        fraction = builder.fsub(x, whole)
    # The fit is exact at both ends, so that exp2(x) - 1 keeps its relative accuracy on either side of 0.
    bulge = _fit(lambda r: (np.expm1(r * math.log(2)) - r) / (r * (r - 1)), form.exp_degree, 0, 1)
    mantissa = _polynomial(builder, (Polynomial(bulge) * [0, -1, 1] + [1, 1]).coef.real.tolist(), fraction)
    if avx512:
        return _avx512(builder, "scalef", mantissa, x)
    biased = builder.bitcast(
        builder.fadd(whole, splat(2.0**form.fraction_bits + form.bias, real)), whole_numbers
    )
    power = builder.shl(biased, splat(form.fraction_bits, whole_numbers))
    return builder.fmul(mantissa, builder.bitcast(power, real))


def log2(builder: ir.IRBuilder, x: ir.Value, *, avx512: bool) -> ir.Value:
    """Write x as 2^k m with m in [0.75, 1.5), and take log2(m) from the series in z = (m - 1) / (m + 1)."""
    form, real = _format(x), x.type
    whole_numbers, point = ir.VectorType(ir.IntType(form.width), real.count), form.fraction_bits
    if avx512:
        three_quarters_to_three_halves, nan_if_negative = 3, 8
        m = _avx512(builder, "getmant", x, ir.IntType(32)(three_quarters_to_three_halves | nan_if_negative))
        k = builder.fsub(_avx512(builder, "getexp", x), _avx512(builder, "getexp", m))
    else:
        bits = builder.add(builder.bitcast(x, whole_numbers), splat(1 << point - 1, whole_numbers))
        field = builder.lshr(bits, splat(point, whole_numbers))
        field = builder.or_(field, splat(form.bias + point << point, whole_numbers))
        k = builder.fsub(builder.bitcast(field, real), splat(2.0**point + form.bias, real))
        m = builder.and_(bits, splat((1 << point) - 1, whole_numbers))
        m = builder.bitcast(builder.add(m, splat(2 * form.bias - 1 << point - 1, whole_numbers)), real)
        k = builder.select(builder.fcmp_ordered("<", x, splat(math.inf, real)), k, x)
        k = builder.select(builder.fcmp_ordered("==", x, splat(0.0, real)), splat(-math.inf, real), k)
        k = builder.select(builder.fcmp_ordered("<", x, splat(0.0, real)), splat(math.nan, real), k)
    z = builder.fdiv(builder.fsub(m, splat(1.0, real)), builder.fadd(m, splat(1.0, real)))
    series = _fit(lambda s: 2 / math.log(2) * np.arctanh(np.sqrt(s)) / np.sqrt(s), form.log_degree, 0, 0.04)
    return intrinsic(builder, "fma", _polynomial(builder, series, builder.fmul(z, z)), z, k)
