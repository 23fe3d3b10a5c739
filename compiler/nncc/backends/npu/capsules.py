"""Gives the routing core the matrices that make its input capsules, so that those never reach the feature buffer."""

from dataclasses import replace

from nncc_runtime.npu import Hardware
from nncc_runtime.ops import Conv, PredictAndRoute, Routing
from nncc_targets.npu.routing import can_route

from ...ir import Graph, Node
from ...passes.capsules import whole_routings


def with_matrices_in_routing(graph: Graph, hardware: Hardware) -> Graph:
    producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    results = {view.tensor for view in graph.results}
    fused: dict[Node, Node | None] = {}
    for node in whole_routings(graph):
        (x,), op = node.inputs, node.op
        if x.tensor in results or not (first := producers.get(x.tensor)) or not isinstance(conv := first.op, Conv):
            continue
        assert isinstance(op, Routing)
        is_per_capsule = conv.groups > 1 and conv.window.is_pointwise and first.inputs[0].shape[:2] == (1, 1)
        if is_per_capsule and can_route(hardware, op, x.shape, conv):
            both = Node(PredictAndRoute(conv, x.layout, op), first.inputs, node.outputs, first.origins + node.origins)
            fused |= {first: None, node: both}
    return replace(graph, nodes=[kept for node in graph.nodes if (kept := fused.get(node, node))])
