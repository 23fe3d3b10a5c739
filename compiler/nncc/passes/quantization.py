"""Reads quantisation out of expressions. Integer layers work in int8, so uint8 is moved down by 128 on the way."""

from dataclasses import dataclass

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal, apply, literal
from nncc_runtime.ops import Map
from nncc_runtime.types import FLOAT32, INT8, INT32, UINT8, DType

from ..ir import View
from .rewriting import Rewriter


@dataclass(frozen=True)
class Quantization:
    scale: float
    zero_point: int
    """As an int8."""
    dtype: DType
    """Of the values that the model declares."""

    @staticmethod
    def of(expr: Expr, function: str) -> "Quantization | None":
        """If `expr` applies `function` between float32 and 8 bits, with one scale for the whole tensor."""
        match expr:
            case Apply(_, name, (_, Literal(real, scale), Literal(dtype, zero_point))) if name == function:
                if real == FLOAT32 and dtype in (INT8, UINT8) and 0 < scale < np.inf:
                    return Quantization(scale, int(zero_point) - 128 * (dtype == UINT8), dtype)
        return None

    def steps(self, value: float) -> int:
        """`value` quantised, as an int8."""
        terms = literal(value, FLOAT32), literal(self.scale, FLOAT32), literal(self.zero_point, INT8)
        return int(apply("quantize", *terms).evaluate([]))

    def real(self, steps: Expr, count: int = 1) -> Expr:
        """The value of an int8, or of an int32 sum of `count` of them."""
        return apply("dequantize", steps, literal(self.scale, FLOAT32), literal(self.zero_point * count, steps.dtype))

    def declared(self, steps: Expr) -> Expr:
        """An int8 in the type that the model declares."""
        return steps if self.dtype == INT8 else unsigned(steps)


def unsigned(steps: Expr) -> Expr:
    return (steps.cast(INT32) + 128).cast(UINT8)


def as_int8(r: Rewriter, x: View) -> View:
    if x.dtype == INT8:
        return x
    moved = r.add(
        Map((Input(UINT8, 0).cast(INT32) - 128).cast(INT8)), r.reshape(x.tensor.view, x.tensor.type.shape or (1,))
    )
    return View(moved.tensor, x.layout)


@dataclass(frozen=True)
class Dequantized:
    """A view of a tensor that is nothing but the dequantised form of another."""

    quantization: Quantization
    view: View
    source: View

    @staticmethod
    def behind(r: Rewriter, view: View) -> "Dequantized | None":
        found = r.made_by(view, Map)
        if found and (quantization := Quantization.of(found[0].expr, "dequantize")):
            operand = found[0].expr.operands[0]
            if isinstance(operand, Input):
                return Dequantized(quantization, view, found[1].inputs[operand.index])
        return None

    def integers(self, r: Rewriter) -> View:
        """The same view of the int8 values."""
        return r.through_or_copy(self.view, as_int8(r, self.source))


@dataclass(frozen=True)
class Widened:
    """A view of integers of any width that were dequantised with one positive scale."""

    step: Expr
    scale: float
    zero_point: int
    view: View
    source: View

    @staticmethod
    def behind(r: Rewriter, view: View) -> "Widened | None":
        if found := r.made_by(view, Map):
            match found[0].expr:
                case Apply(_, "dequantize", (Input(_, 0), Literal(_, scale), Literal(_, zero))) if 0 < scale < np.inf:
                    return Widened(found[0].expr, scale, int(zero), view, found[1].inputs[0])
        return None

    def integers(self, r: Rewriter) -> View:
        return r.through_or_copy(self.view, self.source)


def without_clamps(expr: Expr, quantization: Quantization) -> tuple[Expr, int, int]:
    """What lies under the clamps of a value that is about to be quantised, and their bounds as int8."""
    match expr:
        case Apply(_, "max" | "min" as side, (inner, Literal(_, value))) if not np.isnan(value):
            inner, low, high = without_clamps(inner, quantization)
            bound, limit = max if side == "max" else min, quantization.steps(value)
            return inner, bound(low, limit), bound(high, limit)
    return expr, -128, 127
