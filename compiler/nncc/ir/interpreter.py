"""Runs a graph with no memory plan: the meaning that passes and the planner must keep."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from nncc_runtime.ops import Control
from nncc_runtime.types import Array

from .graph import Graph, Tensor, View

Watch = Callable[[Graph, Mapping[Tensor, Array]], None]
"""Is shown a graph and its tensors after each of its runs: for a loop's body, after each trip."""


def trace(graph: Graph, arguments: Sequence[Array], watch: Watch | None = None) -> dict[Tensor, Array]:
    """Every tensor's elements, flat, given those of `graph.arguments`."""
    values = {tensor: x.reshape(-1) for tensor, x in zip(graph.arguments, arguments, strict=True)}
    for node in graph.nodes:
        inputs = [read(view, values) for view in node.inputs]
        if isinstance(node.op, Control):
            results = node.op.run([partial(interpret, body, watch=watch) for body in node.bodies], inputs)
        else:
            results = node.op.evaluate(*inputs)
        values.update((tensor, x.reshape(-1)) for tensor, x in zip(node.outputs, results, strict=True))
    if watch:
        watch(graph, values)
    return values


def read(view: View, values: Mapping[Tensor, Array]) -> Array:
    return view.layout.on(values[view.tensor]) if (data := view.data) is None else data


def interpret(graph: Graph, arguments: Sequence[Array], watch: Watch | None = None) -> list[Array]:
    """The values of `graph.results`."""
    values = trace(graph, arguments, watch)
    return [read(view, values) for view in graph.results]
