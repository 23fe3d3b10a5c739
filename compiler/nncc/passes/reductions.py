"""Rewrites of reductions: what follows one becomes its finish, and one of quantised tensors folds integers."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal, apply, literal
from nncc_runtime.ops import Assemble, Gather, Map, Reduce
from nncc_runtime.types import FLOAT32, INT16, INT32, INT64, highest

from ..ir import Node, View
from .maps import MOST_TERMS, add_map, count_terms, tidy
from .operands import NoFixedPointError
from .polynomials import Polynomials, product
from .rewriting import Rewriter

_WEIGHT_BITS = 23
_MOST_WEIGHTS = 64
_MOST_WEIGHT_ERROR = 2**-16
"""What rounding may move the weights of one result by, as a share of their magnitudes."""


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
    # Rounding hides in the noise of quantised values. Integers that the model only casts, such as counts, have none.
    casts = {part.operands[0] for part in op.expr.walk() if isinstance(part, Apply) and part.function == "cast"}
    must_be_exact = any(x in casts and x not in converter.bounds for x, _ in factors)
    for x, _ in factors:
        # An int32 with no known bound may well be small, and then the low bits that `excess` drops are all that it has.
        if x.dtype == INT32 and x not in converter.bounds:
            if not isinstance(x, Input) or (bound := _largest_total(r, node.inputs[x.index])) is None:
                return None
            converter.bounds[x] = bound
    largest = converter.magnitude(factors)
    unit, reach = float(coefficient.flat[0]), largest * count
    if coefficient.size > 1:
        # With weights of this many bits the sum is as exact as one in floats, if few of them share those bits.
        if count > _MOST_WEIGHTS:
            return None
        weights = np.broadcast_to(coefficient, (*coefficient.shape[: -op.axes], *node.inputs[0].shape[-op.axes :]))
        magnitudes = np.abs(weights).sum(axes)
        unit = 2.0 ** (math.ceil(math.log2(magnitudes.max())) - _WEIGHT_BITS)
        if (np.abs(np.rint(weights / unit) * unit - weights).sum(axes) > magnitudes * _MOST_WEIGHT_ERROR).any():
            return None
        reach = largest * (2**_WEIGHT_BITS + count)
    if largest > 2**31 or reach >= 2**63 or not 2**-100 < abs(unit) < 2**90:
        return None
    excess = max(0, reach.bit_length() - 31)
    if must_be_exact and (excess or coefficient.size > 1):
        return None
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


def _largest_total(r: Rewriter, view: View) -> int | None:
    """A bound on the magnitudes in `view`, if it holds sums of narrow integers, as one pass of a resize does."""
    while (mover := r.producer(view)) and _moves_one_tensor(mover):
        view = mover.inputs[0]
    if not (found := r.made_by(view, Reduce)) or found[0].fold != "add":
        return None
    op, producer = found
    constants = [x.distinct.data for x in producer.inputs]
    if any(data is None and x.dtype.itemsize > 2 for x, data in zip(producer.inputs, constants)):
        return None
    terms = [
        2.0 ** (8 * x.dtype.itemsize) if data is None else float(np.abs(data, dtype=np.float64).max())
        for x, data in zip(producer.inputs, constants)
    ]
    count = math.prod(producer.inputs[0].shape[-op.axes :])
    bound = _largest(op.finish, [count * _largest(op.expr, terms)])
    return min(math.ceil(bound), 2**31) if math.isfinite(bound) else None


def _moves_one_tensor(node: Node) -> bool:
    if isinstance(node.op, Assemble):
        return not node.op.fill and len({x.tensor for x in node.inputs}) == 1
    return isinstance(node.op, Gather) or (isinstance(node.op, Map) and node.op.is_copy and len(node.inputs) == 1)


def _largest(expr: Expr, inputs: Sequence[float]) -> float:
    """A bound on an expression's magnitude, given those of its inputs. Infinite where none is known."""
    match expr:
        case Input(_, index):
            return inputs[index]
        case Literal(_, value):
            return abs(value)
        case Apply(dtype, "cast", (x,)) if dtype.kind == "i":
            return _largest(x, inputs)
        case Apply(dtype, "add" | "sub", (x, y)) if dtype.kind == "i":
            return _largest(x, inputs) + _largest(y, inputs)
        case Apply(dtype, "mul", (x, y)) if dtype.kind == "i":
            return _largest(x, inputs) * _largest(y, inputs)
        case Apply(_, "shift_right", (x, Literal(_, bits))) if bits >= 0:
            return math.ldexp(_largest(x, inputs), -int(bits)) + 1
    return math.inf
