"""Matrix products."""

import math

from nncc_runtime.ops import Axis, Conv, Window
from nncc_runtime.types import FLOAT32

from ...ir import Builder, View
from ..context import Context
from ..registry import operator
from .convolution import constant_filters


@operator("MatMul")
def matmul(b: Builder, x: View, w: View) -> View:
    left = x if x.rank > 1 else b.reshape(x, (1, *x.shape))
    right = w if w.rank > 1 else b.reshape(w, (*w.shape, 1))
    depth, width = right.shape[-2:]
    if left.shape[-1] != depth:
        raise ValueError(f"shapes {list(x.shape)} and {list(w.shape)} cannot be multiplied")
    if right.rank == 2 and right.data is not None and x.dtype == FLOAT32:
        rows = math.prod(left.shape[:-1])
        op = Conv(Window(Axis(rows), Axis(1)), constant_filters(right.transpose([1, 0]), (1, 1)))
        y = b.reshape(b.add(op, b.reshape(left, (rows, 1, depth))), (*left.shape[:-1], width))
    else:
        factors = b.reshape(left, (*left.shape, 1)), b.reshape(right, (*right.shape[:-2], 1, depth, width))
        y = b.reduce("add", lambda p, q: p * q, factors, [max(left.rank, right.rank) - 1])
        y = b.reshape(y, (*y.shape[:-2], width))
    return b.reshape(y, y.shape[:-2] + y.shape[-2:-1] * (x.rank > 1) + y.shape[-1:] * (w.rank > 1))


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
    y = matmul(b, x.transpose([1, 0]) if transA else x, w.transpose([1, 0]) if transB else w)
    if alpha != 1:
        y = b.map(lambda y: y * alpha, y)
    return b.map(lambda y, c: y + c, y, b.map(lambda c: c * beta, c)) if c else y
