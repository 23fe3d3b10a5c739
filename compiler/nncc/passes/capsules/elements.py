"""Follows single elements back through a graph, so that a match holds whatever the axes' order or the operators."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal
from nncc_runtime.layout import Layout
from nncc_runtime.ops import Assemble, Conv, Gather, Map, Reduce
from nncc_runtime.types import INT32, Array, Shape

from ...ir import Builder, Node, Tensor, View
from ..rewriting import Rewriter


@dataclass(frozen=True, eq=False)
class Elements:
    """An array of a tensor's elements, by their positions in it. No node that only moves data made that tensor."""

    r: Rewriter
    tensor: Tensor
    positions: Array

    @staticmethod
    def of(r: Rewriter, view: View, at: Array | None = None) -> "Elements":
        """Those of `view`, or those that `at` numbers in row-major order."""
        tensor, positions = view.tensor, _positions(view)
        positions = positions if at is None else positions.reshape(-1)[at]
        while (node := r.producer(tensor.view)) and (moved := _moved(r, node)):
            tensor, positions = moved.tensor, moved.positions.reshape(-1)[positions]
        return Elements(r, tensor, positions)

    @property
    def node(self) -> Node | None:
        return self.r.producer(self.tensor.view)

    @property
    def constant(self) -> float | None:
        """Their value, if it is known and the same for all."""
        values = None if self.tensor.data is None else self.tensor.data[self.positions]
        return float(values.flat[0]) if values is not None and (values == values.flat[0]).all() else None

    def gathered(self) -> View:
        """As a view, which takes a new node only if no strides describe them."""
        if layout := layout_of(self.positions):
            return View(self.tensor, layout)
        flat = self.r.reshape(self.tensor.view, (self.tensor.type.size,))
        indices = self.r.constant(self.positions.reshape(-1).astype(INT32))
        return self.r.reshape(self.r.add(Gather(0), flat, indices), self.positions.shape)

    def arranged(self, arrange: Callable[[Array], Array]) -> "Elements":
        return Elements(self.r, self.tensor, arrange(self.positions))

    def repeats_along(self, axis: int) -> bool:
        return not np.diff(self.positions, axis=axis).any()

    def same(self, other: "Elements") -> bool:
        """After broadcasting."""
        sizes = zip(self.positions.shape[::-1], other.positions.shape[::-1])
        comparable = self.tensor is other.tensor and all(a == b or 1 in (a, b) for a, b in sizes)
        return comparable and bool((self.positions == other.positions).all())

    def operands(self, function: str) -> "list[Elements] | None":
        """If a map made them by applying only that function."""
        node = self.node
        return self._arguments(node.op.expr, function, node) if node and isinstance(node.op, Map) else None

    def summands(self) -> "list[Elements] | None":
        """If they are sums, one or two factors of the terms, which run along a new last axis."""
        node = self.node
        if node and isinstance(node.op, Reduce) and isinstance(node.op.finish, Input):
            return self.reduced()
        if not node or not isinstance(conv := node.op, Conv) or not conv.window.is_pointwise or conv.is_integer:
            return None
        if conv.filters.bias.any() or np.isfinite([conv.low, conv.high]).any():
            return None
        pixel, filter = np.divmod(self.positions[..., None], conv.outputs)
        size = conv.inputs // conv.groups
        taps = pixel * conv.inputs + filter // (conv.outputs // conv.groups) * size + np.arange(size)
        weights = Builder.constant(conv.filters.weights).tensor
        return [Elements.of(self.r, node.inputs[0], taps), Elements(self.r, weights, filter * size + np.arange(size))]

    def reduced(self) -> "list[Elements] | None":
        """As `summands`, for a reduction, whatever it does to its sums afterwards."""
        node = self.node
        if not node or not isinstance(op := node.op, Reduce) or op.fold != "add":
            return None
        count = node.inputs[0].layout.size // self.tensor.type.size
        terms = self.arranged(lambda positions: positions[..., None] * count + np.arange(count))
        if isinstance(op.expr, Input):
            return [Elements.of(self.r, node.inputs[op.expr.index], terms.positions)]
        return terms._arguments(op.expr, "mul", node)

    def _arguments(self, expr: Expr, function: str, node: Node) -> "list[Elements] | None":
        if not isinstance(expr, Apply) or expr.function != function:
            return None
        arguments = []
        for argument in expr.arguments:
            if isinstance(argument, Input):
                arguments.append(Elements.of(self.r, node.inputs[argument.index], self.positions))
            elif isinstance(argument, Literal):
                value = Builder.constant(np.array(argument.value, argument.dtype))
                arguments.append(Elements(self.r, value.tensor, np.zeros_like(self.positions)))
            else:
                return None
        return arguments


def layout_of(positions: Array) -> Layout | None:
    """The window that reads them, if there is one."""
    shape: Shape = positions.shape
    first = positions.flat[0]
    strides = tuple(positions.take(min(1, size - 1), axis).flat[0] - first for axis, size in enumerate(shape))
    reached = first + sum(index * stride for index, stride in zip(np.indices(shape, sparse=True), strides))
    return Layout(shape, strides, first) if np.array_equal(positions, reached) else None


def _positions(view: View) -> Array:
    return view.layout.on(np.arange(view.tensor.type.size))


def _moved(r: Rewriter, node: Node) -> Elements | None:
    """The result of a node that does nothing but rearrange one tensor."""
    op, (x, *others) = node.op, node.inputs
    if isinstance(op, Map) and isinstance(op.expr, Input):
        return Elements(r, node.inputs[op.expr.index].tensor, _positions(node.inputs[op.expr.index]))
    if isinstance(op, Gather) and (indices := others[0].data) is not None:
        return Elements(r, x.tensor, op.evaluate(_positions(x), indices)[0])
    if isinstance(op, Assemble) and op.fill is None and all(y.tensor is x.tensor for y in others):
        return Elements(r, x.tensor, op.evaluate(*map(_positions, node.inputs))[0])
    return None
