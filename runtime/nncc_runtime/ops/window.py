"""The sliding window of convolution and pooling, over maps shaped [rows, columns, channels]."""

from dataclasses import dataclass

import numpy as np

from ..records import Record
from ..types import Array, TensorType
from .base import require


@dataclass(frozen=True)
class Axis(Record):
    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.size + self.after - self.extent) // self.stride + 1

    @property
    def overhang(self) -> int:
        """How much of the padding after the data is read."""
        return max(0, (self.outputs - 1) * self.stride + self.extent - self.before - self.size)

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.overhang > 0

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == 1 and not self.is_padded and self.outputs == self.size

    @property
    def tiles(self) -> bool:
        """Whether the windows lie side by side, with no gap, overlap or padding."""
        return not self.is_padded and self.extent == self.kernel and (self.stride == self.kernel or self.outputs == 1)

    @property
    def has_empty_window(self) -> bool:
        """Whether some window has all of its taps in the padding."""
        taps = self.taps(np.arange(self.outputs))
        return not ((taps >= 0) & (taps < self.size)).any(axis=1).all()

    def taps(self, outputs: Array) -> Array:
        """The input position of each tap of each output. Padding lies outside `range(size)`."""
        starts: Array = outputs[:, None] * self.stride - self.before
        return starts + np.arange(self.kernel) * self.dilation


@dataclass(frozen=True)
class Window(Record):
    rows: Axis
    columns: Axis
    images: int = 1
    """A batch is stacked along the rows, and no window reaches from one image into the next."""

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def is_padded(self) -> bool:
        return self.rows.is_padded or self.columns.is_padded

    @property
    def is_pointwise(self) -> bool:
        return self.rows.is_pointwise and self.columns.is_pointwise

    def result_pixels(self, x: TensorType) -> tuple[int, int]:
        expected = (self.images * self.rows.size, self.columns.size)
        require(len(x.shape) == 3 and x.shape[:2] == expected, f"the window expects {expected} pixels, not {x}")
        require(min(self.rows.outputs, self.columns.outputs) > 0, "the kernel is larger than the padded input")
        return self.images * self.rows.outputs, self.columns.outputs

    def rows_read(self, rows: range) -> range:
        axis = self.rows

        def clipped(row: int, reach: int) -> int:
            image, y = divmod(row, axis.outputs)
            return image * axis.size + min(max(y * axis.stride - axis.before + reach, 0), axis.size)

        return range(clipped(rows.start, 0), clipped(rows.stop - 1, axis.extent))

    def patches(self, rows: range, x: Array, fill: float) -> Array:
        """The taps of `rows`, as [row, column, kernel row, kernel column, channel]. `x` holds the rows read."""
        if self.is_pointwise:
            return x[:, :, None, None, :]
        columns = self.columns
        padded = np.full((len(x) + 1, columns.before + columns.size + columns.overhang, x.shape[2]), fill, x.dtype)
        padded[:-1, columns.before : columns.before + columns.size] = x

        image, y = np.divmod(np.arange(rows.start, rows.stop), self.rows.outputs)
        taps = self.rows.taps(y)
        inside = (taps >= 0) & (taps < self.rows.size)
        lines = padded[np.where(inside, taps + image[:, None] * self.rows.size - self.rows_read(rows).start, -1)]
        spans = np.lib.stride_tricks.sliding_window_view(lines, columns.extent, axis=2)
        return spans[:, :, :: columns.stride, :, :: columns.dilation].transpose(0, 2, 1, 4, 3)

    def __str__(self) -> str:
        rows, columns = self.rows, self.columns
        parts = [f"{rows.kernel}x{columns.kernel}"]
        if (rows.stride, columns.stride) != (1, 1):
            parts.append(f"stride={rows.stride}x{columns.stride}")
        if (rows.dilation, columns.dilation) != (1, 1):
            parts.append(f"dilation={rows.dilation}x{columns.dilation}")
        if self.is_padded:
            parts.append(f"pads={rows.before},{columns.before},{rows.overhang},{columns.overhang}")
        if self.images > 1:
            parts.append(f"images={self.images}")
        return " ".join(parts)
