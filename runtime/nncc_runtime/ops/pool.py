"""Pooling, over maps shaped [rows, columns, channels]."""

from dataclasses import dataclass

import numpy as np

from ..expr import Expr, Input
from ..types import INT32, Array, DType, TensorType, lowest
from .base import RowwiseOp, require
from .window import Window


def sum_dtype(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else INT32


@dataclass(frozen=True, eq=False)
class Pool(RowwiseOp):
    """The maximum or the sum of each window, then `finish`.

    The first input of `finish` is that value. Its others are the operation's other inputs, which have the result's
    shape: an average finds its divisors there.
    """

    window: Window
    fold: str
    """"max" or "add"."""
    finish: Expr
    pad_value: int = 0
    """What a sum reads in the padding. A maximum ignores the padding."""

    @property
    def label(self) -> str:
        return "max_pool" if self.fold == "max" else "average_pool"

    def details(self) -> str:
        return str(self.window) + ("" if isinstance(self.finish, Input) else f" then {self.finish}")

    def folded_dtype(self, dtype: DType) -> DType:
        return dtype if self.fold == "max" else sum_dtype(dtype)

    def fill(self, dtype: DType) -> float:
        return lowest(dtype) if self.fold == "max" else self.pad_value

    def result_type(self, *inputs: TensorType) -> TensorType:
        shape = (*self.window.result_pixels(inputs[0]), inputs[0].shape[2])
        require(all(x.shape == shape for x in inputs[1:]), "a pool's other inputs must have its result's shape")
        return TensorType(self.finish.dtype, shape)

    def rows_read(self, index: int, rows: range) -> range:
        return self.window.rows_read(rows) if index == 0 else rows

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        x, *others = inputs
        taps = self.window.patches(rows, x, self.fill(x.dtype))
        folded = taps.max(axis=(2, 3)) if self.fold == "max" else taps.sum(axis=(2, 3), dtype=sum_dtype(x.dtype))
        return np.broadcast_to(self.finish.evaluate([folded, *others]), folded.shape)


@dataclass(frozen=True, eq=False)
class SumPixels(RowwiseOp):
    """The sum of each channel over a whole map. Unlike a pool, it never needs more than one row of the map."""

    mnemonic = "sum_pixels"
    accumulates = True

    def result_type(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(len(x.shape) == 3, "a map has rows, columns and channels")
        return TensorType(sum_dtype(x.dtype), x.shape[2:])

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        return np.asarray(inputs[0].sum(axis=(0, 1), dtype=sum_dtype(inputs[0].dtype)))
