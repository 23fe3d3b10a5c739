"""Rewrites of reductions: what follows one becomes its finish, and one of quantised tensors folds integers."""

import math
from dataclasses import replace

import numpy as np

from nncc_runtime.expr import Input, apply, literal
from nncc_runtime.ops import Map, Reduce
from nncc_runtime.types import FLOAT32, INT16, INT32, INT64, highest

from ..ir import Node, View
from .maps import MOST_TERMS, add_map, count_terms, tidy
from .operands import NoFixedPointError
from .polynomials import Polynomials, product
from .rewriting import Rewriter

_WEIGHT_BITS = 23
_MOST_WEIGHTS = 64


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


def integer_reduction(r: Rewriter, node: Node) -> View | None:
    """Folds the integers and dequantises afterwards: means, extremes, products of two activations, interpolation."""
    op = node.op
    if not isinstance(op, Reduce) or op.expr.dtype != FLOAT32 or op.fold == "mul":
        return None
    converter = Polynomials(r, node)
    try:
        ((factors, coefficient),) = converter.polynomial(op.expr).items()
    except (NoFixedPointError, ValueError):
        return None
    if not factors or not coefficient.any() or (op.fold != "add" and (coefficient.size > 1 or coefficient.item() < 0)):
        return None
    axes = tuple(range(-op.axes, 0))
    count = math.prod(node.inputs[0].shape[-op.axes :]) if op.fold == "add" else 1
    largest = converter.magnitude(factors)
    unit, reach = float(coefficient.flat[0]), largest * count
    if coefficient.size > 1:
        # With weights of this many bits the sum is as exact as one in floats, if few of them share those bits.
        if count > _MOST_WEIGHTS:
            return None
        weights = np.broadcast_to(coefficient, (*coefficient.shape[: -op.axes], *node.inputs[0].shape[-op.axes :]))
        unit = 2.0 ** (math.ceil(math.log2(np.abs(weights).sum(axes).max())) - _WEIGHT_BITS)
        reach = largest * (2**_WEIGHT_BITS + count)
    if largest > 2**31 or reach >= 2**63 or not 2**-100 < abs(unit) < 2**90:
        return None
    excess = max(0, reach.bit_length() - 31)
    wide = INT64 if excess else INT32
    term = product(factors).cast(wide)
    if coefficient.size > 1:
        term *= converter.operands.constant(np.rint(coefficient / unit).astype(INT32)).cast(wide)
    elif excess > 0 and len(factors) > 1:
        return None
    expr, views = tidy(term, converter.operands.views)
    narrow = INT16 if reach <= highest(INT16) else INT32
    finish = (Input(wide, 0) >> excess if excess else Input(wide, 0)).cast(narrow)
    total = r.add(Reduce(op.fold, expr, op.axes, finish), *views)
    real = apply("dequantize", Input(narrow, 0), literal(unit * 2**excess, FLOAT32), literal(0, narrow))
    return add_map(r, op.finish.substitute([real]), [total])
