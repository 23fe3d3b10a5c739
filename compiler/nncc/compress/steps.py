"""Puts weights and tensors on their integer grids."""

from dataclasses import replace

import numpy as np

from nncc_runtime.expr import Apply, Input, apply, literal
from nncc_runtime.ops import Conv, Map
from nncc_runtime.types import FLOAT32, Array

from ..ir import Builder, Graph, Node, Tensor, View
from ..passes.quantization import Quantization
from .batches import patches

LARGEST_WEIGHT = 127
"""-128 is left out, so that a weight can always be negated."""
LARGEST_BIAS = 1 << 22
"""In steps of a product. A float32 holds such a bias exactly, and an int32 has room for the products beside it."""


def rounded(conv: Conv, mean: Array, x: Quantization | None, by_group: bool = False) -> Conv:
    """With int8 weights and a scale for each filter. On `mean`, its average input, the bias undoes the rounding.

    With `by_group`, a group's filters share their scale, and the bias is only rounded.
    """
    filters = conv.filters
    weights = filters.weights.reshape(conv.outputs, -1)
    scale = np.abs(weights).max(axis=1) / LARGEST_WEIGHT
    if filters.scale is not None and (filters.scale > 0).all():
        scale = np.maximum(scale, filters.scale)
    if x:
        scale = np.maximum(scale, np.abs(filters.bias) / np.float32(x.scale * LARGEST_BIAS))
    if by_group:
        scale = scale.reshape(conv.groups, -1).max(axis=1).repeat(conv.outputs // conv.groups)
    scale = np.where(scale > 1e-30, scale, scale.max() if scale.max() > 1e-30 else 2**-10).astype(FLOAT32)
    whole = np.rint(weights / scale[:, None]) * scale[:, None]

    errors = (weights - whole).reshape(conv.groups, -1, weights.shape[1]) * (not by_group)
    bias = filters.bias + (errors * patches(conv, mean[None]).mean(axis=1, keepdims=True)).sum(axis=2).reshape(-1)
    if x:
        unit = scale * np.float32(x.scale)
        bias = np.rint(bias / unit) * unit
    whole = whole.reshape(filters.weights.shape)
    return replace(conv, filters=replace(filters, weights=whole, bias=bias.astype(FLOAT32), scale=scale))


def quantize(b: Builder, x: View, how: Quantization) -> View:
    terms = literal(how.scale, FLOAT32), literal(how.zero_point, how.dtype)
    return _mapped(b, Map(apply("quantize", Input(FLOAT32, 0), *terms)), x)


def dequantize(b: Builder, x: View, how: Quantization) -> View:
    return _mapped(b, Map(how.real(Input(how.dtype, 0))), x)


def _mapped(b: Builder, op: Map, x: View) -> View:
    return b.reshape(b.add(op, b.reshape(x, x.shape or (1,))), x.shape)


def dequantized_tensors(graph: Graph) -> dict[Tensor, Quantization]:
    """Those that are nothing but 8-bit values times a scale."""
    return {node.output: how for node in graph.all_nodes() if (how := only_conversion(node, "dequantize"))}


def only_conversion(node: Node, function: str) -> Quantization | None:
    """If the node does nothing but "quantize" or "dequantize" a tensor."""
    match node.op:
        case Map(Apply(arguments=(Input(), *_)) as expr):
            return Quantization.of(expr, function)
    return None
