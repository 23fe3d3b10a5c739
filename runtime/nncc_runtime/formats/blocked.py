"""Dense filters as plain typed arrays, for kernels written in C."""

from dataclasses import dataclass

import numpy as np

from ..ops import Filters
from ..types import INT8, UINT8, Array, Shape
from .base import FilterFormat, join_filters, split_filters


@dataclass(frozen=True)
class Blocked(FilterFormat):
    """Each group's filters go in blocks of `block`, the last maybe narrower, as [column, row, channel, filter].

    `bias`, `multiplier` and `shift` are arrays of their own, with one entry a filter.
    """

    shape: Shape
    groups: int
    block: int
    scaled: bool = False
    """Whether float weights are stored as int8, beside an array `scale`."""
    nibbles: bool = False
    """Whether each byte holds two weights, plus 8, the first in its lower half. Every block's width is even."""

    def encode(self, filters: Filters) -> dict[str, Array]:
        weights, arrays = split_filters(filters, self.scaled)
        arrays["weights"] = np.empty(weights.size, weights.dtype)
        for stored, plain in self._pieces(arrays["weights"], weights.transpose(0, 2, 1, 3).copy()):
            stored[...] = plain
        if self.nibbles:
            halves = (arrays["weights"] + 8).astype(UINT8)
            arrays["weights"] = halves[::2] | halves[1::2] << 4
        return arrays

    def decode(self, arrays: dict[str, Array]) -> Filters:
        count, rows, columns, channels = self.shape
        flat = arrays["weights"]
        if self.nibbles:
            flat = np.stack([flat & 15, flat >> 4], axis=1).reshape(-1).astype(INT8) - 8
        weights = np.empty((count, columns, rows, channels), flat.dtype)
        for stored, plain in self._pieces(flat, weights):
            plain[...] = stored
        return join_filters(weights.transpose(0, 2, 1, 3), arrays)

    def nbytes(self, filters: Filters) -> int:
        parts = (filters.bias, filters.multiplier, filters.shift, filters.scale if self.scaled else None)
        weights = filters.weights.size if self.scaled else filters.weights.nbytes
        return (weights >> self.nibbles) + sum(part.nbytes for part in parts if part is not None)

    def _pieces(self, stored: Array, plain: Array) -> list[tuple[Array, Array]]:
        """Matching views of the two orders: one pair for the whole blocks, and one for the last."""
        groups, count = self.groups, self.shape[0] // self.groups
        stored, plain = stored.reshape(groups, count, -1), plain.reshape(groups, count, -1)
        whole, taps = count - count % self.block, plain.shape[2]
        return [
            (
                stored[:, start:stop].reshape(groups, -1, taps, width),
                plain[:, start:stop].reshape(groups, -1, width, taps).swapaxes(2, 3),
            )
            for start, stop, width in ((0, whole, self.block), (whole, count, count - whole))
            if stop > start
        ]
