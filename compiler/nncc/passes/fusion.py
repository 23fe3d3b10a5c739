"""Joins a convolution with the residual add, activation and pool that follow it."""

from dataclasses import replace

from nncc_runtime.expr import Input
from nncc_runtime.ops import Conv, Elementwise, Fused, Map, Op, Pool, QuantizedAdd

from ..ir import Node, View
from .rewriting import Rewriter


def fuse_elementwise(r: Rewriter, node: Node) -> View | None:
    op = node.op
    if not isinstance(op, Elementwise):
        return None
    # The latest convolution has the least far to move, so its input's life grows least.
    convs = [
        (index, *found) for index, x in enumerate(node.inputs) if x.is_whole and (found := r.made_only_for(x, Conv))
    ]
    for index, conv, layer in sorted(convs, key=lambda entry: -r.positions[entry[2].output]):
        result = layer.output.type
        others = [x for i, x in enumerate(node.inputs) if i != index]
        reshaped = [View(x.tensor, layout) for x in others if (layout := x.layout.reshape(result.shape))]
        if len(reshaped) == len(others) and node.output.type.dtype == result.dtype:
            r.absorb(layer)
            return r.add(Fused(conv, _reading_first(op, node, index)), *layer.inputs, *reshaped)
    return None


def _reading_first(op: Elementwise, node: Node, index: int) -> Elementwise:
    """The same operation with input `index` moved to the front."""
    if isinstance(op, QuantizedAdd):
        return replace(op, multipliers=(op.multipliers[index], op.multipliers[1 - index]))
    assert isinstance(op, Map)
    order = [index, *(i for i in range(len(node.inputs)) if i != index)]
    return Map(op.expr.substitute([Input(x.dtype, order.index(i)) for i, x in enumerate(node.inputs)]))


def fuse_pool(r: Rewriter, node: Node) -> View | None:
    pool, x = node.op, node.inputs[0]
    if not isinstance(pool, Pool) or len(node.inputs) > 1 or x != x.tensor.view:
        return None
    if pool.window.images > 1 or not pool.window.rows.tiles or pool.window.rows.outputs == 1:
        return None
    if not (found := r.made_only_for(x, Op)):
        return None
    fused = Fused(found[0]) if isinstance(found[0], Conv) else found[0]
    if not isinstance(fused, Fused) or fused.pool:
        return None
    r.absorb(found[1])
    return r.add(replace(fused, pool=pool), *found[1].inputs)
