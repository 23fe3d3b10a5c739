"""Strided windows onto flat memory. Reshape, transpose, slice and broadcast only change the window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .records import Record
from .types import Array, Shape


@dataclass(frozen=True)
class Layout(Record):
    """Element `index` lies at `offset + dot(index, strides)`, counted in elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    def __post_init__(self) -> None:
        # An axis of one element is never stepped along, so equal windows compare equal with a stride of 0 there.
        strides = tuple(int(stride) if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", strides)
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        object.__setattr__(self, "offset", int(self.offset))

    @staticmethod
    def dense(shape: Sequence[int], offset: int = 0) -> "Layout":
        return Layout(tuple(shape), tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))), offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether the elements follow each other in row-major order."""
        return self.size == 0 or self == Layout.dense(self.shape, self.offset)

    @property
    def span(self) -> range:
        """From the lowest position read to just past the highest."""
        if self.size == 0:
            return range(0)
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        return range(self.offset + sum(min(r, 0) for r in reaches), self.offset + sum(max(r, 0) for r in reaches) + 1)

    def transpose(self, order: Sequence[int]) -> "Layout":
        return Layout(tuple(self.shape[i] for i in order), tuple(self.strides[i] for i in order), self.offset)

    def slice(self, axis: int, indices: range) -> "Layout":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(indices), strides[axis] * indices.step
        return Layout(tuple(shape), tuple(strides), self.offset + indices.start * self.strides[axis])

    def broadcast(self, shape: Sequence[int]) -> "Layout":
        if np.broadcast_shapes(self.shape, tuple(shape)) != tuple(shape):
            raise ValueError(f"shape {list(self.shape)} does not broadcast to {list(shape)}")
        return Layout(tuple(shape), (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def reshape(self, shape: Sequence[int]) -> "Layout | None":
        """The same elements in another shape, or None if that needs a copy."""
        if math.prod(shape) != self.size:
            raise ValueError(f"shape {list(self.shape)} cannot be reshaped to {list(shape)}")
        return Layout.dense(shape).through(self)

    def through(self, inner: "Layout") -> "Layout | None":
        """This window onto a dense copy of `inner`, as a window onto what `inner` reads; None if there is none."""
        if self.size == 0:
            return Layout.dense(self.shape)
        (inner,) = coalesce(inner)
        if len(inner.shape) == 1:
            (step,) = inner.strides
            return Layout(self.shape, tuple(s * step for s in self.strides), inner.offset + self.offset * step)

        # Steps add up only while no index of `inner` carries into the next, so track the reach of each.
        origin = np.array(np.unravel_index(self.offset, inner.shape))
        low, high, strides = origin.copy(), origin.copy(), []
        for size, stride in zip(self.shape, self.strides):
            move = np.array(np.unravel_index(self.offset + stride, inner.shape)) - origin
            low += np.minimum(move, 0) * (size - 1)
            high += np.maximum(move, 0) * (size - 1)
            strides.append(int(move @ inner.strides))
        if (low < 0).any() or (high >= inner.shape).any():
            return None
        return Layout(self.shape, tuple(strides), inner.offset + int(origin @ inner.strides))

    def on(self, flat: Array) -> Array:
        """This window onto a one-dimensional array, sharing its memory."""
        if self.size == 0:
            return np.empty(self.shape, flat.dtype)
        if self.span.start < 0 or self.span.stop > flat.size:
            raise IndexError(f"{self} reaches outside {flat.size} elements")
        strides = [stride * flat.strides[0] for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat[self.offset :], self.shape, strides)


def coalesce(*layouts: Layout) -> tuple[Layout, ...]:
    """Windows of one shape, with axes merged wherever all of them allow it. At least one axis is left."""
    shape: list[int] = []
    strides: list[Shape] = []
    for size, steps in zip(layouts[0].shape, zip(*(layout.strides for layout in layouts))):
        if shape and strides[-1] == tuple(step * size for step in steps):
            shape[-1], strides[-1] = shape[-1] * size, steps
        elif size != 1:
            shape.append(size)
            strides.append(steps)
    if not shape:
        return tuple(Layout.dense((1,), layout.offset) for layout in layouts)
    return tuple(Layout(tuple(shape), steps, layout.offset) for layout, steps in zip(layouts, zip(*strides)))
