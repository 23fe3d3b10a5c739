"""Dense integer filters as one stream of words, in the order that a kernel in assembly reads them."""

from dataclasses import dataclass

import numpy as np

from ..ops import Filters
from ..types import INT8, INT16, INT32, Array, DType, Shape, round_up
from .base import FilterFormat

WORD = np.dtype("<u4")


@dataclass(frozen=True)
class Streamed(FilterFormat):
    """Each group's filters go in blocks of `block`, the last maybe narrower: biases, then weights, then multipliers.

    A little-endian word of weights holds consecutive entries of `order` for `lanes` filters, the filters innermost.
    A block has one such word for each `lanes` of its filters before it goes on along `order`. Filters with
    shifts are stored `unshifted`.
    """

    shape: Shape
    groups: int
    block: int
    order: tuple[int, ...]
    """Indices into a flattened filter. They may repeat, and -1 stands for a zero."""
    dtype: DType = INT8
    lanes: int = 1
    carried: bool = False
    """Whether two lanes are stored as the one number `256 * second + first`, and their biases likewise."""
    has_multipliers: bool = True

    def encode(self, filters: Filters) -> dict[str, Array]:
        assert filters.unshifted
        filters, count = filters.unshifted, len(filters.weights)
        flat = np.pad(filters.weights.reshape(count, -1), ((0, 0), (0, 1)))
        weights = flat[:, self.order].astype(INT16).reshape(self.groups, count // self.groups, -1)
        bias = filters.bias.reshape(self.groups, -1).copy()
        if self.carried:
            pairs = bias.shape[1] // 2 * 2
            weights[:, 1::2] -= weights[:, :pairs:2] < 0
            bias[:, 1::2] = bias[:, 1::2] * 256 + bias[:, :pairs:2]

        stream = np.zeros(self.nbytes(filters) // 4, WORD)
        for channels, stored_bias, stored, stored_multiplier in self._pieces(stream):
            stored_bias[...] = bias[:, channels].reshape(stored_bias.shape)
            if filters.multiplier is not None:
                stored_multiplier[...] = filters.multiplier.reshape(bias.shape)[:, channels].reshape(stored_bias.shape)
            blocks = weights[:, channels].reshape(*stored_bias.shape, -1)
            padded = np.pad(blocks, ((0, 0), (0, 0), (0, -blocks.shape[2] % self.lanes), (0, 0)))
            stored[...] = padded.reshape(stored.shape)
        return {"weights": stream}

    def decode(self, arrays: dict[str, Array]) -> Filters:
        count = self.shape[0]
        weights = np.empty((self.groups, count // self.groups, len(self.order)), INT16)
        bias, multiplier = np.empty(weights.shape[:2], INT32), np.empty(weights.shape[:2], INT32)
        for channels, stored_bias, stored, stored_multiplier in self._pieces(arrays["weights"]):
            bias[:, channels] = stored_bias.reshape(self.groups, -1)
            if self.has_multipliers:
                multiplier[:, channels] = stored_multiplier.reshape(self.groups, -1)
            blocks = stored.reshape(*stored.shape[:2], -1, len(self.order))[:, :, : stored_bias.shape[2]]
            weights[:, channels] = blocks.reshape(self.groups, -1, len(self.order))
        if self.carried:
            pairs = bias.shape[1] // 2 * 2
            weights[:, 1::2] += weights[:, :pairs:2] < 0
            bias[:, 1::2] = (bias[:, 1::2] - bias[:, :pairs:2]) >> 8

        flat = np.zeros((count, np.prod(self.shape[1:]) + 1), self.dtype)
        flat[:, self.order] = weights.reshape(count, -1)
        return Filters(
            flat[:, :-1].reshape(self.shape), bias.reshape(-1), multiplier.reshape(-1) if self.has_multipliers else None
        )

    def nbytes(self, filters: Filters) -> int:
        return 4 * self.groups * self.group_words

    @property
    def group_words(self) -> int:
        whole, rest = divmod(self.shape[0] // self.groups, self.block)
        return whole * self.block_words(self.block) + self.block_words(rest)

    def block_words(self, width: int) -> int:
        return (
            width * (1 + self.has_multipliers)
            + round_up(width, self.lanes) * len(self.order) * self.dtype.itemsize // 4
        )

    def _pieces(self, stream: Array) -> list[tuple[slice, Array, Array, Array]]:
        """For the whole blocks and for the last: their filters, and views of their biases, weights and multipliers.

        The weights are [group, block, word across, lane, word along, entry].
        """
        whole, rest = divmod(self.shape[0] // self.groups, self.block)
        groups, split = stream.reshape(self.groups, -1), whole * self.block_words(self.block)
        pieces = []
        for words, blocks, width, start in (
            (groups[:, :split], whole, self.block, 0),
            (groups[:, split:], 1, rest, whole * self.block),
        ):
            if blocks * width:
                words = words.reshape(self.groups, blocks, -1).view("<i4")
                end = words.shape[2] - width * self.has_multipliers
                entries = 4 // self.dtype.itemsize // self.lanes
                weights = words[:, :, width:end].view(self.dtype.newbyteorder("<"))
                weights = weights.reshape(self.groups, blocks, len(self.order) // entries, -1, entries, self.lanes)
                filters = slice(start, start + blocks * width)
                pieces.append((filters, words[:, :, :width], weights.transpose(0, 1, 3, 5, 2, 4), words[:, :, end:]))
        return pieces
