"""Convolution, and its transpose."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nncc_runtime.ops import Axis, Conv, Filters
from nncc_runtime.ops.base import require
from nncc_runtime.types import FLOAT32, INT8, INT16, INT32, Array, Shape, ceil_div

from ...errors import UnsupportedError
from ...ir import Builder, View
from ..context import Context
from ..registry import operator
from .windows import Plane, channels_first, channels_last, patches, window_axes

_MOST_PHASES = 4096


def suits_filters(x: View, weights: View, taps: int) -> bool:
    """Whether `Conv` can multiply them: floats, or int8 by int32 that holds 9 bits, with no sum that overflows."""
    if weights.data is None or not weights.layout.size:
        return False
    return x.dtype == FLOAT32 or ((x.dtype, weights.dtype) == (INT8, INT32) and taps <= 2**16)


def constant_filters(weights: View, kernel: Sequence[int]) -> Filters:
    """From a constant shaped [filter, *kernel, channel], with the scale of each filter if it was quantised so."""
    assert weights.data is not None
    count = weights.shape[0]
    scale: Array | None = None
    if weights.scale is not None:
        steps = np.abs(weights.scale.reshape(count, -1))
        if (steps == steps[:, :1]).all() and np.isfinite(steps).all():
            # A scale of 0 makes a filter of zeros, which any other scale states as well.
            scale = np.where(steps[:, 0] > 0, steps[:, 0], steps.min(where=steps > 0, initial=1))
    data = np.ascontiguousarray(weights.data).reshape(count, *kernel, -1)
    if data.dtype == INT32:
        return Filters(data.astype(INT8 if np.array_equal(data, data.astype(INT8)) else INT16), np.zeros(count, INT32))
    return Filters(data, np.zeros(count, FLOAT32), scale=scale)


@operator("Conv")
def conv(
    b: Context,
    x: View,
    w: View,
    bias: View | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> View:
    _check_kernel(x, w, kernel_shape)
    return convolve(b, x, w, bias, window_axes(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad), group)


def convolve(b: Builder, x: View, w: View, bias: View | None, axes: Sequence[Axis], groups: int) -> View:
    """In ONNX's layouts."""
    images, channels, (count, depth, *kernel) = *x.shape[:2], w.shape
    require(channels == depth * groups, f"the input has {channels} channels, but the filters take {depth * groups}")
    require(groups > 0 and count % groups == 0, f"{count} filters do not make {groups} groups")
    require(not bias or bias.shape == (count,), f"{count} filters need as many biases")

    def add_bias(y: View) -> View:
        return b.map(lambda y, bias: y + bias, y, bias) if bias else y

    plane = Plane(images, axes)
    if plane.exists and suits_filters(x, w, depth * math.prod(kernel)):
        window = plane.window
        filters = constant_filters(channels_last(w), (window.rows.kernel, window.columns.kernel))
        return plane.leave(b, add_bias(b.add(Conv(window, filters, groups), plane.enter(b, x))))

    outputs = [axis.outputs for axis in axes]
    taps = b.reshape(patches(b, x, axes, 0), (images, groups, 1, depth, *outputs, *kernel))
    weights = b.reshape(w, (groups, count // groups, depth, *[1] * len(axes), *kernel))
    y = b.reduce("add", lambda x, w: x.cast(w.dtype) * w, [taps, weights], [3, *range(4 + len(axes), taps.rank)])
    return channels_first(add_bias(channels_last(b.reshape(y, (images, count, *outputs)))))


@operator("ConvTranspose")
def conv_transpose(
    b: Context,
    x: View,
    w: View,
    bias: View | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> View:
    # The outputs that lie a stride apart meet the same taps, so each such phase is an ordinary convolution.
    _check_kernel(x, w, kernel_shape)
    axes = window_axes(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    wanted = output_shape[-len(axes) :] if output_shape else [None] * len(axes)
    spans = [
        _transposed_span(*facts, auto_pad)
        for facts in zip(axes, output_padding or [0] * len(axes), wanted, strict=True)
    ]
    phases = [_phases(axis, *span) for axis, span in zip(axes, spans)]
    if math.prod(map(len, phases)) > _MOST_PHASES:
        raise UnsupportedError(f"the product of its strides is over {_MOST_PHASES}. Split it into several layers")

    require(w.shape[0] == x.shape[1], f"the input has {x.shape[1]} channels, but the filters take {w.shape[0]}")
    require(group > 0 and x.shape[1] % group == 0, f"{x.shape[1]} channels do not make {group} groups")
    images, depth, count = x.shape[0], x.shape[1] // group, w.shape[1] * group
    grouped = b.reshape(w, (group, depth, *w.shape[1:])).transpose([0, 2, 1, *range(3, w.rank + 1)])
    filters = b.reshape(grouped, (count, depth, *w.shape[2:]))

    lengths = [ceil_div(size, len(steps)) for steps, (_, size) in zip(phases, spans)]

    def woven(counts: Iterable[int]) -> Shape:
        return (images, *itertools.chain(*zip(lengths, counts)), count)

    pieces = []
    for phase in itertools.product(*phases):
        source, weights = x, filters
        for axis, part in enumerate(phase, 2):
            source, weights = source.slice(axis, part.inputs), weights.slice(axis, part.taps)
        if source.layout.size and weights.layout.size:
            y = channels_last(convolve(b, source, weights, bias, [part.axis for part in phase], group))
        else:
            y = (bias or b.full((), 0, x.dtype)).broadcast((images, *lengths, count))
        pieces.append(b.reshape(y, woven([1] * len(axes))))
    corners = [(0, *itertools.chain(*((0, i) for i in place)), 0) for place in np.ndindex(*map(len, phases))]
    y = b.assemble(pieces, woven(map(len, phases)), corners, None)
    y = channels_first(b.reshape(y, (images, *(n * len(steps) for n, steps in zip(lengths, phases)), count)))
    for axis, (_, size) in enumerate(spans, 2):
        y = y.slice(axis, range(size))
    return y


def _check_kernel(x: View, w: View, kernel_shape: Sequence[int] | None) -> None:
    require(x.rank == w.rank > 2, f"filters {w.type} do not suit the input {x.type}")
    require(tuple(kernel_shape or w.shape[2:]) == w.shape[2:], f"filters {w.type} do not have the shape {kernel_shape}")


def _transposed_span(axis: Axis, extra: int, wanted: int | None, auto_pad: str) -> tuple[int, int]:
    """Where the result starts within the uncropped one, and its size."""
    whole = (axis.size - 1) * axis.stride + axis.extent + extra
    if wanted is None and auto_pad.startswith("SAME"):
        wanted = axis.size * axis.stride
    if wanted is None:
        start, wanted = axis.before, whole - axis.before - axis.after
    else:
        cropped = max(whole - wanted, 0)
        start = cropped // 2 if auto_pad == "SAME_UPPER" else cropped - cropped // 2
    require(wanted > 0, "its result would be empty")
    return start, wanted


@dataclass(frozen=True)
class _Phase:
    """Along one axis, the convolution that gives every stride-th output of a transposed one."""

    inputs: range
    taps: range
    axis: Axis


def _phases(axis: Axis, start: int, size: int) -> list[_Phase]:
    common = math.gcd(axis.stride, axis.dilation)
    period, dilation, length = axis.stride // common, axis.dilation // common, ceil_div(size, axis.stride)
    phases = []
    for position in range(start, start + min(axis.stride, size, _MOST_PHASES + 1)):
        # Tap `j` adds input `(position - j * dilation) / stride` to this output, where that is a whole number.
        meets = (j for j in range(axis.kernel)[::-1][:period] if (position - j * axis.dilation) % axis.stride == 0)
        taps = range(last := next(meets, -1), -1, -period)
        low = (position - last * axis.dilation) // axis.stride
        high = low + length + (len(taps) - 1) * dilation
        inputs = range(max(low, 0), min(high, axis.size))
        window = Axis(len(inputs), len(taps), 1, dilation, inputs.start - low, high - inputs.stop)
        phases.append(_Phase(inputs, taps, window))
    return phases
