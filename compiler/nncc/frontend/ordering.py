"""Which nodes of an ONNX graph its outputs need, and in what order."""

from collections.abc import Iterable, Sequence

import networkx as nx
import onnx

from ..errors import NnccError
from .nodes import subgraphs


def node_name(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    return [*filter(None, node.input), *(name for graph in subgraphs(node) for name in outer_names(graph))]


def outer_names(graph: onnx.GraphProto) -> list[str]:
    """The values that a subgraph uses without defining them."""
    defined = {x.name for x in (*graph.input, *graph.initializer, *(x.values for x in graph.sparse_initializer))}
    defined.update(name for node in graph.node for name in node.output)
    used = [*(name for node in graph.node for name in names_read(node)), *(x.name for x in graph.output)]
    return [name for name in dict.fromkeys(used) if name not in defined]


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """Each after those that it reads from, and otherwise in the file's order."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise NnccError(f"node {node_name(node)!r} writes {name!r} a second time. Export the model again.")
            producers[name] = index

    end = len(nodes)
    flow = nx.DiGraph()
    flow.add_node(end)
    for index, names in enumerate([*map(names_read, nodes), outputs]):
        flow.add_edges_from((producers[name], index) for name in names if name in producers)
    flow.remove_nodes_from(flow.nodes - nx.ancestors(flow, end))
    try:
        return [nodes[index] for index in nx.lexicographical_topological_sort(flow)]
    except nx.NetworkXUnfeasible:
        cycle = ", ".join(repr(node_name(nodes[index])) for index, _ in nx.find_cycle(flow))
        raise NnccError(
            f"nodes {cycle} feed each other in a cycle. Export the fed-back value as an input and an output, "
            "and join them with --state."
        ) from None
