"""Softmax along each row of a matrix."""

from dataclasses import dataclass

import numpy as np

from ..expr import Input, apply
from ..types import FLOAT32, INT8, Array, TensorType
from .base import RowwiseOp, require
from .elementwise import fold_in_order

_EXP = apply("exp", Input(FLOAT32, 0))


@dataclass(frozen=True, eq=False)
class Softmax(RowwiseOp):
    mnemonic = "softmax"

    def result_type(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(len(x.shape) == 2 and x.dtype == FLOAT32, "softmax takes a float32 matrix")
        return x

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            powers = _EXP.evaluate([inputs[0] - inputs[0].max(axis=1, keepdims=True)])
            return np.asarray(powers * (1 / fold_in_order("add", powers))[:, None])


@dataclass(frozen=True, eq=False)
class QuantizedSoftmax(RowwiseOp):
    """Each element's power, divided by the share of the row's total that makes one step of the result."""

    mnemonic = "softmax"
    powers: Array
    """uint32, at most 2**30, by distance below the row's maximum. Greater distances take the last entry."""
    step_multiplier: int
    step_shift: int
    """The result's scale is `step_multiplier / 2**step_shift`."""
    zero_point: int

    def result_type(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        require(len(x.shape) == 2 and x.dtype == INT8, "a quantised softmax takes an int8 matrix")
        return x

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        x = inputs[0].astype(np.int64)
        powers = self.powers.take(x.max(axis=1, keepdims=True) - x, mode="clip").astype(np.int64)
        step = np.minimum(powers.sum(axis=1, keepdims=True) * self.step_multiplier >> self.step_shift, 2**32 - 1)
        return np.asarray(np.minimum((powers + step // 2) // step + self.zero_point, 127), INT8)
