"""The lossy forms of squashing and routing: approximate, and in integers."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from nncc_runtime.expr import Expr, Input
from nncc_runtime.ops import Map, Routing, Squash, squash
from nncc_runtime.ops.routing import COEFFICIENT_BITS, THRESHOLD_BITS
from nncc_runtime.ops.squash import CAPSULE_BITS, NORM_BITS, BlendSquasher, FormulaSquasher, RootSquasher, Squasher
from nncc_runtime.types import INT8, INT16, Array

from .. import passes
from ..errors import NnccError
from ..ir import Graph, Node, View
from ..passes.capsules import find_capsules, whole_routings, why_no_routing
from ..passes.capsules.squashes import squashed_lengths
from ..passes.epilogues import first_steps
from ..passes.loops import trim_bodies
from ..passes.quantization import Dequantized, Quantization
from ..passes.rewriting import Rewriter, rewriting
from ..progress import stage
from .batches import chunks, live_bytes, view_of
from .calibration import Calibration

DEFAULT_THRESHOLD = 0.7
THRESHOLDS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.0, -0.5, -1.0)
MOST_CHANGED = 0.01
"""The share of predictions that skipping may change: near ties change with any rounding."""


@cache
def blend_weights(size: int) -> tuple[int, int]:
    """Of the L1 and the L-infinity norm, for the least squared error over evenly spread directions."""
    directions = np.abs(np.random.RandomState(0).standard_normal((20_000, size)))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    norms = np.stack([directions.sum(axis=1), directions.max(axis=1)], axis=1)
    l1, linf = np.linalg.lstsq(norms, np.ones(len(norms)), rcond=None)[0] * (1 << squash.BLEND_BITS)
    return round(l1), round(linf)


def blend_squasher(factor: Expr, size: int) -> BlendSquasher:
    leading, octave = (part[:-1] for part in squash.table_steps())
    lengths = squashed_lengths(factor, np.ldexp(leading + 0.5, octave - NORM_BITS))
    l1, linf = blend_weights(size)
    return BlendSquasher(_table(lengths / (leading + 0.5), squash.FACTOR_BITS), l1=l1, linf=linf)


def selective(op: Routing, size: int, threshold: float) -> Routing:
    assert isinstance(op.squasher, FormulaSquasher)
    gate = round(threshold * abs(threshold) * (1 << THRESHOLD_BITS))
    return replace(op, squasher=blend_squasher(op.squasher.factor, size), gate=gate)


def require_routing(graph: Graph) -> None:
    """Before maps are fused, which would blur the reason."""
    passes.apply(graph, trim_bodies, find_capsules)
    if not whole_routings(graph):
        raise NnccError(
            f"--routing approximate found no dynamic routing in the model: {why_no_routing(graph)}. "
            "Compile it without this option, and it runs as the operators that it is written in."
        )


def approximate(graph: Graph, threshold: float | None, data: Calibration | None) -> list[dict[str, Any]]:
    """Makes each routing selective. Gives what the report says of them."""
    facts = []
    for node in whole_routings(graph):
        exact = node.op
        assert isinstance(exact, Routing)
        size, samples = node.inputs[0].shape[3], _input_capsules(graph, node, data) if data else []
        chosen = DEFAULT_THRESHOLD if threshold is None else float(threshold)
        measured: dict[str, Any] = {}
        if samples:
            chosen, measured = _choose(exact, size, samples, THRESHOLDS if threshold is None else (chosen,))
        node.op = selective(exact, size, chosen)
        facts.append({"iterations": exact.iterations, "threshold": chosen, **measured})
    return facts


def _input_capsules(graph: Graph, node: Node, data: Calibration) -> list[Array]:
    (x,), seen = node.inputs, []
    for part in chunks(len(data), live_bytes(graph) // 16):
        data[part].run(graph, lambda tensor, values: seen.append(values) if tensor is x.tensor else None)
    capsules = [view_of(x, values).reshape(-1, *x.shape[1:]) for values in seen]
    return [u[part] for u in capsules for part in chunks(len(u), 4 * x.layout.size)]


def _choose(
    exact: Routing, size: int, samples: list[Array], options: tuple[float, ...]
) -> tuple[float, dict[str, Any]]:
    """The highest threshold that keeps the predictions, which are the longest output capsules."""

    def run(op: Routing) -> tuple[Array, int]:
        outputs, passes = zip(*map(op.route, samples))
        return np.square(np.concatenate(outputs)).sum(axis=2).argmax(axis=1), sum(x.read for p in passes for x in p)

    wanted, all_reads = run(exact)
    unskipped = np.mean(run(selective(exact, size, -1))[0] != wanted)
    with stage("Choosing the routing threshold", len(options)) as advance:
        for threshold in options:
            predictions, reads = run(selective(exact, size, threshold))
            if (changed := float(np.mean(predictions != wanted))) <= unskipped + MOST_CHANGED:
                break
            advance()
    return threshold, {"changed_predictions": changed, "read_share": reads / all_reads}


def find_integer_capsules(graph: Graph) -> None:
    passes.apply(graph, rewriting(_integer_squash, _integer_routing))


def integer_squash(op: Squash, x: Quantization, y: Quantization) -> Squash | None:
    multiplier, squasher = round(2 ** (16 - CAPSULE_BITS) / y.scale), _in_integers(op.squasher, x.scale, 255)
    return (
        Squash(squasher, x.zero_point, multiplier)
        if squasher and not y.zero_point and 0 < multiplier < 1 << 16
        else None
    )


def integer_routing(op: Routing, scale: float, shape: tuple[int, ...]) -> Routing | None:
    """None where a sum could overflow."""
    *_, primaries, outputs, size = shape
    squasher = _in_integers(op.squasher, scale / (1 << COEFFICIENT_BITS), primaries * 128 << COEFFICIENT_BITS)
    decay = round(scale * math.log2(math.e) * 2 ** (8 + 32 - CAPSULE_BITS + op.history_shift))
    # No squashed capsule is as long as 2, nor is the shifted sum of them.
    largest_logit = (1 if op.gate is None else op.iterations - 1) * 128 * math.sqrt(size) * 2 ** (CAPSULE_BITS + 1)
    fits = 0 < decay < 1 << 31 and largest_logit < 1 << 30 and outputs <= 256
    return replace(op, squasher=squasher, decay=decay) if squasher and fits else None


def _in_integers(squasher: Squasher, scale: float, largest: int) -> Squasher | None:
    """For elements up to `largest` steps of `scale`."""
    fraction, exponent = math.frexp(scale * (1 << NORM_BITS))
    multiplier, shift = round(fraction * 2**30), 30 - exponent
    if largest >= 1 << 31 or largest * multiplier >> max(shift, 0) >= 1 << 30 or not 0 < shift < 63:
        return None
    if isinstance(squasher, BlendSquasher):
        # Where the blend falls furthest below the norm, a result is longest. It has to stay below 2.
        least_ratio = 2 * math.sqrt(squasher.l1 * squasher.linf) / (1 << squash.BLEND_BITS)
        return replace(squasher, multiplier=multiplier, shift=shift) if least_ratio > 0.53 else None
    assert isinstance(squasher, FormulaSquasher)
    leading, octave = squash.table_steps()
    lengths = squashed_lengths(squasher.factor, np.ldexp(leading, octave - NORM_BITS))
    return RootSquasher(_table(np.minimum(lengths, 1), squash.LENGTH_BITS), multiplier, shift)


def _table(values: Array, bits: int) -> Array:
    return np.minimum(np.rint(np.ldexp(values, bits)), 0xFFFF).astype(np.uint16)


def _integer_squash(r: Rewriter, node: Node) -> View | None:
    for first in first_steps(r, node, Squash):
        x, y = Dequantized.behind(r, first.layer.inputs[0]), Quantization.of(first.step, "quantize")
        if x and y and (op := integer_squash(first.op, x.quantization, y)):
            return first.fold(r, op, x.integers(r), step=y.declared)
    return None


def _integer_routing(r: Rewriter, node: Node) -> View | None:
    if not isinstance(node.op, Routing) or not (x := Dequantized.behind(r, node.inputs[0])):
        return None
    how = x.quantization
    if (how.dtype, how.zero_point) != (INT8, 0) or not (op := integer_routing(node.op, how.scale, x.view.shape)):
        return None
    outputs, r.origins = r.add(op, x.integers(r)), ()  # The conversion is the work of whatever reads it.
    return r.add(Map(Quantization(2.0**-CAPSULE_BITS, 0, INT16).real(Input(INT16, 0))), outputs)
