"""What the depthwise kernels share. Their work on a staged value is so little that staging it once matters."""

from collections.abc import Iterator
from dataclasses import dataclass

from nncc_runtime.types import DType, ceil_div, round_up

from ..strips import Walk
from ..unit import Unit
from .assembly import GLUE_BYTES, refill_cycles
from .staging import WordStaging

TALL_STRIP_ROWS = 4
STAGINGS = ((64, 1), (16, 1), (32, TALL_STRIP_ROWS))
"""Bytes of a pixel's channels, and rows of the output, that one strip holds."""


@dataclass(frozen=True)
class Channelwise(WordStaging):
    channels: int
    direct: bool

    name = "depthwise"

    @property
    def pass_inputs(self) -> int:
        return self.channels

    @property
    def pass_outputs(self) -> int:
        return self.channels

    @property
    def staged(self) -> DType | None:
        return None if self.direct else self.walk.x.dtype

    @property
    def steps(self) -> tuple[int, int]:
        """In elements, from tap to tap: down the kernel, and along it."""
        walk = self.walk
        if self.direct:
            return walk.x.layout.strides[0] * walk.across.dilation, walk.column_step
        return self.row_elements, self.column_elements

    def compute_row(self, unit: Unit, result: str, windows: str) -> str:
        raise NotImplementedError

    def tile_cycles(self) -> float:
        """For all channels of `granule` pixels."""
        raise NotImplementedError

    def compute(self, unit: Unit) -> str:
        walk = self.walk
        if walk.tile[0] == 1:
            return self.compute_row(unit, "result", "windows")
        result = f"result + row * {walk.site.output.layout.strides[0]}"
        call = self.compute_row(unit, result, f"windows + row * {walk.op.window.rows.stride * self.row_elements}")
        return f"for (int32_t row = 0; row < {walk.rows_in_tile}; row++) {{\n{call}\n}}"

    def compute_cycles(self, pixels: int) -> float:
        rows = self.walk.site.output.layout.shape[0] / self.walk.out.layout.shape[0]
        return rows * (pixels / self.granule * self.tile_cycles() + 44) + refill_cycles(self.routine_bytes + GLUE_BYTES)


def kernel_shape(walk: Walk) -> tuple[int, int, int]:
    """Its rows and columns as the walk lays them, and the staged columns from one window to the next."""
    return walk.op.window.taps // walk.along.kernel, walk.along.kernel, walk.stride


def stagings(walk: Walk) -> Iterator[tuple[Walk, int, bool]]:
    """Each walk that is worth offering, with the fields `channels` and `direct`."""
    op, lanes = walk.op, 4 // walk.x.dtype.itemsize
    overlapping = walk.mode == "row" and op.window.rows.kernel > op.window.rows.stride
    offers = {
        (ceil_div(op.outputs * walk.x.dtype.itemsize, size), rows)
        for size, rows in STAGINGS
        if rows == 1 or overlapping
    }
    for passes, rows in sorted(offers):
        if (tiled := Walk(walk.site, (rows, 1)) if rows > 1 else walk).tiles_fit:
            yield tiled, min(op.outputs, round_up(ceil_div(op.outputs, passes), lanes)), False
    if not op.window.is_padded and walk.x.layout.strides[2] == 1 and (walk.across.kernel == 1 or not walk.x.ring):
        yield walk, op.outputs, True
