"""Appends ONNX nodes, and spells the IR's strided views as reshapes, slices and transposes."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nncc_runtime.expr import Literal
from nncc_runtime.layout import Layout
from nncc_runtime.types import INT64, Array, DType, Shape

from ...ir import Tensor, View

TO_ONNX = (0, 3, 1, 2)
FROM_ONNX = (0, 2, 3, 1)
_PLUMBING = {"QuantizeLinear", "DequantizeLinear", "Reshape", "Transpose", "Slice", "Expand"}
"""Other nodes are named after those of the given model that they stand for."""


@dataclass(frozen=True)
class Value:
    """The ONNX value that holds a tensor's elements."""

    name: str
    shape: Shape
    is_image: bool = False
    """If so it is [image, channel, row, column], while the tensor has its channels last."""

    @property
    def stored(self) -> Layout:
        """Where it has each element of the tensor."""
        return Layout.dense(self.shape).transpose(FROM_ONNX) if self.is_image else Layout.dense(self.shape)

    @property
    def window(self) -> Layout:
        """Where the tensor has each element of this value."""
        return Layout.dense(self.stored.shape).transpose(TO_ONNX) if self.is_image else Layout.dense(self.shape)


@dataclass
class Writer:
    """Of one graph. Its bodies share its names and its initializers."""

    taken: set[str]
    initializers: list[onnx.TensorProto]
    counter: "itertools.count[int]" = field(default_factory=itertools.count)
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    values: dict[Tensor, Value] = field(default_factory=dict)
    dequantized: dict[Tensor, tuple[Tensor, Literal, Literal]] = field(default_factory=dict)
    """The integers, scale and zero point of a tensor that each reader dequantises for itself, after any reshaping."""
    origin: str = ""

    def body(self) -> "Writer":
        return Writer(self.taken, self.initializers, self.counter)

    def name(self, stem: str) -> str:
        name = stem
        while not name or name in self.taken:
            name = f"{stem}_{next(self.counter)}"
        self.taken.add(name)
        return name

    def add_many(self, op: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        stem = self.origin if self.origin and op not in _PLUMBING else op
        outputs = [self.name(op.lower()) for _ in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, self.name(stem), **attributes))
        return outputs

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.add_many(op, inputs, 1, **attributes)[0]

    def add_output(self, x: str, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [x], [name], self.name("output")))

    def constant(self, value: Array) -> str:
        self.initializers.append(numpy_helper.from_array(np.asarray(value), self.name("constant")))
        return self.initializers[-1].name

    def integers(self, values: Sequence[int]) -> str:
        return self.constant(np.array(values, INT64))

    def cast(self, x: str, dtype: DType) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def reshape(self, x: str, old: Sequence[int], new: Sequence[int]) -> str:
        return x if tuple(old) == tuple(new) else self.add("Reshape", x, self.integers(new), allowzero=1)

    def value_of(self, tensor: Tensor) -> Value | None:
        return self.values.get(self.dequantized[tensor][0] if tensor in self.dequantized else tensor)

    def read(self, view: View) -> str:
        if (data := view.data) is not None:
            return self.constant(data)
        if view.tensor in self.dequantized:
            steps, *terms = self.dequantized[view.tensor]
            parameters = [self.constant(np.array(term.value, term.dtype)) for term in terms]
            return self.add("DequantizeLinear", self.read(View(steps, view.layout)), *parameters)
        value = self.values[view.tensor]
        if layout := view.layout.through(value.stored):
            return self._window(value.name, value.shape, layout)
        return self._window(self.add("Transpose", value.name, perm=FROM_ONNX), value.stored.shape, view.layout)

    def read_image(self, view: View, images: int) -> str:
        """A map of [row, column, channel], as ONNX's windows take it."""
        rows, columns, channels = view.shape
        layout = view.layout.reshape((images, rows // images, columns, channels))
        assert layout, "splitting an axis needs no copy"
        return self.read(View(view.tensor, layout.transpose(TO_ONNX)))

    def _window(self, x: str, shape: Shape, layout: Layout) -> str:
        if all(stride or size == 1 for size, stride in zip(layout.shape, layout.strides)):
            return self._picked(x, shape, layout)
        return self.add("Expand", self._picked(x, shape, unrepeated(layout)), self.integers(layout.shape))

    def _picked(self, x: str, shape: Shape, layout: Layout) -> str:
        """Cuts the value into nested axes of which the window takes a slice each. Failing that, it gathers."""
        size = math.prod(shape)
        if layout.is_dense and layout.size == size:
            return self.reshape(x, shape, layout.shape)
        axes = sorted((i for i, stride in enumerate(layout.strides) if stride), key=lambda i: -abs(layout.strides[i]))
        spans = [size, *(abs(layout.strides[i]) for i in axes), 1]
        if not any(outer % inner for outer, inner in itertools.pairwise(spans)):
            nested = [outer // inner for outer, inner in itertools.pairwise(spans)]
            counts = [layout.shape[i] for i in axes] + [1]
            steps = [1 if layout.strides[i] > 0 else -1 for i in axes] + [1]
            starts = [int(start) for start in np.unravel_index(layout.offset, nested)]
            stops = [start + step * count for start, step, count in zip(starts, steps, counts)]
            if all(-1 <= stop <= room for stop, room in zip(stops, nested)):
                if counts != nested or min(steps) < 0:
                    ends = [stop if stop >= 0 else -size - 1 for stop in stops]
                    bounds = map(self.integers, (starts, ends, range(len(nested)), steps))
                    x, shape = self.add("Slice", self.reshape(x, shape, nested), *bounds), tuple(counts)
                return self._ordered(x, shape, layout, axes)
        positions = layout.on(np.arange(size, dtype=INT64))
        return self.add("Gather", self.reshape(x, shape, (size,)), self.constant(positions))

    def _ordered(self, x: str, shape: Shape, layout: Layout, axes: list[int]) -> str:
        """`x` has the window's elements, with `axes` from outermost to innermost."""
        if axes == sorted(axes):
            return self.reshape(x, shape, layout.shape)
        stepped = iter(axes)
        order = [next(stepped) if axis in axes else axis for axis in range(len(layout.shape))]
        stored = self.reshape(x, shape, [layout.shape[axis] for axis in order])
        return self.add("Transpose", stored, perm=np.argsort(order).tolist())


def unrepeated(layout: Layout) -> Layout:
    """With one element along each axis that is broadcast."""
    shape = tuple(size if stride else 1 for size, stride in zip(layout.shape, layout.strides))
    return Layout(shape, layout.strides, layout.offset)
