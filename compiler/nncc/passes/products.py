"""Convolutions with quantised weights that are no plain integer layer: they give raw sums, and a map scales those."""

import numpy as np

from nncc_runtime.expr import Expr, apply
from nncc_runtime.ops import Conv, Filters
from nncc_runtime.types import FLOAT32, INT8, Array, highest, lowest

from ..ir import Node, View
from . import fixed_point
from .quantization import Dequantized
from .rewriting import Rewriter


def scaled_sums(r: Rewriter, node: Node) -> View | None:
    """A layer whose result stays in float still multiplies in integers, and asymmetric weights stay 8 bits wide."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, Conv) or op.is_integer or (unit := op.filters.scale) is None or not unit.all():
        return None
    offsets = _offsets(op) if is_worth_centring(op) else None
    steps = _steps(op)
    if offsets is not None:
        # Each filter is moved into the range of int8. One more, of ones, finds the sum that this takes away.
        steps = np.concatenate([steps - offsets[:, None, None, None], np.ones_like(steps[:1])])
    plain = Conv(
        op.window, Filters(steps, np.zeros(len(steps), FLOAT32), scale=np.ones(len(steps), FLOAT32)), op.groups
    )
    source, bias = Dequantized.behind(r, x), op.filters.bias
    if source and (integer := fixed_point.integer_conv(plain, source.quantization, None)):
        unit = unit * np.float32(source.quantization.scale)
        if offsets is None:
            integer, bias = fixed_point.with_whole_bias(integer, bias, unit)
        sums = r.add(integer, source.integers(r))
    elif offsets is not None:
        sums = r.add(plain, x)
    else:
        return None

    def finish(total: Expr, scale: Expr, shift: Expr, *lost: Expr) -> Expr:
        value = (total + lost[0] * lost[1].cast(total.dtype) if lost else total).cast(FLOAT32) * scale
        value = value + shift if bias.any() else value
        value = apply("max", value, op.low) if op.low > -np.inf else value
        return apply("min", value, op.high) if op.high < np.inf else value

    lost = [] if offsets is None else [sums.slice(2, range(op.outputs, len(steps))), r.constant(offsets.astype(INT8))]
    return r.map(finish, sums.slice(2, range(op.outputs)), r.constant(unit), r.constant(bias), *lost)


def is_worth_centring(op: Conv) -> bool:
    """Whether the weights need 9 bits only for their zero points, and outweigh the raw sums that the cure stores."""
    sums = 4 * op.window.images * op.window.rows.outputs * op.window.columns.outputs * op.outputs
    if op.filters.scale is None or not op.filters.scale.all() or op.groups > 1 or op.filters.weights.size < 2 * sums:
        return False
    return (offsets := _offsets(op)) is not None and bool(offsets.any())


def _steps(op: Conv) -> Array:
    assert op.filters.scale is not None
    return np.asarray(np.rint(op.filters.weights / op.filters.scale[:, None, None, None]))


def _offsets(op: Conv) -> Array | None:
    """The least that each filter's steps have to move by to fit int8; None if there is no such int8."""
    steps = _steps(op).reshape(op.outputs, -1)
    least, most = steps.max(axis=1) - highest(INT8), steps.min(axis=1) - lowest(INT8)
    offsets = np.clip(0, least, most).astype(FLOAT32)
    return offsets if (least <= most).all() and np.array_equal(offsets, offsets.astype(INT8)) else None
