"""Convolutions and pools as ONNX operators."""

from dataclasses import replace
from typing import Any

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal
from nncc_runtime.ops import Conv, Pool, Window
from nncc_runtime.types import FLOAT32, INT8, INT16, INT32, Array, highest, lowest

from ...ir import Node, View
from .expressions import NoOperatorError, write_expression
from .writer import TO_ONNX, Value, Writer


def write_conv(w: Writer, op: Conv, node: Node) -> Value:
    (x,), filters = node.inputs, op.filters
    if op.is_integer:
        raise NoOperatorError("a convolution that is already lowered to integers")
    weights = filters.weights.transpose(TO_ONNX)
    is_dense = op.window.is_pointwise and op.groups == 1 and x.shape[1] == 1 < op.inputs
    if is_dense:
        weights, source = weights[:, :, 0, 0], w.read(View(x.tensor, x.layout.reshape(x.shape[::2]) or x.layout))
    else:
        source = w.read_image(x, op.window.images)
    unit = None
    if filters.scale is not None and x.tensor in w.dequantized:
        _, input_scale, _ = w.dequantized[x.tensor]
        unit = filters.scale * np.float32(input_scale.value)
    operands = source, _quantized(w, weights, filters.scale, INT8, INT16), _quantized(w, filters.bias, unit, INT32)
    if is_dense:
        y = w.add("Gemm", *operands, transB=1)
    else:
        y = w.add("Conv", *operands, group=op.groups, **_window(op.window))
    if (op.low, op.high) == (0, np.inf):
        y = w.add("Relu", y)
    elif (op.low, op.high) != (-np.inf, np.inf):
        y = w.add("Clip", y, *(w.constant(np.array(bound, FLOAT32)) for bound in (op.low, op.high)))
    return Value(y, (x.shape[0], op.outputs)) if is_dense else _image(y, op.window, op.outputs)


def write_pool(w: Writer, op: Pool, node: Node) -> Value:
    (x, *others), window = node.inputs, op.window
    source, attributes, folded = w.read_image(x, window.images), _window(window), Input(op.folded_dtype(x.dtype), 0)
    if max(attributes["pads"][::2]) >= window.rows.kernel or max(attributes["pads"][1::2]) >= window.columns.kernel:
        # Runtimes refuse a window that lies wholly in a pool's own padding.
        top, left, bottom, right = attributes.pop("pads")
        fill = w.constant(np.array(op.fill(x.dtype), x.dtype))
        source = w.add("Pad", source, w.integers([0, 0, top, left, 0, 0, bottom, right]), fill)
    given: dict[Expr, str]
    if op.fold == "max":
        given = {folded: w.add("MaxPool", source, **attributes)}
    elif found := _average(op, node, "pads" in attributes):
        given, others = {found[0]: w.add("AveragePool", source, count_include_pad=found[1], **attributes)}, []
    else:
        mean = w.add("AveragePool", source, count_include_pad=1, **attributes)
        given = {folded: w.add("Mul", mean, w.constant(np.array(window.taps, x.dtype)))}
    given |= {Input(view.dtype, i): w.read_image(view, window.images) for i, view in enumerate(others, 1)}
    return _image(write_expression(w, op.finish, given), window, x.shape[2])


def _average(op: Pool, node: Node, pads_itself: bool) -> tuple[Expr, int] | None:
    """The part of a sum's finish that is one of ONNX's two averages, and whether it counts the padding."""
    x, *others = node.inputs
    uses = {part for part in op.finish.walk() if Input(x.dtype, 0) in part.operands}
    match [*uses], others:
        case [Apply(_, "div", (_, Literal(_, count))) as average], [] if count == op.window.taps:
            return average, 1
        case [Apply(_, "div", (_, Input(_, 1))) as average], [counts] if pads_itself and counts.data is not None:
            (inside,) = replace(op, finish=Input(x.dtype, 0)).evaluate(np.ones(x.shape, x.dtype))
            return (average, 0) if np.array_equal(inside, counts.data) else None
    return None


def _quantized(w: Writer, values: Array, scale: Array | None, *dtypes: np.dtype[Any]) -> str:
    """As integers with a scale for each filter, in the first type that holds them, or else as they are."""
    if scale is not None and (scale > 0).all():
        steps = np.rint(values.T / scale).T.astype(np.float64)
        for dtype in dtypes:
            if lowest(dtype) <= steps.min() and steps.max() <= highest(dtype):
                parts = steps.astype(dtype), scale.astype(FLOAT32), np.zeros(len(scale), dtype)
                return w.add("DequantizeLinear", *map(w.constant, parts), axis=0)
    return w.constant(values)


def _window(window: Window) -> dict[str, list[int]]:
    rows, columns = window.rows, window.columns
    return {
        "kernel_shape": [rows.kernel, columns.kernel],
        "strides": [rows.stride, columns.stride],
        "dilations": [rows.dilation, columns.dilation],
        "pads": [rows.before, columns.before, rows.overhang, columns.overhang],
    }


def _image(name: str, window: Window, channels: int) -> Value:
    return Value(name, (window.images, channels, window.rows.outputs, window.columns.outputs), is_image=True)
