"""Turns maps between integers, such as the gates of an LSTM or a GRU, into fixed-point arithmetic.

Unlike `passes.polynomials`, it converts one operation at a time and rounds after each, so it takes any depth of
expression but proves no bound on the error. Sigmoid and tanh are interpolated in one table, to within 2**-13 of a
sigmoid until it saturates at 8. That is more than a step of a 16-bit state, so this runs only under `--quantize`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal, Lookup, apply, where
from nncc_runtime.ops import Map
from nncc_runtime.types import FLOAT32, INT8, INT32, INT64, Array, highest, lowest

from .. import passes
from ..ir import Graph, Node, View
from ..passes.fixed_point import shifted_right
from ..passes.maps import add_map
from ..passes.operands import NoFixedPointError, Operands, largest_sum
from ..passes.products import scaled_sums
from ..passes.rewriting import Rewriter, rewriting

MOST_OPERATIONS = 48
LARGEST = 2.0**30
"""No value has more steps, so that two of them can be added."""
MOST_BLUR = 1 / 255
"""As a share of the range that a value is then clamped to."""

_SIGMOID = np.rint(2**15 / (1 + np.exp(-np.arange(-128, 129) / 16))).astype(np.int64)
_TABLE = tuple(np.roll(_SIGMOID[:-1] << 16 | np.diff(_SIGMOID), -128).tolist())
"""For each sixteenth from -8 to 8, the sigmoid there in the high half and its rise to the next in the low."""


@dataclass(frozen=True)
class Fixed:
    """The real number `steps * unit`."""

    steps: Expr | None
    """An int32. None for a constant, which is its unit."""
    unit: Array
    """One number, or one for each element."""
    most: float
    """No magnitude of `steps` is greater."""
    blur: float = 0
    """How many steps it may be off, from rounding operands to a common unit."""

    @property
    def bound(self) -> float:
        return self.most * float(np.abs(self.unit).max())

    @property
    def error(self) -> float:
        return self.blur * float(np.abs(self.unit).max())

    @property
    def plain_unit(self) -> float | None:
        return float(self.unit) if self.steps and self.unit.ndim == 0 and self.unit > 0 else None


def find_gates(graph: Graph) -> None:
    """Among the maps that the ordinary integer layers leave."""
    passes.apply(graph, passes.PASSES["integers"], rewriting(scaled_sums), rewriting(_gate))


def _gate(r: Rewriter, node: Node) -> View | None:
    match node.op:
        case Map(Apply(function="quantize") as expr):
            converter = _Converter(r, node)
            try:
                result = converter.integer(expr, node.inputs)[0].cast(expr.dtype)
            except NoFixedPointError:
                return None
            for absorbed in converter.absorbed:
                r.absorb(absorbed)
            views = converter.operands.views
            return add_map(r, result, views) if views else None
    return None


class _Converter:
    """Follows an expression back through the float maps that it reads, until it comes to integers."""

    def __init__(self, r: Rewriter, node: Node) -> None:
        self.r = r
        self.operands = Operands(node)
        self.absorbed: list[Node] = []
        self.converted: dict[tuple[Expr, tuple[View, ...]], Fixed] = {}
        self.operations = 0

    def integer(self, expr: Expr, inputs: Sequence[View]) -> tuple[Expr, float]:
        """As an int32, and its greatest magnitude."""
        low, high = lowest(expr.dtype), highest(expr.dtype)
        match expr:
            case Input(dtype, index) if dtype.kind in "iu" and dtype.itemsize <= 2:
                return self.operands.read(inputs[index]).cast(INT32), max(-low, high)
            case Input(_, index) if (most := largest_sum(self.r, inputs[index])) is not None:
                return self.operands.read(inputs[index]), most
            case Apply(dtype, "quantize", (x, Literal(_, scale), Literal(_, zero))) if (
                dtype.itemsize <= 2 and scale > 0
            ):
                steps = self.saturated(self.real(x, inputs), scale, low - zero, high - zero, rounds=True)
                return (steps + zero if zero else steps), max(-low, high)
        raise NoFixedPointError

    def real(self, expr: Expr, inputs: Sequence[View]) -> Fixed:
        key = expr, tuple(inputs)
        if key not in self.converted:
            self.operations += isinstance(expr, Apply)
            if self.operations > MOST_OPERATIONS or expr.dtype != FLOAT32:
                raise NoFixedPointError
            self.converted[key] = self._real(expr, inputs)
            if not math.isfinite(self.converted[key].bound):
                raise NoFixedPointError
        return self.converted[key]

    def _real(self, expr: Expr, inputs: Sequence[View]) -> Fixed:
        match expr:
            case Literal(_, value):
                return Fixed(None, np.array(value), 1)
            case Input(_, index):
                return self._behind(inputs[index])
            case Apply(_, "cast", (x,)):
                steps, most = self.integer(x, inputs)
                return Fixed(steps, np.array(1.0), most)
            case Apply(_, "dequantize", (x, Literal(_, scale), Literal(_, zero))):
                steps, most = self.integer(x, inputs)
                return Fixed(steps - zero if zero else steps, np.array(scale), most + abs(zero))
            case Apply(_, "where", (Apply(_, "less" | "less_equal" as test, compared), *choices)):
                a, b, chosen, otherwise = (self.real(x, inputs) for x in (*compared, *choices))
                return self._either(partial(where, apply(test, *self._aligned(a, b)[0])), chosen, otherwise)
            case Apply(_, function, arguments):
                return self._applied(function, [self.real(x, inputs) for x in arguments])
        raise NoFixedPointError

    def _behind(self, view: View) -> Fixed:
        if view.data is not None:
            return Fixed(None, view.data.astype(np.float64), 1)
        if (found := self.r.made_by(view, Map)) and (views := view.through_all(found[1].inputs)):
            self.absorbed.append(found[1])
            return self.real(found[0].expr, views)
        raise NoFixedPointError

    def _applied(self, function: str, terms: list[Fixed]) -> Fixed:
        match function, terms:
            case "neg", [x]:
                return replace(x, unit=np.asarray(-x.unit))
            case "add" | "sub", [a, b]:
                steps, unit = self._aligned(a, b)
                return Fixed(apply(function, *steps), np.array(unit), (a.bound + b.bound) / unit + 2, _blur(a, b, unit))
            case "max" | "min", [a, b]:
                return self._either(partial(apply, function), a, b)
            case "mul", [a, b]:
                return _product(a, b)
            case "div", [a, Fixed(None, divisor)] if divisor.all():
                return replace(a, unit=np.asarray(a.unit / divisor))
            case "sigmoid", [x]:
                return Fixed(self._sigmoid(x), np.array(2.0**-15), 2**15)
            case "tanh", [x]:
                return Fixed(self._sigmoid(replace(x, unit=np.asarray(2 * x.unit))) - 2**14, np.array(2.0**-14), 2**14)
        raise NoFixedPointError

    def _sigmoid(self, x: Fixed) -> Expr:
        steps = self.saturated(x, 2**-12, -(2**15), 2**15 - 1, rounds=False)
        entry = Lookup(INT32, _TABLE, (steps >> 8).cast(INT8))
        return (entry >> 16) + (((entry & 0xFFFF) * (steps & 0xFF)) >> 8)

    def _either(self, choose: Callable[[Expr, Expr], Expr], a: Fixed, b: Fixed) -> Fixed:
        steps, unit = self._aligned(a, b)
        return Fixed(choose(*steps), np.array(unit), max(a.bound, b.bound) / unit + 1, _blur(a, b, unit))

    def _aligned(self, a: Fixed, b: Fixed) -> tuple[tuple[Expr, Expr], float]:
        """In one unit. That of an operand saves a multiplication, if it is fine enough and their sum fits."""
        bound = (a.bound + b.bound) or 1.0
        units = [unit for x in (a, b) if (unit := x.plain_unit) and 2**15 <= bound / unit < 2 * LARGEST - 4]
        unit = max(units, default=bound / 2**22)
        return (self.rescaled(a, unit), self.rescaled(b, unit)), unit

    def saturated(self, x: Fixed, unit: float, low: float, high: float, rounds: bool) -> Expr:
        # A huge operand, such as a mask's -1e9, leaves the other one too few steps.
        if x.error > MOST_BLUR * (high - low) * unit:
            raise NoFixedPointError
        if x.bound / unit >= LARGEST and (own := x.plain_unit):
            most = min(x.most, math.ceil(max(-low, high) * unit / own) + 1)
            x = Fixed(self.rescaled(x, own).clamp(-most, most), x.unit, most)
        steps = self.rescaled(x, unit, rounds)
        return steps if x.bound / unit + 1 <= min(-low, high) else steps.clamp(low, high)

    def rescaled(self, x: Fixed, unit: float, rounds: bool = True) -> Expr:
        if x.plain_unit == unit and x.steps:
            return x.steps
        if x.bound / unit >= 2 * LARGEST - 2:
            raise NoFixedPointError
        ratio = np.asarray(x.unit / unit)
        if x.steps is None:
            return self._constant(ratio)
        exponent = math.frexp(float(np.abs(ratio).max()) * (1 + 2**-30))[1]
        if ratio.ndim == 0 and ratio == 2.0 ** (exponent - 1) and -30 < exponent <= 0 and x.most <= 1.5 * LARGEST:
            return shifted_right(x.steps, 1 - exponent, rounds)
        # The high half of a product costs no shift, so the steps are moved up until that is what is wanted.
        up, down = max(exponent + 1, 0), min(-exponent - 1, 30) if exponent < -8 else 0
        up, bits = (up, 32) if x.most * 2**up < 2 * LARGEST else (0, max(32 - up, 0))
        multiplier = self._constant(ratio * 2.0 ** (bits - up + down))
        product = (x.steps << up if up else x.steps).cast(INT64) * multiplier.cast(INT64)
        return shifted_right(shifted_right(product, bits, rounds and not down).cast(INT32), down, rounds)

    def _constant(self, values: Array) -> Expr:
        return self.operands.constant(np.asarray(np.rint(values), INT32))


def _blur(a: Fixed, b: Fixed, unit: float) -> float:
    return (a.error + b.error) / unit + 0.5


def _product(a: Fixed, b: Fixed) -> Fixed:
    blur = a.blur * b.most + b.blur * a.most
    unit, most = np.asarray(a.unit * b.unit), a.most * b.most
    if a.steps is None or b.steps is None:
        return Fixed(a.steps or b.steps, unit, most, blur)
    if most < 2 * LARGEST:
        return Fixed(a.steps * b.steps, unit, most, blur)
    bits = math.ceil(math.log2(most / LARGEST))
    steps = ((a.steps.cast(INT64) * b.steps.cast(INT64)) >> bits).cast(INT32)
    return Fixed(steps, np.asarray(unit * 2.0**bits), most / 2**bits + 1, blur / 2**bits)
