"""Integer convolution, pointwise and dense layers: which tiles of `smlad` to offer, and their weights' order."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from nncc_runtime.formats import Streamed
from nncc_runtime.ops import Filters
from nncc_runtime.types import INT8, INT16, DType, round_up

from ..kernel import Kernel
from ..strips import Walk
from ..target import Target
from ..unit import Unit
from .assembly import GLUE_BYTES, LARGEST_OFFSET, refill_cycles
from .smlad import PARAMETERS, ZERO_POINT, Matrix, Packing, routine_for
from .staging import WordStaging

LONG_WINDOW = 64
"""From this many taps, staging them as int8 is offered too: it is slower, in half the scratch."""
PRODUCT_BYTES = (800, 420, 100)
"""The sizes offered for a tile's unrolled products. With its other code, the first fills the instruction cache."""


@cache
def _unpacked_order(rows: int, columns: int, channels: int, row_elements: int, column_elements: int) -> tuple[int, ...]:
    """A filter's taps as a tile unpacks them from int8: each word's even bytes, then its odd ones."""
    taps = np.arange(rows * columns * channels).reshape(rows, columns, channels).transpose(1, 0, 2)
    by_column = np.pad(taps, ((0, 0), (0, 0), (0, row_elements - channels)), constant_values=-1).reshape(columns, -1)
    window = np.pad(by_column, ((0, 0), (0, column_elements - by_column.shape[1])), constant_values=-1).ravel()
    words, rest = np.split(window, [len(window) // 4 * 4])
    return (*words.reshape(-1, 2, 2).swapaxes(1, 2).ravel().tolist(), *rest.tolist(), *[-1] * (len(rest) % 2))


@cache
def _widened_order(rows: int, columns: int, channels: int, word_channels: int) -> tuple[int, ...]:
    """A filter's taps as they are staged: by column, the words of each row, and then the single channels of each."""
    taps = np.arange(rows * columns * channels).reshape(rows, columns, channels).transpose(1, 0, 2)
    words = taps[:, :, :word_channels].reshape(columns, -1, 2, 2).swapaxes(2, 3).reshape(columns, -1)
    staged = np.hstack([words, taps[:, :, word_channels:].reshape(columns, -1)])
    return tuple(np.pad(staged, ((0, 0), (0, staged.shape[1] % 2)), constant_values=-1).ravel().tolist())


def packing_for(filters: Filters, groups: int) -> Packing:
    """Two filters share halfwords only where the weights prove that neither those nor the sums can overflow."""
    if filters.weights.dtype != INT8:
        return "halfwords"
    second = np.arange(len(filters.bias)) % (len(filters.bias) // groups) % 2 == 1
    fits = np.abs(filters.bias[second].astype(np.int64)) + 128 * filters.magnitudes[second] < 1 << 23
    return "carried" if fits.all() and filters.least_weights[second].min(initial=0) > -128 else "bytes"


@dataclass(frozen=True)
class MatrixTile(WordStaging):
    packing: Packing
    widened: bool
    pixel_counts: tuple[int, ...]
    unroll: int

    name = "smlad"

    @property
    def pixels(self) -> int:
        return self.pixel_counts[0]

    @property
    def staged(self) -> DType | None:
        return INT16 if self.widened else None if self.walk.is_contiguous else INT8

    @cached_property
    def matrix(self) -> Matrix:
        op, walk = self.walk.op, self.walk
        taps = self.column_elements * walk.along.kernel if self.staged else op.filters.weights[0].size
        clamp = op.int8_limits
        steps = self.window_step * (1 + self.widened), walk.result_step * op.result_dtype.itemsize
        return Matrix(
            taps, self.pass_outputs, self.packing, self.widened, self.pixel_counts, *steps, clamp, self.unroll
        )

    @cached_property
    def format(self) -> Streamed:
        op, walk, m = self.walk.op, self.walk, self.matrix
        window = walk.across.kernel, walk.along.kernel, self.pass_inputs
        if self.widened:
            order = _widened_order(*window, self.word_channels)
        elif self.staged:
            order = _unpacked_order(*window, self.row_elements, self.column_elements)
        else:
            order = _unpacked_order(1, 1, m.taps, m.taps, m.taps)
        weights, lanes = op.filters.weights, 1 if self.packing == "halfwords" else 2
        return Streamed(
            weights.shape, op.groups, m.block, order, weights.dtype, lanes, self.packing == "carried", bool(m.clamp)
        )

    def compute(self, unit: Unit) -> str:
        m, zero_point = self.matrix, self.walk.op.zero_point
        comment = f"{m.taps} taps by {m.filters} filters, in tiles of {self.pixels} by {m.block}"
        routine = routine_for(m).assembly.define(unit, self.name, PARAMETERS, comment)
        weights = f"weights + pass * {self.format.group_words}" if self.passes > 1 else "weights"
        return f"{routine}(result, windows, count, {weights}, {zero_point}, {256 * zero_point + 128});"

    def compute_cycles(self, pixels: int) -> float:
        routine = routine_for(self.matrix)
        whole, rest = divmod(pixels, self.pixels)
        tiles = whole * routine.tile_cycles[self.pixels] + rest * routine.tile_cycles.get(1, 0)
        return tiles + 44 + refill_cycles(self.routine_bytes + GLUE_BYTES * bool(self.staged))

    def shared_code(self) -> dict[str, int]:
        return super().shared_code() | {str(self.matrix): routine_for(self.matrix).assembly.size}

    def stack_bytes(self) -> int:
        return ZERO_POINT


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    packing = packing_for(walk.op.filters, walk.op.groups)
    lines = list(walk.lines)
    tiles = []
    if min(lines) > 1:
        tiles.append(MatrixTile(walk, target, 2, packing, True, (2,), 0))
    if max(lines) > 1 and any(length % 2 for length in lines):
        tiles.append(MatrixTile(walk, target, 1, packing, True, (2, 1), 0))
    tiles = [t for t in tiles if max(t.matrix.window_step, t.matrix.result_step) + 128 <= LARGEST_OFFSET]
    if not tiles:
        tiles.append(MatrixTile(walk, target, 1, packing, True, (1,), 0))
    if walk.is_contiguous or walk.op.filters.weights[0].size >= LONG_WINDOW:
        tiles.append(MatrixTile(walk, target, 1, packing, False, (1,), 0))
    unrolled = [replace(tile, unroll=unroll) for tile in tiles for unroll in _unrolls(tile.matrix)]
    return [kernel for tile in unrolled for kernel in tile.kernels()]


def _unrolls(m: Matrix) -> list[int]:
    return sorted({min(max(2, size // m.pair_bytes), round_up(m.taps, 4) // 2) for size in PRODUCT_BYTES})
