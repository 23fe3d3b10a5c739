"""The facts of a compile, as `report.json` holds them."""

from dataclasses import asdict, replace
from typing import Any

from nncc_runtime.data import Spec
from nncc_runtime.ops import Control, conv_of
from nncc_runtime.program import Layer
from nncc_targets import Kernel, Target
from nncc_targets.sparse.strips import is_sparse

from ..ir import Graph
from ..planner import Plan, site_of
from ..version import __version__

Report = dict[str, Any]
FORMAT_VERSION = 1
"""Of the compiled folder."""


def count_weights(graph: Graph) -> int:
    return sum(conv.filters.weights.size for node in graph.all_nodes() if (conv := conv_of(node.op)))


def build_report(plan: Plan, name: str, target: Target, model_hash: str, original_weights: int) -> Report:
    program = plan.program
    layers = _layers(plan, target)
    convs = [conv for part in plan.walk() for x in part.program.layers if (conv := conv_of(x.op))]
    nonzero = sum(conv.filters.nonzeros for conv in convs)
    return {
        "format_version": FORMAT_VERSION,
        "nncc_version": __version__,
        "name": name,
        "model_sha256": model_hash,
        "target": target.name,
        "core": target.core,
        "hardware": target.hardware and asdict(target.hardware),
        "inputs": [describe_port(port.spec) for port in program.inputs],
        "outputs": [describe_port(port.spec) for port in program.outputs],
        "arena_bytes": program.arena_type_bytes,
        "arena_lower_bound_bytes": plan.lower_bound_bytes,
        "external_bytes": program.external_bytes,
        "moved_bytes": plan.moved_bytes,
        "stack_bytes": plan.stack_bytes,
        "flash_bytes": plan.flash_bytes,
        "weight_bytes": plan.weight_bytes,
        "sparsity": max(0.0, 1 - nonzero / original_weights) if original_weights else 0.0,
        "macs": sum(layer["macs"] for layer in layers),
        "cycles": sum(layer["cycles"] for layer in layers),
        "layers": layers,
    }


def describe_port(spec: Spec) -> Report:
    quantization = {} if spec.scale is None else {"scale": spec.scale, "zero_point": spec.zero_point}
    return {"name": spec.name, "dtype": spec.type.dtype.name, "shape": list(spec.type.shape), **quantization}


def _layers(plan: Plan, target: Target) -> list[Report]:
    """A loop or a branch counts all that it runs, and lists it, for one trip, under `layers`."""
    layers = [
        _layer(layer, kernel) | _weights(layer, kernel, target)
        for layer, kernel in zip(plan.program.layers, plan.kernels)
    ]
    for index, bodies in plan.bodies.items():
        op, entry = plan.program.layers[index].op, layers[index]
        assert isinstance(op, Control)
        inner = [layer for body in bodies for layer in _layers(body, target)]
        busiest = max(inner, key=lambda layer: layer["macs"], default=entry)
        entry |= {key: busiest[key] for key in ("runs_on", "weight_format", "sparsity", "passed_over")}
        entry |= {"repeats": op.repeats, "layers": inner}
    return layers


def _weights(layer: Layer, kernel: Kernel, target: Target) -> Report:
    """The share of its weights that are zero, and the fastest kernel in each other format that `auto` would weigh."""
    if not (conv := conv_of(layer.op)) or not kernel.format:
        return {"sparsity": 0.0, "passed_over": {}}
    fastest: Report = {}
    if is_sparse(conv) or target.weight_format not in ("auto", "dense"):
        for other in sorted(replace(target, weight_format="auto").candidates(site_of(layer)), key=lambda k: k.cycles):
            if other.format and other.format.family != kernel.format.family:
                fastest.setdefault(other.format.family, {"cycles": other.cycles, "weight_bytes": other.weight_bytes})
    return {"sparsity": 1 - conv.filters.nonzeros / max(1, conv.filters.weights.size), "passed_over": fastest}


def _layer(layer: Layer, kernel: Kernel) -> Report:
    return {
        "name": layer.name,
        "onnx_nodes": list(layer.onnx_nodes),
        "op": layer.op.label,
        "outputs": [str(place.type) for place in layer.outputs],
        "runs_on": kernel.runs_on,
        "kernel": kernel.name,
        "rows_per_call": layer.band or None,
        "weight_format": kernel.format.family if kernel.format else "dense",
        "macs": layer.op.macs(*(place.type for place in layer.inputs)),
        "weight_bytes": kernel.weight_bytes,
        "cycles": kernel.cycles,
    }
