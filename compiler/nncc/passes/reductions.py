"""Rewrites of reductions: what follows one becomes its finish, and a product of quantised tensors sums integers."""

import math
from dataclasses import replace

from nncc_runtime.expr import Apply, Expr, Input
from nncc_runtime.ops import Map, Reduce
from nncc_runtime.types import FLOAT32, INT32

from ..ir import Node, View
from .maps import MOST_TERMS, count_terms
from .quantization import Quantization
from .rewriting import Rewriter

_DEEPEST_INTEGER_PRODUCT = 2**31 // 255**2


def fold_into_finish(r: Rewriter, node: Node) -> View | None:
    op, (x, *others) = node.op, node.inputs
    if not isinstance(op, Map) or op.is_copy or others or not x.is_whole or op.expr.dtype.itemsize > x.dtype.itemsize:
        return None
    if not (found := r.made_only_for(x, Reduce)):
        return None
    reduction, producer = found
    finish = op.expr.substitute([reduction.finish])
    if count_terms(finish) > MOST_TERMS:
        return None
    r.absorb(producer)
    return r.add(replace(reduction, finish=finish), *producer.inputs)


def integer_product(r: Rewriter, node: Node) -> View | None:
    op = node.op
    if not isinstance(op, Reduce) or not op.is_dot_product:
        return None
    if math.prod(node.inputs[0].shape[-op.axes :]) > _DEEPEST_INTEGER_PRODUCT:
        return None
    a, b = (Quantization.of(factor, "dequantize") for factor in op.expr.operands)
    if not a or not b or not 2**-126 < a.scale * b.scale < 2**127:
        return None

    def steps(factor: Expr) -> Expr:
        assert isinstance(factor, Apply)
        value, _, zero_point = factor.arguments
        return value.cast(INT32) - int(zero_point.evaluate([]))

    left, right = map(steps, op.expr.operands)
    real = Input(INT32, 0).cast(FLOAT32) * (a.scale * b.scale)
    return r.add(replace(op, expr=left * right, finish=op.finish.substitute([real])), *node.inputs)
