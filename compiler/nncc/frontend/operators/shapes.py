"""Operators that rearrange elements. Most give a view, and add no node."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nncc_runtime.expr import where
from nncc_runtime.ops.base import require
from nncc_runtime.types import BOOL, INT64, TensorType, ceil_div

from ...errors import UnsupportedError
from ...ir import Builder, View
from ...ir.builder import check_tensor_size
from ..arguments import Integers, axes_of, axis_of, integers, known, one_of
from ..context import Context
from ..registry import operator
from .indexing import positions, take


@operator("Identity", "OptionalGetElement", raw_types=True)
def identity(b: Context, x: View) -> View:
    return x


@operator("Dropout", raw_types=True)
def dropout(b: Context, x: View, ratio: View | float = 0.5, training: View | int = 0, *, seed: int = 0) -> list[View]:
    """For inference only."""
    if known(training, "training mode").any() and (ratio is None or known(ratio, "ratio").any()):
        raise UnsupportedError("it is in training mode, where its result is random. Export the model for inference")
    return [x, b.full(x.shape, 1, BOOL if b.opset >= 10 else x.dtype)]


@operator("Reshape", raw_types=True)
def reshape(b: Context, x: View, shape: View, *, allowzero: int = 0) -> View:
    sizes = [x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(integers(shape, "shape"))]
    if sizes.count(-1) == 1 and math.prod(sizes) < 0 and x.layout.size % math.prod(sizes) == 0:
        sizes[sizes.index(-1)] = x.layout.size // -math.prod(sizes)
    return b.reshape(x, sizes)


@operator("Flatten", raw_types=True)
def flatten(b: Builder, x: View, *, axis: int = 1) -> View:
    axis = axis if axis == x.rank else axis_of(axis, x.rank)
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", raw_types=True)
def squeeze(b: Builder, x: View, axes: Integers | None = None) -> View:
    dropped = [i for i, size in enumerate(x.shape) if size == 1] if axes is None else axes_of(axes, x.rank)
    require(all(x.shape[axis] == 1 for axis in dropped), f"axes {dropped} of {x.type} do not all have a size of 1")
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze", raw_types=True)
def unsqueeze(b: Builder, x: View, axes: Integers) -> View:
    shape = list(x.shape)
    added = axes_of(axes, x.rank + len(integers(axes, "axes")))
    require(len(set(added)) == len(added), "it names an axis twice")
    for axis in sorted(added):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


@operator("Transpose", raw_types=True)
def transpose(b: Context, x: View, *, perm: Sequence[int] | None = None) -> View:
    order = range(x.rank)[::-1] if perm is None else perm
    require(sorted(order) == list(range(x.rank)), f"{perm} is not an order of {x.rank} axes")
    return x.transpose(order)


@operator("Expand", raw_types=True)
def expand(b: Context, x: View, shape: View) -> View:
    sizes = check_tensor_size(TensorType(x.dtype, tuple(integers(shape, "shape")))).shape
    return x.broadcast(np.broadcast_shapes(x.shape, sizes))


@operator("Tile", raw_types=True)
def tile(b: Context, x: View, repeats: View) -> View:
    counts = integers(repeats, "repeats")
    require(len(counts) == x.rank, f"it needs {x.rank} repeats, not {len(counts)}")
    result = check_tensor_size(TensorType(x.dtype, tuple(count * size for count, size in zip(counts, x.shape))))
    tiles = unsqueeze(b, x, range(0, 2 * x.rank, 2)).broadcast([*itertools.chain(*zip(counts, x.shape))])
    return b.reshape(tiles, result.shape)


@operator("Concat", raw_types=True)
def concat(b: Context, *pieces: View, axis: int) -> View:
    return b.concat(pieces, axis_of(axis, pieces[0].rank))


@operator("Split", raw_types=True)
def split_(
    b: Context, x: View, split: Integers | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> list[View]:
    axis, count = axis_of(axis, x.rank), b.output_count
    require(num_outputs in (None, count), f"it has {count} outputs, not {num_outputs}")
    length = x.shape[axis]
    if split is None:
        edges = [min(i * ceil_div(length, count), length) for i in range(count + 1)]
    else:
        edges = [0, *itertools.accumulate(sizes := integers(split, "sizes"))]
        fits = len(sizes) == count and min(sizes) >= 0 and edges[-1] == length
        require(fits, f"sizes {sizes} do not split {length} elements in {count}")
    return [x.slice(axis, range(*bounds)) for bounds in itertools.pairwise(edges)]


@operator("Slice", raw_types=True)
def slice_(
    b: Context, x: View, starts: Integers, ends: Integers, axes: Integers | None = None, steps: View | None = None
) -> View:
    """The bounds must be constant."""
    firsts, lasts = integers(starts, "start"), integers(ends, "end")
    strides = integers(steps, "step") if steps else [1] * len(firsts)
    chosen = axes_of(range(len(firsts)) if axes is None else axes, x.rank)
    require(len(set(chosen)) == len(firsts) == len(lasts) == len(strides), "it needs one range for each of its axes")
    for axis, first, last, stride in zip(chosen, firsts, lasts, strides, strict=True):
        # Unlike Python, ONNX starts a backward slice at the first element if its start lies before that.
        x = x.slice(axis, range(x.shape[axis])[max(first, -x.shape[axis]) : last : stride])
    return x


@operator("Pad")
def pad(
    b: Context,
    x: View,
    pads: Integers,
    value: View | float | None = None,
    axes: View | None = None,
    *,
    mode: str = "constant",
) -> View:
    one_of(mode, ("constant", "edge", "reflect", "wrap"), "mode")
    amounts, chosen = integers(pads, "padding"), axes_of(axes or range(x.rank), x.rank)
    require(len(amounts) == 2 * len(chosen), f"it needs {2 * len(chosen)} amounts of padding, not {len(amounts)}")
    before, after = [0] * x.rank, [0] * x.rank
    for axis, front, back in zip(chosen, amounts, amounts[len(chosen) :]):
        kept = range(x.shape[axis])[max(-front, 0) : max(x.shape[axis] + min(back, 0), 0)]
        size = front + x.shape[axis] + back
        require(size >= 0, "it crops more than there is")
        before[axis] = min(max(front, 0), size)
        after[axis] = size - before[axis] - len(kept)
        x = x.slice(axis, kept)
    check_tensor_size(TensorType(x.dtype, tuple(map(sum, zip(before, x.shape, after)))))

    if mode != "constant":
        for axis in chosen:
            sources = np.pad(np.arange(x.shape[axis]), (before[axis], after[axis]), mode)  # type: ignore[call-overload]
            x = take(b, x, b.constant(sources), axis=axis)
        return x
    if not isinstance(value, View) or value.layout.size == 0:
        return b.pad(x, before, after, value if isinstance(value, float) else 0)
    if value.data is not None:
        return b.pad(x, before, after, value.data.item())
    for axis in chosen:
        front_fill, back_fill = (
            b.reshape(value, ()).broadcast((*x.shape[:axis], size, *x.shape[axis + 1 :]))
            for size in (before[axis], after[axis])
        )
        x = b.concat([front_fill, x, back_fill], axis)
    return x


@operator("DepthToSpace", raw_types=True)
def depth_to_space(b: Context, x: View, *, blocksize: int, mode: str = "DCR") -> View:
    one_of(mode, ("DCR", "CRD"), "mode")
    images, depth, height, width = x.shape
    channels, block = depth // blocksize**2, (blocksize, blocksize)
    parts = b.reshape(x, (images, *((*block, channels) if mode == "DCR" else (channels, *block)), height, width))
    # A copy is needed either way, so it puts the channels last, where a convolution wants them.
    pixels = parts.transpose([0, 4, 1, 5, 2, 3] if mode == "DCR" else [0, 4, 2, 5, 3, 1])
    return b.reshape(pixels, (images, height * blocksize, width * blocksize, channels)).transpose([0, 3, 1, 2])


@operator("SpaceToDepth", raw_types=True)
def space_to_depth(b: Context, x: View, *, blocksize: int, mode: str = "DCR") -> View:
    one_of(mode, ("DCR", "CRD"), "mode")
    images, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    parts = b.reshape(x, (images, channels, rows, blocksize, columns, blocksize))
    pixels = parts.transpose([0, 2, 4, 3, 5, 1] if mode == "DCR" else [0, 2, 4, 1, 3, 5])
    return b.reshape(pixels, (images, rows, columns, channels * blocksize**2)).transpose([0, 3, 1, 2])


@operator("Trilu")
def trilu(b: Context, x: View, k: View | None = None, *, upper: int = 1) -> View:
    rows, columns = (positions(b, x.shape, axis_of(axis, x.rank)) for axis in (-2, -1))
    diagonal = b.reshape(k, ()) if k else b.full((), 0, INT64)
    return b.map(
        lambda x, i, j, k: where((j - i).cast(INT64) >= k if upper else (j - i).cast(INT64) <= k, x, 0),
        *(x, rows, columns, diagonal),
    )
