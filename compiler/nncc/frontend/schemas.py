"""Holds a node to ONNX's definition of its operator, so that a lowering may rely on that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import onnx
from onnx import defs, helper

from nncc_runtime.ops.base import require

from ..errors import UnsupportedError
from ..ir import View
from .limits import NEWEST_OPSET, OLDEST_OPSET
from .protos import type_name

_Option = defs.OpSchema.FormalParameterOption


@dataclass(frozen=True)
class Schema:
    definition: Any
    """An `OpSchema`, whose type stubs lack the part about functions."""
    opset: int

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return dict(self.definition.attributes)

    @cached_property
    def allowed_types(self) -> dict[str, Sequence[str]]:
        return {rule.type_param_str: rule.allowed_type_strs for rule in self.definition.type_constraints}

    def check(self, node: onnx.NodeProto, inputs: Sequence[View | None]) -> None:
        """Raises ValueError if the node is malformed."""
        definition = self.definition
        require(definition.min_input <= len(inputs) <= definition.max_input, f"it cannot take {len(inputs)} inputs")
        require(len(node.output) <= definition.max_output, f"it cannot give {len(node.output)} outputs")
        self._bind_types(inputs)
        given = {attribute.name: attribute.type for attribute in node.attribute}
        for name, kind in given.items():
            require(name in self.attributes, f"it has no attribute {name!r} in opset {self.opset}")
            require(kind == int(self.attributes[name].type), f"its attribute {name!r} has the wrong type")
        for name, attribute in self.attributes.items():
            require(name in given or not attribute.required, f"its attribute {name!r} is missing")

    def result_types(self, inputs: Sequence[View | None]) -> Iterator[str | None]:
        """For each output, its type if that is the type of an input."""
        bound = self._bind_types(inputs)
        return (bound.get(formal.type_str) for formal in _formals(self.definition.outputs))

    def body(self, node: onnx.NodeProto, inputs: Sequence[View | None]) -> onnx.FunctionProto:
        """The function that ONNX defines the operator as, with the defaults of its attributes."""
        definition = self.definition
        if definition.has_context_dependent_function:
            types = [_type_proto(x).SerializeToString() for x in inputs]
            version = self._nearest(definition.context_dependent_function_opset_versions)
            text = definition.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        elif definition.has_function:
            text = definition.get_function_with_opset_version(self._nearest(definition.function_opset_versions))
        else:
            raise UnsupportedError(f"the installed onnx package has no body for it in opset {self.opset}")
        function: onnx.FunctionProto = onnx.FunctionProto.FromString(text)
        require(len(function.node) > 0, "ONNX does not define it for these inputs and attributes")
        function.attribute_proto.extend(x.default_value for x in self.attributes.values() if x.default_value.name)
        return function

    def _nearest(self, versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= self.opset), default=min(versions))

    def _bind_types(self, inputs: Sequence[View | None]) -> dict[str, str]:
        bound: dict[str, str] = {}
        for x, formal in zip(inputs, _formals(self.definition.inputs)):
            if x is None:
                require(formal.option == _Option.Optional, f"its input {formal.name!r} is missing")
                continue
            name = type_name(x.dtype)
            allowed = self.allowed_types.get(formal.type_str, [formal.type_str])
            require(name in allowed, f"its input {formal.name!r} cannot be {x.dtype} in opset {self.opset}")
            if formal.is_homogeneous:
                agrees = bound.setdefault(formal.type_str, name) == name
                require(agrees, f"its input {formal.name!r} is {x.dtype}, which does not match its other inputs")
        return bound


@cache
def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """None for a domain that ONNX does not define."""
    if not defs.has(op_type, domain):
        return None
    require(defs.has(op_type, opset, domain), f"the operator does not exist in opset {opset}")
    definition = defs.get_schema(op_type, opset, domain)
    is_old = not domain and definition.since_version < defs.get_schema(op_type, max(opset, OLDEST_OPSET)).since_version
    if is_old or definition.since_version > NEWEST_OPSET:
        raise UnsupportedError(
            f"its form in opset {opset} is not supported. "
            f"Convert the model to an opset from {OLDEST_OPSET} to {NEWEST_OPSET} with onnx.version_converter"
        )
    return Schema(definition, opset)


def _formals(formals: Sequence[defs.OpSchema.FormalParameter]) -> Iterator[defs.OpSchema.FormalParameter]:
    yield from formals
    while formals and formals[-1].option == _Option.Variadic:
        yield formals[-1]


def _type_proto(x: View | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
