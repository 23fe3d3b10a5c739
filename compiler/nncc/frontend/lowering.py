"""Turns a whole model into a graph of primitives."""

import numpy as np
import onnx

from ..errors import NnccError, UnsupportedError
from ..ir import Builder, Graph, Terminal
from ..options import Options
from . import operators  # noqa: F401  (fills the registry)
from .context import Scope, opsets_of
from .interface import bind_inputs, check_output, note_quantization
from .limits import OLDEST_OPSET, check_size
from .nodes import local_functions
from .problems import NodeErrors
from .states import keep_states


def lower(model: onnx.ModelProto, options: Options) -> Graph:
    if not model.graph.output:
        raise NnccError("the model has no outputs: it is incomplete, or not ONNX. Export it again.")
    check_size(model)
    graph = Graph()
    scope = Scope(graph.nodes, _opsets(model), local_functions(model))
    try:
        inputs = bind_inputs(model.graph, options)
    except NnccError as error:
        if problems := scope.unsupported_operators(model.graph.node):
            raise UnsupportedError(f"{error}\nBesides, {NodeErrors(problems)}") from error
        raise
    graph.inputs = [Terminal(name, x) for name, x in inputs.items() if name not in options.const]
    with np.errstate(all="ignore"):
        values = scope.values_of(model.graph, inputs)
    ends = {*inputs, *(y.name for y in model.graph.output)}
    graph.history.named = {name: x for name, x in values.items() if x.tensor.data is None or name in ends}
    for declared in model.graph.output:
        y = values[declared.name]
        check_output(declared, y)
        graph.outputs.append(Terminal(declared.name, Builder(graph.nodes, (declared.name,)).whole(y)))
    note_quantization(graph)
    keep_states(graph, options.state)
    return graph


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    opsets, newest = opsets_of(model.opset_import), onnx.defs.onnx_opset_version()
    if not opsets:
        raise NnccError("the model names no opset: it is incomplete. Export it again.")
    if not 0 < opsets.get("", newest) <= newest:
        raise UnsupportedError(
            f"the model uses opset {opsets['']}, and nncc reads opsets {OLDEST_OPSET} to {newest}. "
            "Export it with one of those, or convert it with onnx.version_converter."
        )
    return {domain: min(max(version, 0), 2**31 - 1) for domain, version in opsets.items()}
