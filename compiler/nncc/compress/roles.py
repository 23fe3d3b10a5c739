"""Chooses, from a graph's structure alone, which tensors become integers."""

from collections.abc import Collection, Mapping

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input
from nncc_runtime.ops import Assemble, Conv, Gather, Map, Pool, Routing, Softmax, Squash, SumPixels
from nncc_runtime.types import FLOAT32

from ..ir import Graph, Node, Tensor
from .ranges import Spread

MASKED_LOGITS, MASKED_OTHERS = (64, 4), (1000, 255)
"""A tensor holds a mask if its least value is below zero by the first number plus the second times its greatest."""


class Roles:
    """Convolutions work in int8, and so does whatever lies between two of them and has an integer form.

    What follows the last one stays float unless the results are to be integers: rounding them would gain nothing.
    """

    def __init__(
        self,
        graph: Graph,
        layers: Collection[Node],
        given: Collection[Tensor],
        spreads: Mapping[Tensor, Spread],
        integer_results: bool,
    ) -> None:
        """`layers` are the convolutions to quantise, and `given` the tensors that are int8 already."""
        self.readers = graph.readers()
        self.results = {x.tensor for x in graph.results}

        self._gated: set[Tensor] = set()
        for node in reversed(graph.nodes) if graph.states else ():
            if isinstance(node.op, Map) and (node.output in self._gated or _has_gate(node.op.expr)):
                self._gated.update(x.tensor for x in node.inputs)
        self.sums = {node.output for node in layers if self._feeds_gates(node)}
        """The convolutions' results that stay 32-bit sums."""
        self.joins = {node for node in graph.nodes if self._joins_operands(node, layers)}
        """Concatenations whose pieces keep scales of their own, which their readers' weights take in."""
        self.states = self._states(graph, layers)
        """The current value of each state that becomes an integer, and whether it takes 16 bits."""

        routings = [node for node in graph.nodes if isinstance(node.op, Routing)]
        routed = {node.inputs[0].tensor for node in routings}
        self.predictions = {node for node in layers if node.output in routed and _is_per_capsule(node)}
        """The matrices that make input capsules. Each has one scale and no offsets, which would double its size."""
        self.symmetric = routed | {node.inputs[0].tensor for node in self.predictions}
        self.symmetric |= {node.output for node in graph.nodes if isinstance(node.op, Squash)}

        operands = {x.tensor for node in (*layers, *self.joins, *routings) for x in node.inputs if x.data is None}
        operands -= {node.output for node in self.joins}
        self.nodes = {*layers, *self.joins, *routings}
        """Those that read int8."""
        self.narrow = operands | {node.output for node in layers if self._suits_int8(node.output, spreads)} - self.sums
        """The tensors that have an int8 form."""

        available = {*self.narrow, *given, *(tensor for tensor, is_wide in self.states.items() if not is_wide)}
        carriers = []
        for node in graph.nodes:
            reads_int8 = all(x.tensor in available or x.data is not None for x in node.inputs)
            if _has_integer_form(node) and reads_int8 and self._suits_int8(node.output, spreads):
                available.add(node.output)
                carriers.append(node)
        needed = operands | {x.next.tensor for x in graph.states if self.states.get(x.current) is False}
        needed |= self.results if integer_results else set()
        for node in reversed(carriers):
            if node.output in needed:
                needed.update(x.tensor for x in node.inputs)
                self.nodes.add(node)
                self.narrow.update([] if isinstance(node.op, SumPixels) else node.outputs)

    def only_reader(self, tensor: Tensor) -> Node | None:
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self.results else None

    def _suits_int8(self, tensor: Tensor, spreads: Mapping[Tensor, Spread]) -> bool:
        """A masked tensor does not: a grid that reached the mask's -1e9 would leave no steps for the others."""
        if not (spread := spreads.get(tensor)):
            return True
        is_logits = any(isinstance(reader.op, Softmax) for reader in self.readers[tensor])
        depth, ratio = MASKED_LOGITS if is_logits else MASKED_OTHERS
        return -spread.low < depth + ratio * spread.high

    def _feeds_gates(self, layer: Node) -> bool:
        """A sigmoid or a tanh tells small values apart, while its argument's range is wide."""
        sums, readers = layer.output, self.readers[layer.output]
        if sums in self.results or not all(map(_computes, readers)):
            return False
        if not (isinstance(conv := layer.op, Conv) and conv.window.is_pointwise and conv.window.columns.size == 1):
            return False
        channels = np.arange(sums.type.size) % conv.outputs
        views = [x for reader in readers for x in reader.inputs if x.tensor is sums]
        is_split = any(np.unique(x.layout.on(channels)).size < conv.outputs for x in views)
        return is_split or sums in self._gated

    def _joins_operands(self, node: Node, layers: Collection[Node]) -> bool:
        """As that of a recurrent layer's input and state, whose ranges have nothing in common."""
        op = node.op
        if not isinstance(op, Assemble) or op.fill is not None or any(any(corner[:-1]) for corner in op.corners):
            return False
        return node.output not in self.results and all(
            reader in layers
            and reader.output in self.sums
            and x.is_whole
            and x.shape[2] == op.shape[-1]
            and _is_plain(reader)
            for reader in self.readers[node.output]
            for x in reader.inputs
        )

    def _states(self, graph: Graph, layers: Collection[Node]) -> dict[Tensor, bool]:
        """Those that a convolution feeds. One that is computed with needs 16 bits, or its errors would pile up."""
        fed = {node.output for node in layers}
        for node in graph.nodes:
            if any(x.tensor in fed for x in node.inputs):
                fed.update(node.outputs)
        return {
            state.current: any(map(_computes, self.readers[state.current]))
            for state in graph.states
            if state.next.tensor in fed and state.next.dtype == FLOAT32
        }


def keeps_values(node: Node) -> bool:
    """Whether every element of its result is one of its operands', or zero."""
    match node.op:
        case Map(Input()) | Gather() | Pool(fold="max", finish=Input()):
            return True
        case Assemble(fill=fill):
            return not fill
    return False


def _computes(node: Node) -> bool:
    return isinstance(node.op, Map) and not node.op.is_copy


def _is_plain(node: Node) -> bool:
    return isinstance(op := node.op, Conv) and (op.groups, op.low, op.high) == (1, -np.inf, np.inf)


def _is_per_capsule(node: Node) -> bool:
    return isinstance(op := node.op, Conv) and op.groups > 1 and node.inputs[0].shape[:2] == (1, 1)


def _has_gate(expr: Expr) -> bool:
    return any(isinstance(part, Apply) and part.function in ("sigmoid", "tanh") for part in expr.walk())


def _has_integer_form(node: Node) -> bool:
    kinds = Map | Pool | SumPixels | Softmax | Squash | Assemble | Gather
    return isinstance(node.op, kinds) and node.output.type.dtype == FLOAT32
