"""Walks ONNX graphs, subgraphs and function bodies, and hands each node to its operator."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import onnx

from nncc_runtime.ops.base import require
from nncc_runtime.types import FLOAT16, FLOAT32

from ..errors import NnccError, UnsupportedError
from ..ir import Builder, Node, Tensor, View
from ..ir.builder import check_runtime_type, check_tensor_size
from .nodes import FunctionKey, all_nodes, function_key
from .ordering import names_read, needed_nodes, node_name
from .problems import MALFORMED, NodeErrors, Problem, unsupported_operator
from .protos import array_of, attribute_value, type_name
from .registry import OPERATORS, Operator
from .schemas import Schema, find_schema


def standard(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {standard(entry.domain): entry.version for entry in imports}


@dataclass(frozen=True)
class Scope:
    """The names that a list of ONNX nodes can see, and the list of IR nodes that it is lowered into."""

    nodes: list[Node]
    opsets: Mapping[str, int]
    functions: Mapping[FunctionKey, onnx.FunctionProto]
    values: ChainMap[str, View | None] = field(default_factory=ChainMap)
    """None for an optional input that a function was not given."""
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """Of the call whose function body this is."""
    origin: str | None = None
    """The node that everything here is counted to, inside the definition of a standard operator."""
    unrounded: dict[Tensor, Tensor] = field(default_factory=dict)
    """For a float16 result, the float32 tensor that it was rounded from, which the next operator reads instead."""

    def lower_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, View]) -> list[View]:
        """The graph's outputs. `inputs` also override its initializers, and values from outside it."""
        values = self.values_of(graph, inputs)
        return [values[x.name] for x in graph.output]

    def values_of(self, graph: onnx.GraphProto, inputs: Mapping[str, View]) -> dict[str, View]:
        """As `lower_graph`, but gives all of the graph's own values, by name."""
        values: dict[str, View | None] = {}
        for tensor in (*graph.initializer, *graph.sparse_initializer):
            name = tensor.name if isinstance(tensor, onnx.TensorProto) else tensor.values.name
            try:
                values[name] = Builder.constant(array_of(tensor))
            except ValueError as error:
                raise NnccError(f"initializer {name!r}: {error}. Export the model again.") from error
            except UnsupportedError as error:
                raise UnsupportedError(f"initializer {name!r}: {error}.") from error
        scope = replace(self, values=self.values.new_child({**values, **inputs}))
        results = scope._lower_nodes(graph.node, [x.name for x in graph.output])
        for declared, result in zip(graph.output, results):
            if result is None:
                raise NnccError(f"nothing computes the output {declared.name!r}. Export the model again.")
            scope.values[declared.name] = result
        return {name: view for name, view in scope.values.maps[0].items() if view}

    def lower_call(
        self, function: onnx.FunctionProto, node: onnx.NodeProto, inputs: Sequence[View | None]
    ) -> list[View | None]:
        require(not any(inputs[len(function.input) :]), f"it takes {len(function.input)} inputs, not {len(inputs)}")
        scope = replace(
            self,
            opsets={**self.opsets, **opsets_of(function.opset_import)},
            values=ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs))),
            attributes={attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)},
        )
        wanted = [formal if actual else "" for formal, actual in zip(function.output, node.output)]
        return scope._lower_nodes(function.node, wanted)

    def _lower_nodes(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[View | None]:
        """Goes on past a node that fails, so as to name every problem at once."""
        problems: list[Problem] = []
        lost: set[str] = set()
        for node in needed_nodes(nodes, outputs):
            if lost and not lost.isdisjoint(names_read(node)):
                problems += self.unsupported_operators([node])
            else:
                try:
                    self._lower_node(node)
                    continue
                except NodeErrors as error:
                    problems += error.problems
                except (NnccError, *MALFORMED) as error:
                    problems.append(Problem.of(node, error))
            lost.update(node.output)
        if problems:
            raise NodeErrors(problems)
        return [self.values.get(name) for name in outputs]

    def unsupported_operators(self, nodes: Iterable[onnx.NodeProto]) -> list[Problem]:
        """What is known without lowering these nodes."""
        problems = []
        for node in all_nodes(nodes):
            if function := self.functions.get(function_key(node)):
                problems += self.unsupported_operators(function.node)
            elif (standard(node.domain), node.op_type) not in OPERATORS:
                problems.append(Problem.of(node, unsupported_operator(node)))
        return problems

    def _lower_node(self, node: onnx.NodeProto) -> None:
        for name in filter(None, node.input):
            require(name in self.values, f"nothing computes its input {name!r}")
        inputs = [self.values[name] if name else None for name in node.input]
        node = self._resolve(node, inputs)
        if function := self.functions.get(function_key(node)):
            results: Sequence[View | None] = self.lower_call(function, node, inputs)
        elif found := OPERATORS.get((standard(node.domain), node.op_type)):
            results = Context(self, node).lower(found, inputs)
        else:
            raise unsupported_operator(node)
        for index, name in enumerate(node.output):
            if name:
                if index >= len(results) or results[index] is None:
                    raise UnsupportedError(f"its output {name!r} is not supported. Export the model without it")
                self.values[name] = results[index]

    def _resolve(self, node: onnx.NodeProto, inputs: Sequence[View | None]) -> onnx.NodeProto:
        """The node with what it takes from the enclosing function's call filled in."""
        if all(inputs) and not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        resolved = onnx.NodeProto()
        resolved.CopyFrom(node)
        resolved.input[:] = [name if x else "" for name, x in zip(node.input, inputs)]
        del resolved.attribute[:]
        for attribute in node.attribute:
            if source := self.attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
                resolved.attribute.append(source)
                resolved.attribute[-1].name = attribute.name
        return resolved


class Context(Builder):
    """A builder that knows which ONNX node it is lowering."""

    def __init__(self, scope: Scope, node: onnx.NodeProto) -> None:
        super().__init__(scope.nodes, (scope.origin or node_name(node),))
        self.scope = scope
        self.node = node
        require(standard(node.domain) in scope.opsets, f"the model imports no opset for the domain {node.domain!r}")
        self.opset = scope.opsets[standard(node.domain)]

    @property
    def output_count(self) -> int:
        return len(self.node.output)

    def wants(self, output: int) -> bool:
        return output < self.output_count and bool(self.node.output[output])

    def into(self, nodes: list[Node]) -> Self:
        return type(self)(replace(self.scope, nodes=nodes), self.node)

    def lower_graph(self, graph: onnx.GraphProto, inputs: Sequence[View] = ()) -> list[View]:
        """The outputs of a subgraph of this node, which sees the values around the node."""
        require(len(inputs) == len(graph.input), f"its subgraph takes {len(graph.input)} inputs, not {len(inputs)}")
        return self.scope.lower_graph(graph, {declared.name: x for declared, x in zip(graph.input, inputs)})

    def lower_definition(self, inputs: Sequence[View | None]) -> list[View | None]:
        """Lowers this node as the function that ONNX defines its operator to be."""
        assert self._schema
        try:
            scope = replace(self.scope, origin=self.origins[0])
            return scope.lower_call(self._schema.body(self.node, inputs), self.node, inputs)
        except NodeErrors as error:
            raise NodeErrors([error.problems[0].within(self.node)]) from error

    def lower(self, found: Operator, inputs: Sequence[View | None]) -> Sequence[View | None]:
        if schema := self._schema:
            schema.check(self.node, inputs)
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        operands = inputs if found.raw_types else [x and self.widen(x) for x in inputs]
        attributes = {attribute.name: attribute_value(attribute) for attribute in self.node.attribute}
        try:
            found.signature.bind(self, *operands, **attributes)
        except TypeError as error:
            raise UnsupportedError(f"this form of it is not supported: {error}") from error
        try:
            outcome = found.lowering(self, *operands, **attributes)
        except (TypeError, AttributeError) as error:
            if schema:
                raise
            # ONNX has no schema for a vendor's operator, so nothing has checked this node.
            raise ValueError("an input is missing, or an attribute is not one that it takes") from error
        results = [outcome] if isinstance(outcome, View) else outcome
        for result in filter(None, results):
            check_tensor_size(result.type)
        if schema and not found.raw_types and any(x and x.dtype == FLOAT16 for x in inputs):
            halves = (name == type_name(FLOAT16) for name in schema.result_types(inputs))
            results = [self.narrow(y) if y and half else y for y, half in zip(results, halves)]
        return results

    def widen(self, x: View) -> View:
        """`x` in a type that there is arithmetic for."""
        check_runtime_type(x.dtype)
        if x.dtype != FLOAT16:
            return x
        source = self.scope.unrounded.get(x.tensor)
        return View(source, x.layout) if source else self.cast(x, FLOAT32)

    def narrow(self, x: View) -> View:
        """A float32 result as the float16 that the model declares. Only a model's outputs need really be rounded."""
        if x.dtype == FLOAT16 or x.layout.size == 0:
            return self.cast(x, FLOAT16)
        rounded = self.cast(x.tensor.view, FLOAT16).tensor
        self.scope.unrounded[rounded] = x.tensor
        return View(rounded, x.layout)

    @property
    def _schema(self) -> Schema | None:
        return find_schema(standard(self.node.domain), self.node.op_type, self.opset)
