"""Cuts a map into the tiles whose sums the accumulators hold during one pass of the index engine."""

from functools import lru_cache
from typing import NamedTuple

from nncc_runtime.npu.commands import Tiling
from nncc_runtime.ops import Axis, Window
from nncc_runtime.types import ceil_div, round_up


class Tiles(NamedTuple):
    tiling: Tiling
    passes: int
    pixels_read: float
    """By all passes together. Neighbours both read the pixels between them."""


@lru_cache(maxsize=4096)
def best_tiles(
    window: Window,
    band: int,
    channels: int,
    capacity: int,
    banks: int,
    unit: tuple[int, int] = (1, 1),
    skew: bool = False,
) -> Tiles | None:
    """Tiles of whole `unit`s, for calls of `band` rows. None if not even one fits.

    Pitches put the outputs that one feature reaches on consecutive banks. `skew` is for features that reach only some
    of a pixel's channels.
    """
    rows, columns = window.rows, window.columns
    pitch = channels
    while skew and window.taps > 1 and min(pitch % banks, -pitch % banks) < min(channels, banks // window.taps):
        pitch += 1
    band = min(band or rows.outputs, rows.outputs)
    options = []
    for width in sorted({round_up(ceil_div(columns.outputs, parts), unit[1]) for parts in _splits(columns.outputs)}):
        row_pitch = width * pitch
        if rows.kernel > rows.stride:
            row_pitch += (ceil_div(columns.kernel, columns.stride) * pitch - row_pitch) % banks
        most = ((capacity - (width - 1) * pitch - channels) // row_pitch + 1) // unit[0] * unit[0]
        if most > 0:
            down = ceil_div(band, most)
            height = round_up(ceil_div(band, down), unit[0])
            down, across = down * ceil_div(rows.outputs, band), ceil_div(columns.outputs, width)
            read = _read(rows, down) * _read(columns, across) * window.images
            options.append(Tiles(Tiling(height, width, row_pitch, pitch), down * across * window.images, read))
    return min(options, key=lambda tiles: tiles.pixels_read + tiles.passes, default=None)


def _splits(size: int) -> list[int]:
    return [*range(1, min(size, 16) + 1), *(1 << power for power in range(5, size.bit_length() + 1))]


def _read(axis: Axis, tiles: int) -> float:
    shared = max(0, axis.extent - axis.stride)
    return min(axis.size, axis.outputs * axis.kernel + shared) + (tiles - 1) * shared
