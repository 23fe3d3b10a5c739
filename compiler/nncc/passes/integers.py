"""Finds the integer layers that lie between dequantising and quantising."""

from dataclasses import replace

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal, Lookup, literal
from nncc_runtime.ops import Assemble, Conv, Map, Pool, Softmax, SumPixels
from nncc_runtime.types import FLOAT32, INT8, INT32, INT64, UINT8, Array

from ..ir import Node, View
from . import fixed_point
from .epilogues import first_steps
from .maps import add_map
from .operands import largest_sum
from .products import is_worth_centring
from .quantization import Dequantized, Quantization, as_int8, without_clamps
from .rewriting import Rewriter

_MOST_CHEAP_TERMS = 5
"""An integer expression this short, such as a clamp, is not worth a table."""


def convolution(r: Rewriter, node: Node) -> View | None:
    for first in first_steps(r, node, Conv):
        x, y = Dequantized.behind(r, first.layer.inputs[0]), Quantization.of(first.step, "quantize")
        if not x or not y or is_worth_centring(first.op):
            continue
        if conv := fixed_point.integer_conv(first.op, x.quantization, y):
            return first.fold(r, conv, x.integers(r), step=y.declared)
    return None


def softmax(r: Rewriter, node: Node) -> View | None:
    for first in first_steps(r, node, Softmax):
        x, y = Dequantized.behind(r, first.layer.inputs[0]), Quantization.of(first.step, "quantize")
        if x and y and (op := fixed_point.integer_softmax(x.quantization, y, x.view.shape[1])):
            return first.fold(r, op, x.integers(r), step=y.declared)
    return None


def add(r: Rewriter, node: Node) -> View | None:
    if not isinstance(node.op, Map) or not (y := Quantization.of(node.op.expr, "quantize")):
        return None
    match without_clamps(node.op.expr.operands[0], y):
        case Apply(_, "add" | "sub" as function, (p, q)), low, high:
            sign = 1 if function == "add" else -1
        case _:
            return None
    match p, q:
        case Apply(arguments=(Input(_, i), *_)), Apply(arguments=(Input(_, j), *_)) if i != j:
            a, b = Quantization.of(p, "dequantize"), Quantization.of(q, "dequantize")
            if a and b and (op := fixed_point.integer_add(a, b, sign, y, low, high)):
                total = r.add(op, as_int8(r, node.inputs[i]), as_int8(r, node.inputs[j]))
                return add_map(r, y.declared(Input(INT8, 0)), [total])
    return None


def table(r: Rewriter, node: Node) -> View | None:
    """Whatever takes one byte to another is a table, and a table that changes nothing is no node."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, Map) or op.is_copy or len(node.inputs) > 1 or not {x.dtype, op.expr.dtype} <= {INT8, UINT8}:
        return None
    keys, key = np.arange(256, dtype=UINT8).view(x.dtype), Input(x.dtype, 0)
    values = np.broadcast_to(op.expr.evaluate([keys]), keys.shape)
    if values.dtype == keys.dtype and np.array_equal(values, keys):
        return add_map(r, key, [x])
    lookup = Lookup(values.dtype, tuple(values.tolist()), key)
    is_cheap = all(part.dtype.kind != "f" for part in op.expr.walk()) and len(list(op.expr.walk())) <= _MOST_CHEAP_TERMS
    return None if is_cheap else r.add(Map(lookup), x)


def pool(r: Rewriter, node: Node) -> View | None:
    """Pools the integers, and dequantises afterwards."""
    op = node.op
    if not isinstance(op, Pool | SumPixels) or not (x := Dequantized.behind(r, node.inputs[0])):
        return None
    quantization, total = x.quantization, Input(INT32, 0)
    if isinstance(op, SumPixels):
        pixels = x.view.shape[0] * x.view.shape[1]
        return r.add(Map(quantization.real(total, pixels)), r.add(op, x.integers(r))) if pixels < 1 << 23 else None
    if op.fold == "max":
        # The maximum of nothing is minus infinity, which no integer stands for.
        if op.window.rows.has_empty_window or op.window.columns.has_empty_window:
            return None
        pooled = r.add(replace(op, finish=Input(INT8, 0)), x.integers(r))
        return add_map(r, op.finish.substitute([quantization.real(Input(INT8, 0))]), [pooled])
    finish = op.finish.substitute([quantization.real(total, op.window.taps), Input(FLOAT32, 1)])
    return r.add(replace(op, finish=finish, pad_value=quantization.zero_point), x.integers(r), *node.inputs[1:])


def average(r: Rewriter, node: Node) -> View | None:
    """Divides an integer sum and quantises it with no float."""
    op, (x, *others) = node.op, node.inputs
    if not isinstance(op, Map | Pool):
        return None
    expr = op.expr if isinstance(op, Map) else op.finish
    if not (y := Quantization.of(expr, "quantize")):
        return None
    match without_clamps(expr.operands[0], y):
        case Apply(
            _, "div", (Apply(_, "dequantize", (Input(dtype, 0), Literal(_, scale), Literal(_, zero))), count)
        ), low, high if dtype == INT32:
            divisors = _divisors(count, node)
        case _:
            return None
    if divisors is None or (multipliers := fixed_point.average_multipliers(scale, y, divisors)) is None:
        return None
    varying = [r.constant(multipliers).broadcast(view.shape) for view in others]
    multiplier = Input(INT64, 1) if varying else literal(multipliers, INT64)
    total: Expr = Input(INT32, 0)
    if isinstance(op, Map):
        total = fixed_point.within_reach(total, int(zero), int(multipliers), largest_sum(r, x))
    steps = fixed_point.rescaled(total - zero, multiplier, y, low, high)
    result = r.add(Map(steps) if isinstance(op, Map) else replace(op, finish=steps), x, *varying)
    return add_map(r, y.declared(Input(INT8, 0)), [result])


def _divisors(count: Expr, node: Node) -> Array | None:
    """Without the axes that they do not vary along."""
    if isinstance(count, Literal):
        return np.array(count.value)
    if count == Input(FLOAT32, 1) and isinstance(node.op, Pool) and (data := node.inputs[1].data) is not None:
        return data[:, :, :1]
    return None


def assemble(r: Rewriter, node: Node) -> View | None:
    """Joins or pads the integers, if they share a scale, and dequantises afterwards."""
    op = node.op
    if not isinstance(op, Assemble):
        return None
    pieces = [x for view in node.inputs if (x := Dequantized.behind(r, view))]
    if len(pieces) < len(node.inputs) or len({x.quantization for x in pieces}) > 1 or op.fill:
        return None
    quantization = pieces[0].quantization
    joined = r.add(
        replace(op, fill=None if op.fill is None else quantization.zero_point), *(x.integers(r) for x in pieces)
    )
    return r.add(Map(quantization.real(Input(INT8, 0))), joined)


def quantize_pieces(r: Rewriter, node: Node) -> View | None:
    """Quantises before joining or padding, where each piece may find its own integer layer."""
    for first in first_steps(r, node, Assemble):
        if y := Quantization.of(first.step, "quantize"):
            step = Map(first.step.with_operands([Input(FLOAT32, 0), *first.step.operands[1:]]))
            pieces = [as_int8(r, r.add(step, view)) for view in first.layer.inputs]
            op = replace(first.op, fill=None if first.op.fill is None else y.steps(first.op.fill))
            return first.fold(r, op, *pieces, step=y.declared)
    return None
