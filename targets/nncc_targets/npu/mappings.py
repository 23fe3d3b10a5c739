"""The ways to put some of a convolution's filters on an engine as one command, each with an estimate of its time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from nncc_runtime.formats import Blocked, Columns, Lists, RunLengths
from nncc_runtime.npu import Hardware
from nncc_runtime.npu.commands import Convolution, DenseConvolution, IndexConvolution, MatrixConvolution, Weights
from nncc_runtime.npu.weights import complete_lists
from nncc_runtime.ops import Conv, Filters
from nncc_runtime.types import Array, ceil_div

from ..kernel import Operand
from .tiling import best_tiles

RECTIFIED_DENSITY = 0.5
"""The share of a map that is taken not to be zero, where zero is its lowest value."""
_PAGE = 256
"""Lists and sub-matrices are cut so that an index takes one byte."""


@dataclass(frozen=True)
class Workpiece:
    """What the estimates need to know of a site."""

    hardware: Hardware
    conv: Conv
    source: Operand
    band: int
    """In rows of the convolution."""
    pool: tuple[int, int]
    trips: float
    """Through the output circuit, for each sum."""
    traffic: float
    """The bytes that the output circuit reads and writes for each sum."""
    capacity: int
    """The sums that a pass may have."""
    densities: Array
    """Entry `n - 1` is the share of non-zero weights in the `n` fullest filters."""

    @property
    def density(self) -> float:
        return float(self.densities[-1])

    @property
    def pixels(self) -> int:
        window = self.conv.window
        return window.images * window.rows.outputs * window.columns.outputs

    @property
    def taps(self) -> int:
        return math.prod(self.conv.filters.weights.shape[1:])

    def reads(self, channels: int, pixels: int) -> float:
        """The accesses that bring some channels of neighbouring pixels of a row."""
        _, column, channel = self.source.layout.strides
        if channels > 1 and channel != 1:
            return channels * pixels
        if column == channels and self.conv.window.columns.dilation == 1:
            return ceil_div(channels * pixels, self.hardware.feature_port)
        return ceil_div(channels, self.hardware.feature_port) * pixels

    def patch_reads(self) -> float:
        window = self.conv.window
        return window.rows.kernel * self.reads(self.taps // window.taps, window.columns.kernel)

    def cycles(self, filters: int, work: float, reads: float, passes: int) -> float:
        hardware, sums = self.hardware, self.pixels * filters
        output = sums * self.trips / hardware.output_lanes
        writes = self.pixels * math.ceil(filters * self.traffic / hardware.feature_port)
        units = (work + sums / hardware.pes, reads + writes, output)
        # The units overlap from pass to pass, but not in the first and last.
        return max(units) + (sum(units) - max(units)) / passes + (passes + 1) * hardware.pass_latency


class Mapping(NamedTuple):
    cycles: float
    size: float
    """Of the weights."""
    most_size: float
    """An upper bound."""
    encode: Callable[[Filters], dict[str, Array]]
    command: type[Convolution]
    fields: dict[str, Any]
    """Those that only this command has."""


def on_dense_engine(piece: Workpiece, format: Weights, filters: int, groups: int) -> Mapping | None:
    hardware, taps = piece.hardware, piece.taps
    parts, streams = ceil_div(taps, hardware.patch_depth), min(filters, hardware.streams)
    if groups > 1 or filters > (hardware.streams if parts > 1 else piece.capacity // hardware.pixel_lanes):
        return None
    length = ceil_div(filters, streams) * taps
    size, most_size, work = 1.0 * filters * taps, 1.0 * filters * taps, 1.0 * length
    if format == Weights.RLE:
        size = streams * (length * piece.density * (2 - piece.density) * 1.15 + 8)
        most_size = streams * (length * min(1, 2 * piece.densities[length // taps - 1] + 1 / 255) * 9 / 8 + 8) + 16
        work = length * piece.density + 2 * math.sqrt(length * piece.density)

    def encode(part: Filters) -> dict[str, Array]:
        shape = part.weights.shape
        stored = RunLengths(shape, streams=streams) if format == Weights.RLE else Blocked(shape, 1, streams)
        return stored.encode(part)

    call_pixels = piece.band * piece.conv.window.columns.outputs or piece.pixels
    batches = ceil_div(call_pixels, hardware.pixel_lanes) * ceil_div(piece.pixels, call_pixels)
    cycles = piece.cycles(filters, batches * work, piece.pixels * piece.patch_reads(), batches * parts)
    return Mapping(cycles, size, most_size, encode, DenseConvolution, {})


def on_matrix_engine(piece: Workpiece, format: Weights, filters: int, groups: int) -> Mapping | None:
    hardware, taps, pes = piece.hardware, piece.taps, piece.hardware.matrix_pes
    if groups > 1 or filters > piece.capacity:
        return None
    # The gates of an LSTM or a GRU come out side by side, wherever that leaves each PE a few rows.
    gates = next((count for count in (4, 3) if filters % count == 0 and filters // count >= 4 * pes), 1)
    submatrices = max(gates, ceil_div(filters, _PAGE))
    height = ceil_div(filters, submatrices)
    tables = taps * submatrices * (1 + (height == _PAGE)) + height * (1 + (pes > _PAGE))
    weights = filters * taps * piece.density
    busiest = weights / height * ceil_div(height, pes) + taps / hardware.group_size
    work = max(busiest * 1.1, (2 * weights + tables) / hardware.weight_port)
    passes = piece.pixels * ceil_div(taps, hardware.operand_bytes // 2)
    return Mapping(
        piece.cycles(filters, piece.pixels * work, piece.pixels * piece.patch_reads(), passes),
        2 * weights + tables,
        2 * filters * taps * piece.densities[filters - 1] + tables,
        lambda part: Columns(part.weights.shape, submatrices=submatrices, pes=pes).encode(part),
        MatrixConvolution,
        {"submatrices": submatrices},
    )


def on_index_engine(piece: Workpiece, format: Weights, filters: int, groups: int) -> Mapping | None:
    hardware, window = piece.hardware, piece.conv.window
    tiles = best_tiles(window, piece.band, filters, piece.capacity, hardware.pes, piece.pool, skew=groups > 1)
    if not tiles:
        return None
    channels, members = piece.taps // window.taps * groups, filters // groups
    rectified = hardware.zero_skipping and piece.conv.pad_value == -128
    listed = RECTIFIED_DENSITY if rectified else 1
    features = tiles.pixels_read * channels
    steps = features / hardware.list_length
    pairs = piece.pixels * filters * piece.taps * listed
    size = most_size = 1.0 * filters * piece.taps
    if format == Weights.LIST:
        lengths = 2 * channels * ceil_div(window.taps * members, _PAGE)
        size, most_size = 2 * size * piece.density + lengths, 2 * size * piece.densities[filters - 1] + lengths
        walked = features * listed * window.taps * members * piece.density
        crowding = min(groups * members * window.taps * ceil_div(hardware.list_length, channels), hardware.pes)
        words = 2 * (walked / hardware.weight_port + steps * ceil_div(hardware.list_length, channels))
        work = max(walked / hardware.remappers, 1.5 * pairs * piece.density / crowding, words)
    else:
        reach = math.prod(ceil_div(axis.kernel, axis.stride) for axis in (window.rows, window.columns))
        span = reach * members * min(groups, hardware.list_length)
        neighbours = max(1, min(hardware.list_length // channels, tiles.tiling.rows * tiles.tiling.columns))
        banked = pairs / (span * neighbours) * ceil_div(span * neighbours, hardware.pes)
        uneven = 1.6 if groups > 1 else 1.15 if neighbours > 1 or window.taps > 1 else 1
        # Where weights do not fill whole words, a listed feature also reads those of its neighbours.
        ragged = members % hardware.weight_port > 0
        words = pairs / hardware.weight_port + features * listed * ragged
        words = min(words, features * window.taps * members / hardware.weight_port)
        work = max(banked * uneven, words + steps * ragged / 2)

    def encode(part: Filters) -> dict[str, Array]:
        if format == Weights.LIST:
            return Lists(part.weights.shape, groups).encode(part)
        return {"weights": complete_lists(part.weights, groups, window)}

    reads = tiles.pixels_read * piece.reads(channels, tiles.tiling.columns) / tiles.tiling.columns
    cycles = piece.cycles(filters, max(work, reads), reads, tiles.passes)
    return Mapping(cycles, size, most_size, encode, IndexConvolution, {"groups": groups, "tiling": tiles.tiling})
