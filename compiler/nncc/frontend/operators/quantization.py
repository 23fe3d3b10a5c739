"""Quantisation. These only state the arithmetic: passes find the integer layers between them."""

import functools

import numpy as np
import onnx

from nncc_runtime.expr import Expr, apply, where
from nncc_runtime.ops.base import require
from nncc_runtime.types import FLOAT16, FLOAT32, INT8, INT32, UINT8, DType, ceil_div

from ...ir import Builder, View
from ...ir.builder import check_runtime_type
from ..arguments import axis_of
from ..context import Context
from ..protos import element_type
from ..registry import operator

MICROSOFT = "com.microsoft"
_NARROW_RANGES = {"int2": (-2, 1), "uint2": (0, 3), "int4": (-8, 7), "uint4": (0, 15)}


def quantize(b: Builder, x: View, scale: View, zero_point: View, axis: int = 1, block: int = 0) -> View:
    require(x.dtype == scale.dtype == FLOAT32, f"it cannot quantise {x.dtype} with a scale of {scale.dtype}")
    require(
        zero_point.dtype.kind in "iu" and zero_point.dtype.itemsize <= 4, f"it cannot quantise to {zero_point.dtype}"
    )
    parameters = (_along(b, parameter, x, axis, block) for parameter in (scale, zero_point))
    return b.map(functools.partial(apply, "quantize"), x, *parameters)


def dequantize(b: Builder, x: View, scale: View, zero_point: View | None = None, axis: int = 1, block: int = 0) -> View:
    """A constant remembers its scale, so that it can be stored as integers again."""
    x = _as_plain_type(b, x)
    zero_point = _as_plain_type(b, zero_point) if zero_point else b.full((), 0, x.dtype)
    require(x.dtype.kind != "b" and x.dtype.itemsize <= 4, f"it cannot dequantise {x.dtype}")
    require(scale.dtype == FLOAT32, f"its scale is {scale.dtype}, not float32")
    require(zero_point.dtype == x.dtype, f"the zero point of {x.dtype} values is {zero_point.dtype}")
    scale, zero_point = (_along(b, parameter, x, axis, block) for parameter in (scale, zero_point))
    if x.dtype.kind == "f":
        return b.map(lambda x, scale, zero_point: (x - zero_point) * scale, x, scale, zero_point)
    y = b.map(functools.partial(apply, "dequantize"), x, scale, zero_point)
    return y if y.data is None else b.constant(y.data, scale.data)


@operator("QuantizeLinear", domain=MICROSOFT, raw_types=True)
@operator("QuantizeLinear", raw_types=True)
def quantize_linear(
    b: Context,
    x: View,
    scale: View,
    zero_point: View | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> View:
    """To integers of 8 or 16 bits; constants also to 2 or 4 bits."""
    dtype = zero_point.dtype if zero_point else element_type(output_dtype or onnx.TensorProto.UINT8)
    x, scale = (b.cast(b.widen(operand), FLOAT32) for operand in (x, scale))
    if dtype.name in _NARROW_RANGES:
        steps = quantize(b, x, scale, _as_plain_type(b, zero_point or b.full((), 0, dtype)), axis, block_size).data
        if steps is not None:
            return b.constant(np.clip(steps, *_NARROW_RANGES[dtype.name]).astype(dtype))
    check_runtime_type(dtype)
    return quantize(b, x, scale, zero_point or b.full((), 0, dtype), axis, block_size)


@operator("DequantizeLinear", domain=MICROSOFT, raw_types=True)
@operator("DequantizeLinear", raw_types=True)
def dequantize_linear(
    b: Context,
    x: View,
    scale: View,
    zero_point: View | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> View:
    """Integers of 2 or 4 bits, and floats of 4 or 8, must be constant."""
    dtype: DType = element_type(output_dtype) if output_dtype else scale.dtype
    check_runtime_type(dtype)
    y = dequantize(b, x, b.cast(b.widen(_as_plain_type(b, scale)), FLOAT32), zero_point, axis, block_size)
    return b.narrow(y) if dtype == FLOAT16 else y


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(b: Builder, x: View) -> list[View]:
    def step(low: Expr, high: Expr) -> Expr:
        return where(high > low, (high - low) / 255, 1)

    flat = x.tensor.view if x.layout.size == x.tensor.type.size and x.layout.is_dense else x
    low, high = (
        b.reshape(b.reduce(fold, lambda x: x, [flat], range(flat.rank), functools.partial(apply, fold, 0)), ())
        for fold in ("min", "max")
    )
    scale = b.map(step, low, high)
    zero_point = quantize(b, b.map(lambda low: -low, low), scale, b.full((), 0, UINT8))
    return [quantize(b, x, scale, zero_point), scale, zero_point]


def as_signed(b: Builder, x: View) -> View:
    """int8 as it is, and uint8 moved down by 128."""
    require(x.dtype in (INT8, UINT8), f"it takes 8-bit integers, not {x.dtype}")
    return x if x.dtype == INT8 else b.map(lambda x: (x.cast(INT32) - 128).cast(INT8), x)


def _as_plain_type(b: Builder, x: View) -> View:
    """A constant of a type that C lacks, in one that holds all of its values."""
    if x.data is None or x.dtype.type.__module__ == "numpy":
        return x
    return b.constant(x.data.astype(INT8 if x.dtype.name in _NARROW_RANGES else FLOAT32))


def _along(b: Builder, parameter: View, x: View, axis: int, block: int) -> View:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if parameter.layout.size == 1:
        return b.reshape(parameter, ())
    axis = axis_of(axis, x.rank)
    front, size, back = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    complaint = f"a scale or zero point of shape {list(parameter.shape)} does not fit axis {axis} of {x.type}"
    if block <= 0 and parameter.rank == x.rank:
        require(all(given in (1, whole) for given, whole in zip(parameter.shape, x.shape)), complaint)
        return parameter
    if block <= 0:
        require(parameter.layout.size == size, complaint)
        return b.reshape(parameter, (size, *[1] * len(back)))
    blocks, block = ceil_div(size, block), min(block, size)
    require(parameter.shape == (*front, blocks, *back), complaint)
    repeated = b.reshape(parameter, (*front, blocks, 1, *back)).broadcast((*front, blocks, block, *back))
    return b.reshape(repeated, (*front, blocks * block, *back)).slice(axis, range(size))
