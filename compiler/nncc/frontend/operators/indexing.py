"""Operators that read or write by index. Constant indices become views and concatenations where they can."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from nncc_runtime.expr import Expr, apply, where
from nncc_runtime.layout import Layout
from nncc_runtime.ops import Gather, Scatter
from nncc_runtime.ops.base import require
from nncc_runtime.ops.indexing import checked_indices
from nncc_runtime.types import INT32, INT64, Array, TensorType

from ...ir import Builder, View
from ...ir.builder import check_tensor_size
from ..arguments import axis_of, integer, one_of
from ..context import Context
from ..registry import operator

_MOST_SLICES = 3
"""Constant indices that make no more runs than this are copied as slices, which need no table."""


def positions(b: Builder, shape: Sequence[int], axis: int) -> View:
    """Each element's int32 index along `axis`, shaped to broadcast."""
    check_tensor_size(TensorType(INT32, (shape[axis],)))
    return b.constant(np.arange(shape[axis], dtype=INT32).reshape(-1, *[1] * (len(shape) - axis - 1)))


@operator("Gather", raw_types=True)
def take(b: Builder, x: View, indices: View, *, axis: int = 0) -> View:
    axis = axis_of(axis, x.rank)
    front, back = x.shape[:axis], x.shape[axis + 1 :]
    shape = check_tensor_size(TensorType(x.dtype, (*front, *indices.shape, *back))).shape
    if indices.data is not None and indices.layout.size:
        table = checked_indices(indices.data, x.shape[axis])
        if view := _strided(x, axis, table):
            return view
        if len(runs := list(itertools.islice(_runs(x, axis, table.reshape(-1)), _MOST_SLICES + 1))) <= _MOST_SLICES:
            return b.reshape(b.concat(runs, axis), shape)
    count = indices.layout.size
    column = b.reshape(indices, (count, *[1] * len(back)))
    return b.reshape(gather_along(b, x, column, axis), shape)


def gather_along(b: Builder, x: View, indices: View, axis: int) -> View:
    """`x` and `indices` broadcast against each other on the other axes."""
    indices = b.reshape(_compact(b, indices, x.shape[axis]), (*[1] * (x.rank - indices.rank), *indices.shape))
    shape = list(np.broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape))
    require(x.shape[axis] > 0 or 0 in shape, "it indexes an empty axis")
    source = x.broadcast([*shape[:axis], x.shape[axis], *shape[axis + 1 :]])
    return b.index(Gather(axis), source, indices.broadcast(shape))


@operator("GatherElements", raw_types=True)
def gather_elements(b: Context, x: View, indices: View, *, axis: int = 0) -> View:
    axis = axis_of(axis, x.rank)
    return gather_along(b, _reached(x, indices, axis), indices, axis)


@operator("GatherND", raw_types=True)
def gather_nd(b: Context, x: View, indices: View, *, batch_dims: int = 0) -> View:
    depth = batch_dims + indices.shape[-1]
    fits = 0 <= batch_dims < indices.rank and depth <= x.rank and x.shape[:batch_dims] == indices.shape[:batch_dims]
    require(fits, f"indices {indices.type} do not fit {x.type}")
    batches, rest = math.prod(x.shape[:batch_dims]), x.shape[depth:]
    rows = _row_numbers(b, indices, x.shape[batch_dims:depth])
    table = b.reshape(x, (batches, math.prod(x.shape[batch_dims:depth]), *rest))
    if batches == 1:
        y = take(b, table, rows, axis=1)
    else:
        y = gather_along(b, table, b.reshape(rows, (batches, math.prod(rows.shape[batch_dims:]), *[1] * len(rest))), 1)
    return b.reshape(y, (*indices.shape[:-1], *rest))


@operator("Scatter", "ScatterElements")
def scatter_elements(
    b: Context, x: View, indices: View, updates: View, *, axis: int = 0, reduction: str = "none"
) -> View:
    axis = axis_of(axis, x.rank)
    require(indices.shape == updates.shape, f"updates {updates.type} do not fit indices {indices.type}")
    changed = scatter_along(b, _reached(x, indices, axis), indices, updates, axis, reduction)
    return _overwrite(b, x, [0] * x.rank, changed)


@operator("ScatterND")
def scatter_nd(b: Context, x: View, indices: View, updates: View, *, reduction: str = "none") -> View:
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    sizes, rest = x.shape[:depth], x.shape[depth:]
    fits = depth <= x.rank and updates.shape == (*indices.shape[:-1], *rest)
    require(fits, f"updates {updates.type} and indices {indices.type} do not fit {x.type}")
    rows = b.reshape(_row_numbers(b, indices, sizes), (count, *[1] * len(rest)))
    if rows.data is not None and reduction == "none" and count and depth:
        # PyTorch exports an assignment to a slice as the list of its positions.
        places = np.array(np.unravel_index(checked_indices(rows.data.reshape(-1), math.prod(sizes)), sizes))
        corner, box = places.min(axis=1), (np.ptp(places, axis=1) + 1).tolist()
        if math.prod(box) == count and (places == np.indices(box).reshape(depth, -1) + corner[:, None]).all():
            return _overwrite(b, x, corner.tolist(), b.reshape(updates, (*box, *rest)))
    table = b.reshape(x, (math.prod(sizes), *rest))
    return b.reshape(scatter_along(b, table, rows, b.reshape(updates, (count, *rest)), 0, reduction), x.shape)


@operator("TensorScatter")
def tensor_scatter(
    b: Context, cache: View, update: View, starts: View | None = None, *, axis: int = -2, mode: str = "linear"
) -> View:
    one_of(mode, ("linear", "circular"), "mode")
    axis = axis_of(axis, cache.rank)
    require(axis > 0 and update.rank == cache.rank, f"{update.type} does not update axis {axis} of {cache.type}")
    length = cache.shape[axis]

    def slot(start: Expr, step: Expr) -> Expr:
        index = start + step.cast(INT64)
        return apply("rem", index, length) if mode == "circular" else index

    first = b.reshape(starts, (cache.shape[0], *[1] * (cache.rank - 1))) if starts else b.full((), 0, INT64)
    return scatter_along(b, cache, b.map(slot, first, positions(b, update.shape, axis)), update, axis)


def scatter_along(b: Builder, x: View, indices: View, updates: View, axis: int, reduction: str = "none") -> View:
    one_of(reduction, ("none", "add", "mul", "max", "min", "mean"), "reduction")
    if updates.layout.size == 0:
        return x
    if reduction == "mean":
        return _scatter_mean(b, x, indices, updates, axis)
    op = Scatter(axis, None if reduction == "none" else reduction)
    return b.index(op, x, _compact(b, indices, x.shape[axis]).broadcast(updates.shape), updates)


def _scatter_mean(b: Builder, x: View, indices: View, updates: View, axis: int) -> View:
    require(x.dtype.kind != "b", "truth values have no mean")
    wide = x.dtype if x.dtype.kind == "f" or x.dtype.itemsize == 8 else INT64
    totals = scatter_along(b, b.cast(x, wide), indices, b.cast(updates, wide), axis, "add")
    counts = scatter_along(b, b.full(x.shape, 1, wide), indices, b.full(updates.shape, 1, wide), axis, "add")

    def mean(total: Expr, count: Expr) -> Expr:
        """Integers round down."""
        quotient = total / count
        return (quotient if wide.kind == "f" else quotient - (quotient * count > total).cast(wide)).cast(x.dtype)

    return b.map(mean, totals, counts)


@operator("OneHot")
def one_hot(b: Context, indices: View, depth: View, values: View, *, axis: int = -1) -> View:
    axis, count = axis_of(axis, indices.rank + 1), integer(depth, "depth")
    require(values.shape == (2,) and count >= 0, "it needs two values, and a depth that is not negative")
    wrap = count if b.opset >= 11 else 0

    def choose(index: Expr, position: Expr, off: Expr, on: Expr) -> Expr:
        index = index.cast(INT64)
        return where(where(index < 0, index + wrap, index).equals(position.cast(INT64)), on, off)

    front, back = indices.shape[:axis], indices.shape[axis:]
    hot = positions(b, (*front, count, *back), axis)
    return b.map(
        choose, b.reshape(indices, (*front, 1, *back)), hot, *(values.slice(0, range(i, i + 1)) for i in (0, 1))
    )


@operator("ReverseSequence", raw_types=True)
def reverse_sequence(b: Context, x: View, lengths: View, *, batch_axis: int = 1, time_axis: int = 0) -> View:
    require({batch_axis, time_axis} == {0, 1} and x.rank > 1, "its batch and time axes must be the first two")
    lengths = b.reshape(lengths, (x.shape[batch_axis], *[1] * (x.rank - 1 - batch_axis)))
    steps = b.cast(positions(b, x.shape, time_axis), INT64)
    return gather_along(b, x, b.map(lambda t, n: where(t < n, n - 1 - t, t), steps, lengths), time_axis)


def _compact(b: Builder, indices: View, size: int) -> View:
    """Constant indices checked now, and in the smallest type."""
    if indices.data is None:
        return indices
    return b.constant(checked_indices(indices.data, size).astype(np.min_scalar_type(size)))


def _strided(x: View, axis: int, table: Array) -> View | None:
    """The elements that `table` picks as a view, if it steps evenly along each of its axes."""
    first = int(table.flat[0])
    steps = [int(table.take(min(1, size - 1), i).flat[0]) - first for i, size in enumerate(table.shape)]
    if not np.array_equal(table, first + np.tensordot(steps, np.indices(table.shape), 1)):
        return None
    strides, stride = x.layout.strides, x.layout.strides[axis]
    layout = Layout(
        (*x.shape[:axis], *table.shape, *x.shape[axis + 1 :]),
        (*strides[:axis], *(step * stride for step in steps), *strides[axis + 1 :]),
        x.layout.offset + first * stride,
    )
    return View(x.tensor, layout)


def _runs(x: View, axis: int, table: Array) -> Iterator[View]:
    """The elements that `table` picks, as the fewest slices."""
    while table.size:
        steps = np.diff(table)
        changes = np.flatnonzero(steps != steps[:1])
        run, table = np.split(table, [changes[0] + 1 if changes.size else table.size])
        view = _strided(x, axis, run)
        assert view
        yield view


def _reached(x: View, indices: View, axis: int) -> View:
    """The part of `x` that elementwise indices can reach."""
    require(x.rank == indices.rank, f"indices {indices.type} do not fit {x.type}")
    for other, size in enumerate(indices.shape):
        if other != axis:
            require(size <= x.shape[other], f"indices {indices.type} do not fit {x.type}")
            x = x.slice(other, range(size))
    return x


def _row_numbers(b: Builder, indices: View, sizes: Sequence[int]) -> View:
    """Coordinates, which lie along the last axis, as flat positions. One that is out of range stays so."""
    last, total = indices.rank - 1, math.prod(sizes)

    def flat(*coordinates: Expr) -> Expr:
        row, inside = coordinates[0] * 0, coordinates[0].equals(coordinates[0])
        for index, size in zip(coordinates, sizes):
            row = row * size + where(index < 0, index + size, index)
            inside &= (index >= -size) & (index < size)
        return where(inside, row, total)

    columns = [b.reshape(indices.slice(last, range(i, i + 1)), indices.shape[:-1]) for i in range(len(sizes))]
    require(len(columns) > 0, "its indices have no coordinates")
    return columns[0] if len(columns) == 1 else b.map(flat, *columns)


def _overwrite(b: Builder, x: View, corner: Sequence[int], patch: View) -> View:
    """`x` with a box replaced."""
    pieces, at = [], [0] * x.rank
    rest = x
    for axis, start in enumerate(corner):
        stop = start + patch.shape[axis]
        for part in (range(start), range(stop, x.shape[axis])):
            if part:
                pieces.append((rest.slice(axis, part), (*at[:axis], part.start, *at[axis + 1 :])))
        rest, at[axis] = rest.slice(axis, range(start, stop)), start
    views, corners = zip((patch, tuple(at)), *pieces)
    return x if patch.layout.size == 0 else b.assemble(views, x.shape, corners, None)
