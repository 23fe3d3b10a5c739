"""Fills the operand buffer with the taps of output pixels, for the dense engine and the matrix engine."""

import numpy as np

from ..types import INT32, Array, ceil_div
from .bus import Call
from .commands import Convolution
from .output import finish_convolution
from .pipeline import new_beats


class Patches:
    """A pass takes `depth` taps of `lanes` pixels. They are fetched a beat ahead, into the buffer's other half.

    Taps are numbered as the weight formats number them. Pixels go pooling window by pooling window.
    """

    def __init__(self, call: Call, command: Convolution, lanes: int, depth: int) -> None:
        self.call, self.command = call, command
        window, epilogue, source = command.window, command.epilogue, command.inputs[0]
        height, width = epilogue.pool_rows, epilogue.pool_columns
        self.shape = (len(call.rows) * height, window.columns.outputs // width * width)
        self.pixels = np.arange(np.prod(self.shape)).reshape(len(call.rows), height, -1, width).swapaxes(1, 2).ravel()
        taps = window.taps * command.channels
        self.batches = np.arange(len(self.pixels)) // lanes
        self.parts = ceil_div(taps, depth)
        self.beats = new_beats(ceil_div(len(self.pixels), lanes) * self.parts + 2)

        # Each part is read in the order of memory, so that an access brings as much as it can.
        kernel = (window.columns.kernel, window.rows.kernel, command.channels)
        order = np.arange(taps).reshape(kernel).swapaxes(0, 1).ravel()
        order = order[np.argsort(order // depth, kind="stable")]
        tap_column, tap_row, channel = np.unravel_index(order, kernel)
        row, column = np.divmod(self.pixels, self.shape[1])
        image, row = np.divmod(row + call.rows.start * height, window.rows.outputs)
        y, x = window.rows.taps(row)[:, tap_row], window.columns.taps(column)[:, tap_column]
        inside = (y >= 0) & (y < window.rows.size) & (x >= 0) & (x < window.columns.size)
        addresses = call.addresses(source, y + image[:, None] * window.rows.size, x, channel)
        owners = self.batches[:, None] * self.parts + order // depth

        fetched = np.full(inside.shape, command.zero, INT32)
        fetched[inside] = call.load(source, addresses[inside], self.beats, owners[inside])
        self.values = fetched.T[np.argsort(order)]
        """[tap, pixel]."""
        call.counters.operand_bytes += fetched.size

    @property
    def passes(self) -> Array:
        """The beats in which the engine works, as [batch of pixels, part of the taps]."""
        return self.beats[1:-1].reshape(-1, self.parts)

    def finish(self, sums: Array, multiplies_per_pixel: int) -> Array:
        """Hands sums, as [filter, pixel], to the output circuit, and gives the beats."""
        counters, place = self.call.counters, np.argsort(self.pixels).reshape(self.shape)
        counters.multiplies += multiplies_per_pixel * place.size
        counters.skipped_multiplies += (len(self.values) * len(sums) - multiplies_per_pixel) * place.size
        finish_convolution(
            self.call, self.command, sums.T[place], (self.batches[place] + 1) * self.parts + 1, self.beats
        )
        return self.beats
