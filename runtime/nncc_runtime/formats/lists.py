"""The `list` format: each kernel as a list of the indices and values of its non-zero weights."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..ops import Axis, Window
from ..types import INT8, UINT8, Array, ceil_div
from .sparse import SparseFormat, compress, expand, line_numbers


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
    interleaved: bool = False
    """Whether all are bytes of one array `entries`: each page's length, then its indices and values in pairs.
    A zero byte follows the last page."""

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
        if not self.interleaved:
            return {"lengths": lengths, "indices": indices, "values": values}
        assert lengths.itemsize == indices.itemsize == values.itemsize == 1
        pairs = np.column_stack([indices, values.view(UINT8)]).reshape(-1)
        starts = 2 * np.append(0, np.cumsum(lengths, dtype=np.int64))
        return {"entries": np.insert(pairs, starts, np.append(lengths, 0))}

    def parts(self, arrays: dict[str, Array]) -> tuple[Array, Array, Array]:
        """The lengths, indices and values, however they are stored."""
        if not self.interleaved:
            return arrays["lengths"], arrays["indices"], arrays["values"]
        entries, starts = arrays["entries"], [0]
        while starts[-1] < len(entries) - 1:
            starts.append(starts[-1] + 1 + 2 * int(entries[starts[-1]]))
        pairs = np.delete(entries, starts)
        return entries[starts[:-1]], pairs[::2], pairs.view(INT8)[1::2]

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
