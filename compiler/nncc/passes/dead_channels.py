"""Removes channels that nothing reads, or that always hold one value, with no change to any result.

A convolution's channels keep their identity through depthwise layers, pools and maps, until other convolutions mix
them. A channel goes from that whole family when each of those convolutions can do without it.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from nncc_runtime.layout import Layout
from nncc_runtime.ops import Conv, Map, Pool, SumPixels
from nncc_runtime.types import Array, TensorType

from ..ir import Graph, Node, Tensor, View


@dataclass
class Family:
    source: Node
    carriers: list[Node] = field(default_factory=list)
    mixers: list[Node] = field(default_factory=list)


def remove_dead_channels(graph: Graph) -> None:
    families = channel_families(graph)
    # Constants spread forwards and disuse backwards.
    while sum(map(_narrow, families + families[::-1])):
        pass


def channel_families(graph: Graph) -> list[Family]:
    readers = graph.readers()
    results = {view.tensor for view in graph.results}
    return [family for node in graph.nodes if (family := _family(node, readers, results))]


def _family(source: Node, readers: dict[Tensor, list[Node]], results: set[Tensor]) -> Family | None:
    if not isinstance(source.op, Conv) or source.op.groups > 1:
        return None
    family, channels, tensors = Family(source), source.op.outputs, [source.output]
    for tensor in tensors:
        if tensor in results:
            return None
        for node in readers[tensor]:
            op, x = node.op, node.inputs[0]
            if x.tensor is not tensor or not x.is_whole or x.shape[-1] % channels:
                return None
            keeps_channels = isinstance(op, Pool | SumPixels) or (isinstance(op, Conv) and op.is_depthwise)
            if isinstance(op, Conv) and op.groups == 1:
                family.mixers.append(node)
            elif x.shape[-1] == channels and (keeps_channels or (isinstance(op, Map) and len(node.inputs) == 1)):
                family.carriers.append(node)
                tensors.append(node.output)
            else:
                return None
    return family


def _narrow(family: Family) -> bool:
    source = _conv(family.source)
    channels = source.outputs
    constants = {family.source.output: _constant_channels(source)}
    for node in family.carriers:
        constants[node.output] = _carried(node, constants[node.inputs[0].tensor])

    needed = np.zeros(channels, bool)
    for node in family.mixers:
        conv, values = _conv(node), constants[node.inputs[0].tensor]
        folds = values == conv.pad_value if conv.window.is_padded else np.isfinite(values)
        needed |= conv.filters.weights.reshape(-1, channels).any(axis=0) & ~folds
    needed[0] |= not needed.any()
    if needed.all():
        return False

    for node in family.mixers:
        conv = _conv(node)
        weights = conv.filters.weights.reshape(conv.outputs, -1, channels)
        values = np.nan_to_num(constants[node.inputs[0].tensor][~needed], posinf=0, neginf=0)
        bias = conv.filters.bias + weights[:, :, ~needed].sum(axis=1, dtype=np.float64) @ values
        kept = weights[:, :, needed].reshape(*conv.filters.weights.shape[:3], -1)
        node.op = replace(conv, filters=replace(conv.filters, weights=kept, bias=bias.astype(conv.filters.bias.dtype)))
    count = int(needed.sum())
    for node in (family.source, *family.carriers):
        if isinstance(node.op, Conv):
            groups = 1 if node is family.source else count
            node.op = replace(node.op, filters=node.op.filters.select(needed), groups=groups)
        node.output.type = TensorType(node.output.type.dtype, (*node.output.type.shape[:-1], count))
    for node in family.carriers + family.mixers:
        x, *others = node.inputs
        narrowed = View(x.tensor, Layout.dense((*x.shape[:-1], x.shape[-1] // channels * count)))
        node.inputs = (narrowed, *(view.slice(2, range(count)) for view in others))
    return True


def _conv(node: Node) -> Conv:
    assert isinstance(node.op, Conv)
    return node.op


def _constant_channels(conv: Conv) -> Array:
    """The value of each channel that no input can change, and NaN for the others."""
    weights = conv.filters.weights.reshape(conv.outputs, -1)
    if not conv.is_integer:
        return np.where(weights.any(axis=1), np.nan, conv.finish(np.zeros(conv.outputs)))
    rising, falling = (side(weights, 0).sum(axis=1, dtype=np.int64) for side in (np.maximum, np.minimum))
    least, most = conv.finish(127 * falling - 128 * rising), conv.finish(127 * rising - 128 * falling)
    return np.where(least == most, least, np.nan)


def _carried(node: Node, values: Array) -> Array:
    """The constant channels of a carrier's result, given those of its input. Padding can make one vary."""
    own = _constant_channels(node.op) if isinstance(node.op, Conv) else np.full(len(values), np.nan)
    known = np.isfinite(values)
    if not known.any():
        return own
    x, *others = node.inputs
    sample = np.broadcast_to(np.where(known, values, 0).astype(x.dtype), x.shape)
    (result,) = node.op.evaluate(sample, *(data for view in others if (data := view.data) is not None))
    pixels = result.reshape(-1, len(values))
    return np.where(known & (pixels == pixels[0]).all(axis=0), pixels[0], own)
