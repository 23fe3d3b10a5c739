"""Runs a graph with no memory plan: the meaning that passes and the planner must keep."""

from collections.abc import Mapping, Sequence

from nncc_runtime.types import Array

from .graph import Graph, Tensor, View


def trace(graph: Graph, arguments: Sequence[Array]) -> dict[Tensor, Array]:
    """Every tensor's elements, flat, given those of `graph.arguments`."""
    values = {tensor: x.reshape(-1) for tensor, x in zip(graph.arguments, arguments, strict=True)}
    for node in graph.nodes:
        results = node.op.evaluate(*(read(view, values) for view in node.inputs))
        values.update((tensor, x.reshape(-1)) for tensor, x in zip(node.outputs, results, strict=True))
    return values


def read(view: View, values: Mapping[Tensor, Array]) -> Array:
    return view.layout.on(values[view.tensor]) if (data := view.data) is None else data


def interpret(graph: Graph, arguments: Sequence[Array]) -> list[Array]:
    """The values of `graph.results`."""
    values = trace(graph, arguments)
    return [read(view, values) for view in graph.results]
