"""Elementary functions as expressions of plain arithmetic.

NumPy evaluates these very expressions and C is printed from them, so both round alike, and firmware needs no maths
library for them. Polynomials are minimax fits, lowest power first. Each function is good to a few units in the last
place of a float32.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .expr import DEFINITIONS, Expr, Input, apply, literal, where
from .types import FLOAT32, FLOAT64, INT32, DType

Function = Callable[[Expr], Expr]

_ROUNDER = 1.5 * 2**23
"""Adding it to a small float32 rounds that to an integer, which the low bits of the sum then hold."""
_LN2_HIGH = 355 / 512
"""Short enough for its product with any exponent to be exact."""
_LN2_LOW = math.log(2) - _LN2_HIGH
_TANH_SATURATES = 7.875


def _define(name: str, *dtypes: DType) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        DEFINITIONS.update({(name, dtype): function(Input(dtype, 0)) for dtype in dtypes})
        return function

    return register


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total: Expr = literal(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent + 127) << 23).bitcast(FLOAT32)


def _split_exponential(x: Expr) -> tuple[Expr, Expr]:
    """The integer `k` and the small `q` for which `exp(x) = 2**k * (1 + q)`."""
    k = (x * math.log2(math.e) + _ROUNDER).bitcast(INT32) - _bits(_ROUNDER)
    whole = k.cast(FLOAT32)
    r = x - whole * _LN2_HIGH - whole * _LN2_LOW
    return k, r * r * _polynomial(r, (0.5, 0.16666543, 0.04166628, 0.008366602, 0.0013946481)) + r


@_define("exp", FLOAT32)
def _exp(x: Expr) -> Expr:
    k, q = _split_exponential(x)
    fraction, half = q + 1, k >> 1
    # Near the ends it takes two factors, since neither a subnormal result nor the largest has a normal power of two.
    extreme = where(x > 89, math.inf, where(x < -104, 0, fraction * _power_of_two(half) * _power_of_two(k - half)))
    return where(abs(x) < 86, (fraction.bitcast(INT32) + (k << 23)).bitcast(FLOAT32), extreme)


@_define("expm1", FLOAT32)
def _expm1(x: Expr) -> Expr:
    k, q = _split_exponential(x.clamp(-18, 89))
    half = _power_of_two(k - 1)
    return where(abs(x) < 2**-25, x, (half * q + (half - 0.5)) * 2)


@_define("log", FLOAT32)
def _log(x: Expr) -> Expr:
    # Split x into 2**k * (1 + f), with 1 + f between the roots of a half and of two.
    normal = where(x < 2**-126, (x * 2**23).bitcast(INT32) - (23 << 23), x.bitcast(INT32))
    offset = normal - _bits(math.sqrt(0.5))
    k = (offset >> 23).cast(FLOAT32)
    f = ((offset & (2**23 - 1)) + _bits(math.sqrt(0.5))).bitcast(FLOAT32) - 1
    series = (-0.49999988, 0.33333308, -0.25001523, 0.20003009, -0.16611105, 0.14163579, -0.13209328, 0.13004245)
    y = f * f * _polynomial(f, (*series, -0.078211874)) + k * _LN2_LOW + f + k * _LN2_HIGH
    return where(x > 0, where(x < math.inf, y, x), where(x.equals(0), literal(-math.inf, FLOAT32), math.nan))


@_define("log1p", FLOAT32)
def _log1p(x: Expr) -> Expr:
    # The ratio undoes the rounding of the sum.
    total = x + 1
    return where(total.equals(1) | x.equals(math.inf), x, apply("log", total) * (x / (total - 1)))


@_define("tanh", FLOAT32)
def _tanh(x: Expr) -> Expr:
    square = x * x
    numerator = _polynomial(square, (1.0, 0.13381025, 0.0034955873, 2.060907e-05, 1.3354646e-08))
    denominator = _polynomial(square, (1.0, 0.46714342, 0.025876978, 0.00032856336, 7.7765515e-07))
    # The ratio stays below 1 up to this bound, so the usual case takes one comparison.
    return where(abs(x) < _TANH_SATURATES, x * numerator / denominator, where(x > 0, 1, where(x < 0, -1, x)))


@_define("erf", FLOAT32)
def _erf(x: Expr) -> Expr:
    series = (1.1283791, -0.37612626, 0.112835854, -0.026853811, 0.0051883277, -0.00080101937, 7.853861e-05)
    # Further out, the fit is to the eighth root of what is missing to 1, which GELU needs to be precise.
    roots = (0.7935802, -0.26178032, -0.04043852, 0.018619478, 0.0028359187, -0.001568244, 0.00014060155, 3.400885e-06)
    size = abs(x)
    missing = _polynomial(apply("min", size, 4) - 1, roots)
    for _ in range(3):
        missing *= missing
    return where(size < 1, x * _polynomial(x * x, series), where(x < 0, missing - 1, 1 - missing))


@_define("atan", FLOAT32)
def _atan(x: Expr) -> Expr:
    steep = abs(x) > 1
    z = where(steep, 1 / x, x)
    series = (1.0, -0.33333072, 0.1999262, -0.14203644, 0.106409326, -0.07504291, 0.04269148, -0.016068604)
    angle = z * _polynomial(z * z, (*series, 0.0028498834))
    return where(steep, where(x < 0, -math.pi / 2, literal(math.pi / 2, FLOAT32)) - angle, angle)


@_define("sigmoid", FLOAT32, FLOAT64)
def _sigmoid(x: Expr) -> Expr:
    return 1 / (apply("exp", -x) + 1)


@_define("round", FLOAT32, FLOAT64)
def _round(x: Expr) -> Expr:
    """Halves go to the even neighbour."""
    # From here on every float is whole, and a sum that lands there is rounded to the integer that its low bits hold.
    limit = literal(2.0 ** np.finfo(x.dtype).nmant, x.dtype)
    integer = np.dtype(f"i{x.dtype.itemsize}")
    size = abs(x)
    whole = ((size + limit).bitcast(integer) - limit.bitcast(integer)).cast(x.dtype)
    return where((size < limit) & (size > 0), where(x < 0, -whole, whole), x)


@_define("floor", FLOAT32, FLOAT64)
def _floor(x: Expr) -> Expr:
    nearest = apply("round", x)
    return where(nearest > x, nearest - 1, nearest)
