"""onnxruntime's other QLinear operators: each is a standard one between dequantising and quantising."""

import math
from collections.abc import Sequence
from typing import Any

from nncc_runtime.expr import where
from nncc_runtime.ops.base import require

from ...ir import View
from ..arguments import axis_of
from ..context import Context
from ..registry import OPERATORS, operator
from . import windows
from .normalization import softmax_along
from .quantization import MICROSOFT, dequantize, quantize

Operands = Sequence[View | None]


def _real(b: Context, operands: Operands) -> list[View]:
    """From each input in turn with its scale and its zero point, which may be missing."""
    reals = []
    for start in range(0, len(operands), 3):
        x, scale, zero_point = [*operands[start:], None, None][:3]
        if not x or not scale:
            raise ValueError("one of its inputs or their scales is missing")
        reals.append(dequantize(b, x, scale, zero_point))
    return reals


def _result(b: Context, y: View | Operands, like: View | None, parameters: Operands) -> View:
    scale, zero_point = [*parameters, None, None][:2]
    if not isinstance(y, View) or not like or not scale:
        raise ValueError("the scale of its result is missing")
    return quantize(b, y, scale, zero_point or b.full((), 0, like.dtype))


@operator("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(b: Context, *operands: View | None) -> View:
    y = OPERATORS["", b.node.op_type.removeprefix("QLinear")].lowering(b, *_real(b, operands[:6]))
    return _result(b, y, operands[0], operands[6:])


@operator("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid", domain=MICROSOFT)
def unary(b: Context, *operands: View | None, channels_last: int = 0, **attributes: Any) -> View:
    (x,) = _real(b, operands[:3])
    standard = OPERATORS["", b.node.op_type.removeprefix("QLinear")].lowering
    y = standard(b, windows.channels_first(x) if channels_last else x, **attributes)
    y = _result(b, y, operands[0], operands[3:])
    return windows.channels_last(y) if channels_last else y


@operator("QLinearSoftmax", domain=MICROSOFT)
def softmax(b: Context, *operands: View | None, opset: int, axis: int = -1) -> View:
    (x,) = _real(b, operands[:3])
    axis = axis_of(axis, x.rank)
    rows = x if opset >= 13 else b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return _result(b, b.reshape(softmax_along(b, rows, axis), x.shape), operands[0], operands[3:])


@operator("QLinearConcat", domain=MICROSOFT)
def concat(b: Context, *operands: View | None, axis: int) -> View:
    pieces = _real(b, operands[2:])
    require(bool(pieces), "it has nothing to join")
    return _result(b, b.concat(pieces, axis_of(axis, pieces[0].rank)), operands[2], operands[:2])


@operator("QLinearWhere", domain=MICROSOFT)
def where_(b: Context, condition: View, *operands: View | None) -> View:
    chosen, otherwise = _real(b, operands[:6])
    return _result(b, b.map(where, condition, chosen, otherwise), operands[0], operands[6:])
