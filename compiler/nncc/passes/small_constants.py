"""Stores a constant that the model held as integers as integers again, and dequantises it where it is read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncc_runtime.expr import Expr, Input, apply, literal
from nncc_runtime.ops import Gather, Map, Reduce
from nncc_runtime.types import FLOAT32, INT8, INT16, UINT8, Array, Shape, lowest

from ..ir import Node, View
from .maps import add_map, tidy
from .operands import without_repeats
from .rewriting import Rewriter

_FEWEST_PACKED = 256
"""Fewer 4-bit values save less than the code that unpacks them takes."""


@dataclass(frozen=True)
class _Stored:
    """`(steps - zero_point) * scale`. Each has one element along the axes that it does not vary along."""

    splits: list[Shape]
    """What each axis of the operation is cut into, so that a block of values with one scale has axes of its own."""
    steps: Array
    scale: Array
    zero_point: Array
    is_packed: bool
    """Whether a byte of `steps` holds two values: the lower bits for index 0 of the last axis but one, then index 1."""

    @property
    def shape(self) -> Shape:
        return tuple(size for split in self.splits for size in split)


def shrink_constants(r: Rewriter, node: Node) -> View | None:
    op = node.op
    if isinstance(op, Gather) and (stored := _stored(node.inputs[0], whole_axis=op.axis)):
        return _gather(r, op, node.inputs[1], stored)
    if not isinstance(op, Map | Reduce):
        return None
    for index, x in enumerate(node.inputs):
        if stored := _stored(x):
            inputs = [r.reshape(view, stored.shape) for view in node.inputs]
            leaves: list[Expr] = [Input(view.dtype, i) for i, view in enumerate(inputs)]
            leaves[index] = _dequantized(r, stored, inputs)
            if isinstance(op, Map):
                return add_map(r, op.expr.substitute(leaves), inputs)
            expr, views = tidy(op.expr.substitute(leaves), inputs)
            return r.add(replace(op, expr=expr, axes=sum(map(len, stored.splits[-op.axes :]))), *views)
    return None


def _dequantized(r: Rewriter, stored: _Stored, inputs: list[View]) -> Expr:
    """Appends what it reads to `inputs`."""

    def operand(values: Array) -> Expr:
        if values.size == 1:
            return literal(values.flat[0], values.dtype)
        inputs.append(r.constant(values).broadcast(stored.shape))
        return Input(values.dtype, len(inputs) - 1)

    steps = operand(stored.steps)
    if stored.is_packed:
        steps = (steps >> operand(np.array([[0], [4]], UINT8))) & 15
    return apply("dequantize", steps, operand(stored.scale), operand(stored.zero_point))


def _gather(r: Rewriter, op: Gather, indices: View, stored: _Stored) -> View:
    axis = sum(map(len, stored.splits[: op.axis]))
    shape = (*stored.shape[:axis], indices.shape[op.axis], *stored.shape[axis + 1 :])

    def gathered(values: Array) -> View:
        if values.shape[axis] == 1 and values is not stored.steps:
            return r.constant(values)
        return r.add(Gather(axis), r.constant(values).broadcast(stored.shape), r.reshape(indices, shape))

    parts = map(gathered, (stored.steps, stored.scale, stored.zero_point))
    return r.map(lambda *terms: apply("dequantize", *terms), *parts)


def _stored(x: View, whole_axis: int | None = None) -> _Stored | None:
    """None unless `x` is a dequantised constant that would take less flash so."""
    values, scale = x.distinct.data, x.distinct.scale
    if values is None or scale is None or x.dtype != FLOAT32 or not values.size or not scale.all():
        return None
    blocks = [1 if axis == whole_axis else _run_length(scale, axis) for axis in range(x.rank)]
    splits: list[Shape] = [
        (size // block, block) if 1 < block < size else (size,) for size, block in zip(x.shape, blocks)
    ]
    for bits, dtype in ((4, UINT8), (8, INT8), (16, INT16)):
        cuts = splits
        if bits == 4:
            if whole_axis is not None or values.size < _FEWEST_PACKED or values.shape[-1] == 1 or splits[-1][-1] % 2:
                continue
            cuts = [*splits[:-1], (*splits[-1][:-1], 2, splits[-1][-1] // 2)]
        shape = [size if kept > 1 else 1 for cut, kept in zip(cuts, values.shape) for size in cut]
        unit = without_repeats(scale.reshape(shape))
        steps = np.rint(values.reshape(shape) / unit)
        if not np.array_equal(steps * unit, values.reshape(shape)):
            return None
        # One zero point for all if that will do, else one for each scale.
        for axes in (None, tuple(axis for axis, size in enumerate(unit.shape) if size == 1)):
            low, high = steps.min(axes, keepdims=True, initial=0), steps.max(axes, keepdims=True, initial=0)
            if (high - low).max() < 1 << bits:
                zero_point = lowest(dtype) - low
                held = (steps + zero_point).astype(dtype)
                held = held[..., :1, :] | held[..., 1:, :] << 4 if bits == 4 else held
                stored = _Stored(cuts, held, unit, zero_point.astype(dtype), is_packed=bits == 4)
                return stored if held.nbytes + unit.nbytes + stored.zero_point.nbytes < values.nbytes else None
    return None


def _run_length(values: Array, axis: int) -> int:
    """The largest size of block into which `axis` can be cut so that `values` do not vary within one."""
    rows = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    changes: Sequence[int] = (np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1).tolist()
    return math.gcd(len(rows), *changes)
