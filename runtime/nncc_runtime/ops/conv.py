"""Convolution with constant weights. A dense layer is a 1x1 convolution."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..records import Record
from ..types import FLOAT32, INT8, INT16, INT32, Array, DType, TensorType, highest, lowest
from .base import RowwiseOp, require
from .window import Window


@dataclass(frozen=True, eq=False)
class Filters(Record):
    """Everything that a convolution has one of for each output channel."""

    weights: Array
    """[output channel, kernel row, kernel column, input channel of the group]: float32, int8 or int16."""
    bias: Array
    """float32, or int32 with the input's zero point folded in."""
    multiplier: Array | None = None
    """See `requantize`. An integer layer without one gives its int32 sums."""
    shift: Array | None = None
    """None where every shift would be 0."""
    scale: Array | None = None
    """Of float weights that are whole multiples of it, as those of a quantised model are."""

    def select(self, channels: Array) -> "Filters":
        extras = (None if part is None else part[channels] for part in (self.multiplier, self.shift, self.scale))
        return Filters(self.weights[channels], self.bias[channels], *extras)

    @property
    def steps(self) -> Array:
        """Quantised float weights in units of their `scale`, as floats."""
        assert self.scale is not None
        return np.asarray(np.rint(self.weights / self.scale[:, None, None, None]))

    @cached_property
    def is_int4(self) -> bool:
        """Whether the weights, or the steps of quantised floats, fit in 4 bits."""
        if self.scale is None:
            return bool(self.weights.dtype == INT8 and -8 <= self.weights.min() <= self.weights.max() < 8)
        steps = self.steps
        return bool(-8 <= steps.min() <= steps.max() < 8)

    @cached_property
    def magnitudes(self) -> Array:
        """The sum of each filter's absolute weights."""
        return np.asarray(np.abs(self.weights, dtype=np.float64).reshape(len(self.weights), -1).sum(axis=1))

    @property
    def largest_sums(self) -> Array:
        """For each integer filter, a bound on the magnitude of its sum with the bias, whatever the input."""
        return np.asarray(np.abs(self.bias, dtype=np.float64) + 128 * self.magnitudes)

    @cached_property
    def nonzeros_by_filter(self) -> Array:
        return np.asarray(np.count_nonzero(self.weights, axis=(1, 2, 3)))

    @property
    def nonzeros(self) -> int:
        return int(self.nonzeros_by_filter.sum())

    @cached_property
    def has_int8_steps(self) -> bool:
        """Whether float weights are int8 times a scale."""
        if self.scale is None:
            return False
        steps = self.steps
        return bool(steps.min() >= lowest(INT8) and steps.max() <= highest(INT8))

    @cached_property
    def unshifted(self) -> "Filters | None":
        """Filters with the same results and no `shift`, which has gone into wider weights; None if it does not fit."""
        if self.shift is None:
            return self
        weights = self.weights.astype(np.int64) << self.shift[:, None, None, None]
        if np.abs(weights).max() > highest(INT16) or (self.largest_sums * 2.0**self.shift).max() > highest(INT32):
            return None
        return Filters(weights.astype(INT16), self.bias << self.shift, self.multiplier)

    @cached_property
    def least_weights(self) -> Array:
        return np.asarray(self.weights.min(axis=(1, 2, 3)))


def moved_bias(bias: Array, weights: Array, zero: int) -> Array:
    """The biases that give the same sums once `zero` is taken off every input. They wrap, as the kernels' sums do."""
    return (bias + zero * weights.sum(axis=(1, 2, 3), dtype=np.int64)).astype(bias.dtype) if zero else bias


def requantize(sums: Array, multiplier: Array, shift: Array | None) -> Array:
    """The one rule of all targets: `saturate32(sums << shift) * multiplier / 2**32`, rounded once, halves up."""
    wide = sums.astype(np.int64)
    if shift is not None:
        wide = np.clip(wide << shift, lowest(INT32), highest(INT32))
    return np.asarray((wide * multiplier + (1 << 31)) >> 32)


@dataclass(frozen=True, eq=False)
class Conv(RowwiseOp):
    """`clamp(requantize(bias + weights . taps) + zero_point, low, high)`; floats skip the requantisation."""

    window: Window
    filters: Filters
    groups: int = 1
    pad_value: int = 0
    zero_point: int = 0
    low: float = -math.inf
    high: float = math.inf

    @property
    def label(self) -> str:
        if self.is_depthwise:
            return "depthwise"
        if self.window.is_pointwise and self.groups == 1:
            return "dense" if self.window.rows.size * self.window.columns.size == 1 else "pointwise"
        return "conv"

    @property
    def inputs(self) -> int:
        return int(self.filters.weights.shape[3]) * self.groups

    @property
    def outputs(self) -> int:
        return len(self.filters.weights)

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.inputs == self.outputs

    @property
    def is_integer(self) -> bool:
        return bool(self.filters.bias.dtype == INT32)

    @property
    def result_dtype(self) -> DType:
        return FLOAT32 if not self.is_integer else INT32 if self.filters.multiplier is None else INT8

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The clamp, within the result's type."""
        return max(self.low, lowest(self.result_dtype)), min(self.high, highest(self.result_dtype))

    @property
    def int8_limits(self) -> tuple[int, int] | None:
        return (int(self.limits[0]), int(self.limits[1])) if self.result_dtype == INT8 else None

    def details(self) -> str:
        parts = [str(self.window)]
        if self.groups > 1 and not self.is_depthwise:
            parts.append(f"groups={self.groups}")
        if self.zero_point:
            parts.append(f"zero_point={self.zero_point}")
        if self.low > lowest(self.result_dtype) or self.high < highest(self.result_dtype):
            parts.append(f"clamp={self.low:g},{self.high:g}")
        return " ".join(parts)

    def result_type(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        pixels = self.window.result_pixels(x)
        require(x.dtype == (INT8 if self.is_integer else FLOAT32), f"these filters do not take {x.dtype}")
        require(x.shape[2] == self.inputs, f"the input has {x.shape[2]} channels, but the filters take {self.inputs}")
        require(self.outputs % self.groups == 0, f"{self.outputs} filters do not make {self.groups} groups")
        require(self.filters.bias.shape == (self.outputs,), f"{self.outputs} filters need as many biases")
        kernel = (self.window.rows.kernel, self.window.columns.kernel)
        require(self.filters.weights.shape[1:3] == kernel, "the filters do not have the kernel's shape")
        return TensorType(self.result_dtype, (*pixels, self.outputs))

    def macs(self, *inputs: TensorType) -> int:
        return math.prod(self.window.result_pixels(inputs[0])) * self.filters.weights.size

    def rows_read(self, index: int, rows: range) -> range:
        return self.window.rows_read(rows)

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        weights = self._matrices
        taps = self.window.patches(rows, inputs[0].astype(weights.dtype), self.pad_value)
        height, width = taps.shape[:2]
        with np.errstate(all="ignore"):
            if self.is_depthwise:
                sums = np.einsum("hwyxc,yxc->hwc", taps, weights.T.reshape(taps.shape[2:]))
            else:
                grouped = taps.reshape(height * width, self.window.taps, self.groups, -1).transpose(2, 0, 1, 3)
                sums = (grouped.reshape(self.groups, height * width, -1) @ weights).transpose(1, 0, 2)
            return self.finish(sums.reshape(height, width, -1))

    def finish(self, sums: Array) -> Array:
        """The epilogue, on sums of products that have their channels last."""
        filters = self.filters
        values = sums.astype(np.int64 if self.is_integer else np.float32) + filters.bias
        if filters.multiplier is not None:
            values = requantize(values, filters.multiplier, filters.shift) + self.zero_point
        low, high = self.limits
        return np.asarray(np.minimum(np.maximum(values, low), high), self.result_dtype)

    @cached_property
    def _matrices(self) -> Array:
        """[group, tap, filter], in floats so that BLAS multiplies them. Integer sums stay exact in the type chosen."""
        needs_double = self.is_integer and self.filters.magnitudes.max() * 128 >= 1 << 24
        weights = self.filters.weights.astype(np.float64 if needs_double else np.float32, copy=False)
        return weights.reshape(self.groups, self.outputs // self.groups, -1).transpose(0, 2, 1)
