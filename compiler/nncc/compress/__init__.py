"""The options that change what a model computes: pruning, approximate routing and quantising."""

import copy
from typing import Any

import numpy as np

from nncc_runtime.expr import Apply
from nncc_runtime.ops import Conv, Map, Pool, Reduce

from .. import passes
from ..errors import NnccError
from ..ir import Graph, Node, verify
from ..options import Options
from .calibration import Calibration
from .capsules import approximate, find_integer_capsules, require_routing
from .gates import find_gates
from .patterns import Request
from .pruning import prune
from .quantizing import float_layers, quantize_graph
from .ranges import observe
from .steps import dequantized_tensors


def compress(graph: Graph, options: Options) -> tuple[Graph | None, dict[str, Any]]:
    """Changes a graph that has just been lowered. Gives a copy that `export` takes, and facts for `describe`."""
    if not options.is_lossy:
        return None, {}
    request = None if options.prune is None else Request.parse(options.prune)
    data = None if options.calibration is None else Calibration.read(options.calibration, graph)
    if options.routing == "approximate":
        require_routing(graph)
    passes.apply(graph, *passes.BEFORE_INTEGERS)
    _check_weights(graph)
    has_floats = options.int8_io or float_layers([*graph.all_nodes()], dequantized_tensors(graph))
    if options.quantize and has_floats and not data:
        raise NnccError(
            "--quantize needs typical inputs to find each tensor's range. "
            "Give a few hundred with --calibration FILE.npz."
        )
    if request:
        prune(graph, request, data)
    routing = approximate(graph, options.routing_threshold, data) if options.routing == "approximate" else []
    if options.quantize and data:
        quantize_graph(graph, observe(graph, data), options.int8_io)
    verify(graph)
    compressed = copy.deepcopy(graph)
    if options.quantize:
        narrow_further(graph)
    return compressed, {"calibration_samples": len(data or ()), "routing": routing}


def narrow_further(graph: Graph) -> None:
    """Makes integers of gates and capsules: a loss that --quantize allows, and which the QDQ form does not state."""
    find_gates(graph)
    find_integer_capsules(graph)


def describe(graph: Graph, options: Options, found: dict[str, Any]) -> dict[str, Any]:
    """What the report says of a lossy compile, given the optimised graph."""
    if not options.is_lossy:
        return {}
    floats = [node for node in graph.all_nodes() if options.quantize and _computes_in_float(node)]
    accuracy = "accuracy is unchecked. Measure it with nncc verify, these options and --data LABELLED.npz."
    if options.prune is not None and not found["calibration_samples"]:
        accuracy = f"pruned by magnitude alone, which loses far more than refitting with --calibration does; {accuracy}"
    facts = {
        "quantize": options.quantize,
        "prune": None if options.prune is None else str(options.prune),
        **found,
        "float_layers": list(dict.fromkeys(name for node in floats for name in node.origins)),
        "accuracy": accuracy,
    }
    return {"compression": facts}


def _check_weights(graph: Graph) -> None:
    for node in graph.all_nodes():
        if isinstance(node.op, Conv) and not np.isfinite(node.op.filters.magnitudes + node.op.filters.bias).all():
            names = ", ".join(map(repr, node.origins))
            raise NnccError(f"the weights of {names} hold a NaN or an infinity, so they cannot be pruned or quantised.")


def _computes_in_float(node: Node) -> bool:
    """Converting an input or an output is no layer of the model."""
    op = node.op
    if isinstance(op, Map | Reduce | Pool):
        parts = (op.finish if isinstance(op, Pool) else op.expr).walk()
        steps = [x for x in parts if isinstance(x, Apply) and x.function not in ("quantize", "dequantize")]
        if any(x.dtype.kind == "f" for step in steps for x in (step, *step.operands)):
            return True
    types = [x.dtype for x in node.inputs] + [y.type.dtype for y in node.outputs]
    return not node.bodies and not isinstance(op, Map) and any(dtype.kind == "f" for dtype in types)
