"""Pooling."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncc_runtime.expr import Input
from nncc_runtime.ops import Axis, Pool, SumPixels, TopK
from nncc_runtime.ops.base import require
from nncc_runtime.types import INT32, INT64, Array, TensorType, lowest

from ...ir import Builder, View
from ...ir.builder import check_tensor_size
from ..arguments import integers
from ..context import Context
from ..registry import operator
from .elementwise import power
from .indexing import gather_along, scatter_along
from .reductions import itself
from .windows import Plane, patches, window_axes


def _pool_axes(
    x: View, *, kernel_shape: Sequence[int] | None = None, ceil_mode: int = 0, **window: Any
) -> tuple[list[Axis], list[Axis]]:
    """The axes as declared, and with the padding that rounding up adds. A global pool has no kernel."""
    declared = window_axes(x.shape[2:], x.shape[2:] if kernel_shape is None else kernel_shape, **window)

    def rounded_up(axis: Axis) -> Axis:
        longer = replace(axis, after=axis.after + axis.stride - 1)
        # No window may start in the padding at the end.
        outputs = min(longer.outputs, (axis.before + axis.size - 1) // axis.stride + 1)
        reach = (outputs - 1) * axis.stride + axis.extent
        return replace(axis, after=max(0, reach - axis.before - axis.size))

    axes = [rounded_up(axis) if ceil_mode else axis for axis in declared]
    require(min(axis.outputs for axis in axes) > 0, "the kernel is larger than the padded input")
    check_tensor_size(TensorType(x.dtype, (*x.shape[:2], *(axis.outputs for axis in axes))))
    return declared, axes


def _fold_windows(b: Builder, x: View, axes: Sequence[Axis], fold: str) -> View:
    plane = Plane(x.shape[0], axes)
    if plane.exists:
        return plane.leave(b, b.add(Pool(plane.window, fold, Input(x.dtype, 0)), plane.enter(b, x)))
    taps = patches(b, x, axes, lowest(x.dtype) if fold == "max" else 0)
    return b.reshape(b.reduce(fold, itself, [taps], range(x.rank, taps.rank)), taps.shape[: x.rank])


@operator("MaxPool", "GlobalMaxPool")
def max_pool(b: Context, x: View, *, storage_order: int = 0, **window: Any) -> list[View]:
    _, axes = _pool_axes(x, **window)
    y = _fold_windows(b, x, axes, "max")
    if not b.wants(1):
        return [y]

    # Each position is looked up from a map that is padded like the data, where a tie never goes to the padding.
    check_tensor_size(TensorType(INT64, x.shape))
    numbers = np.arange(math.prod(x.shape[2:]), dtype=INT32).reshape(x.shape[2:], order="F" if storage_order else "C")
    values, places = patches(b, x, axes, lowest(x.dtype)), patches(b, b.constant(numbers), axes, -1)
    peaks = b.reshape(y, (*y.shape, *[1] * len(axes)))
    hits = b.map(lambda value, peak, place: value.equals(peak) & (place >= 0), values, peaks, places)
    taps = math.prod(axis.kernel for axis in axes)
    first = b.along(TopK(1, largest=True), b.reshape(hits, (*y.shape, taps)), y.rank)
    found = gather_along(b, b.reshape(places, (1, 1, *y.shape[2:], taps)), first, y.rank)
    starts = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(axes)) * numbers.size
    return [y, b.map(lambda place, start: place.cast(INT64) + start, b.reshape(found, y.shape), b.constant(starts))]


@operator("AveragePool", "GlobalAveragePool")
def average_pool(b: Builder, x: View, *, count_include_pad: int = 0, **attributes: Any) -> View:
    # The primitives sum, and the division is their `finish` or a map: by a literal, or else by a constant input.
    declared, axes = _pool_axes(x, **attributes)
    lines = [_counted_taps(axis, used.outputs, bool(count_include_pad)) for axis, used in zip(declared, axes)]
    counts = functools.reduce(np.multiply.outer, lines).astype(x.dtype)
    plane = Plane(x.shape[0], axes)
    if not plane.exists:
        return b.map(lambda total, count: total / count, _fold_windows(b, x, axes, "add"), b.constant(counts))

    window, pixels, total = plane.window, plane.enter(b, x), Input(x.dtype, 0)
    counts = np.tile(counts.reshape(window.rows.outputs, window.columns.outputs), (window.images, 1))
    if counts.size == 1 and not window.is_padded and window.taps == window.rows.size * window.columns.size:
        y = b.map(lambda total: total / window.taps, b.add(SumPixels(), pixels))
    elif np.ptp(counts) == 0:
        y = b.add(Pool(window, "add", total / counts.flat[0].item()), pixels)
    else:
        divisors = b.constant(counts[:, :, None]).broadcast((*counts.shape, x.shape[1]))
        y = b.add(Pool(window, "add", total / Input(x.dtype, 1)), pixels, divisors)
    return plane.leave(b, b.reshape(y, (*counts.shape, x.shape[1])))


def _counted_taps(axis: Axis, outputs: int, with_padding: bool) -> Array:
    low, high = (-axis.before, axis.size + axis.after) if with_padding else (0, axis.size)
    starts = np.arange(outputs) * axis.stride - axis.before
    first, stop = (np.clip(-((starts - edge) // axis.dilation), 0, axis.kernel) for edge in (low, high))
    return np.asarray(stop - first)


@operator("LpPool", "GlobalLpPool")
def lp_pool(b: Context, x: View, *, p: int = 2, **window: Any) -> View:
    require(p > 0, "p must be positive")
    total = _fold_windows(b, b.map(lambda x: power(abs(x), p), x), _pool_axes(x, **window)[1], "add")
    return b.map(lambda total: power(total, 1 / p), total)


@operator("MaxUnpool")
def max_unpool(b: Context, x: View, indices: View, output_shape: View | None = None, **window: Any) -> View:
    axes = window_axes(x.shape[2:], window.pop("kernel_shape"), **window)
    sizes = [(axis.size - 1) * axis.stride + axis.kernel - axis.before - axis.after for axis in axes]
    shape = integers(output_shape, "output shape") if output_shape else [*x.shape[:2], *sizes]
    require(indices.shape == x.shape and min(shape, default=0) > 0, "its indices or its result have a wrong shape")
    places, values = (b.reshape(v, (x.layout.size,)) for v in (indices, x))
    return b.reshape(scatter_along(b, b.full((math.prod(shape),), 0, x.dtype), places, values, 0), shape)
