"""The `list` format: each kernel as a list of the indices and values of its non-zero weights."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..ops import Axis, Window
from ..types import INT8, UINT8, Array, ceil_div
from .sparse import SparseFormat, compress, expand, line_numbers, narrowest


class ListedWeights(NamedTuple):
    """Arrays with an element for each listed weight, in the stored order."""

    channel: Array
    """Of the whole input."""
    filter: Array
    row: Array
    """What to add to a feature's row index to get the output's, before any stride."""
    column: Array
    value: Array


@dataclass(frozen=True)
class Lists(SparseFormat):
    """Arrays `lengths`, `indices` and `values`.

    A list by channel holds the weights that one input channel's features meet. Its index counts through the mirrored
    kernel as [row, column, filter of the group], so that it adds to a feature's index to give the output's.
    A list by filter holds the weights of one output channel, and its index is the tap's number.

    Lists are cut into pages of `page` indices. Each page has a length, and indices count from their page's start.
    """

    family = "list"

    by: Literal["channel", "filter"] = "channel"
    page: int = 256
    layout: Literal["apart", "bytes", "words"] = "apart"
    """Kernels in assembly read int8 lists through one pointer, to an array `entries`. See `_places`."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("list", "index") if self.by == "channel" else ("list",)

    @property
    def span(self) -> int:
        """How many indices a list could hold."""
        count, rows, columns, _ = self.shape
        return self.taps if self.by == "filter" else rows * columns * count // self.groups

    @property
    def pages(self) -> int:
        """Of each list."""
        return ceil_div(self.span, self.page)

    @property
    def _width(self) -> int:
        return min(self.page, self.span)

    def encode_weights(self, weights: Array) -> dict[str, Array]:
        if self.by == "filter":
            lists = self.to_matrix(weights)
        else:
            mirrored = weights.reshape(self.groups, -1, *self.shape[1:])[:, :, ::-1, ::-1]
            lists = mirrored.swapaxes(1, 4).reshape(-1, self.span)
        paged = np.pad(lists, [(0, 0), (0, self.pages * self._width - self.span)]).reshape(-1, self._width)
        lengths, indices, values = compress(paged)
        if self.layout == "apart":
            return {"lengths": lengths, "indices": indices, "values": values}
        assert indices.itemsize == values.itemsize == 1
        lengths = lengths.astype(np.int64)
        if self.layout == "words":
            odd_ends = np.cumsum(lengths)[lengths % 2 == 1]
            indices, values = np.insert(indices, odd_ends, 0), np.insert(values, odd_ends, 0)
            lengths = lengths + lengths % 2
        length_bytes = len(lengths) + 1 if self.layout == "bytes" else 0
        entries = np.zeros(2 * len(values) + length_bytes, UINT8)
        index_at, value_at = self._places(lengths)
        entries[index_at], entries[value_at] = indices, values.view(UINT8)
        if self.layout == "words":
            return {"lengths": narrowest(lengths // 2), "entries": entries.view("<u4")}
        assert lengths.max() <= 0xFF
        entries[np.cumsum(2 * lengths + 1) - (2 * lengths + 1)] = lengths
        return {"entries": entries}

    def _places(self, lengths: Array) -> tuple[Array, Array]:
        """Which bytes of `entries` hold each weight's index, and its value.

        In "bytes" a page is its length, then index and value by turns; a zero follows the last page.
        In "words" it is four indices, then their values, and so on, and maybe two and two at the end. An odd page is
        padded with a zero, and `lengths` counts pairs.
        """
        page = line_numbers(lengths)
        number = np.arange(len(page))
        if self.layout == "bytes":
            return 2 * number + page + 1, 2 * number + page + 2
        rank = number - (np.cumsum(lengths) - lengths)[page]
        index_at = 2 * number - rank % 4
        return index_at, index_at + np.where(rank < lengths[page] // 4 * 4, 4, 2)

    def parts(self, arrays: dict[str, Array]) -> tuple[Array, Array, Array]:
        """The lengths, indices and values of the layout "apart", from any."""
        if self.layout == "apart":
            return arrays["lengths"], arrays["indices"], arrays["values"]
        entries = arrays["entries"].view(UINT8)
        if self.layout == "words":
            lengths = 2 * arrays["lengths"].astype(np.int64)
        else:
            starts = [0]
            while starts[-1] < len(entries) - 1:
                starts.append(starts[-1] + 1 + 2 * int(entries[starts[-1]]))
            lengths = entries[starts[:-1]].astype(np.int64)
        indices, values = (entries[places] for places in self._places(lengths))
        listed = values != 0
        return (
            np.bincount(line_numbers(lengths)[listed], minlength=len(lengths)),
            indices[listed],
            values[listed].view(INT8),
        )

    def decode_weights(self, arrays: dict[str, Array]) -> Array:
        paged = expand(*self.parts(arrays), self._width)
        lists = paged.reshape(-1, self.pages * self._width)[:, : self.span]
        if self.by == "filter":
            return self.from_matrix(lists)
        _, rows, columns, channels = self.shape
        mirrored = lists.reshape(self.groups, channels, rows, columns, -1).swapaxes(1, 4)
        return mirrored[:, :, ::-1, ::-1].reshape(self.shape)

    def listed(self, arrays: dict[str, Array], window: Window) -> ListedWeights:
        """The weights of lists by channel, as an index engine reads them."""
        assert self.by == "channel"
        count, rows, columns, channels = self.shape
        lengths, indices, values = self.parts(arrays)
        channel, page = np.divmod(line_numbers(lengths), self.pages)
        filters = count // self.groups
        row, column, member = np.unravel_index(page * self.page + indices, (rows, columns, filters))
        row, column = weight_indices(window.rows)[row], weight_indices(window.columns)[column]
        return ListedWeights(channel, channel // channels * filters + member, row, column, values)


def centre(axis: Axis) -> int:
    return axis.extent // 2


def weight_indices(axis: Axis) -> Array:
    """Of the mirrored kernel's taps, in order. Tap `k` of the kernel itself gets `centre - k * dilation`."""
    return centre(axis) - np.arange(axis.kernel)[::-1] * axis.dilation


def feature_bias(axis: Axis) -> int:
    """What padding adds to each feature's index."""
    return axis.before - centre(axis)
