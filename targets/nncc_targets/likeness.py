"""Which operations get the same kernels at the same costs, so that a long graph need not price each layer anew."""

from collections.abc import Hashable

from nncc_runtime.expr import Apply, Expr, Lookup
from nncc_runtime.ops import Conv, Fused, Map, Op, Pool, QuantizedAdd, SumPixels

from .sparse.strips import is_sparse
from .target import Target


def likeness(op: Op, target: Target) -> Hashable:
    """Equal for operations that differ only in weights and factors on which no kernel's choice or cost depends."""
    if target.hardware or target.weight_format not in ("auto", "dense"):
        return op
    match op:
        case Conv() if op.filters.shift is None and not is_sparse(op):
            return op.window, op.groups, op.pad_value, op.zero_point, op.low, op.high, _weight_traits(op)
        case Fused():
            return tuple(likeness(part, target) for part in op.parts)
        case Map():
            return _steps(op.expr)
        case Pool():
            return op.window, op.fold, _steps(op.finish)
        case QuantizedAdd():
            return op.shift, op.low, op.high
        case SumPixels():
            return SumPixels
    return op


def _weight_traits(op: Conv) -> Hashable:
    """Kernels that pack two filters together ask whether each one's sums stay below some power of two."""
    filters = op.filters
    kind = filters.weights.shape, filters.weights.dtype, filters.multiplier is None
    if not op.is_integer:
        return kind, filters.has_int8_steps, filters.is_int4
    sums, least = (x.reshape(op.groups, -1) for x in (filters.largest_sums, filters.least_weights))
    bits = tuple(int(sums[:, turn::2].max(initial=0)).bit_length() for turn in (0, 1))
    return kind, filters.is_int4, bits, bool(least[:, 1::2].min(initial=0) > -128)


def _steps(expr: Expr) -> Hashable:
    """Flat, since hashing an expression would follow every path to a shared operand."""
    steps = list(expr.walk())
    numbers = {id(step): number for number, step in enumerate(steps)}
    return tuple(
        (step.dtype, step.function if isinstance(step, Apply) else step.table, *(numbers[id(x)] for x in step.operands))
        if isinstance(step, Apply | Lookup)
        else step
        for step in steps
    )
