"""Recognises squashes and dynamic routing by what each element is computed from."""

from collections import Counter
from dataclasses import replace

from nncc_runtime.ops import Loop, Routing, Squash

from ...ir import Graph, Node
from ...ir.history import History
from ..rewriting import Rewriter, rewriting
from .routing import Iteration, NotRoutingError, find_routing
from .squashes import SquashFinder, norm_dependents
from .tiling import share_tiled_input
from .unrolling import unrolled

MOST_TRIPS = 100
"""Of a loop that is searched for routing."""


def find_capsules(graph: Graph) -> None:
    _recognise(graph)
    for loop in filter(_may_route, list(graph.nodes)):
        trial = _without(graph, loop)
        if len(whole_routings(trial)) > len(whole_routings(graph)):
            vars(graph).update(vars(trial))


def whole_routings(graph: Graph) -> list[Node]:
    """Those that alone read their input capsules, and so are not just the first iterations of something else."""
    readers = Counter(x.tensor for node in graph.all_nodes() for x in node.inputs)
    return [node for node in graph.all_nodes() if isinstance(node.op, Routing) and readers[node.inputs[0].tensor] == 1]


def why_no_routing(graph: Graph) -> str:
    """About the squash that comes nearest to being an iteration."""
    complaints = []
    for part in graph.walk():
        for trial in (part, *(_without(part, loop) for loop in part.nodes if _may_route(loop))):
            r = Rewriter(trial)
            r.nodes, r.positions = trial.nodes, {y: i for i, node in enumerate(trial.nodes) for y in node.outputs}
            for node in trial.nodes:
                try:
                    _ = isinstance(node.op, Squash) and Iteration(r, node)
                except NotRoutingError as error:
                    complaints.append((error.progress, f"the squash at {node.origins[-1]!r} is none, since {error}"))
    if complaints:
        return max(complaints, key=lambda complaint: complaint[0])[1]
    if any(isinstance(node.op, Routing) for node in graph.all_nodes()):
        return "other nodes than its iterations read the input capsules"
    return "it has no squash, which scales a float32 vector s to the length |s|^2 / (1 + |s|^2)"


def _recognise(graph: Graph) -> None:
    if (finder := SquashFinder(graph)).dependents:
        rewriting(finder)(graph)
        rewriting(share_tiled_input, find_routing)(graph)


def _may_route(node: Node) -> bool:
    return isinstance(node.op, Loop) and node.op.count <= MOST_TRIPS and bool(norm_dependents(node.bodies[0]))


def _without(graph: Graph, loop: Node) -> Graph:
    """A copy with that loop unrolled, and searched."""
    history = graph.history
    trial = Graph(
        graph.inputs,
        [replace(y) for y in graph.outputs],
        [replace(state) for state in graph.states],
        [replace(node) for node in graph.nodes],
        History(history.named, dict(history.successors), dict(history.maps)),
    )
    rewriting(lambda r, node: unrolled(r, node) if node.op is loop.op else None)(trial)
    _recognise(trial)
    return trial
