"""Removes a fixed permutation of channels between two convolutions, such as ShuffleNet's, so that no data moves.

The order of the filters within a group is free, and so is that of the channels which a group reads. Where that is not
enough, one of the two layers is cut into parts, which read and write their channels where they lie.
"""

from dataclasses import replace
from itertools import groupby

import numpy as np

from nncc_runtime.ops import Conv, Gather, Map, Op
from nncc_runtime.types import Array

from ..ir import Node, View
from .rewriting import Rewriter


def fold_shuffle(r: Rewriter, node: Node) -> View | None:
    if not isinstance(second := node.op, Conv) or second.is_depthwise:
        return None
    x = node.inputs[0]
    carriers: list[tuple[Conv, Node]] = []
    while (found := r.made_only_for(x, Conv)) and found[0].is_depthwise and x == x.tensor.view:
        x, carriers = found[1].inputs[0], [found, *carriers]
    if not (shuffle := _shuffle(r, x)):
        return None
    sources, producer, movers = shuffle
    first = producer.op
    assert isinstance(first, Conv)

    # Each group of the second layer takes its channels in the order in which the first makes them.
    reading = sources.reshape(second.groups, -1).argsort(axis=1)
    order = (reading + np.arange(second.groups)[:, None] * reading.shape[1]).reshape(-1)
    owners = sources[order] // (first.outputs // first.groups)
    by_group = owners.reshape(second.groups, -1)
    interleaves = min(first.groups, second.groups) > 1 and (by_group == by_group[0]).all()
    if interleaves:
        order = order.reshape(second.groups, -1).T.reshape(-1)
    weights = np.take_along_axis(
        second.filters.weights, reading.repeat(second.outputs // second.groups, 0)[:, None, None], 3
    )
    second = replace(second, filters=replace(second.filters, weights=weights))

    own, r.origins = r.origins, tuple(name for part in (producer, *movers) for name in part.origins)
    parts = _make(r, first, producer.inputs[0], sources[order])
    for mover in movers:
        if isinstance(mover.op, Map) and not mover.op.is_copy:
            parts = [r.add(mover.op, part) for part in parts]
    y = r.concat(parts, 2)
    for depthwise, carrier in carriers:
        r.origins = carrier.origins
        y = r.add(replace(depthwise, filters=depthwise.filters.select(order)), r.reshape(y, carrier.inputs[0].shape))
    r.origins, y = own, r.reshape(y, node.inputs[0].shape)
    if not interleaves:
        return r.add(second, y)
    filters = np.arange(second.outputs).reshape(second.groups, -1)
    reads = (y.slice(2, range(group, second.inputs, second.groups)) for group in range(second.groups))
    return r.concat([r.add(_part(second, part), read) for part, read in zip(filters, reads)], 2)


def _shuffle(r: Rewriter, x: View) -> tuple[Array, Node, list[Node]] | None:
    """For each channel of `x`, the filter that makes it; their layer; and the maps and gathers in between, in order."""
    movers: list[Node] = []
    view = x
    while (found := r.made_only_for(view, Op)) and _keeps_elements_apart(found[1]):
        movers, view = [found[1], *movers], found[1].inputs[0]
    if not (made := r.made_only_for(view, Conv)) or made[0].is_depthwise or made[0].outputs != x.shape[2]:
        return None
    in_order = x.is_whole and all(isinstance(y.op, Map) and y.inputs[0].is_whole for y in movers)
    if not movers or in_order or made[1].output.type.size != x.layout.size:
        return None
    positions = in_place = np.arange(x.layout.size)
    for mover in movers:
        positions = mover.inputs[0].layout.on(positions.reshape(-1))
        if isinstance(mover.op, Gather) and (indices := mover.inputs[1].data) is not None:
            (positions,) = mover.op.evaluate(positions, indices)
    positions = x.layout.on(positions.reshape(-1))
    sources, pixels = positions[0, 0], in_place.reshape(x.shape)[:, :, :1]
    permutes = np.array_equal(np.sort(sources), np.arange(x.shape[2]))
    return (sources, made[1], movers) if permutes and np.array_equal(positions, pixels + sources) else None


def _keeps_elements_apart(node: Node) -> bool:
    if isinstance(node.op, Gather):
        return node.inputs[1].data is not None
    return isinstance(node.op, Map) and len(node.inputs) == 1


def _make(r: Rewriter, conv: Conv, x: View, filters: Array) -> list[View]:
    """The results of these filters, in this order, in as few parts as can be."""
    members, channels = conv.outputs // conv.groups, conv.inputs // conv.groups
    if (np.diff(filters // members) >= 0).all():
        return [r.add(replace(conv, filters=conv.filters.select(filters)), x)]
    return [
        r.add(_part(conv, np.array([*run])), x.slice(2, range(group * channels, (group + 1) * channels)))
        for group, run in groupby(filters.tolist(), lambda index: index // members)
    ]


def _part(conv: Conv, filters: Array) -> Conv:
    return replace(conv, filters=conv.filters.select(filters), groups=1)
