"""What the two converters to fixed point share: `polynomials`, which is exact, and `compress.gates`, which is not."""

from collections.abc import Sequence

import numpy as np

from nncc_runtime.expr import Expr, Input, literal
from nncc_runtime.ops import Conv, SumPixels
from nncc_runtime.types import INT8, INT32, Array

from ..ir import Node, View
from .rewriting import Rewriter


class NoFixedPointError(Exception):
    """The expression stays in floats."""


class Operands:
    """The inputs of the node that is to replace `node`, gathered as its expression comes to need them."""

    def __init__(self, node: Node, views: Sequence[View] = ()) -> None:
        self.shape = node.inputs[0].shape
        self.views = list(views)

    def read(self, view: View) -> Expr:
        if view not in self.views:
            self.views.append(view)
        return Input(view.dtype, self.views.index(view))

    def constant(self, values: Array) -> Expr:
        values = without_repeats(values)
        if values.size == 1:
            return literal(values.flat[0], values.dtype)
        return self.read(Rewriter.constant(values).broadcast(self.shape))


def largest_sum(r: Rewriter, view: View) -> int | None:
    """A bound on the magnitudes in `view`, if it holds the raw sums of an integer convolution or of int8 pixels."""
    if (summed := r.made_by(view, SumPixels)) and (x := summed[1].inputs[0]).dtype == INT8:
        return 128 * x.shape[0] * x.shape[1]
    found = r.made_by(view, Conv)
    return int(found[0].filters.largest_sums.max()) if found and view.dtype == INT32 else None


def without_repeats(values: Array) -> Array:
    """With one element left of each axis that the values do not vary along, which then takes no flash."""
    for axis in range(values.ndim):
        if np.all(values == (first := values.take([0], axis))):
            values = first
    return values
