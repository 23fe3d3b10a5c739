"""Pooling."""

from collections.abc import Sequence

import numpy as np

from nncc_runtime.expr import Input
from nncc_runtime.ops import Axis, Pool, SumPixels
from nncc_runtime.types import Array

from ...ir import View
from ..context import Context
from ..registry import operator
from .windows import Plane, window_axes


@operator("MaxPool")
def max_pool(
    b: Context,
    x: View,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> View:
    plane = Plane(x.shape[0], window_axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad))
    return plane.leave(b, b.add(Pool(plane.window, "max", Input(x.dtype, 0)), plane.enter(b, x)))


@operator("AveragePool")
def average_pool(
    b: Context,
    x: View,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> View:
    """The primitives sum, and the division is their `finish` or a map: by a literal, or else by a constant input."""
    plane = Plane(x.shape[0], window_axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad))
    window, pixels = plane.window, plane.enter(b, x)
    rows, columns = (_counted_taps(axis, bool(count_include_pad)) for axis in (window.rows, window.columns))
    counts = np.tile(np.outer(rows, columns), (window.images, 1)).astype(x.dtype)
    total = Input(x.dtype, 0)
    if counts.size == 1 and not window.is_padded and window.taps == window.rows.size * window.columns.size:
        y = b.map(lambda total: total / window.taps, b.add(SumPixels(), pixels))
    elif np.ptp(counts) == 0:
        y = b.add(Pool(window, "add", total / counts.flat[0].item()), pixels)
    else:
        divisors = b.constant(counts[:, :, None]).broadcast((*counts.shape, x.shape[1]))
        y = b.add(Pool(window, "add", total / Input(x.dtype, 1)), pixels, divisors)
    return plane.leave(b, b.reshape(y, (*counts.shape, x.shape[1])))


@operator("GlobalAveragePool")
def global_average_pool(b: Context, x: View) -> View:
    return average_pool(b, x, kernel_shape=x.shape[2:])


def _counted_taps(axis: Axis, with_padding: bool) -> Array:
    taps = axis.taps(np.arange(axis.outputs))
    low, high = (-axis.before, axis.size + axis.after) if with_padding else (0, axis.size)
    return np.asarray(((taps >= low) & (taps < high)).sum(axis=1))
