"""`--state`: outputs that the next run reads as inputs."""

from collections.abc import Mapping

from ..errors import NnccError
from ..ir import Graph, State


def keep_states(graph: Graph, pairs: Mapping[str, str]) -> None:
    """Takes each input, and the output that it maps to, out of the interface."""
    inputs, outputs = ({x.name: x.view for x in terminals} for terminals in (graph.inputs, graph.outputs))
    for source, result in pairs.items():
        option = f"--state {source}={result}"
        for kind, name, views in (("input", source, inputs), ("output", result, outputs)):
            if name not in views:
                raise NnccError(
                    f"{option}: the model has no {kind} {name!r} at run time. "
                    f"Its {kind}s are {', '.join(map(repr, views)) or 'all constant'}. Give the pair as IN=OUT."
                )
        current, following = inputs[source], outputs[result]
        if current.type != following.type:
            raise NnccError(
                f"{option}: the input is {current.type}, but the output is {following.type}. "
                "Pair tensors of one type and shape; --shape fixes an input's."
            )
        graph.states.append(State(source, current.tensor, following))
    graph.inputs = [x for x in graph.inputs if x.name not in pairs]
    graph.outputs = [y for y in graph.outputs if y.name not in pairs.values()]
    if not graph.outputs:
        raise NnccError("--state: it takes every output of the model. Export the model with one more, for the result.")
