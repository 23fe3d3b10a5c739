"""Operators that read a map between its pixels, at places known only at run time; and Col2Im."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nncc_runtime.expr import Expr, apply, where
from nncc_runtime.ops import Axis
from nncc_runtime.ops.base import require
from nncc_runtime.types import FLOAT32, INT32, INT64, TensorType

from ...ir import Builder, View
from ...ir.builder import check_tensor_size
from ..arguments import integers, one_of
from ..context import Context
from ..registry import operator
from .convolution import convolve
from .indexing import gather_along, scatter_along
from .shapes import unsqueeze
from .windows import patches, window_axes

Placement = Callable[[Expr, int], Expr]
"""Moves a pixel's position, given the size of its axis."""

_TAPS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}


def _weight(distance: Expr, mode: str) -> Expr:
    if mode == "linear":
        return 1 - distance
    far = (distance - 1) * (distance - 2) * (distance - 2) * -0.75
    return where(distance <= 1, (distance * 1.25 - 2.25) * distance * distance + 1, far)


def _interpolate(b: Builder, x: View, coordinates: Sequence[View], mode: str, place: Placement) -> View:
    """[batch, channel, point], given [batch, point] for each axis of space. What is placed outside `x` reads as 0."""
    sizes, rank, (images, points) = x.shape[2:], len(coordinates), coordinates[0].shape
    taps = np.array(_TAPS[mode], x.dtype)
    index, weight = b.full((), 0, INT32), b.full((), 1, x.dtype)
    for axis, (coordinate, size) in enumerate(zip(coordinates, sizes, strict=True)):
        at = b.reshape(coordinate, (images, 1, points, *[1] * rank))
        tap = b.constant(taps.reshape(-1, *[1] * (rank - 1 - axis)))
        pixel = b.map(lambda at, tap: apply("round" if mode == "nearest" else "floor", at) + tap, at, tap)

        def step(index: Expr, pixel: Expr, size: int = size) -> Expr:
            return index * size + place(pixel, size).cast(INT32).clamp(0, size - 1)

        def weigh(weight: Expr, pixel: Expr, at: Expr, size: int = size) -> Expr:
            placed = place(pixel, size)
            share = weight if mode == "nearest" else weight * _weight(abs(at - pixel), mode)
            return where((placed >= 0) & (placed < size), share, 0)

        index, weight = b.map(step, index, pixel), b.map(weigh, weight, pixel, at)

    count = len(taps) ** rank
    pixels = b.reshape(x, (*x.shape[:2], math.prod(sizes)))
    values = gather_along(b, pixels, b.reshape(index, (images, 1, points * count)), 2)
    factors = b.reshape(values, (*x.shape[:2], points, count)), b.reshape(weight, (images, 1, points, count))
    return b.reshape(b.reduce("add", lambda value, weight: value * weight, factors, [3]), (*x.shape[:2], points))


@operator("GridSample")
def grid_sample(
    b: Context, x: View, grid: View, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> View:
    mode, rank = mode.removeprefix("bi"), x.rank - 2
    one_of(mode, _TAPS, "mode")
    one_of(padding_mode, ("zeros", "border", "reflection"), "padding mode")
    fits = grid.rank == x.rank > 2 and (grid.shape[0], grid.shape[-1]) == (x.shape[0], rank)
    require(fits, f"the grid {grid.type} does not suit {x.type}")
    real = x if x.dtype.kind == "f" else b.cast(x, FLOAT32)

    def place(at: Expr, size: int) -> Expr:
        if padding_mode == "reflection" and size > 1:
            low, span = (0, size - 1) if align_corners else (-0.5, size)
            folded = abs(at - low) - apply("floor", abs(at - low) / (2 * span)) * (2 * span)
            at = span + low - abs(folded - span)
        return at if padding_mode == "zeros" else at.clamp(0, size - 1)

    def in_pixels(size: int, at: Expr) -> Expr:
        at = at.cast(real.dtype) + 1
        at = at / 2 * (size - 1) if align_corners else (at * size - 1) / 2
        return at if mode == "cubic" else place(at, size)

    points = (x.shape[0], math.prod(grid.shape[1:-1]))
    columns = [b.reshape(grid.slice(rank + 1, range(i, i + 1)), points) for i in reversed(range(rank))]
    coordinates = [b.map(functools.partial(in_pixels, size), at) for size, at in zip(x.shape[2:], columns)]
    y = _interpolate(b, real, coordinates, mode, place)
    return b.cast(b.reshape(y, (*x.shape[:2], *grid.shape[1:-1])), x.dtype)


@operator("DeformConv")
def deform_conv(
    b: Context,
    x: View,
    w: View,
    offsets: View,
    bias: View | None = None,
    mask: View | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> View:
    # It samples every tap of every window, which a 1x1 convolution then weighs.
    axes = window_axes(x.shape[2:], kernel_shape or w.shape[2:], strides, dilations, pads)
    (images, channels, *sizes), rank = x.shape, len(axes)
    kernel, outputs = [axis.kernel for axis in axes], [axis.outputs for axis in axes]
    batch, taps, pixels = images * offset_group, math.prod(kernel), math.prod(outputs)
    moves = b.reshape(offsets, (batch, *kernel, rank, *outputs))
    coordinates = []
    for i, axis in enumerate(axes):
        others = [j for j in range(2 * rank + 1) if j not in (i, rank + 1 + i)]
        regular = unsqueeze(b, b.constant(axis.taps(np.arange(axis.outputs)).T.astype(x.dtype)), others)
        moved = b.map(lambda at, move: at + move, regular, moves.slice(rank + 1, range(i, i + 1)))
        coordinates.append(b.reshape(moved, (batch, taps * pixels)))
    grouped = b.reshape(x, (batch, channels // offset_group, *sizes))
    samples = _interpolate(b, grouped, coordinates, "linear", lambda at, size: at)
    if mask:
        samples = b.map(lambda value, weight: value * weight, samples, b.reshape(mask, (batch, 1, taps * pixels)))
    columns, filters = (
        b.reshape(samples, (images, channels * taps, pixels)),
        b.reshape(w, (w.shape[0], w.shape[1] * taps, 1)),
    )
    return b.reshape(convolve(b, columns, filters, bias, [Axis(pixels)], group), (images, w.shape[0], *outputs))


@operator("Col2Im")
def column_to_image(b: Context, x: View, image: View, block: View, **window: Any) -> View:
    sizes = integers(image, "image shape")
    axes = window_axes(sizes, integers(block, "block shape"), **window)
    pixels, rank = check_tensor_size(TensorType(INT64, tuple(sizes))).size, len(axes)
    taps, blocks = math.prod(axis.kernel for axis in axes), math.prod(axis.outputs for axis in axes)
    require(x.rank == 3 and x.shape[1] % taps == 0 and x.shape[2] == blocks, f"{x.type} does not hold these blocks")
    # What lies in the padding is added to a spare pixel at the end.
    places = patches(b, b.constant(np.arange(pixels).reshape(sizes)), axes, pixels)
    places = b.reshape(places.transpose([*range(rank, 2 * rank), *range(rank)]), (taps * blocks,))
    lead = (x.shape[0], x.shape[1] // taps)
    y = scatter_along(
        b, b.full((*lead, pixels + 1), 0, x.dtype), places, b.reshape(x, (*lead, taps * blocks)), 2, "add"
    )
    return b.reshape(y.slice(2, range(pixels)), (*lead, *sizes))
