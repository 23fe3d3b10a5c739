"""C for scalar expressions."""

from collections.abc import Sequence

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal, Lookup
from nncc_runtime.types import DType, highest, lowest

from ..csyntax import c_number, c_type
from ..target import Costs
from ..unit import Unit

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "xor": "^", "shift_right": ">>"}


def number(unit: Unit, value: float, dtype: DType) -> str:
    if not np.isfinite(value):
        unit.headers.add("math.h")
    return c_number(value, dtype)


def statements(unit: Unit, expr: Expr, inputs: Sequence[str], stem: str = "v") -> tuple[str, str]:
    """Declarations that compute `expr` from C for its inputs, and C for its value."""
    lines: list[str] = []
    names: dict[Expr, str] = {}
    for part in expr.walk():
        if isinstance(part, Literal):
            names[part] = f"({number(unit, part.value, part.dtype)})"
        elif part not in names:
            value = (
                inputs[part.index] if isinstance(part, Input) else _value(unit, part, [names[e] for e in part.operands])
            )
            names[part] = f"{stem}{len(lines)}"
            lines.append(f"const {c_type(part.dtype)} {names[part]} = ({c_type(part.dtype)})({value});")
    return "\n".join(lines), names[expr]


def cycles(expr: Expr, costs: Costs) -> float:
    prices = {"div": costs.divide, "quantize": costs.divide + 14, "dequantize": 4, "exp": 40, "max": 3, "min": 3}
    return sum(
        prices.get(part.function, 1) if isinstance(part, Apply) else costs.load * (not isinstance(part, Literal))
        for part in set(expr.walk())
    )


def code_bytes(expr: Expr) -> int:
    return sum(24 + 256 * part.dtype.itemsize * isinstance(part, Lookup) for part in set(expr.walk()))


def _value(unit: Unit, expr: Expr, operands: Sequence[str]) -> str:
    if isinstance(expr, Lookup):
        return f"{unit.table('table', np.array(expr.table, expr.dtype))}[(uint8_t){operands[0]}]"
    assert isinstance(expr, Apply)
    match expr.function, operands:
        case "cast", [x]:
            return x
        case "max" | "min", [a, b]:
            return f"{a} {'<' if expr.function == 'max' else '>'} {b} ? {b} : {a}"
        case "exp", [x]:
            unit.headers.add("math.h")
            return f"expf({x})"
        case "dequantize", [x, scale, zero_point]:
            return f"(float)({x} - {zero_point}) * {scale}"
        case "quantize", [x, scale, zero_point]:
            return f"{_quantizer(unit, expr.dtype)}({x} / {scale}, {zero_point})"
    return f" {_INFIX[expr.function]} ".join(operands)


def _quantizer(unit: Unit, dtype: DType) -> str:
    low, high = lowest(dtype), highest(dtype)
    body = f"""
        if (!(x > (float)({low} - zero_point))) return {low};
        if (x > (float)({high} - zero_point)) return {high};
        const float shifted = x + 12582912.0f; /* 1.5 * 2^23 leaves no fraction, so this rounds to even */
        return (int32_t)shifted - 12582912 + zero_point;
    """
    return unit.routine(
        f"round_{dtype}", "float x, int32_t zero_point", body, returns="int32_t", qualifier=unit.macro("INLINE")
    )
