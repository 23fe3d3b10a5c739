"""Moves and ranks the integers behind a dequantised tensor, and dequantises afterwards."""

from nncc_runtime.expr import Apply, Expr, Input, Literal
from nncc_runtime.ops import Assemble, Gather, Map, TopK

from ..ir import Node, View
from .rewriting import Rewriter


def index_integers(r: Rewriter, node: Node) -> View | None:
    op, (x, *others) = node.op, node.inputs
    if not isinstance(op, Gather | TopK) or not (found := _dequantized(r, x)):
        return None
    step, source = found
    result = r.add(op, _through(r, x, source), *others)
    return result if isinstance(op, TopK) else r.add(Map(step), result)


def join_integers(r: Rewriter, node: Node) -> View | None:
    if not isinstance(node.op, Assemble) or node.op.fill is not None:
        return None
    pieces = [found for x in node.inputs if (found := _dequantized(r, x))]
    if len(pieces) < len(node.inputs) or len({step for step, _ in pieces}) > 1:
        return None
    sources = (_through(r, x, source) for x, (_, source) in zip(node.inputs, pieces))
    return r.add(Map(pieces[0][0]), r.add(node.op, *sources))


def _dequantized(r: Rewriter, x: View) -> tuple[Expr, View] | None:
    """The step that dequantises, if it has one positive scale, and what it reads."""
    if found := r.made_by(x, Map):
        match found[0].expr:
            case Apply(_, "dequantize", (Input(_, 0), Literal(_, scale), Literal())) if scale > 0:
                return found[0].expr, found[1].inputs[0]
    return None


def _through(r: Rewriter, x: View, source: View) -> View:
    return x.through(source) or View(r.copy(source).tensor, x.layout)
