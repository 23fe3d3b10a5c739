"""Orders a graph's nodes for the least peak memory, by a beam search over the sets of nodes that have run."""

import heapq
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from nncc.ir import Graph, Tensor

from .workload import footprint

WIDEST_BEAM = 64
WORK = 16_000
"""Nodes times the width of the beam. The search is exact while the graph's branches leave it no more choices."""
CHOICES = 8
"""Of the nodes that could run next, only those that became ready last are tried."""


class _Prefix(NamedTuple):
    peak: int
    live: int
    done: int
    """A bit for each node."""
    ready: tuple[int, ...]
    last: int
    before: "_Prefix | None"


def ordered_for_memory(graph: Graph) -> Graph:
    """Keeps the given order unless another is strictly better, as it tends to keep each branch together."""
    search = _Search(graph)
    given = search.start
    for node in range(len(graph.nodes)):
        given = search.step(given, node)
    if given.peak <= search.start.peak:
        return graph

    beam = [search.start]
    width = max(1, min(WIDEST_BEAM, WORK // len(graph.nodes)))
    for _ in graph.nodes:
        best: dict[int, _Prefix] = {}
        for longer in (search.step(prefix, node) for prefix in beam for node in prefix.ready[:CHOICES]):
            if longer.done not in best or longer.peak < best[longer.done].peak:
                best[longer.done] = longer
        beam = list(map(search.with_ready, heapq.nsmallest(width, best.values(), key=lambda p: (p.peak, p.live))))
    prefix, nodes = beam[0], []
    if prefix.peak >= given.peak:
        return graph
    while prefix.before:
        nodes.append(graph.nodes[prefix.last])
        prefix = prefix.before
    return replace(graph, nodes=nodes[::-1])


class _Search:
    def __init__(self, graph: Graph) -> None:
        nodes = graph.nodes
        makers = {tensor: i for i, node in enumerate(nodes) for tensor in node.outputs}
        reads = [{x.tensor for x in node.inputs if x.tensor.data is None} for node in nodes]
        kept = {view.tensor for view in graph.results} | {state.current for state in graph.states}
        readers: defaultdict[Tensor, int] = defaultdict(int)
        self._needs = [0] * len(nodes)
        self._followers: list[dict[int, None]] = [{} for _ in nodes]
        for i, tensors in enumerate(reads):
            for tensor in tensors:
                readers[tensor] |= 1 << i
                if tensor in makers:
                    self._needs[i] |= 1 << makers[tensor]
                    self._followers[makers[tensor]][i] = None
        self._made = [sum(map(footprint, node.outputs)) for node in nodes]
        self._may_free = [
            [(readers[tensor], footprint(tensor)) for tensor in {*tensors, *node.outputs} - kept]
            for node, tensors in zip(nodes, reads)
        ]
        # No order is below any one node's own needs, so lower peaks on the way are all equally good.
        floor = max((made + sum(map(footprint, tensors)) for made, tensors in zip(self._made, reads)), default=0)
        ready = tuple(i for i, needs in enumerate(self._needs) if not needs)
        self.start = _Prefix(floor, sum(map(footprint, graph.arguments)), 0, ready, -1, None)

    def step(self, prefix: _Prefix, node: int) -> _Prefix:
        """Leaves `ready` as it was, since most steps are dropped at once."""
        done, during = prefix.done | 1 << node, prefix.live + self._made[node]
        freed = sum(size for readers, size in self._may_free[node] if readers & done == readers)
        return _Prefix(max(prefix.peak, during), during - freed, done, prefix.ready, node, prefix)

    def with_ready(self, prefix: _Prefix) -> _Prefix:
        fresh = [i for i in self._followers[prefix.last] if self._needs[i] & prefix.done == self._needs[i]]
        at = prefix.ready.index(prefix.last)
        before = prefix.before and prefix.before._replace(ready=())
        return prefix._replace(ready=(*fresh, *prefix.ready[:at], *prefix.ready[at + 1 :]), before=before)
