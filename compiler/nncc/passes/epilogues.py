"""Folds the first steps of a map into the layer before it: bias, BatchNorm and activations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal
from nncc_runtime.ops import Assemble, Conv, Map, Op, Pool
from nncc_runtime.types import FLOAT32, Array

from ..ir import Node, View
from .maps import add_map
from .rewriting import OpT, Rewriter


@dataclass(frozen=True)
class FirstStep(Generic[OpT]):
    """The one thing that a map does to the result of a layer which nothing else reads."""

    op: OpT
    layer: Node
    step: Apply
    read: Input
    reader: Node

    def fold(self, r: Rewriter, op: Op, *operands: View, step: Callable[[Expr], Expr] = lambda result: result) -> View:
        """Puts `op` in the layer's place, and gives what is left of the map. `step` is what is left of the step."""
        assert isinstance(self.reader.op, Map)
        r.absorb(self.layer)
        inputs, index = list(self.reader.inputs), self.read.index
        inputs[index] = replace(inputs[index], tensor=r.add(op, *operands).tensor)
        r.origins = self.reader.origins
        return add_map(r, _replaced(self.reader.op.expr, self.step, step(Input(inputs[index].dtype, index))), inputs)


def first_steps(r: Rewriter, node: Node, kind: type[OpT]) -> Iterator[FirstStep[OpT]]:
    if isinstance(node.op, Map):
        for index, view in enumerate(node.inputs):
            if found := r.made_only_for(view, kind):
                read = Input(view.dtype, index)
                step, *others = {part for part in node.op.expr.walk() if read in part.operands} or {read}
                if isinstance(step, Apply) and not others:
                    yield FirstStep(*found, step, read, node)


def fold_into_conv(r: Rewriter, node: Node) -> View | None:
    for first in first_steps(r, node, Conv):
        if not first.op.is_integer and (conv := _with_step(first)):
            return first.fold(r, conv, *first.layer.inputs)
    return None


def fold_into_pool(r: Rewriter, node: Node) -> View | None:
    """An average takes in its quantisation, or any other step that needs nothing more."""
    for first in first_steps(r, node, Pool):
        needs_no_more = all(x == first.read or isinstance(x, Literal) for x in first.step.operands)
        # The integer layer that follows is found by its dequantisation.
        if first.op.fold == "add" and needs_no_more and first.step.function != "dequantize":
            pool = replace(first.op, finish=_replaced(first.step, first.read, first.op.finish))
            return first.fold(r, pool, *first.layer.inputs)
    return None


def clamp_pieces(r: Rewriter, node: Node) -> View | None:
    """Moves an activation in front of a concatenation of convolutions, such as the phases of a transposed one."""
    for first in first_steps(r, node, Assemble):
        pieces = first.layer.inputs
        match first.step:
            case Apply(dtype, "max" | "min", (Input(), Literal() as bound)) if dtype == FLOAT32:
                if first.op.fill is None and all(r.made_only_for(piece, Conv) for piece in pieces):
                    clamp = Map(first.step.with_operands([Input(FLOAT32, 0), bound]))
                    return first.fold(r, first.op, *(r.add(clamp, piece) for piece in pieces))
    return None


def _with_step(first: FirstStep[Conv]) -> Conv | None:
    conv, function, operands = first.op, first.step.function, first.step.operands
    if len(operands) != 2 or (operands[0] != first.read and function not in ("add", "mul", "max", "min")):
        return None
    other = operands[operands[0] == first.read]
    if function in ("max", "min") and isinstance(other, Literal) and not np.isnan(other.value):
        bound = max if function == "max" else min
        return replace(conv, low=bound(conv.low, other.value), high=bound(conv.high, other.value))

    if function not in ("add", "sub", "mul", "div") or (conv.low, conv.high) != (-np.inf, np.inf):
        return None
    values = _per_channel(other, first)
    if values is None or (function == "div" and not values.all()):
        return None
    filters = conv.filters
    if function in ("add", "sub"):
        return replace(conv, filters=replace(filters, bias=filters.bias + (values if function == "add" else -values)))
    try:
        with np.errstate(all="ignore", over="raise"):
            factor = values if function == "mul" else 1 / values
            scale = None if filters.scale is None else filters.scale * np.where(factor == 0, 1, np.abs(factor))
            weights, bias = filters.weights * factor[:, None, None, None], filters.bias * factor
    except FloatingPointError:
        return None
    return replace(conv, filters=replace(filters, weights=weights, bias=bias, scale=scale))


def _per_channel(operand: Expr, first: FirstStep[Conv]) -> Array | None:
    """The operand's value for each of the layer's channels, if it is a finite constant that depends on nothing else."""
    values = np.ones(first.op.outputs, FLOAT32)
    if isinstance(operand, Literal):
        values[:] = operand.value
    elif isinstance(operand, Input) and (data := first.reader.inputs[operand.index].data) is not None:
        view = first.reader.inputs[first.read.index]
        channels = view.layout.on(np.resize(np.arange(len(values), dtype=np.int32), view.tensor.type.size))
        values[channels] = data
        if not np.array_equal(values[channels], data):
            return None
    else:
        return None
    return values if np.isfinite(values).all() else None


def _replaced(expr: Expr, old: Expr, new: Expr) -> Expr:
    return new if expr == old else expr.with_operands([_replaced(operand, old, new) for operand in expr.operands])
