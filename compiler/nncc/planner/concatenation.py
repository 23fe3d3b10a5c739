"""Concatenation and padding without copies: a piece's producer writes straight into its box of the result.

The price is that the whole result is live from its first piece on, so only pieces that can afford it move in.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from nncc.ir import Builder, Graph, Node, Tensor, View
from nncc_runtime.expr import Input
from nncc_runtime.ops import Assemble, Conv, Fused, Map, Pool, QuantizedAdd

from .workload import Life, Task, Workload, footprint


def copy_task(source: View, result: View, origins: tuple[str, ...] = ()) -> Task:
    return Task(Map(Input(source.dtype, 0)), (source,), (result,), origins)


def tasks_writing_in_place(graph: Graph, *, eager: bool) -> list[Task]:
    """The graph's tasks. If `eager`, pieces move in as long as the layer-by-layer peak does not rise.

    Otherwise only a piece that is made just before its result does, and the rest are copied one by one, row by row.
    """
    if not any(isinstance(node.op, Assemble) for node in graph.nodes):
        return list(map(Task.of, graph.nodes))
    homes = _Homes(graph)
    for position in reversed(range(len(graph.nodes))):  # Outer results first, so that inner ones know where they lie.
        if isinstance(graph.nodes[position].op, Assemble):
            homes.move_in(position, eager)

    tasks: list[Task] = []
    for node in graph.nodes:
        parts = [Task.of(node)]
        if isinstance(node.op, Assemble):
            copies = [homes.resolve(task) for task in _copies(node)]
            needed = [task for task in copies if task.inputs != task.outputs]
            if copies and (not eager or len(needed) < len(copies) or node.output in homes.boxes):
                parts = needed
        else:
            parts = [replace(parts[0], origins=tuple(dict.fromkeys(node.origins + homes.origins(node))))]
        tasks += map(homes.resolve, parts)
    return tasks


def _copies(node: Node) -> list[Task]:
    """An `Assemble` as a copy for each piece, then one for each side of the padding; none if it is not that simple."""
    op = node.op
    assert isinstance(op, Assemble)
    if op.fill is not None and len(node.inputs) > 1:
        return []
    pieces, borders = [], []
    for piece, corner in zip(node.inputs, op.corners):
        box = node.output.view
        for axis, (start, size) in enumerate(zip(corner, piece.shape)):
            borders += [box.slice(axis, side) for side in (range(start), range(start + size, op.shape[axis])) if side]
            box = box.slice(axis, range(start, start + size))
        pieces.append((piece, box))
    if op.fill is not None:
        fill = Builder.constant(np.full((), op.fill, node.output.type.dtype))
        pieces += [(fill.broadcast(box.shape), box) for box in borders]
    return [copy_task(piece, box, node.origins) for piece, box in pieces if box.layout.size]


class _Homes:
    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        plain = Workload(graph, list(map(Task.of, graph.nodes)), [])
        self._lives = dict(plain.lives)
        self._loads = np.array(plain.loads)
        self._peak = max(plain.loads)
        self._fixed = {*graph.arguments, *(view.tensor for view in graph.results)}
        self._reads: defaultdict[Tensor, list[View]] = defaultdict(list)
        for view in (view for node in graph.nodes for view in node.inputs):
            self._reads[view.tensor].append(view)
        self._origins: dict[Tensor, tuple[str, ...]] = {}
        #: Where each piece that moved in lies.
        self.boxes: dict[Tensor, View] = {}

    def origins(self, node: Node) -> tuple[str, ...]:
        """The ONNX nodes whose work `node` now does as well."""
        return tuple(name for tensor in node.outputs for name in self._origins.get(tensor, ()))

    def resolve(self, task: Task) -> Task:
        inputs, outputs = (tuple(map(self._resolved, views)) for views in (task.inputs, task.outputs))
        return replace(task, inputs=inputs, outputs=outputs)

    def _resolved(self, view: View) -> View:
        moved = view.through(self.boxes[view.tensor]) if view.tensor in self.boxes else view
        assert moved
        return moved

    def move_in(self, position: int, eager: bool) -> None:
        node = self._nodes[position]
        offers = {}
        for copy in _copies(node):
            source, box = copy.inputs[0], self._resolved(copy.outputs[0])
            if self._can_move(source, box) and (eager or self._lives[source.tensor].born == position - 1):
                offers[source.tensor] = box

        # A later piece may only pay off together with an earlier one, so look at each longer run of them.
        loads = self._loads.copy()
        pending: dict[Tensor, View] = {}
        for piece in sorted(offers, key=lambda piece: -self._lives[piece].born):
            host, own = offers[piece].tensor, self._lives[piece]
            if not pending:
                life = self._lives[host]
            loads[own.born : own.dies + 1] -= footprint(piece)
            loads[own.born : life.born] += footprint(host)
            loads[life.dies + 1 : own.dies + 1] += footprint(host)
            life = Life(min(life.born, own.born), max(life.dies, own.dies))
            pending[piece] = offers[piece]
            if loads.max() <= self._peak:
                self._loads, self._lives[host] = loads.copy(), life
                self.boxes |= pending
                self._origins |= dict.fromkeys(pending, node.origins + self._origins.get(node.output, ()))
                pending = {}

    def _can_move(self, piece: View, box: View) -> bool:
        tensor = piece.tensor
        if tensor.data is not None or not piece.is_whole or tensor in self._fixed or tensor in self.boxes:
            return False
        if not all(view.through(box) for view in self._reads[tensor]):
            return False
        maker = self._nodes[self._lives[tensor].born]
        if isinstance(maker.op, Assemble):
            copies = _copies(maker)
            return bool(copies) and all(copy.outputs[0].through(box) for copy in copies)
        written = tensor.view.through(box)
        if not written or written.layout.is_dense or isinstance(maker.op, Map):
            return bool(written)
        return isinstance(maker.op, Conv | Fused | Pool | QuantizedAdd) and written.layout.strides[-1] <= 1
