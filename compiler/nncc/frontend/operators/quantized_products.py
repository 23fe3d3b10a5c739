"""Convolutions and matrix products that take integers: ONNX's, and those that onnxruntime's quantisers write."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncc_runtime.ops.base import require
from nncc_runtime.types import FLOAT32, INT8, INT32, UINT8, Array, ceil_div

from ...errors import UnsupportedError
from ...ir import Builder, View
from ...ir.control import element
from ..arguments import known, one_of
from ..context import Context
from ..registry import operator
from . import windows
from .convolution import conv, convolve
from .matrices import gemm, matmul
from .quantization import MICROSOFT, as_signed, dequantize, dynamic_quantize_linear, quantize
from .recurrent import lstm


@operator("QLinearConv", domain=MICROSOFT)
@operator("QLinearConv")
def qlinear_conv(
    b: Context,
    x: View,
    x_scale: View,
    x_zero: View,
    w: View,
    w_scale: View,
    w_zero: View,
    y_scale: View,
    y_zero: View,
    bias: View | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> View:
    x = dequantize(b, windows.channels_first(x) if channels_last else x, x_scale, x_zero)
    bias = bias and dequantize(b, bias, _product(b, x_scale, w_scale), axis=0)
    y = quantize(b, conv(b, x, dequantize(b, w, w_scale, w_zero, axis=0), bias, **window), y_scale, y_zero)
    return windows.channels_last(y) if channels_last else y


@operator("QLinearMatMul")
def qlinear_matmul(
    b: Context, x: View, x_scale: View, x_zero: View, w: View, w_scale: View, w_zero: View, y_scale: View, y_zero: View
) -> View:
    y = matmul(b, dequantize(b, x, x_scale, x_zero, axis=-2), dequantize(b, w, w_scale, w_zero, axis=-1))
    return quantize(b, y, y_scale, y_zero, axis=-2)


@operator("QGemm", domain=MICROSOFT)
def qgemm(
    b: Context,
    x: View,
    x_scale: View,
    x_zero: View,
    w: View,
    w_scale: View,
    w_zero: View,
    bias: View | None = None,
    y_scale: View | None = None,
    y_zero: View | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> View:
    x, w = dequantize(b, x, x_scale, x_zero), dequantize(b, w, w_scale, w_zero, axis=0 if transB else 1)
    bias = bias and _product(b, b.cast(bias, FLOAT32), _product(b, x_scale, w_scale))
    y = gemm(b, x, w, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return quantize(b, y, y_scale, y_zero) if y_scale and y_zero else y


@operator("MatMulInteger")
def matmul_integer(b: Builder, x: View, w: View, x_zero: View | None = None, w_zero: View | None = None) -> View:
    # (x - zero) w is x w - zero sum(w), where x is still 8 bits wide, as the tuned kernels need it.
    x_zero = x_zero or b.full((), 0, x.dtype)
    require(x_zero.dtype == x.dtype, f"the zero point of {x.dtype} values is {x_zero.dtype}")
    if x_zero.rank == 1:
        x_zero = b.reshape(x_zero, (*x_zero.shape, 1) if x_zero.shape[0] > 1 else ())
    w = _centred(b, w, w_zero)
    ones = b.full((*[1] * (x.rank > 1), *x.shape[-1:]), 1, INT32)
    return _without_zero_point(b, matmul(b, as_signed(b, x), w), as_signed(b, x_zero), matmul(b, ones, w))


@operator("ConvInteger")
def conv_integer(
    b: Context,
    x: View,
    w: View,
    x_zero: View | None = None,
    w_zero: View | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> View:
    require(x.rank == w.rank > 2, f"filters {w.type} do not suit the input {x.type}")
    axes = windows.window_axes(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    x, zero = as_signed(b, x), as_signed(b, b.reshape(x_zero or b.full((), 0, x.dtype), ()))
    x = _padded(b, x, [0, 0, *(axis.before for axis in axes)], [0, 0, *(axis.after for axis in axes)], zero)
    axes = [replace(axis, size=size, before=0, after=0) for axis, size in zip(axes, x.shape[2:])]
    w = _centred(b, w, w_zero and b.reshape(w_zero, (w_zero.layout.size, *[1] * (w.rank - 1))))
    sums = b.reshape(b.reduce("add", lambda w: w, [w], range(1, w.rank)), (w.shape[0], *[1] * len(axes)))
    return _without_zero_point(b, convolve(b, x, w, None, axes, group), zero, sums)


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    b: Builder,
    x: View,
    w: View,
    x_scale: View,
    w_scale: View,
    x_zero: View | None = None,
    w_zero: View | None = None,
    bias: View | None = None,
) -> View:
    y = _product(b, b.cast(matmul_integer(b, x, w, x_zero, w_zero), FLOAT32), _product(b, x_scale, w_scale))
    return _biased(b, y, bias)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    b: Builder, x: View, w: View, w_scale: View, w_zero: View | None = None, bias: View | None = None
) -> View:
    steps, scale, zero = dynamic_quantize_linear(b, x)
    return matmul_integer_to_float(b, steps, w, scale, w_scale, zero, w_zero, bias)


@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(b: Context, x: View, w: View, r: View, *others: View | None, **attributes: Any) -> list[View]:
    parameters = [parameter for parameter in others[5:] if parameter]
    require(len(parameters) == 4 and w.rank == r.rank == 3, "its weights need three axes, scales and zero points")
    whole_sequence = dynamic_quantize_linear(b, x)[1:]

    def product(b: Builder, operand: View, side: int, direction: int) -> View:
        scale, zero = dynamic_quantize_linear(b, operand)[1:] if side else whole_sequence
        steps, w_scale, w_zero = (element(b, v, direction) for v in ((w, r)[side], *parameters[2 * side :][:2]))
        return matmul_integer_to_float(b, quantize(b, operand, scale, zero), steps, scale, w_scale, zero, w_zero)

    return lstm(b, x, w.transpose([0, 2, 1]), r.transpose([0, 2, 1]), *others[:5], product=product, **attributes)


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    b: Builder,
    x: View,
    packed: View,
    scales: View,
    zero_points: View | None = None,
    groups: View | None = None,
    bias: View | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> View:
    """With constant weights, integer zero points and no `g_idx`."""
    one_of(bits, (2, 4, 8), "number of bits")
    require(min(K, N, block_size) > 0 and packed.dtype == UINT8, "its sizes or its weights' type are wrong")
    if groups or (zero_points and zero_points.dtype != UINT8):
        raise UnsupportedError("its g_idx, or zero points in floats, are not supported. Quantise it without them")
    require(x.dtype == FLOAT32, f"it cannot multiply {x.dtype}")
    blocks = ceil_div(K, block_size)
    scales = b.reshape(scales, (N, blocks))
    zero = b.full((), 1 << bits - 1, UINT8)
    if zero_points:
        zero = b.constant(_unpacked(known(zero_points, "zero points").reshape(N, -1), bits)[:, :blocks])
    steps = b.constant(_unpacked(known(packed, "weights").reshape(N, -1), bits)[:, :K])
    y = matmul(b, x, dequantize(b, steps, scales, zero, axis=1, block=block_size).transpose([1, 0]))
    return _biased(b, y, bias)


def _padded(b: Builder, x: View, before: list[int], after: list[int], fill: View) -> View:
    """Dynamic quantisation finds the zero point, which is the padding, only at run time."""
    if fill.data is not None:
        return b.pad(x, before, after, fill.data.item())
    for axis, sizes in enumerate(zip(before, after)):
        front, back = (fill.broadcast((*x.shape[:axis], size, *x.shape[axis + 1 :])) for size in sizes)
        x = b.concat([front, x, back], axis)
    return x


def _unpacked(rows: Array, bits: int) -> Array:
    """The lowest bits of a byte come first."""
    fields = rows[:, :, None] >> np.arange(0, 8, bits, dtype=UINT8)
    return np.asarray(fields & ((1 << bits) - 1)).reshape(len(rows), -1)


def _product(b: Builder, x: View, y: View) -> View:
    require(x.dtype == y.dtype == FLOAT32, "its scales must be float32")
    return b.map(lambda x, y: x * y, x, y)


def _biased(b: Builder, y: View, bias: View | None) -> View:
    require(not bias or bias.dtype == FLOAT32, "its bias must be float32")
    return b.map(lambda y, bias: y + bias, y, bias.broadcast(y.shape)) if bias else y


def _centred(b: Builder, w: View, zero_point: View | None) -> View:
    require(w.dtype in (INT8, UINT8), f"it takes 8-bit integers, not {w.dtype}")
    return b.map(lambda w, zero: w.cast(INT32) - zero.cast(INT32), w, zero_point or b.full((), 0, w.dtype))


def _without_zero_point(b: Builder, y: View, zero_point: View, sums: View) -> View:
    if zero_point.data is not None and not zero_point.data.any():
        return y
    return b.map(lambda y, zero, total: y - zero.cast(INT32) * total, y, zero_point.broadcast(y.shape), sums)
