"""Takes the model's own size, before passes drop its dead channels and fuse its layers."""

from nncc_runtime.ops import Filters, conv_of

from ..ir import Graph, Tally


def record_tally(graph: Graph) -> None:
    graph.tally = tally_of(graph)


def tally_of(graph: Graph) -> Tally:
    nodes = list(graph.all_nodes())
    constants = {x.tensor for node in nodes for x in node.inputs}
    weights = sum(_stored_bytes(conv.filters) for node in nodes if (conv := conv_of(node.op)))
    return Tally(len(nodes), weights + sum(tensor.data.nbytes for tensor in constants if tensor.data is not None))


def _stored_bytes(filters: Filters) -> int:
    """Weights that were quantised count as their steps, though the layer computes in float."""
    weights = filters.weights.nbytes if filters.scale is None else filters.weights.size
    parameters = (filters.bias, filters.multiplier, filters.shift, filters.scale)
    return weights - filters.weights.size // 2 * filters.is_int4 + sum(x.nbytes for x in parameters if x is not None)
