"""Turns real scales into integer arithmetic. Each function gives None where that could be a step off."""

from dataclasses import replace

import numpy as np

from nncc_runtime.expr import Expr, Input
from nncc_runtime.ops import Conv, Filters, Map, QuantizedAdd, QuantizedSoftmax
from nncc_runtime.types import INT8, INT16, INT32, INT64, Array, highest, lowest

from .quantization import Quantization

LARGEST_SHIFT = 22
"""A sum that saturates when shifted by this much is still far outside int8 when scaled."""
FRACTION_BITS = 12
LONGEST_SOFTMAX = 1 << 16
MOST_BIAS_ERROR = 1 / 8
"""In steps of the result."""
MOST_TIES = 1 / 64
"""Where a larger share of sums fall exactly between two steps, rounding them all up would be a bias."""


def integer_conv(conv: Conv, x: Quantization, y: Quantization | None) -> Conv | None:
    """Without `y` it gives plain sums of products, with no bias and no clamp."""
    filters = conv.filters
    if filters.scale is None or not (filters.scale > 0).all():
        return None
    steps = filters.steps.astype(np.float64)
    dtype = next((t for t in (INT8, INT16) if lowest(t) <= steps.min() and steps.max() <= highest(t)), None)
    unit = x.scale * filters.scale.astype(np.float64)
    bias, multiplier, shift = np.zeros(len(unit)), None, None
    if y:
        real = unit / y.scale
        # No sum reaches 2**31, so it is scaled by less than a half, or is first shifted left until that is so.
        shift = np.maximum(0, np.frexp(real * (1 + 2**-31))[1] + 1)
        multiplier = np.rint(np.ldexp(real, 32 - shift))
        # A huge bias would magnify a tiny multiplier's rounding, so it is fitted to the multiplier as rounded.
        step = np.ldexp(np.maximum(multiplier, 1), shift - 32)
        bias = np.rint(filters.bias / y.scale / step) * (multiplier > 0)
        # Where a unit of the sum is several steps of the result, a float bias may lie between two units.
        missed = np.abs(bias * step - filters.bias / y.scale) - np.abs(bias * step) * 2**-22
        if (missed[multiplier > 0] > MOST_BIAS_ERROR).any():
            return None
        if shift.max() > LARGEST_SHIFT or (np.abs(filters.bias / y.scale)[multiplier == 0] >= 0.5).any():
            return None
    bias = bias - x.zero_point * steps.sum(axis=(1, 2, 3))
    if dtype is None or not (np.abs(bias) + 128 * np.abs(steps).sum(axis=(1, 2, 3)) <= highest(INT32)).all():
        return None
    result = Conv(conv.window, Filters(steps.astype(dtype), bias.astype(INT32)), conv.groups, x.zero_point)
    if not y or multiplier is None or shift is None:
        return result
    scaled = replace(
        result.filters, multiplier=multiplier.astype(INT32), shift=shift.astype(INT8) if shift.any() else None
    )
    return replace(result, filters=scaled, zero_point=y.zero_point, low=y.steps(conv.low), high=y.steps(conv.high))


def with_whole_bias(conv: Conv, bias: Array, unit: Array) -> tuple[Conv, Array]:
    """Plain sums take in a bias that is a whole number of their units, as a quantised one is. Gives what is left."""
    with np.errstate(all="ignore"):
        steps = np.rint(bias / unit)
    total = conv.filters.bias + steps.astype(np.float64)
    if np.array_equal(steps * unit, bias) and (np.abs(total) + 128 * conv.filters.magnitudes <= highest(INT32)).all():
        return replace(conv, filters=replace(conv.filters, bias=total.astype(INT32))), np.zeros_like(bias)
    return conv, bias


def integer_add(
    a: Quantization, b: Quantization, sign: int, y: Quantization, low: int, high: int
) -> QuantizedAdd | Map | None:
    """`a + sign * b`, with as many fraction bits as 32-bit sums have room for."""
    ratios = a.scale / y.scale, sign * b.scale / y.scale
    shift = 30 - int(np.frexp(256 * (abs(ratios[0]) + abs(ratios[1]) + 1))[1])
    if shift < FRACTION_BITS:
        return None
    left, right = (round(ratio * (1 << shift)) for ratio in ratios)
    offset = -a.zero_point * left - b.zero_point * right
    sums = np.add.outer(np.arange(-128, 128) * left, np.arange(-128, 128) * right) + offset
    if np.mean(sums % (1 << shift) == 1 << shift - 1) <= MOST_TIES:
        return QuantizedAdd((left, right), offset + (y.zero_point << shift) + (1 << shift - 1), shift, low, high)
    total = Input(INT8, 0).cast(INT32) * left + Input(INT8, 1).cast(INT32) * right + offset
    return Map((round_to_even(total, shift) + y.zero_point).clamp(low, high).cast(INT8))


def average_multipliers(x_scale: float, y: Quantization, counts: Array) -> Array | None:
    """For `rescaled`, by how many values each sum is divided."""
    if not 0 < x_scale / y.scale < 1 << 10 or not counts.min() >= 1:
        return None
    return np.asarray(np.rint(x_scale / y.scale / counts.astype(np.float64) * 2.0 ** (32 + FRACTION_BITS)), INT64)


def within_reach(total: Expr, zero: int, multiplier: int, largest: int | None) -> Expr:
    """Only a true average is sure to fit `rescaled`. Any other sum is first clamped, far beyond where int8 ends."""
    limit = (1 << 62) // max(multiplier, 1)
    if (largest or -lowest(INT32)) + abs(zero) <= limit:
        return total
    return total.clamp(max(zero - limit, lowest(INT32)), min(zero + limit, highest(INT32)))


def rescaled(total: Expr, multiplier: Expr, y: Quantization, low: int, high: int) -> Expr:
    """An average, rounded as ONNX does: many of them fall exactly between two steps."""
    fine = shifted_right(total.cast(INT64) * multiplier, 32, rounds=True).cast(INT32)
    return (round_to_even(fine, FRACTION_BITS) + y.zero_point).clamp(low, high).cast(INT8)


def shifted_right(x: Expr, bits: int, rounds: bool) -> Expr:
    """Rounded down, or if it `rounds` to the nearest, with halves up."""
    if not bits:
        return x
    return (x + (1 << bits - 1) if rounds else x) >> bits


def round_to_even(x: Expr, bits: int) -> Expr:
    return (x + ((1 << bits - 1) - 1) + ((x >> bits) & 1)) >> bits


def integer_softmax(x: Quantization, y: Quantization, length: int) -> QuantizedSoftmax | None:
    fraction, exponent = np.frexp(y.scale)
    if length > LONGEST_SOFTMAX or not -16 <= exponent <= 8:
        return None
    powers = np.rint(np.exp(-x.scale * np.arange(256)) * 2**30).astype(np.uint32)
    return QuantizedSoftmax(
        powers[: np.count_nonzero(powers) + 1], round(fraction * 2**16), int(16 - exponent), y.zero_point
    )
