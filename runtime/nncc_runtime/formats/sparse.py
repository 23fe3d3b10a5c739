"""What the sparse formats share."""

import math
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from ..ops import Filters
from ..ops.conv import moved_bias
from ..types import Array, Shape
from .base import FilterFormat, join_filters, split_filters

_ENCODED: WeakKeyDictionary[Filters, dict["SparseFormat", dict[str, Array]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class SparseFormat(FilterFormat):
    """Leaves out zero weights. `bias`, `multiplier` and `shift` are arrays of their own, with one entry a filter."""

    shape: Shape
    groups: int = 1
    scaled: bool = field(default=False, kw_only=True)
    """Whether float weights are stored as int8, beside an array `scale`."""
    input_zero: int = field(default=0, kw_only=True)
    """The stored biases suit sums over the input less this, so that a kernel may skip the inputs that equal it."""

    def encode_weights(self, weights: Array) -> dict[str, Array]:
        raise NotImplementedError

    def decode_weights(self, arrays: dict[str, Array]) -> Array:
        raise NotImplementedError

    def encode(self, filters: Filters) -> dict[str, Array]:
        """Remembered while `filters` live, since each estimate of a size or a time asks again."""
        known = _ENCODED.setdefault(filters, {})
        if self not in known:
            weights, others = split_filters(filters, self.scaled)
            others["bias"] = moved_bias(filters.bias, weights, self.input_zero)
            known[self] = self.encode_weights(weights) | others
        return known[self]

    def decode(self, arrays: dict[str, Array]) -> Filters:
        weights = self.decode_weights(arrays)
        return join_filters(weights, arrays | {"bias": moved_bias(arrays["bias"], weights, -self.input_zero)})

    @property
    def taps(self) -> int:
        """Of one filter."""
        return math.prod(self.shape[1:])

    def to_matrix(self, weights: Array) -> Array:
        """[filter, tap]. Taps are numbered as [kernel column, kernel row, channel of the group]."""
        return weights.transpose(0, 2, 1, 3).reshape(len(weights), -1)

    def from_matrix(self, matrix: Array) -> Array:
        count, rows, columns, channels = self.shape
        return matrix.reshape(count, columns, rows, channels).transpose(0, 2, 1, 3)


def narrowest(values: Array, most: int | None = None) -> Array:
    """`values` in the smallest unsigned type that holds `most`, or else the largest of them."""
    return values.astype(np.min_scalar_type(int(values.max(initial=0)) if most is None else most))


def compress(lines: Array) -> tuple[Array, Array, Array]:
    """How many non-zeros each line of a matrix has, and line by line their positions and values."""
    kept = lines != 0
    positions = np.flatnonzero(kept) % lines.shape[1]
    return narrowest(kept.sum(axis=1)), narrowest(positions, lines.shape[1] - 1), lines[kept]


def line_numbers(lengths: Array) -> Array:
    """The line that each non-zero lies in."""
    return np.repeat(np.arange(len(lengths)), lengths)


def expand(lengths: Array, positions: Array, values: Array, width: int) -> Array:
    """The inverse of `compress`."""
    lines = np.zeros((len(lengths), width), values.dtype)
    lines[line_numbers(lengths), positions] = values
    return lines
