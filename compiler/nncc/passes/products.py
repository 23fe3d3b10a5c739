"""Convolutions with quantised weights that are no plain integer layer: they give raw sums, and a map scales those."""

from dataclasses import replace

import numpy as np

from nncc_runtime.expr import Expr, Input, apply
from nncc_runtime.ops import Conv, Filters, Map, Window
from nncc_runtime.types import FLOAT32, INT8, INT32, Array, highest, lowest, round_up

from ..ir import Node, View
from . import fixed_point
from .quantization import Dequantized, Quantization, Widened
from .rewriting import Rewriter


def scaled_sums(r: Rewriter, node: Node) -> View | None:
    """A layer whose result stays in float still multiplies in integers, and asymmetric weights stay 8 bits wide."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, Conv) or op.is_integer or (unit := op.filters.scale) is None or not unit.all():
        return None
    offsets = _offsets(op) if is_worth_centring(op) else None
    steps = op.filters.steps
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
        return _clamped(op, value + shift if bias.any() else value)

    lost = [] if offsets is None else [sums.slice(2, range(op.outputs, len(steps))), r.constant(offsets.astype(INT8))]
    return r.map(finish, sums.slice(2, range(op.outputs)), r.constant(unit), r.constant(bias), *lost)


def bytewise_sums(r: Rewriter, node: Node) -> View | None:
    """An input of 16 bits runs on the 8-bit kernels, as a map of its high bytes beside one of its low bytes."""
    op = node.op
    if not isinstance(op, Conv) or op.filters.scale is None or not (x := Widened.behind(r, node.inputs[0])):
        return None
    if x.source.dtype.itemsize != 2 or not (conv := fixed_point.integer_conv(op, Quantization(1, 0, INT8), None)):
        return None
    images, rows, columns = op.window.images, op.window.rows, op.window.columns
    height = rows.before + rows.size + rows.after
    width = round_up(columns.before + columns.size + columns.after, columns.stride)
    pixels = r.reshape(x.integers(r), (images, rows.size, 1, columns.size, op.inputs))
    margins = (0, rows.after, 0, width - columns.before - columns.size, 0)
    padded = r.pad(pixels, (0, rows.before, 0, columns.before, 0), margins, x.zero_point)

    # The value is 256 * high + low + middle, where both bytes are signed.
    least = int(lowest(x.source.dtype))
    shifts = r.constant(np.array([8, 0], INT32).reshape(2, 1, 1)).broadcast((images, height, 2, width, op.inputs))
    byte = (((Input(padded.dtype, 0).cast(INT32) - least) >> Input(INT32, 1) & 255) - 128).cast(INT8)
    flat = (images * height, 2, width, op.inputs)
    halves = r.add(Map(byte), r.reshape(padded, (flat[0], 1, *flat[2:])).broadcast(flat), r.reshape(shifts, flat))
    bare = (replace(axis, size=size, before=0, after=0) for axis, size in ((rows, height), (columns, 2 * width)))
    window = Window(next(bare), next(bare), images)
    sums = r.add(replace(conv, window=window), r.reshape(halves, (flat[0], 2 * width, op.inputs)))

    high, low = (sums.slice(1, range(start, start + columns.outputs)) for start in (0, width // columns.stride))
    unit, middle = op.filters.scale.astype(np.float64) * x.scale, least + 128 * 257
    # The zero point's high byte comes off first, while that is exact. Later it would swamp the sums of small values.
    moved = (middle - x.zero_point + 127) // 256
    totals = conv.filters.weights.sum(axis=(1, 2, 3))
    bias = op.filters.bias + (middle - x.zero_point - 256 * moved) * unit * totals

    def finish(high: Expr, low: Expr, unit: Expr, bias: Expr, offset: Expr) -> Expr:
        high = high.cast(FLOAT32) + offset if moved else high.cast(FLOAT32)
        return _clamped(op, (high * 256 + low.cast(FLOAT32)) * unit + bias)

    return r.map(finish, high, low, *(r.constant(part.astype(FLOAT32)) for part in (unit, bias, moved * totals)))


def _clamped(op: Conv, value: Expr) -> Expr:
    value = apply("max", value, op.low) if op.low > -np.inf else value
    return apply("min", value, op.high) if op.high < np.inf else value


def is_worth_centring(op: Conv) -> bool:
    """Whether the weights need 9 bits only for their zero points, and outweigh the raw sums that the cure stores."""
    sums = 4 * op.window.images * op.window.rows.outputs * op.window.columns.outputs * op.outputs
    if op.filters.scale is None or not op.filters.scale.all() or op.groups > 1 or op.filters.weights.size < 2 * sums:
        return False
    return (offsets := _offsets(op)) is not None and bool(offsets.any())


def _offsets(op: Conv) -> Array | None:
    """The least that each filter's steps have to move by to fit int8; None if there is no such int8."""
    steps = op.filters.steps.reshape(op.outputs, -1)
    least, most = steps.max(axis=1) - highest(INT8), steps.min(axis=1) - lowest(INT8)
    offsets = np.clip(0, least, most).astype(FLOAT32)
    return offsets if (least <= most).all() and np.array_equal(offsets, offsets.astype(INT8)) else None
