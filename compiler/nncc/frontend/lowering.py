"""Walks an ONNX graph, and hands each node to its operator."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nncc_runtime.types import TensorType

from ..errors import NnccError, UnsupportedError
from ..ir import Builder, Graph, Tensor, Terminal, View
from ..options import Options
from . import operators  # noqa: F401  (fills OPERATORS)
from .registry import OPERATORS, Context


def lower(model: onnx.ModelProto, options: Options) -> Graph:
    graph = Graph()
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    values = {x.name: Builder.constant(numpy_helper.to_array(x)) for x in model.graph.initializer}
    for declared in model.graph.input:
        if declared.name not in values:
            tensor = declared.type.tensor_type
            shape = tuple(dim.dim_value or 1 for dim in tensor.shape.dim)
            values[declared.name] = Tensor(TensorType(helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape)).view
            graph.inputs.append(Terminal(declared.name, values[declared.name]))

    for node in model.graph.node:
        name = node.name or node.output[0]
        if node.op_type not in OPERATORS:
            raise UnsupportedError(f"node {name!r}: {node.op_type} is not supported")
        context = Context(graph.nodes, name, opset, len(node.output))
        inputs = [values[x] if x else None for x in node.input]
        try:
            results = OPERATORS[node.op_type](context, *inputs, **{a.name: _attribute(a) for a in node.attribute})
        except ValueError as error:
            raise NnccError(f"node {name!r} ({node.op_type}): {error}") from error
        values.update(zip(node.output, [results] if isinstance(results, View) else results))

    for declared in model.graph.output:
        graph.outputs.append(Terminal(declared.name, Builder(graph.nodes).whole(values[declared.name])))
    return graph


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return np.asarray(numpy_helper.to_array(value))
    return value.decode() if isinstance(value, bytes) else value
