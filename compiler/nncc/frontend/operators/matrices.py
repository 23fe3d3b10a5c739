"""Matrix products. Each is a contraction of two operands whose axes carry labels."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nncc_runtime.layout import Layout
from nncc_runtime.ops import Axis, Conv, Window
from nncc_runtime.ops.base import require
from nncc_runtime.types import FLOAT64

from ...ir import Builder, View
from ..context import Context
from ..registry import operator
from .convolution import constant_filters, suits_filters

Labels = Sequence[Hashable]


@dataclass(frozen=True)
class _Factor:
    """A view whose axes have different labels. An axis of size 1 is left out, which is how it broadcasts."""

    view: View
    labels: Labels

    @staticmethod
    def of(x: View, labels: Labels) -> "_Factor":
        """A label that comes twice takes the diagonal."""
        require(len(labels) == x.rank, f"{x.type} does not have {len(labels)} axes")
        sizes: dict[Hashable, int] = {}
        strides: Counter[Hashable] = Counter()
        for label, size, stride in zip(labels, x.shape, x.layout.strides):
            require(sizes.setdefault(label, size) == size, f"{x.type} has no such diagonal")
            strides[label] += stride
        kept = [label for label, size in sizes.items() if size != 1]
        layout = Layout(tuple(sizes[i] for i in kept), tuple(strides[i] for i in kept), x.layout.offset)
        return _Factor(View(x.tensor, layout), kept)

    def sizes(self, labels: Labels) -> list[int]:
        return [self.view.shape[self.labels.index(label)] if label in self.labels else 1 for label in labels]

    def stored(self, labels: Iterable[Hashable]) -> list[Hashable]:
        """Those of `labels` that it has, from outermost to innermost in memory."""
        strides = dict(zip(self.labels, self.view.layout.strides))
        wanted = set(labels)
        return sorted((label for label in self.labels if label in wanted), key=lambda label: -abs(strides[label]))

    def is_blocked(self, summed: Labels) -> bool:
        """Whether it is quantised with a scale that varies within a sum. `Conv` would hold it as floats."""
        scale = self.view.scale
        return scale is not None and bool(np.ptp(scale, tuple(map(self.labels.index, summed))).any())

    def arranged(self, b: Builder, labels: Labels) -> View:
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return b.reshape(self.view.transpose(order), self.sizes(labels))


def contract(b: Builder, operands: Sequence[tuple[View, Labels]], result: Labels) -> View:
    """The product of the operands, summed over every label that is not in `result`."""
    total, *others = (_Factor.of(x, labels) for x, labels in operands)
    while others:
        other = others.pop(0)
        total = _product(b, total, other, {*result, *(label for later in others for label in later.labels)})
    if summed := [axis for axis, label in enumerate(total.labels) if label not in result]:
        total = _Factor.of(b.reduce("add", lambda x: x, [total.view], summed), total.labels)
    return total.arranged(b, result)


def _product(b: Builder, x: _Factor, y: _Factor, kept: set[Hashable]) -> _Factor:
    shared = [label for label in x.labels if label in y.labels]
    require(x.sizes(shared) == y.sizes(shared), f"axes of sizes {x.sizes(shared)} and {y.sizes(shared)} do not match")
    labels = list(dict.fromkeys([*x.labels, *y.labels]))
    summed = [label for label in labels if label not in kept]
    if summed and set(summed) <= set(shared) and x.view.layout.size and y.view.layout.size:
        for values, weights in ((x, y), (y, x)):
            if suits_filters(values.view, weights.view, math.prod(x.sizes(summed))) and not weights.is_blocked(summed):
                return _dense(b, values, weights, summed)
    factors = [x.arranged(b, labels), y.arranged(b, labels)]
    if not summed:
        return _Factor.of(b.map(lambda p, q: p.cast(q.dtype) * q, *factors), labels)
    return _Factor.of(
        b.reduce("add", lambda p, q: p.cast(q.dtype) * q, factors, [labels.index(label) for label in summed]), labels
    )


def _dense(b: Builder, x: _Factor, weights: _Factor, summed: Labels) -> _Factor:
    """As a 1x1 convolution. Labels that both have, and that stay, make its groups."""
    depth = x.stored(summed)
    groups = x.stored(label for label in weights.labels if label not in summed)
    rows = x.stored(label for label in x.labels if label not in weights.labels)
    columns = [label for label in weights.labels if label not in x.labels]
    count, width = math.prod(x.sizes(rows)), math.prod(weights.sizes([*groups, *columns]))
    channels = math.prod(x.sizes([*groups, *depth]))

    matrix = b.reshape(weights.arranged(b, [*groups, *columns, *depth]), (width, math.prod(x.sizes(depth))))
    op = Conv(Window(Axis(count), Axis(1)), constant_filters(matrix, (1, 1)), math.prod(x.sizes(groups)))
    y = b.add(op, b.reshape(x.arranged(b, [*rows, *groups, *depth]), (count, 1, channels)))
    return _Factor(b.reshape(y, [*x.sizes(rows), *weights.sizes([*groups, *columns])]), [*rows, *groups, *columns])


@operator("MatMul")
def matmul(b: Builder, x: View, w: View) -> View:
    fits = min(x.rank, w.rank) > 0 and x.shape[-1] == w.shape[-min(w.rank, 2)]
    require(fits, f"shapes {list(x.shape)} and {list(w.shape)} cannot be multiplied")
    rows, columns = ["row"] * (x.rank > 1), ["column"] * (w.rank > 1)
    operands = [(x, [*range(-x.rank, -2), *rows, "depth"]), (w, [*range(-w.rank, -2), "depth", *columns])]
    return contract(b, operands, [*range(-max(x.rank, w.rank), -2), *rows, *columns])


@operator("Gemm")
def gemm(
    b: Context,
    x: View,
    w: View,
    c: View | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> View:
    require(w.rank == 2 and (x.rank == 2 or b.opset >= 29), f"{x.type} and {w.type} are not both matrices")
    # Integers are scaled by a fraction in floats, and the sum is truncated.
    dtype = x.dtype if x.dtype.kind == "f" or alpha % 1 == beta % 1 == 0 else FLOAT64

    def scaled(term: View, factor: float) -> View:
        return b.cast(term, dtype) if factor == 1 else b.map(lambda term: term.cast(dtype) * factor, term)

    y = scaled(matmul(b, _swapped(x) if transA else x, _swapped(w) if transB else w), alpha)
    if c and beta:
        y = b.map(lambda y, c: y + c, y, scaled(c, beta).broadcast(y.shape))
    return b.cast(y, x.dtype)


def _swapped(x: View) -> View:
    return x.transpose([*range(x.rank)[:-2], *range(x.rank)[:-3:-1]])


@operator("Einsum")
def einsum(b: Context, *inputs: View, equation: str) -> View:
    equation = equation.replace(" ", "").replace("...", "*")
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    valid = len(terms) == len(inputs) and all(re.fullmatch(r"[A-Za-z]*(\*[A-Za-z]*)?", t) for t in (*terms, right))
    require(valid, f"its equation does not describe {len(inputs)} inputs")

    def labels(term: str, rank: int) -> list[Hashable]:
        """The axes of an ellipsis are numbered from its end, as they broadcast."""
        front, ellipsis, back = term.partition("*")
        return [*front, *range(len(front + back) - rank if ellipsis else 0, 0), *back]

    if not arrow:
        right = "*" + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    require(len(set(right)) == len(right) and set(right) <= {"*", *left}, "its result names a wrong axis")
    batch = max((x.rank - len(t) + 1 for x, t in zip(inputs, terms) if "*" in t), default=0)
    return contract(b, [(x, labels(t, x.rank)) for x, t in zip(inputs, terms)], labels(right, len(right) - 1 + batch))
