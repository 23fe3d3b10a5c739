"""Fourier transforms, as small dense layers. The last axis holds a real part, and maybe an imaginary one."""

import math

import numpy as np

from nncc_runtime.ops import Axis
from nncc_runtime.ops.base import require
from nncc_runtime.types import FLOAT64, Array, TensorType

from ...ir import Builder, View
from ...ir.builder import check_runtime_type, check_tensor_size
from ..arguments import axis_of, integer, known
from ..context import Context
from ..protos import element_type
from ..registry import operator
from .matrices import contract
from .windows import patches

_LONGEST_DIRECT = 16
"""A longer transform is split by its factors, which keeps both its tables and its work near n log n."""


def _as_real(factors: Array) -> Array:
    """Complex factors as 2x2 matrices, on two new axes: [..., part read, part written]."""
    real, imaginary = factors.real, factors.imag
    return np.stack([np.stack([real, imaginary], -1), np.stack([-imaginary, real], -1)], -2)


def _roots(turns: Array, length: int, sign: int) -> Array:
    """Those on the axes are exact."""
    return np.asarray(np.round(np.exp(sign * 2j * np.pi * (turns % length) / length), 15))


def _transform(b: Builder, x: View, sign: int) -> View:
    """Of each row of [row, time, part], unscaled."""
    rows, length, parts = x.shape
    outer = next((n for n in (4, 2, *range(3, math.isqrt(length) + 1)) if length % n == 0), length)
    if length <= _LONGEST_DIRECT:
        outer = length
    inner = length // outer
    check_tensor_size(TensorType(FLOAT64, (length, outer, 4)))
    if inner > 1:
        # Cooley and Tukey: transform every `outer`-th sample, then combine the results.
        strided = b.reshape(x, (rows, inner, outer, parts)).transpose([0, 2, 1, 3])
        x, parts = _transform(b, b.reshape(strided, (rows * outer, inner, parts)), sign), 2
    start, high, low = np.ix_(range(outer), range(outer), range(inner))
    factors = _as_real(_roots(start * (high * inner + low), length, sign))[..., :parts, :]
    operands = [(b.reshape(x, (rows, outer, inner, parts)), "rslp"), (b.constant(factors.astype(x.dtype)), "shlpq")]
    return b.reshape(contract(b, operands, "rhlq"), (rows, length, 2))


def _fitted(b: Builder, x: View, length: int) -> View:
    x = x.slice(1, range(min(length, x.shape[1])))
    return b.pad(x, (0, 0, 0), (0, length - x.shape[1], 0), 0)


def _dft(b: Builder, x: View, axis: int, length: int, inverse: bool, onesided: bool) -> View:
    require(axis < x.rank - 1 and x.shape[-1] in (1, 2) and length > 0, f"{x.type} is not a signal along axis {axis}")
    order = [*(i for i in range(x.rank - 1) if i != axis), axis, x.rank - 1]
    *batch, size, parts = x.transpose(order).shape
    rows, bins = b.reshape(x.transpose(order), (math.prod(batch), size, parts)), length // 2 + 1
    if inverse and onesided:
        # The bins that are left out mirror those between the ends, so the real part counts these twice.
        check_tensor_size(TensorType(FLOAT64, (bins,)))
        counts = np.where(2 * np.arange(bins) % length == 0, 1, 2).astype(x.dtype)
        rows = b.map(lambda x, count: x * count, _fitted(b, rows, bins), b.constant(counts[:, None]))
    y = _transform(b, _fitted(b, rows, length), 1 if inverse else -1)
    if onesided:
        y = y.slice(2, range(1)) if inverse else y.slice(1, range(bins))
    if inverse:
        y = b.map(lambda y: y / length, y)
    return b.reshape(y, (*batch, *y.shape[1:])).transpose(np.argsort(order).tolist())


@operator("DFT")
def dft(
    b: Context,
    x: View,
    length: View | None = None,
    axis: View | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> View:
    along = axis_of((1 if b.opset < 20 else -2) if axis is None else axis, x.rank)
    natural = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    return _dft(b, x, along, integer(length or natural, "length"), bool(inverse), bool(onesided))


@operator("STFT")
def stft(
    b: Context, x: View, step: View, window: View | None = None, length: View | None = None, *, onesided: int = 1
) -> View:
    # PyTorch leaves out the last axis of a real signal.
    x = b.reshape(x, (*x.shape, 1)) if x.rank == 2 else x
    axis = Axis(
        x.shape[1], integer(length or (window.shape[0] if window else x.shape[1]), "length"), integer(step, "step")
    )
    require(x.rank == 3 and min(axis.kernel, axis.stride) > 0, "it needs a batch of signals, and a positive step")
    frames = patches(b, x.transpose([0, 2, 1]), [axis], 0).transpose([0, 2, 3, 1])
    if window:
        frames = b.map(lambda x, weight: x * weight, frames, b.reshape(window, (axis.kernel, 1)))
    return _dft(b, frames, 2, axis.kernel, inverse=False, onesided=bool(onesided))


@operator("MelWeightMatrix")
def mel_weight_matrix(b: Context, *arguments: View, output_datatype: int = 1) -> View:
    """Its inputs must be constant."""
    count, length, rate, lowest, highest = (known(x, "arguments").item() for x in arguments)
    check_runtime_type(dtype := element_type(output_datatype))
    check_tensor_size(TensorType(FLOAT64, (length // 2 + 1, count)))
    # The corners of the triangles lie evenly on the mel scale, and are rounded down to bins.
    mels = np.linspace(math.log1p(lowest / 700), math.log1p(highest / 700), count + 2, endpoint=False)
    corners = (length + 1) * 700 * np.expm1(mels) // rate
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(length // 2 + 1)[:, None]
    slopes = np.where(
        bins < peak, (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    )
    return b.constant(np.where(bins == peak, 1, np.maximum(slopes, 0)).astype(dtype))
