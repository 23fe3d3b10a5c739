"""Takes apart fused layers that the output circuit cannot finish, so that their convolutions still get an engine."""

from dataclasses import replace

from nncc_runtime.ops import Fused, Op
from nncc_targets.npu.convolution import epilogue_of

from ...ir import Graph, Node, Tensor, View


def with_offloadable_layers(graph: Graph) -> Graph:
    return replace(graph, nodes=[part for node in graph.nodes for part in _parts(node)])


def _parts(node: Node) -> list[Node]:
    op = node.op
    if not isinstance(op, Fused) or epilogue_of(op) or not epilogue_of(Fused(op.conv)):
        return [node]
    first: Op
    last: Op | None
    others: tuple[View, ...]
    if op.pool and op.elementwise:
        first, last, inputs, others = replace(op, pool=None), op.pool, node.inputs, ()
    else:
        first, last, inputs, others = op.conv, op.pool or op.elementwise, node.inputs[:1], node.inputs[1:]
    assert last
    (kind,) = first.result_types(*(x.type for x in inputs))
    between = Tensor(kind)
    head = replace(node, op=first, inputs=inputs, outputs=(between,))
    return [*_parts(head), replace(node, op=last, inputs=(between.view, *others))]
