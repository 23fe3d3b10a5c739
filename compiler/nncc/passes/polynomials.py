"""Computes quantised maps in fixed point: whatever adds, multiplies, clamps or selects dequantised integers.

An expression is multiplied out into a polynomial in its integers, so that only its coefficients and its result are
rounded. That gives a proof of `TOLERANCE`, which lets this run on every model. What has no such form, such as a
sigmoid, is left to `compress.gates`, which rounds after each operation and runs only under `--quantize`.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal, apply, where
from nncc_runtime.ops import Map
from nncc_runtime.types import INT32, INT64, Array, DType, highest, lowest

from ..ir import Node, View
from .fixed_point import FRACTION_BITS, round_to_even, shifted_right
from .maps import add_map
from .operands import NoFixedPointError, Operands, largest_sum
from .rewriting import Rewriter

TOLERANCE = 1 / 32
"""The most, in steps of the result, that rounding the coefficients may add up to."""
_FEWEST_FRACTION_BITS = 5
_MOST_FACTORS = 2


Polynomial = Mapping[tuple["Factor", ...], Array]
"""The coefficient of each product. It is an array that broadcasts to the map's shape."""
Factor = tuple[Expr, int]
"""An integer, and the zero point to take from it."""


def fixed_point_map(r: Rewriter, node: Node) -> View | None:
    op = node.op
    if not isinstance(op, Map) or not any(isinstance(x, Apply) and x.function == "quantize" for x in op.expr.walk()):
        return None
    converter = Polynomials(r, node)
    expr = op.expr.rewrite(converter.convert)
    return None if expr == op.expr else add_map(r, expr, converter.operands.views)


def product(factors: Sequence[Factor]) -> Expr:
    first, *others = (x.cast(INT32) - zero if zero else x.cast(INT32) for x, zero in factors)
    return math.prod(others, start=first)


class Polynomials:
    """Converts the expressions of one node."""

    def __init__(self, r: Rewriter, node: Node) -> None:
        self.operands = Operands(node, node.inputs)
        self.bounds: dict[Expr, int] = {
            Input(INT32, index): most for index, x in enumerate(node.inputs) if (most := largest_sum(r, x)) is not None
        }

    def magnitude(self, factors: Sequence[Factor]) -> int:
        ranges = (self.bounds.get(x, max(highest(x.dtype) - zero, zero - lowest(x.dtype))) for x, zero in factors)
        return math.prod(map(int, ranges))

    def convert(self, expr: Expr) -> Expr:
        """`expr` with no float in it, if it quantises and that can be done; otherwise as it is."""
        if not isinstance(expr, Apply) or expr.function != "quantize" or expr.dtype.itemsize > 2:
            return expr
        value, scale, zero_point = expr.operands
        try:
            if not ((unit := self.known(scale)) > 0).all():
                return expr
            steps = self.steps(value, unit) + zero_point.cast(INT32)
        except NoFixedPointError:
            return expr
        return steps.clamp(lowest(expr.dtype), highest(expr.dtype)).cast(expr.dtype)

    def steps(self, value: Expr, unit: Array) -> Expr:
        """`value / unit` rounded to an int32. Rounding keeps order, so it can be done before any choice is made."""
        match value:
            case Apply(_, "min" | "max" as side, sides):
                return apply(side, *(self.steps(x, unit) for x in sides))
            case Apply(_, "where", (condition, chosen, otherwise)):
                return where(self.condition(condition), self.steps(chosen, unit), self.steps(otherwise, unit))
        return self.rounded({factors: c / unit for factors, c in self.polynomial(value).items()})

    def condition(self, test: Expr) -> Expr:
        match test:
            case Apply(_, "less" | "less_equal" as order, (x, Literal(dtype, 0))) if dtype.kind == "f":
                terms = self.polynomial(x)
                if len(terms) == 1 and all(len(factors) == 1 and (c > 0).all() for factors, c in terms.items()):
                    return apply(order, product(*terms), 0)
        if any(part.dtype.kind == "f" for part in test.walk()):
            raise NoFixedPointError
        return test

    def rounded(self, terms: Polynomial) -> Expr:
        """In 32 bits if those are exact enough, else with 64-bit products."""
        if list(terms) == [()]:
            return self.operands.constant(np.rint(np.clip(terms[()], -(2**30), 2**30)).astype(INT32))
        bounds = {factors: self.magnitude(factors) for factors in terms}
        reach = 1 + sum(bounds[factors] * float(np.abs(c).max()) for factors, c in terms.items())
        if not math.isfinite(reach) or max(bounds.values()) > 2**31:
            raise NoFixedPointError
        room = 30 - math.frexp(reach)[1]
        largest = max(float(np.abs(c).max()) for factors, c in terms.items() if factors)
        for dtype, shift in ((INT32, room), (INT64, min(room + 32, 30 - math.frexp(largest)[1]))):
            fixed = {factors: np.rint(np.ldexp(c, shift)) for factors, c in terms.items()}
            error = sum(bounds[key] * np.abs(np.ldexp(fixed[key], -shift) - c).max() for key, c in terms.items())
            if room >= _FEWEST_FRACTION_BITS and error <= TOLERANCE:
                kept = shift if dtype == INT32 else min(room, FRACTION_BITS, shift)
                total = shifted_right(self._sum(fixed, dtype), shift - kept, rounds=True)
                return round_to_even(total.cast(INT32), kept)
        raise NoFixedPointError

    def _sum(self, terms: Polynomial, dtype: DType) -> Expr:
        """Of terms whose coefficients are whole numbers."""

        def term(factors: Sequence[Factor], coefficient: Array) -> Expr:
            if not factors:
                return self.operands.constant(coefficient.astype(dtype))
            return product(factors).cast(dtype) * self.operands.constant(coefficient.astype(INT32)).cast(dtype)

        first, *others = (term(*entry) for entry in terms.items())
        return sum(others, first)

    def polynomial(self, expr: Expr) -> Polynomial:
        # A constant of narrow integers stays one, since its coefficients would be larger.
        is_narrow = isinstance(expr, Apply) and expr.function == "dequantize" and expr.operands[0].dtype.itemsize < 4
        if not is_narrow and all(self.operands.views[index].data is not None for index in expr.inputs_read):
            return {(): self.known(expr)}
        match expr:
            case Apply(_, "dequantize", (x, scale, Literal(_, zero))) if _is_integer(x) and (
                x.dtype.itemsize < 4 or not zero
            ):
                return {((x, int(zero)),): self.known(scale)}
            case Apply(_, "dequantize", (x, scale, zero)) if _is_integer(x):
                return {((x, 0),): self.known(scale), (): -self.known(zero) * self.known(scale)}
            case Apply(_, "cast", (x,)) if _is_integer(x):
                return {((x, 0),): np.ones(())}
            case Apply(_, "neg", (x,)):
                return {factors: -c for factors, c in self.polynomial(x).items()}
            case Apply(_, "div", (x, y)) if (divisor := self.known(y)).all():
                return {factors: c / divisor for factors, c in self.polynomial(x).items()}
            case Apply(_, "add" | "sub" as function, (x, y)):
                right = self.polynomial(y if function == "add" else -y)
                return _collected([*self.polynomial(x).items(), *right.items()])
            case Apply(_, "mul", (x, y)):
                left, right = self.polynomial(x), self.polynomial(y)
                return _collected([(p + q, c * d) for p, c in left.items() for q, d in right.items()])
        raise NoFixedPointError

    def known(self, expr: Expr) -> Array:
        """The values of an expression that reads only constants, with one element along axes that they repeat."""
        read = expr.inputs_read
        values = [x.distinct.data if index in read else np.zeros(()) for index, x in enumerate(self.operands.views)]
        if len(known := [x for x in values if x is not None]) < len(values):
            raise NoFixedPointError
        result = np.asarray(expr.evaluate(known), np.float64)
        if not result.size or not np.isfinite(result).all():
            raise NoFixedPointError
        return result


def _is_integer(expr: Expr) -> bool:
    return expr.dtype.kind in "iu" and highest(expr.dtype) <= highest(INT32)


def _collected(terms: Sequence[tuple[tuple[Factor, ...], Array]]) -> Polynomial:
    total: dict[tuple[Factor, ...], Array] = {}
    for factors, coefficient in terms:
        if len(factors) > _MOST_FACTORS:
            raise NoFixedPointError
        total[factors] = np.asarray(total.get(factors, 0) + coefficient)
    return total
