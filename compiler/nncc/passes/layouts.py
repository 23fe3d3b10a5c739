"""Removes the nodes that only move data: copies, padding and permutations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncc_runtime.expr import Input
from nncc_runtime.layout import Layout
from nncc_runtime.ops import Assemble, Axis, Conv, Map, Pool, Reduce, SumPixels
from nncc_runtime.types import FLOAT32

from ..ir import Node, View
from .maps import add_map
from .rewriting import Rewriter


def read_through_copies(r: Rewriter, node: Node) -> Sequence[View] | None:
    def original(view: View) -> View:
        found = r.made_by(view, Map)
        return (view.through(found[1].inputs[0]) if found and found[0].is_copy else None) or view

    inputs = tuple(map(original, node.inputs))
    return None if inputs == node.inputs else r.add_many(node.op, *inputs)


def fold_padding(r: Rewriter, node: Node) -> View | None:
    """A window pads for itself."""
    op = node.op
    if not isinstance(op, Conv | Pool) or op.window.images > 1 or not (found := r.made_by(node.inputs[0], Assemble)):
        return None
    (pad, padder), (x, *others) = found, node.inputs
    order = _axis_order(x)
    if isinstance(op, Conv) and op.is_integer and not op.window.is_padded and pad.fill is not None:
        op = replace(op, pad_value=int(pad.fill))
    if pad.fill != (op.pad_value if isinstance(op, Conv) else op.fill(x.dtype)) or len(pad.corners) > 1 or not order:
        return None
    piece = padder.inputs[0].layout
    # An axis that the padded tensor does not store has one element, and no padding.
    shape, strides, corner = (
        tuple(missing if axis is None else values[axis] for axis in order)
        for values, missing in ((piece.shape, 1), (piece.strides, 0), (pad.corners[0], 0))
    )
    if shape[2] != x.shape[2]:
        return None

    def widened(axis: Axis, size: int, before: int) -> Axis:
        return replace(axis, size=size, before=axis.before + before, after=axis.after + axis.size - size - before)

    rows, columns = map(widened, (op.window.rows, op.window.columns), shape, corner)
    r.absorb(padder)
    unpadded = View(padder.inputs[0].tensor, Layout(shape, strides, piece.offset))
    return r.add(replace(op, window=replace(op.window, rows=rows, columns=columns)), unpadded, *others)


def fold_permutation(r: Rewriter, node: Node) -> View | None:
    """A dense layer takes a flattened map in whatever order it is stored, by reordering its weights."""
    op = node.op
    if not isinstance(op, Conv) or op.groups > 1 or not op.window.is_pointwise or node.inputs[0].shape[1] > 1:
        return None
    (x,) = node.inputs
    if not (found := r.made_by(x, Map)) or not found[0].is_copy:
        return None
    source = found[1].inputs[0]
    positions = x.layout.on(source.layout.on(np.arange(source.tensor.type.size)).reshape(-1))
    order = positions[0, 0].argsort()
    positions = positions[:, :, order]
    step = positions[1, 0, 0] - positions[0, 0, 0] if len(positions) > 1 else 0
    layout = Layout(x.shape, (step, 0, 1), positions[0, 0, 0])
    if not np.array_equal(positions, layout.offset + np.tensordot(layout.strides, np.indices(x.shape), 1)):
        return None
    filters = replace(op.filters, weights=op.filters.weights[..., order])
    return r.add(replace(op, filters=filters), View(source.tensor, layout))


def map_channels_last(r: Rewriter, node: Node) -> View | None:
    """A map that feeds only a window writes its result in the order that the window reads."""
    if not isinstance(node.op, Conv | Pool) or node.inputs[0].is_whole:
        return None
    x, *others = node.inputs
    if not (found := r.made_only_for(x, Map)) or not _axis_order(x):
        return None
    if not (views := x.through_all(found[1].inputs)):
        return None
    own, r.origins = r.origins, found[1].origins
    reordered = r.add(found[0], *views)
    r.origins = own
    return r.add(node.op, reordered, *others)


def sum_pixels(r: Rewriter, node: Node) -> View | None:
    """A sum over all the pixels of a map, such as ReduceMean, is a global pool."""
    op = node.op
    if not isinstance(op, Reduce) or (op.fold, op.expr) != ("add", Input(FLOAT32, 0)):
        return None
    x = node.inputs[0]
    channels, *folded = x.shape
    pixels = x.transpose([*range(1, x.rank), 0])
    if len(folded) != op.axes or channels == 1 or x.layout.strides[0] != 1 or not pixels.is_whole:
        return None
    stored = x.tensor.type.shape
    rows = stored[0] if len(stored) > 1 and stored[-1] == channels else pixels.layout.size // channels
    total = r.add(SumPixels(), r.reshape(pixels, (rows, pixels.layout.size // rows // channels, channels)))
    return add_map(r, op.finish, [total])


def _axis_order(view: View) -> list[int | None] | None:
    """If `view` only reorders its tensor's axes, the one behind each of its own; None for those of one element."""
    stored = view.tensor.view.layout
    axes = {(size, stride): axis for axis, (size, stride) in enumerate(zip(stored.shape, stored.strides)) if size > 1}
    order = [axes.get(step) for step in zip(view.shape, view.layout.strides)]
    complete = sorted(axis for axis in order if axis is not None) == sorted(axes.values())
    return order if complete and view.layout.size == stored.size else None
