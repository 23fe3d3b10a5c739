"""Moves and ranks the integers behind a dequantised tensor, and dequantises afterwards."""

import math
from dataclasses import dataclass

from nncc_runtime.expr import Apply, Expr, Input, Literal
from nncc_runtime.ops import Assemble, Gather, Map, TopK

from ..ir import Node, View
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


@dataclass(frozen=True)
class Widened:
    """A view of integers of any width that were dequantised with one positive scale."""

    step: Expr
    scale: float
    zero_point: int
    view: View
    source: View

    @staticmethod
    def behind(r: Rewriter, view: View) -> "Widened | None":
        if found := r.made_by(view, Map):
            match found[0].expr:
                case Apply(_, "dequantize", (Input(_, 0), Literal(_, scale), Literal(_, zero))) if 0 < scale < math.inf:
                    return Widened(found[0].expr, scale, int(zero), view, found[1].inputs[0])
        return None

    def integers(self, r: Rewriter) -> View:
        return r.through_or_copy(self.view, self.source)
