"""Moves an activation in front of the concatenation of convolutions, such as the phases of a transposed one."""

from nncc_runtime.expr import Apply, Input, Literal
from nncc_runtime.ops import Assemble, Conv, Map
from nncc_runtime.types import FLOAT32

from ..ir import Node, View
from .epilogues import first_steps
from .rewriting import Rewriter


def clamp_pieces(r: Rewriter, node: Node) -> View | None:
    for first in first_steps(r, node, Assemble):
        pieces = first.layer.inputs
        match first.step:
            case Apply(dtype, "max" | "min", (Input(), Literal() as bound)) if dtype == FLOAT32:
                if first.op.fill is None and all(r.made_only_for(piece, Conv) for piece in pieces):
                    clamp = Map(first.step.with_operands([Input(FLOAT32, 0), bound]))
                    return first.fold(r, first.op, *(r.add(clamp, piece) for piece in pieces))
    return None
