"""Applies rules to a graph until none fires.

A rule looks at one node and back at its producers. To fire, it builds new nodes and returns views that hold the same
elements as the node's outputs. Nodes that nothing reads any more are dropped.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from nncc_runtime.ops import Map, Op

from ..ir import Builder, Graph, Node, Tensor, View

OpT = TypeVar("OpT", bound=Op)


class Rewriter(Builder):
    def __init__(self, graph: Graph) -> None:
        super().__init__([])
        self.positions: dict[Tensor, int] = {}
        """Where in `nodes` each tensor's producer stands."""
        self.readers = graph.read_counts()

    def producer(self, view: View) -> Node | None:
        return self.nodes[self.positions[view.tensor]] if view.tensor in self.positions else None

    def made_by(self, view: View, kind: type[OpT]) -> tuple[OpT, Node] | None:
        node = self.producer(view)
        return (node.op, node) if node and isinstance(node.op, kind) else None

    def made_only_for(self, view: View, kind: type[OpT]) -> tuple[OpT, Node] | None:
        """As `made_by`, if nothing else reads the tensor, so that its producer may be changed."""
        return self.made_by(view, kind) if self.readers[view.tensor] == 1 else None

    def through_or_copy(self, view: View, source: View) -> View:
        """What `view` would read if its tensor held the elements of `source`."""
        return view.through(source) or View(self.copy(source).tensor, view.layout)

    def absorb(self, node: Node) -> None:
        """Credits what is built from now on to the ONNX nodes of `node` too."""
        self.origins = tuple(dict.fromkeys(node.origins + self.origins))

    def _release(self, node: Node) -> None:
        unread = [node]
        while unread:
            for view in unread.pop().inputs:
                self.readers[view.tensor] -= 1
                producer = self.producer(view)
                if producer and not any(self.readers[tensor] for tensor in producer.outputs):
                    unread.append(producer)

    def sweep(self, graph: Graph, rules: Sequence["Rule"]) -> bool:
        replaced: dict[Tensor, Tensor] = {}

        def current(view: View) -> View:
            return replace(view, tensor=replaced[view.tensor]) if view.tensor in replaced else view

        for node in graph.nodes:
            node.inputs, self.origins, built = tuple(map(current, node.inputs)), node.origins, len(self.nodes)
            results = next(filter(None, (rule(self, node) for rule in rules)), None)
            if results is None:
                self.nodes.append(node)
            else:
                for old, new in zip(node.outputs, [results] if isinstance(results, View) else results, strict=True):
                    replaced[old] = (new if new.is_whole else self.copy(new)).tensor
                    self.readers[replaced[old]] += self.readers[old]
                self.readers.update(view.tensor for added in self.nodes[built:] for view in added.inputs)
                self._release(node)
            self.positions.update((t, at) for at in range(built, len(self.nodes)) for t in self.nodes[at].outputs)

        self.origins = ()
        for terminal in graph.outputs:
            terminal.view = self.whole(self._uncopied(current(terminal.view)))
        for state in graph.states:
            state.next = current(state.next)
        graph.history.note(self.nodes, replaced)
        graph.nodes = self.nodes
        remove_unread(graph)
        return bool(replaced)

    def _uncopied(self, view: View) -> View:
        found = self.made_by(view, Map)
        source = view.through(found[1].inputs[0]) if found and found[0].is_copy else None
        return source if source and source.is_whole and source.tensor.data is None else view


Rule = Callable[[Rewriter, Node], View | Sequence[View] | None]


def rewriting(*rules: Rule) -> Callable[[Graph], None]:
    """A pass. At each node, the first rule that fires wins."""

    def run(graph: Graph) -> None:
        remove_unread(graph)
        while Rewriter(graph).sweep(graph, rules):
            pass

    return run


def remove_unread(graph: Graph) -> None:
    read = {view.tensor for view in graph.results}
    kept = []
    for node in reversed(graph.nodes):
        if read.intersection(node.outputs):
            read.update(view.tensor for view in node.inputs)
            kept.append(node)
    graph.nodes = kept[::-1]
