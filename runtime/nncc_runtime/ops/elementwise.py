"""Maps and reductions over inputs of one shape. Broadcasting is a stride of 0."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..expr import Apply, Expr, Input
from ..types import INT8, INT32, Array, DType, TensorType, highest, lowest
from .base import Op, RowwiseOp, require

FOLDS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_MOST_TERMS_AT_ONCE = 1 << 20
"""Keeps a large matrix product from building its whole cube."""


def identity(fold: str, dtype: DType) -> float:
    """The value that a fold starts from."""
    return {"add": 0, "mul": 1, "max": lowest(dtype), "min": highest(dtype)}[fold]


def fold_in_order(fold: str, terms: Array) -> Array:
    """Along the last axis. Floats are summed one after another as C sums them, so that both round alike."""
    with np.errstate(all="ignore"):
        if terms.dtype.kind == "f" and fold in ("add", "mul") and terms.size:
            return np.asarray(FOLDS[fold].accumulate(terms, -1)[..., -1].copy())
        return np.asarray(FOLDS[fold].reduce(terms, -1, terms.dtype, initial=identity(fold, terms.dtype)))


def distinct(x: Array) -> Array:
    """With one element left of each axis that only repeats."""
    return x[(*(slice(None if stride else 1) for stride in x.strides), ...)]


def check_expression(expr: Expr, inputs: tuple[TensorType, ...]) -> None:
    require(len({x.shape for x in inputs}) == 1 and len(inputs[0].shape) > 0, "the inputs must have one shape")
    for leaf in expr.walk():
        if isinstance(leaf, Input):
            fits = leaf.index < len(inputs) and inputs[leaf.index].dtype == leaf.dtype
            require(fits, f"${leaf.index} has the wrong type")


@dataclass(frozen=True, eq=False)
class Elementwise(RowwiseOp):
    """Each element of the result depends on the same element of each input, and is written after they are read.

    So the result may lie exactly on an input that has its layout and element size.
    """


@dataclass(frozen=True, eq=False)
class Map(Elementwise):
    expr: Expr

    @property
    def is_copy(self) -> bool:
        return isinstance(self.expr, Input)

    @property
    def label(self) -> str:
        if self.is_copy:
            return "copy"
        simple = isinstance(self.expr, Apply) and not any(operand.operands for operand in self.expr.operands)
        return self.expr.function if simple and isinstance(self.expr, Apply) else "map"

    def details(self) -> str:
        return "" if self.is_copy else str(self.expr)

    def result_type(self, *inputs: TensorType) -> TensorType:
        check_expression(self.expr, inputs)
        return TensorType(self.expr.dtype, inputs[0].shape)

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        result = self.expr.evaluate(inputs)
        return result if result.shape == inputs[0].shape else np.broadcast_to(result, inputs[0].shape)


@dataclass(frozen=True, eq=False)
class QuantizedAdd(Elementwise):
    """`clamp((a * multipliers[0] + b * multipliers[1] + offset) >> shift, low, high)` on int8, within 32 bits."""

    mnemonic = "add"
    multipliers: tuple[int, int]
    offset: int
    """Holds the three zero points and the half that rounds."""
    shift: int
    low: int
    high: int

    @property
    def expr(self) -> Expr:
        """The same as a map, for a target with no kernel of its own."""
        a, b = (Input(INT8, index).cast(INT32) * multiplier for index, multiplier in enumerate(self.multipliers))
        return ((a + b + self.offset) >> self.shift).clamp(self.low, self.high).cast(INT8)

    def details(self) -> str:
        a, b = (m / (1 << self.shift) for m in self.multipliers)
        return f"{a:.4g}*$0 + {b:.4g}*$1 clamp={self.low},{self.high}"

    def result_type(self, *inputs: TensorType) -> TensorType:
        a, b = inputs
        require(a == b and a.dtype == INT8, "a quantised add takes two int8 tensors of one shape")
        return a

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        a, b = (x.astype(np.int32) * m for x, m in zip(inputs, self.multipliers))
        return np.asarray(np.clip((a + b + self.offset) >> self.shift, self.low, self.high), INT8)


@dataclass(frozen=True, eq=False)
class Reduce(RowwiseOp):
    """Folds `expr` over the last `axes` axes, of which there is at least one more, then applies `finish`."""

    mnemonic = "reduce"
    fold: str
    expr: Expr
    axes: int
    finish: Expr
    """Its one input is the folded value."""

    @property
    def is_dot_product(self) -> bool:
        return self.fold == "add" and isinstance(self.expr, Apply) and self.expr.function == "mul"

    def details(self) -> str:
        finish = "" if isinstance(self.finish, Input) else f" then {self.finish}"
        return f"{self.fold} of {self.expr} over {self.axes} axes{finish}"

    def result_type(self, *inputs: TensorType) -> TensorType:
        check_expression(self.expr, inputs)
        require(0 < self.axes < len(inputs[0].shape), "a reduction folds some of its axes, but not all")
        return TensorType(self.finish.dtype, inputs[0].shape[: -self.axes])

    def macs(self, *inputs: TensorType) -> int:
        return math.prod(inputs[0].shape) if self.is_dot_product else 0

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        folded = self._fold(inputs)
        return np.broadcast_to(self.finish.evaluate([folded]), folded.shape)

    def _fold(self, inputs: Sequence[Array]) -> Array:
        shape = inputs[0].shape
        kept = shape[: -self.axes]
        if kept and math.prod(shape) > _MOST_TERMS_AT_ONCE:
            if kept[0] == 1:
                return self._fold([x[0] for x in inputs])[None]
            return np.concatenate([self._fold(half) for half in zip(*(np.array_split(x, 2) for x in inputs))])
        terms = np.broadcast_to(self.expr.evaluate([distinct(x) for x in inputs]), shape)
        return fold_in_order(self.fold, terms.reshape(*kept, math.prod(shape[-self.axes :])))


@dataclass(frozen=True, eq=False)
class Cumulate(Op):
    """For each element, the fold of those up to and including it along the last axis."""

    mnemonic = "cumulate"
    fold: str

    def details(self) -> str:
        return self.fold

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        (x,) = inputs
        require(len(x.shape) > 0, "a running fold needs an axis")
        return (x,)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        with np.errstate(all="ignore"):
            return (FOLDS[self.fold].accumulate(inputs[0], -1, inputs[0].dtype),)
