"""Keeps a uint8 model's tensors as int8 between its layers, so that no step is spent on moving them by 128."""

from dataclasses import replace

from nncc_runtime.expr import Apply, Expr, Input, Literal, Lookup, literal
from nncc_runtime.ops import Assemble, Map, Pool, Reduce
from nncc_runtime.types import INT8, INT32, UINT8

from ..ir import Node, View
from .maps import add_map, tidy
from .quantization import unsigned
from .rewriting import Rewriter

_UNSIGN = unsigned(Input(INT8, 0))


def store_signed(r: Rewriter, node: Node) -> View | None:
    """Leaves the move up by 128 as a map of its own, for the readers to take in."""
    if not isinstance(node.op, Map) or (node.op.expr == _UNSIGN and node.inputs[0].is_whole):
        return None
    signed = _signed(node.op.expr)
    return None if signed is None else r.add(Map(_UNSIGN), r.add(Map(signed), *node.inputs))


def read_signed(r: Rewriter, node: Node) -> View | None:
    op, sources = node.op, [_source(r, x) for x in node.inputs]
    if not any(sources):
        return None
    inputs = [source or x for source, x in zip(sources, node.inputs)]
    if isinstance(op, Map | Reduce):
        leaves = [unsigned(Input(INT8, i)) if source else Input(inputs[i].dtype, i) for i, source in enumerate(sources)]
        expr, views = tidy(op.expr.substitute(leaves).rewrite(_cancel), inputs)
        return add_map(r, expr, views) if isinstance(op, Map) else r.add(replace(op, expr=expr), *views)
    if isinstance(op, Pool) and (op.fold, op.finish) == ("max", Input(UINT8, 0)):
        return r.add(Map(_UNSIGN), r.add(replace(op, finish=Input(INT8, 0)), *inputs))
    if isinstance(op, Assemble) and all(sources):
        return r.add(Map(_UNSIGN), r.add(replace(op, fill=None if op.fill is None else op.fill - 128), *inputs))
    return None


def _source(r: Rewriter, view: View) -> View | None:
    """The same view of the int8 values, if its tensor only moves them up."""
    found = r.made_by(view, Map)
    return view.through(found[1].inputs[0]) if found and found[0].expr == _UNSIGN else None


def _signed(expr: Expr) -> Expr | None:
    """A uint8 less 128, if that costs no more."""
    match expr:
        case Lookup(dtype, table, key) if dtype == UINT8:
            return Lookup(INT8, tuple(value - 128 for value in table), key)
        case Apply(dtype, "quantize", (x, scale, Literal(_, zero_point))) if dtype == UINT8 and x.dtype.itemsize > 2:
            return Apply(INT8, "quantize", (x, scale, literal(zero_point - 128, INT8)))
    return _unmoved(expr)


def _unmoved(expr: Expr) -> Expr | None:
    """The int8 that `unsigned` made this of."""
    match expr:
        case Apply(_, "cast", (Apply(_, "add", (Apply(_, "cast", (x,)), _)),)) if x.dtype == INT8:
            return x if expr == unsigned(x) else None
    return None


def _cancel(expr: Expr) -> Expr:
    match expr:
        case Lookup(dtype, table, key) if (x := _unmoved(key)) is not None:
            return Lookup(dtype, table[128:] + table[:128], x)
        case Apply(dtype, "dequantize", (steps, scale, Literal(_, zero_point))) if (x := _unmoved(steps)) is not None:
            return Apply(dtype, "dequantize", (x, scale, literal(zero_point - 128, INT8)))
        case Apply(dtype, "cast", (steps,)) if dtype == INT32 and (x := _unmoved(steps)) is not None:
            return x.cast(INT32) + 128
        case Apply(dtype, "sub", (Apply(_, "add", (x, Literal(_, up))), Literal(_, down))) if dtype == INT32:
            return x if up == down else x + (up - down)
        case Apply(dtype, "cast", (Apply(wide, "cast", (x,)),)) if (x.dtype, wide, dtype) == (INT8, INT32, INT8):
            return x
    return expr
