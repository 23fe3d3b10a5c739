"""Operators that rearrange elements. Most give a view, and add no node."""

import math
from collections.abc import Sequence

from nncc_runtime.types import Array

from ...ir import View
from ..arguments import integers
from ..context import Context
from ..registry import operator


@operator("Constant")
def constant(b: Context, *, value: Array) -> View:
    return b.constant(value)


@operator("Identity")
def identity(b: Context, x: View) -> View:
    return x


@operator("Reshape")
def reshape(b: Context, x: View, shape: View, *, allowzero: int = 0) -> View:
    sizes = [x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(integers(shape, "shape"))]
    return b.reshape(x, [x.layout.size // -math.prod(sizes) if size == -1 else size for size in sizes])


@operator("Flatten")
def flatten(b: Context, x: View, *, axis: int = 1) -> View:
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Transpose")
def transpose(b: Context, x: View, *, perm: Sequence[int] | None = None) -> View:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@operator("Concat")
def concat(b: Context, *pieces: View, axis: int) -> View:
    return b.concat(pieces, axis % pieces[0].rank)


@operator("Pad")
def pad(b: Context, x: View, pads: View, value: View | None = None) -> View:
    amounts = integers(pads, "padding")
    fill = value.data.item() if value and value.data is not None else 0
    return b.pad(x, amounts[: x.rank], amounts[x.rank :], fill)
