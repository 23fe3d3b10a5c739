"""Fuses maps into the maps and reductions that read them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nncc_runtime.expr import Apply, Expr, Input
from nncc_runtime.ops import Map, Reduce

from ..ir import Node, View
from .quantization import Quantization
from .rewriting import Rewriter

MOST_TERMS = 128
"""A larger expression gains little from fusing, and repeated operands would make it grow exponentially."""


def tidy(expr: Expr, inputs: Sequence[View]) -> tuple[Expr, list[View]]:
    """The same expression over only the views that it reads, each of them once."""
    views = list(dict.fromkeys(inputs[index] for index in expr.inputs_read)) or [inputs[0]]
    return expr.substitute([Input(x.dtype, views.index(x) if x in views else 0) for x in inputs]), views


def add_map(r: Rewriter, expr: Expr, inputs: Sequence[View]) -> View:
    """A map in the order of its inputs' axes, or no node at all if it would only copy a whole tensor."""
    expr, views = tidy(expr, inputs)
    return views[0] if isinstance(expr, Input) and views[0].is_whole else r.add(Map(expr), *views)


def inline(r: Rewriter, node: Node) -> View | None:
    # A bare dequantisation goes into what reads it instead, which may be a layer that takes the integers.
    if isinstance(node.op, Map) and Quantization.of(node.op.expr, "dequantize") and _is_widening(node.op.expr):
        return None
    return _inline(r, node, lambda producer: True)


def inline_within_quantization(r: Rewriter, node: Node) -> View | None:
    """Keeps 8-bit tensors, which integer layers are found between, unless a table would take in both sides."""

    def narrow(x: Node) -> bool:
        return all(view.dtype.itemsize == 1 for view in (*x.inputs, x.output.view))

    def allowed(producer: Node) -> bool:
        return producer.output.type.dtype.itemsize > 1 or (
            len(producer.inputs) == 1 and narrow(producer) and narrow(node)
        )

    return _inline(r, node, allowed)


def _inline(r: Rewriter, node: Node, allowed: Callable[[Node], bool]) -> View | None:
    op = node.op
    if not isinstance(op, Map | Reduce):
        return None
    inputs = list(node.inputs)
    leaves: list[Expr] = [Input(view.dtype, index) for index, view in enumerate(inputs)]
    for index, view in enumerate(node.inputs):
        if not (found := r.made_by(view, Map)) or not allowed(found[1]):
            continue
        source, producer = found
        computed_once = r.readers[view.tensor] == node.inputs.count(view) and view.layout.size <= view.tensor.type.size
        views = view.through_all(producer.inputs)
        if not views and len(producer.inputs) == 1 and _is_widening(source.expr):
            views = [r.through_or_copy(view, producer.inputs[0])]
        if views and (computed_once or _is_widening(source.expr)):
            inlined = source.expr.substitute([Input(x.dtype, len(inputs) + i) for i, x in enumerate(views)])
            if count_terms(op.expr.substitute([*leaves[:index], inlined, *leaves[index + 1 :]])) <= MOST_TERMS:
                leaves[index] = inlined
                inputs += views
                r.absorb(producer)
    if len(inputs) == len(node.inputs):
        return None
    if isinstance(op, Map):
        return add_map(r, op.expr.substitute(leaves), inputs)
    expr, views = tidy(op.expr.substitute(leaves), inputs)
    return r.add(replace(op, expr=expr), *views)


def _is_widening(expr: Expr) -> bool:
    """Such a step is better repeated than stored."""
    match expr:
        case Apply(dtype, "dequantize" | "cast" as function, (Input(narrow), *_)):
            return function == "dequantize" or narrow.itemsize < dtype.itemsize
    return False


def count_terms(expr: Expr) -> int:
    """With each use of a shared subexpression counted, as comparing or saving an expression visits them."""
    counts: dict[int, int] = {}
    for part in expr.walk():
        counts[id(part)] = 1 + sum(counts[id(operand)] for operand in part.operands)
    return counts[id(expr)]
