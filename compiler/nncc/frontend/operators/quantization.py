"""Quantisation. These only state the arithmetic: passes find the integer layers between them."""

import numpy as np

from nncc_runtime.expr import apply
from nncc_runtime.types import UINT8

from ...ir import Builder, View
from ..context import Context
from ..registry import operator


def _along(b: Builder, parameter: View, x: View, axis: int) -> View:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if parameter.layout.size == 1:
        return b.reshape(parameter, ())
    return b.reshape(parameter, (parameter.layout.size, *[1] * (x.rank - 1 - axis % x.rank)))


@operator("QuantizeLinear")
def quantize_linear(b: Context, x: View, scale: View, zero_point: View | None = None, *, axis: int = 1) -> View:
    zero_point = zero_point or b.constant(np.zeros((), UINT8))
    return b.map(lambda *terms: apply("quantize", *terms), x, _along(b, scale, x, axis), _along(b, zero_point, x, axis))


@operator("DequantizeLinear")
def dequantize_linear(b: Context, x: View, scale: View, zero_point: View | None = None, *, axis: int = 1) -> View:
    scale, zero_point = (_along(b, p, x, axis) for p in (scale, zero_point or b.constant(np.zeros((), x.dtype))))
    y = b.map(lambda *terms: apply("dequantize", *terms), x, scale, zero_point)
    return y if y.data is None else b.constant(y.data, scale.data)
