"""The NumPy meaning of each scalar function. Its result is converted to the expression's type afterwards."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .types import Array, highest, lowest


@dataclass(frozen=True)
class Scalar:
    meaning: Callable[..., Array]
    result: int | None = 0
    """The argument whose type the result has; None for a truth value."""


def _divide(a: Array, b: Array) -> Array:
    """Integers round towards zero, as in C, and give 0 for a divisor of 0."""
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _quantize(x: Array, scale: Array, zero_point: Array) -> Array:
    """NaN becomes the lowest value."""
    steps = np.rint(x / scale) + zero_point.astype(x.dtype)
    return np.asarray(np.fmin(np.fmax(steps, lowest(zero_point.dtype)), highest(zero_point.dtype)))


def _dequantize(x: Array, scale: Array, zero_point: Array) -> Array:
    return np.asarray((x.astype(np.int64) - zero_point).astype(scale.dtype) * scale)


SCALARS: dict[str, Scalar] = {
    "cast": Scalar(np.asarray),
    "add": Scalar(np.add),
    "sub": Scalar(np.subtract),
    "mul": Scalar(np.multiply),
    "div": Scalar(_divide),
    "min": Scalar(np.minimum),
    "max": Scalar(np.maximum),
    "and": Scalar(np.bitwise_and),
    "xor": Scalar(np.bitwise_xor),
    "shift_right": Scalar(np.right_shift),
    "exp": Scalar(np.exp),
    "quantize": Scalar(_quantize, result=2),
    "dequantize": Scalar(_dequantize, result=1),
}
