"""Splits a large max pool into one along the columns and one along the rows."""

from dataclasses import replace

from nncc_runtime.expr import Input
from nncc_runtime.ops import Axis, Pool

from ..ir import Node, View
from .rewriting import Rewriter

_MOST_TAPS = 16


def separate_maximum(r: Rewriter, node: Node) -> View | None:
    """Two short windows have fewer taps than their product, and the kernels unroll them."""
    op, (x, *others) = node.op, node.inputs
    if not isinstance(op, Pool) or op.fold != "max" or op.window.taps <= _MOST_TAPS:
        return None
    rows, columns = op.window.rows, op.window.columns
    if min(rows.kernel, columns.kernel) == 1 or columns.outputs > columns.size:
        return None
    across = replace(op, window=replace(op.window, rows=Axis(rows.size)), finish=Input(x.dtype, 0))
    down = replace(op, window=replace(op.window, columns=Axis(columns.outputs)))
    return r.add(down, r.add(across, x), *others)
