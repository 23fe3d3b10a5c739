"""Appends nodes to a graph. It folds constants, and chooses memory orders so that layout changes cost nothing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from nncc_runtime.expr import Expr, Input, literal
from nncc_runtime.layout import Layout
from nncc_runtime.ops import Assemble, Gather, Map, Op, Reduce, Scatter
from nncc_runtime.ops.elementwise import distinct
from nncc_runtime.types import Array, DType, Shape, TensorType

from ..errors import UnsupportedError
from .graph import Node, Tensor, View

MAX_TENSOR_BYTES = 2**30
"""Kernels index with 32-bit integers."""
MAX_FOLDED_MACS = 2**32
"""Of one operation on constants, which the compiler carries out itself."""

Formula = Callable[..., Expr]


def check_tensor_size(tensor: TensorType) -> TensorType:
    if math.prod(max(size, 1) for size in tensor.shape) * tensor.dtype.itemsize > MAX_TENSOR_BYTES:
        raise UnsupportedError(
            f"a tensor of {tensor} is too large: the limit is {MAX_TENSOR_BYTES:,} bytes. Use smaller shapes"
        )
    return tensor


def check_runtime_type(dtype: DType) -> None:
    if dtype.kind not in "biuf" or dtype.type.__module__ != "numpy":
        raise UnsupportedError(
            f"tensors of {'strings' if dtype.kind == 'O' else dtype} are not supported here. "
            "Export the model with float16, float32, float64, bool or integers of 8 to 64 bits"
        )


class Builder:
    """Takes and gives views in their logical axis order. Raises ValueError for operands that do not fit together."""

    def __init__(self, nodes: list[Node], origins: tuple[str, ...] = ()) -> None:
        self.nodes = nodes
        self.origins = origins

    def into(self, nodes: list[Node]) -> Self:
        """The same builder, appending to another list: a loop's body, say."""
        return type(self)(nodes, self.origins)

    @staticmethod
    def constant(value: Array, scale: Array | None = None) -> View:
        steps = None if scale is None else np.broadcast_to(scale, value.shape).reshape(-1)
        return Tensor(TensorType(value.dtype, value.shape), value.reshape(-1), steps).view

    def full(self, shape: Sequence[int], value: float, dtype: DType) -> View:
        return self.constant(np.array(value, dtype)).broadcast(shape)

    def add_many(self, op: Op, *inputs: View) -> tuple[View, ...]:
        types = op.result_types(*(x.type for x in inputs))
        for result in types:
            check_tensor_size(result)
        if all(result.size == 0 for result in types):
            return tuple(self.constant(np.empty(result.shape, result.dtype)) for result in types)
        known = [data for x in inputs if (data := x.data) is not None]
        if len(known) == len(inputs):
            if (macs := op.macs(*(x.type for x in inputs))) > MAX_FOLDED_MACS:
                raise UnsupportedError(
                    f"its constant result is too large to work out: it takes {macs:,} multiplications, and the limit "
                    f"is {MAX_FOLDED_MACS:,}. Export the result as an initializer"
                )
            return tuple(map(self.constant, op.evaluate(*known)))
        for operand in (*(x.type for x in inputs), *types):
            check_runtime_type(operand.dtype)
        self.nodes.append(Node(op, inputs, tuple(map(Tensor, types)), self.origins))
        return tuple(tensor.view for tensor in self.nodes[-1].outputs)

    def add(self, op: Op, *inputs: View) -> View:
        (result,) = self.add_many(op, *inputs)
        return result

    def copy(self, x: View) -> View:
        """A new tensor with the elements of `x` in row-major order, written at run time even if `x` is constant."""
        flat = self.reshape(x, _without_ones(check_tensor_size(x.type).shape))
        self.nodes.append(Node(Map(Input(x.dtype, 0)), (flat,), (Tensor(flat.type),), self.origins))
        return self.reshape(self.nodes[-1].output.view, x.shape)

    def whole(self, x: View) -> View:
        """`x` as all of a tensor in RAM, which is what a model's output has to be."""
        return x if x.is_whole and x.tensor.data is None else self.copy(x)

    def reshape(self, x: View, shape: Sequence[int]) -> View:
        if min(shape, default=0) < 0:
            raise ValueError(f"shape {list(x.shape)} cannot be reshaped to {list(shape)}")
        if layout := x.layout.reshape(shape):
            return View(x.tensor, layout)
        dense = self.copy(x) if x.data is None else self.constant(x.data, x.scale)
        return View(dense.tensor, Layout.dense(shape))

    def map(self, formula: Formula, *inputs: View) -> View:
        """`formula`, which takes an expression for each input, on every element. The inputs broadcast."""
        shape = _common_shape(inputs)
        expr, operands = _trace(formula, inputs, shape)
        # Along an axis that every operand only repeats, one element is computed, and repeated in turn.
        for axis, size in enumerate(shape):
            if size > 1 and not any(x.layout.strides[axis] for x in operands):
                operands = [x.slice(axis, range(1)) for x in operands]
        order = _memory_order(operands)
        stored = _pick(operands[0].shape, order)
        result = self.add(Map(expr), *(self.reshape(x.transpose(order), _without_ones(stored)) for x in operands))
        return self.reshape(result, stored).transpose(_inverse(order)).broadcast(shape)

    def cast(self, x: View, dtype: DType) -> View:
        return x if x.dtype == dtype else self.map(lambda x: x.cast(dtype), x)

    def reduce(
        self, fold: str, formula: Formula, inputs: Sequence[View], axes: Sequence[int], finish: Formula | None = None
    ) -> View:
        """Folds `formula` of the broadcast inputs over `axes`, which stay with a size of 1, then applies `finish`."""
        shape = _common_shape(inputs)
        expr, operands = _trace(formula, inputs, shape)
        order = sorted(_memory_order(operands), key=lambda axis: axis in axes)
        kept = _without_ones([shape[axis] for axis in order if axis not in axes])
        folded = _without_ones([shape[axis] for axis in order if axis in axes])
        total = Input(expr.dtype, 0)
        op = Reduce(fold, expr, len(folded), finish(total) if finish else total)
        result = self.add(op, *(self.reshape(x.transpose(order), kept + folded) for x in operands))
        return self.reshape(result, [1 if axis in axes else shape[axis] for axis in order]).transpose(_inverse(order))

    def along(self, op: Op, x: View, axis: int) -> View:
        """An operation on each row of a matrix, applied along one axis of `x`."""
        order = sorted(_memory_order([x]), key=lambda i: i == axis)
        *rows, size = _pick(x.shape, order)
        result = self.add(op, self.reshape(x.transpose(order), (math.prod(rows), size)))
        return self.reshape(result, (*rows, result.shape[1])).transpose(_inverse(order))

    def index(self, op: Gather | Scatter, x: View, *others: View) -> View:
        """A gather or a scatter whose result is stored in the order that `x` is."""
        order = _memory_order([x])
        result = self.add(replace(op, axis=order.index(op.axis)), *(v.transpose(order) for v in (x, *others)))
        return result.transpose(_inverse(order))

    def concat(self, pieces: Sequence[View], axis: int) -> View:
        if len({(x.rank, x.shape[:axis], x.shape[axis + 1 :]) for x in pieces}) > 1:
            raise ValueError(f"shapes {[list(x.shape) for x in pieces]} differ off axis {axis}")
        pieces = [x for x in pieces if x.shape[axis]] or pieces[:1]
        *starts, total = np.cumsum([0, *(x.shape[axis] for x in pieces)]).tolist()
        shape = tuple(total if i == axis else size for i, size in enumerate(pieces[0].shape))
        corners = [tuple(start * (i == axis) for i in range(len(shape))) for start in starts]
        return self.assemble(pieces, shape, corners, None)

    def pad(self, x: View, before: Sequence[int], after: Sequence[int], fill: float) -> View:
        return self.assemble([x], tuple(map(sum, zip(before, x.shape, after))), [tuple(before)], fill)

    def assemble(self, pieces: Sequence[View], shape: Shape, corners: Sequence[Shape], fill: float | None) -> View:
        """A tensor with each piece at its corner, and `fill` elsewhere."""
        if pieces[0].shape == shape:
            return pieces[0]
        order = _memory_order(pieces)
        stored = [axis for axis in order if shape[axis] != 1] or order[:1]
        op = Assemble(_pick(shape, stored), tuple(_pick(corner, stored) for corner in corners), fill)
        result = self.add(op, *(self.reshape(x.transpose(order), _pick(x.shape, stored)) for x in pieces))
        return self.reshape(result, _pick(shape, order)).transpose(_inverse(order))


def _trace(formula: Formula, inputs: Sequence[View], shape: Shape) -> tuple[Expr, list[View]]:
    """The formula's expression, with uniform constants written into it, and the views that it still reads."""
    operands: list[View] = []
    leaves: list[Expr] = []
    for x in inputs:
        if x.data is not None and _is_uniform(x.data):
            leaves.append(literal(x.data.flat[0], x.dtype))
        else:
            operands.append(x.broadcast(shape))
            leaves.append(Input(x.dtype, len(operands) - 1))
    return formula(*leaves), operands or [inputs[0].broadcast(shape)]


def _is_uniform(values: Array) -> bool:
    if values.size == 0 or values.dtype.hasobject or values.itemsize > 8:
        return False
    bits = distinct(values).view(f"u{values.itemsize}")
    return bool(bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all())


def _memory_order(views: Sequence[View]) -> list[int]:
    """Axes from outermost to innermost, as the fullest run-time view stores them. Other axes keep their places."""

    def stepped(x: View) -> list[int]:
        return [axis for axis, stride in enumerate(x.layout.strides) if stride]

    lead = max(views, key=lambda x: (x.data is None, math.prod(_pick(x.shape, stepped(x)))))
    order = list(range(lead.rank))
    if lead.data is None:
        for place, axis in zip(stepped(lead), sorted(stepped(lead), key=lambda i: -abs(lead.layout.strides[i]))):
            order[place] = axis
    return order


def _without_ones(shape: Sequence[int]) -> Shape:
    return tuple(size for size in shape if size != 1) or (1,)


def _pick(values: Sequence[int], axes: Sequence[int]) -> Shape:
    return tuple(values[axis] for axis in axes)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _common_shape(views: Sequence[View]) -> Shape:
    try:
        return np.broadcast_shapes(*(x.shape for x in views))
    except ValueError as error:
        raise ValueError(f"shapes {' and '.join(str(list(x.shape)) for x in views)} do not broadcast") from error
