"""Normalisation and softmax."""

import math

import numpy as np

from nncc_runtime.ops import Softmax

from ...errors import UnsupportedError
from ...ir import View
from ..context import Context
from ..registry import operator


@operator("BatchNormalization")
def batch_normalization(
    b: Context, x: View, scale: View, bias: View, mean: View, var: View, *, epsilon: float = 1e-5, momentum: float = 0.9
) -> View:
    if scale.data is None or var.data is None:
        raise UnsupportedError("its statistics must be constant")
    factor = b.constant((scale.data / np.sqrt(var.data + epsilon)).astype(x.dtype))
    offset = b.map(lambda bias, mean, factor: bias - mean * factor, bias, mean, factor)
    per_channel = (x.shape[1], *[1] * (x.rank - 2))
    return b.map(lambda x, k, c: x * k + c, x, b.reshape(factor, per_channel), b.reshape(offset, per_channel))


@operator("Softmax")
def softmax(b: Context, x: View, *, axis: int = -1) -> View:
    order = sorted(range(x.rank), key=lambda i: i == axis % x.rank)
    moved = x.transpose(order)
    y = b.add(Softmax(), b.reshape(moved, (math.prod(moved.shape[:-1]), moved.shape[-1])))
    return b.reshape(y, moved.shape).transpose(np.argsort(order).tolist())
