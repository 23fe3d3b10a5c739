"""Scalar expressions as ONNX's elementwise operators."""

from collections.abc import Mapping

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal, Lookup, apply, literal
from nncc_runtime.types import BOOL, INT32, INT64, UINT8, highest, lowest

from .writer import Writer

_SAME = (
    "add sub mul div pow neg abs min max equal less where floor round sigmoid sqrt exp log tanh erf sin cos tan atan"
)
_OPERATORS = {name: name.title() for name in _SAME.split()} | {"less_equal": "LessOrEqual"}


class NoOperatorError(Exception):
    """The message names what cannot be written."""


def write_expression(w: Writer, expr: Expr, given: Mapping[Expr, str]) -> str:
    """`given` has a value for each input, or for some expression of it."""
    names = dict(given)

    def write(part: Expr) -> str:
        if part not in names:
            if isinstance(part, Literal):
                names[part] = w.constant(np.array(part.value, part.dtype))
            elif isinstance(part, Lookup):
                key = write(part.key.cast(UINT8).cast(INT32))
                names[part] = w.add("Gather", w.constant(np.array(part.table, part.dtype)), key)
            elif isinstance(part, Apply) and (spelled := _in_other_terms(part)):
                names[part] = write(spelled)
            else:
                assert isinstance(part, Apply), part
                names[part] = _call(w, part, [write(x) for x in _needed(part)])
        return names[part]

    return write(expr)


def is_plain_quantization(expr: Expr, function: str) -> bool:
    """Whether it has one scale and zero point, and types that QuantizeLinear or DequantizeLinear takes."""
    match expr:
        case Apply(_, name, (_, Literal(), Literal(dtype))):
            return name == function and dtype.itemsize <= 2
    return False


def _in_other_terms(expr: Apply) -> Expr | None:
    match expr.function, expr.arguments:
        case "expm1", (x,):
            return apply("exp", x) - 1
        case "log1p", (x,):
            return apply("log", x + 1)
        case "quantize", (x, scale, zero) if not is_plain_quantization(expr, "quantize"):
            steps = apply("round", x / scale) + zero.cast(x.dtype)
            return steps.clamp(lowest(expr.dtype), highest(expr.dtype)).cast(expr.dtype)
        case "dequantize", (x, scale, zero) if not is_plain_quantization(expr, "dequantize"):
            return (x.cast(INT64) - zero.cast(INT64)).cast(expr.dtype) * scale
        case "where", (condition, a, b) if a.dtype.kind != "f" and a.dtype.itemsize < 4:
            # Runtimes choose among few types.
            return apply("where", condition, a.cast(INT32), b.cast(INT32)).cast(a.dtype)
        case "add" | "max" | "mul" | "min" as function, (a, b) if a.dtype == BOOL:
            return a | b if function in ("add", "max") else a & b
    return None


def _needed(expr: Apply) -> tuple[Expr, ...]:
    is_relu = expr.function == "max" and expr.dtype.kind == "f" and expr.arguments[1] == literal(0, expr.dtype)
    return expr.arguments[:1] if is_relu else expr.arguments


def _call(w: Writer, expr: Apply, operands: list[str]) -> str:
    match function := expr.function:
        case "max" if len(operands) == 1:
            return w.add("Relu", *operands)
        case "cast":
            return w.cast(operands[0], expr.dtype)
        case "bitcast" if {expr.dtype.kind, expr.arguments[0].dtype.kind} <= set("iu"):
            return w.cast(operands[0], expr.dtype)
        case "quantize" | "dequantize":
            return w.add(f"{function.title()}Linear", *operands)
        case "rem":
            return w.add("Mod", *operands, fmod=1)
        case "and" | "or" | "xor":
            return w.add(function.title() if expr.dtype == BOOL else f"Bitwise{function.title()}", *operands)
        case "shift_left" | "shift_right" if expr.dtype.kind == "u":
            return w.add("BitShift", *operands, direction=function.removeprefix("shift_").upper())
    if function not in _OPERATORS:
        raise NoOperatorError(f"{function} on {expr.arguments[0].dtype}")
    return w.add(_OPERATORS[function], *operands)


def inputs_named(expr: Expr, names: list[str]) -> dict[Expr, str]:
    return {leaf: names[leaf.index] for leaf in expr.walk() if isinstance(leaf, Input)}
