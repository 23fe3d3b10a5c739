"""Moves and ranks the integers behind a dequantised tensor, and dequantises afterwards."""

from nncc_runtime.ops import Assemble, Gather, Map, TopK

from ..ir import Node, View
from .quantization import Widened
from .rewriting import Rewriter


def index_integers(r: Rewriter, node: Node) -> View | None:
    op, (x, *others) = node.op, node.inputs
    if not isinstance(op, Gather | TopK) or not (found := Widened.behind(r, x)):
        return None
    result = r.add(op, found.integers(r), *others)
    return result if isinstance(op, TopK) else r.add(Map(found.step), result)


def join_integers(r: Rewriter, node: Node) -> View | None:
    if not isinstance(node.op, Assemble) or node.op.fill is not None:
        return None
    pieces = [found for x in node.inputs if (found := Widened.behind(r, x))]
    if len(pieces) < len(node.inputs) or len({x.step for x in pieces}) > 1:
        return None
    return r.add(Map(pieces[0].step), r.add(node.op, *(x.integers(r) for x in pieces)))
