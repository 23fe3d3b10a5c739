"""The NumPy meaning of each scalar function. Its result is converted to the expression's type afterwards.

Every function is total, and C computes the same: integers wrap, and `min` and `max` pass NaN on.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .types import Array, DType, highest, lowest


@dataclass(frozen=True)
class Scalar:
    meaning: Callable[..., Array]
    """Where `functions` has a definition for a type, that takes its place."""
    result: int | None = 0
    """The argument whose type the result has; None for a truth value."""


def convert(values: Array, dtype: DType) -> Array:
    """A float becomes an integer by rounding towards zero and saturating, and NaN becomes 0."""
    if values.dtype.kind != "f" or dtype.kind not in "iu":
        return values.astype(dtype, copy=False)
    wide = np.maximum(values.astype(np.float64), lowest(dtype))
    inside = wide < highest(dtype) + 1.0
    return np.where(inside | np.isnan(wide), np.where(inside, wide, 0).astype(dtype), dtype.type(highest(dtype)))


def _divide(a: Array, b: Array) -> Array:
    """Integers round towards zero, as in C, and give 0 for a divisor of 0."""
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _power(a: Array, b: Array) -> Array:
    """An integer to a negative power is 1 divided by the positive power."""
    if a.dtype.kind == "f":
        return np.asarray(np.power(a, b))
    return np.asarray(np.power(a, np.where(b < 0, b & 1, b)) * ((b >= 0) | (np.abs(a) == 1)))


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _quantize(x: Array, scale: Array, zero_point: Array) -> Array:
    """NaN becomes the lowest value."""
    steps = np.rint(x / scale) + zero_point.astype(x.dtype)
    return convert(np.asarray(np.fmax(steps, lowest(zero_point.dtype))), zero_point.dtype)


def _dequantize(x: Array, scale: Array, zero_point: Array) -> Array:
    return np.asarray((x.astype(np.int64) - zero_point).astype(scale.dtype) * scale)


SCALARS: dict[str, Scalar] = {
    "cast": Scalar(np.asarray),
    "bitcast": Scalar(np.asarray),
    "add": Scalar(np.add),
    "sub": Scalar(np.subtract),
    "mul": Scalar(np.multiply),
    "div": Scalar(_divide),
    "rem": Scalar(np.fmod),
    "pow": Scalar(_power),
    "neg": Scalar(np.negative),
    "abs": Scalar(np.abs),
    "min": Scalar(np.minimum),
    "max": Scalar(np.maximum),
    "and": Scalar(np.bitwise_and),
    "or": Scalar(np.bitwise_or),
    "xor": Scalar(np.bitwise_xor),
    # A count that is negative, or the type's width or more, shifts every bit out.
    "shift_left": Scalar(np.left_shift),
    "shift_right": Scalar(np.right_shift),
    "equal": Scalar(np.equal, result=None),
    "less": Scalar(np.less, result=None),
    "less_equal": Scalar(np.less_equal, result=None),
    "where": Scalar(np.where, result=1),
    "floor": Scalar(np.floor),
    "round": Scalar(np.rint),
    "sigmoid": Scalar(_sigmoid),
    "sqrt": Scalar(np.sqrt),
    "exp": Scalar(np.exp),
    "expm1": Scalar(np.expm1),
    "log": Scalar(np.log),
    "log1p": Scalar(np.log1p),
    "tanh": Scalar(np.tanh),
    "erf": Scalar(np.vectorize(math.erf, otypes=[np.float64])),
    "sin": Scalar(np.sin),
    "cos": Scalar(np.cos),
    "tan": Scalar(np.tan),
    "atan": Scalar(np.arctan),
    "quantize": Scalar(_quantize, result=2),
    "dequantize": Scalar(_dequantize, result=1),
}
