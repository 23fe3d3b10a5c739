"""Dense int8 filters, two to a word and far enough apart that one 64-bit sum holds both of their sums."""

from dataclasses import dataclass

import numpy as np

from ..ops import Filters
from ..types import INT8, INT32, Array, Shape, ceil_div
from .base import FilterFormat
from .streamed import WORD

BLOCK = 6
SPACING = 24
MIDDLE = 1 << SPACING - 1
"""Is added to the first filter's sum, so that it never borrows from the second's."""


@dataclass(frozen=True)
class Spaced(FilterFormat):
    """Blocks of six filters, the last padded with zeros: 64-bit biases, then each tap's weights, then multipliers.

    A pair of biases or weights is the one number `first + 2**24 * second`. The biases are for inputs moved up by 128.
    """

    shape: Shape

    @staticmethod
    def holds(filters: Filters) -> bool:
        """Whether each pair of weights fits its word, and the first's sum its field."""
        largest = np.abs(filters.bias[::2].astype(np.int64)) + 128 * filters.magnitudes[::2]
        return filters.weights.dtype == INT8 and bool(
            largest.max() < MIDDLE and all(filters.least_weights[1::2] > -128)
        )

    def encode(self, filters: Filters) -> dict[str, Array]:
        assert filters.multiplier is not None

        def blocks(values: Array) -> Array:
            """[block, tap, filter]"""
            padded = np.pad(values.reshape(len(values), -1).astype(np.int64), ((0, -len(values) % BLOCK), (0, 0)))
            return padded.reshape(self.blocks, BLOCK, -1).swapaxes(1, 2)

        pairs = _join(blocks(filters.weights))
        bias = _join(blocks(filters.bias))[:, 0] + MIDDLE - 128 * pairs.sum(axis=1)
        parts = np.stack([bias, bias >> 32], -1), pairs, blocks(filters.multiplier)
        return {"weights": np.hstack([part.reshape(self.blocks, -1) for part in parts]).astype(WORD).ravel()}

    def decode(self, arrays: dict[str, Array]) -> Filters:
        count = self.shape[0]
        words = arrays["weights"].view("<i4").reshape(self.blocks, -1)
        pairs = words[:, BLOCK:-BLOCK].reshape(self.blocks, -1, BLOCK // 2).swapaxes(1, 2).astype(np.int64)
        weights = np.stack(_split(pairs), 2).reshape(self.blocks * BLOCK, *self.shape[1:])[:count].astype(INT8)
        bias = np.stack(_split(words[:, :BLOCK].copy().view("<i8") - MIDDLE + 128 * pairs.sum(axis=2)), 2)
        return Filters(weights, bias.ravel()[:count].astype(INT32), words[:, -BLOCK:].ravel()[:count].astype(INT32))

    def nbytes(self, filters: Filters) -> int:
        return self.blocks * BLOCK * (8 + 2 * int(np.prod(self.shape[1:])))

    @property
    def blocks(self) -> int:
        return ceil_div(self.shape[0], BLOCK)


def _join(values: Array) -> Array:
    return np.asarray(values[..., ::2] + (values[..., 1::2] << SPACING))


def _split(pairs: Array) -> tuple[Array, Array]:
    second = pairs + MIDDLE >> SPACING
    return pairs - (second << SPACING), second
