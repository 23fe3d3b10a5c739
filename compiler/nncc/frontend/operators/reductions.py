"""Reductions, running folds and sorting."""

import math
from collections.abc import Callable, Sequence

from nncc_runtime.expr import Expr, where
from nncc_runtime.ops import Cumulate, TopK
from nncc_runtime.ops.base import require
from nncc_runtime.ops.elementwise import identity
from nncc_runtime.types import FLOAT64, INT64

from ...ir import Builder, View
from ...ir.builder import Formula
from ..arguments import Integers, axes_of, axis_of, integer
from ..context import Context
from ..registry import operator
from .elementwise import exp, log, sqrt
from .indexing import gather_along
from .shapes import squeeze

Reduction = Callable[[Builder, View, Sequence[int]], View]
"""It keeps the axes, with a size of 1."""


def itself(x: Expr) -> Expr:
    return x


def folding(fold: str, formula: Formula = itself, finish: Formula | None = None) -> Reduction:
    return lambda b, x, axes: b.reduce(fold, formula, [x], axes, finish)


def mean(b: Builder, x: View, axes: Sequence[int]) -> View:
    count = math.prod(x.shape[axis] for axis in axes)
    return b.reduce("add", itself, [x], axes, lambda total: total / count)


def log_sum_exp(b: Builder, x: View, axes: Sequence[int]) -> View:
    peak = b.reduce("max", itself, [x], axes, lambda peak: where(abs(peak) < math.inf, peak, 0))
    return b.map(lambda y, peak: y + peak, b.reduce("add", lambda x, peak: exp(x - peak), [x, peak], axes, log), peak)


def _in_floats(reduction: Reduction) -> Reduction:
    return lambda b, x, axes: b.cast(reduction(b, x if x.dtype.kind == "f" else b.cast(x, FLOAT64), axes), x.dtype)


REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": folding("add", abs),
    "ReduceL2": _in_floats(folding("add", lambda x: x * x, sqrt)),
    "ReduceLogSum": _in_floats(folding("add", itself, log)),
    "ReduceLogSumExp": _in_floats(log_sum_exp),
    "ReduceMax": folding("max"),
    "ReduceMean": mean,
    "ReduceMin": folding("min"),
    "ReduceProd": folding("mul"),
    "ReduceSum": folding("add"),
    "ReduceSumSquare": folding("add", lambda x: x * x),
}


@operator(*REDUCTIONS)
def reduce(
    b: Context, x: View, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> View:
    chosen = sorted(set(axes_of(axes or [], x.rank))) or ([] if noop_with_empty_axes else range(x.rank))
    y = REDUCTIONS[b.node.op_type](b, x, chosen)
    return y if keepdims else squeeze(b, y, chosen)


@operator("ArgMax", "ArgMin")
def arg_extreme(b: Context, x: View, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> View:
    axis = axis_of(axis, x.rank)
    last = x.shape[axis] - 1
    source = _reversed(x, axis) if select_last_index else x
    found = b.along(TopK(1, largest=b.node.op_type == "ArgMax"), source, axis)
    y = b.map(lambda index: (last - index if select_last_index else index).cast(INT64), found)
    return y if keepdims else squeeze(b, y, [axis])


@operator("TopK")
def top_k(b: Context, x: View, k: View | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[View]:
    """K must be constant. The result is always sorted."""
    axis = axis_of(axis, x.rank)
    found = b.along(TopK(integer(k, "K"), bool(largest)), x, axis)
    return [gather_along(b, x, found, axis), b.cast(found, INT64)]


@operator("CumSum", "CumProd")
def cumulate(b: Context, x: View, axis: View, *, exclusive: int = 0, reverse: int = 0) -> View:
    require(x.rank > 0, "its input must have an axis")
    along, fold = axis_of(axis, x.rank), "add" if b.node.op_type == "CumSum" else "mul"
    y = b.along(Cumulate(fold), _reversed(x, along) if reverse else x, along)
    if exclusive and x.shape[along]:
        start = b.full(y.slice(along, range(1)).shape, identity(fold, x.dtype), x.dtype)
        y = b.concat([start, y.slice(along, range(x.shape[along] - 1))], along)
    return _reversed(y, along) if reverse else y


def _reversed(x: View, axis: int) -> View:
    return x.slice(axis, range(x.shape[axis])[::-1])
