"""Arithmetic, comparisons, logic and casts, on each element by itself."""

import functools
import math
from typing import Any

from nncc_runtime.expr import Expr, apply, literal, where
from nncc_runtime.ops.base import require
from nncc_runtime.types import FLOAT16, FLOAT64, DType

from ...ir import View
from ...ir.builder import Formula, check_runtime_type
from ..arguments import one_of
from ..context import Context
from ..protos import element_type
from ..registry import operator

_LARGEST_MULTIPLIED_POWER = 16


def register_formulas(formulas: dict[str, Formula]) -> None:
    """Operators that are one formula of their inputs. Its keyword parameters are their attributes."""

    def register(name: str, formula: Formula) -> None:
        @operator(name)
        def lowering(b: Context, *inputs: View, **attributes: Any) -> View:
            return b.map(functools.partial(formula, **attributes), *inputs)

    for name, formula in formulas.items():
        register(name, formula)


def scalar(function: str) -> Formula:
    return functools.partial(apply, function)


exp, expm1, log, log1p, sqrt, atan = map(scalar, ("exp", "expm1", "log", "log1p", "sqrt", "atan"))


def power(x: Expr, exponent: float) -> Expr:
    """`x` to a constant power, by the cheapest means."""
    if exponent == 0:
        return literal(1, x.dtype)
    if abs(exponent) <= _LARGEST_MULTIPLIED_POWER and exponent % 0.5 == 0:
        if exponent < 0:
            return power(1 / x, -exponent)
        if exponent <= 1:
            return x if exponent == 1 else sqrt(x)
        return power(x * x, exponent / 2) if exponent % 2 == 0 else power(x, exponent - 1) * x
    if math.isfinite(exponent) and exponent % 1 and x.dtype != FLOAT64:
        return exp(log(x) * exponent)
    return apply("pow", x, exponent)


def _odd(function: Formula) -> Formula:
    """A function of non-negative numbers, mirrored through the origin."""

    def mirrored(x: Expr) -> Expr:
        y = function(abs(x))
        return where(x < 0, -y, y)

    return mirrored


def _cosh(x: Expr) -> Expr:
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / root / root


def _sinh(x: Expr) -> Expr:
    grown = expm1(x)
    return where(x < 40, (grown + grown / (grown + 1)) * 0.5, _cosh(x))


def _inverse_hyperbolic(x: Expr, excess: Expr) -> Expr:
    """`log(1 + excess)`, which tends to `log(2x)` well before the square in `excess` overflows."""
    return where(x < 1e9, log1p(excess), log(x) + math.log(2))


def _modulo(x: Expr, y: Expr, *, fmod: int = 0) -> Expr:
    remainder = apply("rem", x, y)
    if fmod or x.dtype.kind == "u":
        return remainder
    zero = where(y < 0, -0.0, literal(0, x.dtype))
    return where(remainder.equals(0), zero, where((remainder < 0).equals(y < 0), remainder, remainder + y))


def _shift(x: Expr, y: Expr, *, direction: str) -> Expr:
    one_of(direction, ("LEFT", "RIGHT"), "direction")
    return x << y if direction == "LEFT" else x >> y


def _is_infinite(x: Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    return (x.equals(-math.inf) & bool(detect_negative)) | (x.equals(math.inf) & bool(detect_positive))


register_formulas(
    {name: scalar(name.lower()) for name in ("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Floor", "Round", "Sqrt")}
    | {name: scalar(name.lower()) for name in ("Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tan", "Atan", "Tanh")}
    | {name: scalar(name.lower()) for name in ("And", "Or", "Xor", "Equal", "Less", "Where")}
    | {f"Bitwise{name}": scalar(name.lower()) for name in ("And", "Or", "Xor")}
    | {
        "Acos": lambda x: atan(sqrt((1 - x) / (1 + x))) * 2,
        "Acosh": lambda x: where(x < 1, math.nan, _inverse_hyperbolic(x, x - 1 + sqrt((x - 1) * (x + 1)))),
        "Asin": lambda x: atan(x / sqrt((1 - x) * (1 + x))),
        "Asinh": _odd(lambda x: _inverse_hyperbolic(x, x + x * x / (1 + sqrt(x * x + 1)))),
        "Atanh": _odd(lambda x: log1p((x + x) / (1 - x)) * 0.5),
        "BitShift": _shift,
        "BitwiseNot": lambda x: ~x,
        "Ceil": lambda x: -apply("floor", -x),
        "Cosh": _cosh,
        "Erf": lambda x: apply("erf", x) if x.dtype.kind == "f" else apply("erf", x.cast(FLOAT64)).cast(x.dtype),
        "Greater": lambda x, y: x > y,
        "GreaterOrEqual": lambda x, y: x >= y,
        "IsInf": _is_infinite,
        "IsNaN": lambda x: ~x.equals(x),
        "LessOrEqual": lambda x, y: x <= y,
        "Mod": _modulo,
        "Not": lambda x: ~x,
        "Reciprocal": lambda x: 1 / x,
        "Sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
        "Sinh": _odd(_sinh),
    }
)


@operator("Max", "Min", "Sum", "Mean")
def variadic(b: Context, *inputs: View) -> View:
    fold = scalar({"Max": "max", "Min": "min"}.get(b.node.op_type, "add"))
    total = functools.reduce(lambda x, y: b.map(fold, x, y), inputs)
    return b.map(lambda total: total / len(inputs), total) if b.node.op_type == "Mean" else total


@operator("Pow")
def pow_(b: Context, x: View, y: View) -> View:
    if x.dtype.kind == "f" and y.data is not None and y.layout.size == 1:
        exponent = float(y.data.item())
        return b.map(lambda x, _: power(x, exponent), x, y)
    dtype = FLOAT64 if x.dtype.kind != "f" and y.dtype.kind == "f" else x.dtype
    return b.map(lambda base, y: apply("pow", base.cast(dtype), y.cast(dtype)).cast(x.dtype), x, y)


@operator("Cast", raw_types=True)
def cast(b: Context, x: View, *, to: int, saturate: int = 1, round_mode: str = "up") -> View:
    """A float that an integer type cannot hold saturates, and NaN becomes 0."""
    # The attributes only concern 8-bit floats, which are refused.
    return _cast(b, x, element_type(to))


@operator("CastLike", raw_types=True)
def cast_like(b: Context, x: View, like: View, *, saturate: int = 1, round_mode: str = "up") -> View:
    return _cast(b, x, like.dtype)


def _cast(b: Context, x: View, dtype: DType) -> View:
    check_runtime_type(dtype)
    if x.data is not None and x.dtype.type.__module__ != "numpy":
        x = b.constant(x.data.astype(FLOAT64))
    if x.dtype == FLOAT16 != dtype and dtype.kind == "f":
        x = b.widen(x)
    check_runtime_type(x.dtype)
    return b.cast(x, dtype)


@operator("BitCast", raw_types=True)
def bit_cast(b: Context, x: View, *, to: int) -> View:
    dtype = element_type(to)
    for side in (x.dtype, dtype):
        check_runtime_type(side)
    require(dtype.itemsize == x.dtype.itemsize, f"{x.dtype} and {dtype} differ in size")
    # A bool is 0 or 1 throughout, so it is converted and not reinterpreted.
    return b.map(lambda x: x.cast(dtype) if "b" in (x.dtype.kind, dtype.kind) else x.bitcast(dtype), x)
