"""Rounds the weights, and puts quantising and dequantising maps round the layers, as a QDQ file would have them.

The ordinary passes then find the integer layers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nncc_runtime.ops import Assemble, Conv, Gather, Loop, Map, Reduce
from nncc_runtime.types import FLOAT32, INT8, TensorType

from ..ir import Builder, Graph, Node, Tensor, Terminal, View
from ..passes.quantization import Quantization
from ..passes.rewriting import remove_unread
from .batches import check_finite
from .joins import Join
from .ranges import Spread
from .roles import Roles, keeps_values
from .steps import dequantize, dequantized_tensors, only_conversion, quantize, rounded

Ports = list[Quantization | None]
"""For each argument or output of a graph, what it was turned into from float32."""


def float_layers(nodes: Sequence[Node], quantized: Mapping[Tensor, Quantization]) -> list[Node]:
    """The convolutions that the model does not quantise itself."""
    return [
        node
        for node in nodes
        if isinstance(node.op, Conv) and not node.op.is_integer
        if node.op.filters.scale is None or node.inputs[0].tensor not in quantized
    ]


def quantize_graph(graph: Graph, spreads: Mapping[Tensor, Spread], int8_io: bool) -> None:
    _Quantizer(graph, spreads, {}, "int8" if int8_io else "float").run()


class _Quantizer:
    """Rebuilds one graph. Its ports stay "float", are all made "int8", or in a "loop" are whatever suits its layers."""

    def __init__(
        self, graph: Graph, spreads: Mapping[Tensor, Spread], given: Mapping[Tensor, Quantization], ports: str
    ) -> None:
        self.graph, self.spreads, self.ports = graph, spreads, ports
        self.b = Builder([])
        existing = dequantized_tensors(graph)
        self.grids = {tensor: replace(how, dtype=INT8) for tensor, how in existing.items()} | dict(given)
        """The int8 grid of each tensor that has been given one."""
        self.real: dict[Tensor, Tensor] = {}
        """What stands for a tensor in the new graph, where that is not the tensor itself."""
        self.narrowed: dict[Tensor, Tensor] = {tensor: tensor for tensor in existing}
        """The same, rounded to its int8 grid."""
        self.steps: dict[Tensor, tuple[Quantization, Tensor]] = {}
        """The integers that a tensor of the new graph was dequantised from."""
        self.joins: dict[Tensor, Join] = {}
        layers = [node for node in float_layers(graph.nodes, existing) if node.output in spreads]
        inputs = [x.view.tensor for x in graph.inputs if ports == "int8" and x.view.dtype == FLOAT32]
        self.roles = Roles(graph, layers, {*self.grids, *inputs}, spreads, ports == "int8")

    def run(self) -> tuple[Ports, Ports]:
        graph, roles = self.graph, self.roles
        carried = {x.current: self._state_grid(x.current, x.next) for x in graph.states if x.current in roles.states}
        arguments = [self._enter(terminal) for terminal in graph.inputs]
        arguments += [carried.get(x.current) for x in graph.states]
        nexts = {x.next.tensor: how for x in graph.states if (how := carried.get(x.current)) and x.next.is_whole}
        self.grids |= {
            tensor: how for tensor, how in nexts.items() if how.dtype == INT8 and tensor not in self.narrowed
        }
        self.b.origins = graph.nodes[0].origins if graph.nodes else ()
        for state in graph.states:
            if how := carried.get(state.current):
                state.current = self._from_integers(state.current, how)

        for node in graph.nodes:
            self.b.origins = node.origins
            self._add(node)
            for tensor in node.outputs:
                if how := nexts.get(tensor):
                    self._stand_in(tensor, self._integers(self._read(tensor.view), how).tensor, how)
                elif node in roles.nodes and tensor in roles.narrow:
                    self.real[tensor] = self._narrow(tensor.view).tensor

        for state, how in zip(graph.states, arguments[len(graph.inputs) :]):
            state.next = self._integers(self._read(state.next), how) if how else self._read(state.next)
        outputs = [self._leave(terminal) for terminal in graph.outputs]
        graph.nodes = self.b.nodes
        remove_unread(graph)
        self._credit_conversions()
        return arguments, outputs

    def _add(self, node: Node) -> None:
        op, reads_int8 = node.op, node in self.roles.nodes
        if node in self.roles.joins:
            return self._join(node)
        if isinstance(op, Loop):
            return self._loop(node)
        for body in node.bodies:
            _Quantizer(body, self.spreads, {}, "float").run()
        if reads_int8 and keeps_values(node) and (len(node.inputs) == 1 or isinstance(op, Gather)):
            self.grids.setdefault(node.output, self._grid(node.inputs[0].tensor))
        if reads_int8 and isinstance(op, Conv):
            (x,) = node.inputs
            mean = x.layout.on(self.spreads[x.tensor].mean)
            if x.tensor in self.joins:
                self.real[node.output] = self.joins[x.tensor].multiply(self.b, op, self._read(x), mean).tensor
                return None
            op = rounded(op, mean, self._grid(x.tensor), by_group=node in self.roles.predictions)
        inputs = [
            self._narrow(x) if reads_int8 and x.tensor in self.roles.narrow else self._read(x) for x in node.inputs
        ]
        self.b.nodes.append(Node(op, tuple(inputs), node.outputs, node.origins))

    def _join(self, node: Node) -> None:
        assert isinstance(node.op, Assemble)
        grids = [self._grid(x.tensor) for x in node.inputs]
        joined = self.b.add(node.op, *(self._integers(self._read(x), how) for x, how in zip(node.inputs, grids)))
        pieces = [range(corner[-1], corner[-1] + x.shape[-1]) for x, corner in zip(node.inputs, node.op.corners)]
        self.joins[node.output] = join = Join(pieces, grids)
        self._stand_in(node.output, joined.tensor, join.grid)

    def _loop(self, node: Node) -> None:
        assert isinstance(node.op, Loop)
        (body,), inputs = node.bodies, [self._read(x) for x in node.inputs]
        given = {
            port.view.tensor: self.grids[x.tensor]
            for port, x in zip(body.inputs, node.inputs)
            if self._read(x).tensor is self.narrowed.get(x.tensor)
        }
        arguments, outputs = _Quantizer(body, self.spreads, given, "loop").run()
        operands = tuple(self._integers(x, how) if how else x for x, how in zip(inputs, arguments))
        results = tuple(_retyped(y, how) if how else y for y, how in zip(node.outputs, outputs))
        self.b.nodes.append(Node(node.op, operands, results, node.origins))
        for tensor, result, how in zip(node.outputs, results, outputs):
            if how:
                self._stand_in(tensor, result, how)

    def _enter(self, terminal: Terminal) -> Quantization | None:
        tensor = terminal.view.tensor
        readers = self.roles.readers[tensor]
        suits = tensor in self.grids or (bool(readers) and self.roles.nodes.issuperset(readers))
        if tensor.type.dtype != FLOAT32 or self.ports == "float" or (self.ports == "loop" and not suits):
            return None
        for reader in readers:
            if own := only_conversion(reader, "quantize"):
                self.grids.setdefault(tensor, replace(own, dtype=INT8))
        self.b.origins, how = readers[0].origins if readers else (), self._grid(tensor)
        terminal.view = replace(terminal.view, tensor=self._from_integers(tensor, how))
        terminal.scale, terminal.zero_point = how.scale, how.zero_point
        return how

    def _leave(self, terminal: Terminal) -> Quantization | None:
        tensor, how = terminal.view.tensor, None
        terminal.view = self._read(terminal.view)
        if self.ports == "int8" and tensor.type.dtype == FLOAT32:
            how = self._grid(tensor)
        elif self.ports == "loop" and terminal.view.tensor in self.steps:
            how = self.steps[terminal.view.tensor][0]
        if how:
            terminal.view = self._integers(terminal.view, how)
            terminal.scale, terminal.zero_point = how.scale, how.zero_point
        return how

    def _credit_conversions(self) -> None:
        """Each goes to the layer on its float side, with which it will be fused, so that reports blame no other."""
        producers = {tensor: node for node in self.graph.nodes for tensor in node.outputs}
        for node in reversed(self.graph.nodes):
            for x in node.inputs:
                if x.tensor in self.steps and x.tensor in producers and isinstance(node.op, Map | Reduce):
                    producers[x.tensor].origins = node.origins
        for y in self.graph.outputs:
            if y.view.tensor in self.steps and self.ports != "loop":
                producers[y.view.tensor].origins = (y.name,)
        for node in self.graph.nodes:
            if only_conversion(node, "quantize") and (source := producers.get(node.inputs[0].tensor)):
                node.origins = source.origins

    def _spread(self, tensor: Tensor) -> Spread:
        spread = self.spreads.get(tensor) or Spread(tensor.type.size)
        if tensor.data is not None:
            spread.add(tensor.data[None])
        for reader in self.roles.readers[tensor] or self.graph.nodes[-1:]:
            check_finite(reader, spread.low, spread.high)
        return spread

    def _grid(self, tensor: Tensor) -> Quantization:
        """What is only pooled, copied or joined takes the result's grid, so that it is rounded only once."""
        if tensor not in self.grids:
            reader, roles = self.roles.only_reader(tensor), self.roles
            shares = reader and reader in roles.nodes and keeps_values(reader) and reader not in roles.joins
            symmetric = tensor in roles.symmetric
            if reader and shares and not symmetric:
                self.grids[tensor] = self._grid(reader.output)
            else:
                self.grids[tensor] = self._spread(tensor).narrow(symmetric)
        return self.grids[tensor]

    def _state_grid(self, current: Tensor, following: View) -> Quantization:
        """Symmetric, since a state starts as zero bytes."""
        spreads = self._spread(current), self._spread(following.tensor)
        grids = [x.wide() if self.roles.states[current] else x.narrow(symmetric=True) for x in spreads]
        return max(grids, key=lambda how: how.scale)

    def _read(self, x: View) -> View:
        return replace(x, tensor=self.real.get(x.tensor, x.tensor))

    def _narrow(self, x: View) -> View:
        if x.tensor not in self.narrowed:
            how = self._grid(x.tensor)
            self.narrowed[x.tensor] = self._dequantized(self._integers(self._read(x.tensor.view), how).tensor, how)
        return replace(x, tensor=self.narrowed[x.tensor])

    def _integers(self, x: View, how: Quantization) -> View:
        """Of a view in the new graph."""
        if (known := self.steps.get(x.tensor)) and known[0] == how:
            return replace(x, tensor=known[1])
        if x.data is None and x.layout.size >= x.tensor.type.size:
            return replace(x, tensor=quantize(self.b, x.tensor.view, how).tensor)
        return quantize(self.b, x, how)

    def _dequantized(self, steps: Tensor, how: Quantization) -> Tensor:
        real = dequantize(self.b, steps.view, how).tensor
        self.steps[real] = how, steps
        return real

    def _from_integers(self, argument: Tensor, how: Quantization) -> Tensor:
        steps = _retyped(argument, how)
        self._stand_in(argument, steps, how)
        return steps

    def _stand_in(self, tensor: Tensor, steps: Tensor, how: Quantization) -> None:
        self.real[tensor] = self._dequantized(steps, how)
        if how.dtype == INT8:
            self.grids[tensor], self.narrowed[tensor] = how, self.real[tensor]


def _retyped(tensor: Tensor, how: Quantization) -> Tensor:
    return Tensor(TensorType(how.dtype, tensor.type.shape))
