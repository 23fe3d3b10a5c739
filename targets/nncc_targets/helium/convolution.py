"""Chooses the tiles of a convolution, and fits them into the loop nest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nncc_runtime.formats import Panels
from nncc_runtime.ops import Conv
from nncc_runtime.types import INT8, INT32, DType, highest, lowest

from ..cortex_m.assembly import LARGEST_OFFSET
from ..kernel import Kernel
from ..strips import Walk
from ..target import Target
from ..unit import Unit
from ..vector.panels import PanelInner, parameters_of
from . import depthwise, matrix, staging
from .assembly import Helium
from .tiles import STACK_BYTES, Routine, Tiles, routine_of

CALL_CYCLES = 8


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    """Each shape of tile that suits the layer, unrolled for speed and rolled up for size."""
    op = walk.op
    if op.is_depthwise:
        shapes, unrolls = [(2, depthwise.BLOCK)] * (op.result_dtype != INT32), (4, 1)
    elif op.is_integer:
        shapes, unrolls = [(2, 4), *[(1, 8)] * (op.result_dtype == INT8 and min(walk.lines) == 1)], (15, 2)
    else:
        shapes, unrolls = [(3, 8), (1, 4), *[(1, 16)] * (min(walk.lines) == 1)], (4, 1)
    inners = [HeliumInner(walk, target, 1, block, pixels, unroll) for pixels, block in shapes for unroll in unrolls]
    distinct = {(inner.block, inner.routine.assembly.size): inner for inner in inners}
    return [kernel for inner in distinct.values() for kernel in inner.kernels()]


def _pairs_fit(op: Conv) -> bool:
    """Whether products can be added two at a time in 16 bits, counting the pairs from the last tap."""
    taps = np.abs(op.filters.weights.transpose(0, 2, 1, 3).reshape(op.outputs, -1)[:, ::-1], dtype=np.int32)
    return bool((taps[:, :-1:2] + taps[:, 1::2]).max(initial=0) < 256)


@dataclass(frozen=True)
class HeliumInner(PanelInner):
    most_pixels: int
    unroll: int

    name = "helium"
    depthwise_pass = 120  # a load moves its pointer by at most 127 elements

    @property
    def pixels(self) -> int:
        return self.tiles.pixel_counts[0]

    @property
    def staged(self) -> DType | None:
        return None if self.walk.is_contiguous and not self.walk.op.is_depthwise else self.walk.x.dtype

    @cached_property
    def format(self) -> Panels:
        op = self.walk.op
        depth = matrix.DEPTH if op.is_integer and not op.is_depthwise else 1
        return self.panels(depth=depth, evens_first=op.is_integer and self.block == 8)

    @cached_property
    def tiles(self) -> Tiles:
        walk, op, dtype = self.walk, self.walk.op, self.walk.out.dtype
        window_step = self.window_step * walk.x.dtype.itemsize
        pixels = min(self.most_pixels, max(walk.lines))
        if not (op.is_integer or op.is_depthwise or 0 <= (pixels - 1) * window_step <= LARGEST_OFFSET):
            pixels = 1
        facts: dict[str, Any] = {
            "taps": op.filters.weights[0].size,
            "filters": self.pass_outputs,
            "block": self.block,
            "pixel_counts": (pixels, 1) if any(length % pixels for length in walk.lines) else (pixels,),
            "window_step": window_step,
            "result_step": walk.result_step * dtype.itemsize,
            "result_dtype": dtype,
            "parameters": parameters_of(op),
            "zero_point": op.zero_point,
            "low": max(op.low, lowest(dtype)),
            "high": min(op.high, highest(dtype)),
            "unroll": self.unroll,
        }
        if op.is_depthwise:
            return depthwise.DepthwiseTiles(**facts, group=2 if op.is_integer and _pairs_fit(op) else 1)
        return (matrix.DotTiles if op.is_integer else matrix.FloatTiles)(**facts)

    @cached_property
    def routine(self) -> Routine:
        return routine_of(self.tiles)

    @cached_property
    def _copy(self) -> tuple[Helium, float] | None:
        """None if nothing is staged, or if a pixel's channels lie apart, which leaves the staging to C."""
        if not self.staged or (self.pass_inputs > 1 and self.walk.x.layout.strides[2] != 1):
            return None
        return staging.copy(
            *(n * self.staged.itemsize for n in (self.pass_inputs, self.walk.column_step, self.column_elements))
        )

    def stage(self, unit: Unit) -> str:
        if not self._copy:
            return super().stage(unit)
        routine = self._copy[0].define(unit, "copy", ("void *to", "const void *from", "int32_t count"))
        return f"{routine}(to + ky * {self.pass_inputs}, from, inside);"

    def stage_cycles(self, columns: int) -> float:
        if not self._copy:
            return super().stage_cycles(columns)
        assembly, each = self._copy
        return assembly.cycles + (columns - 1) * each

    def pad(self, unit: Unit, to: str, elements: str) -> str:
        routine = staging.fill().define(unit, "pad", ("void *to", "int32_t bytes", "int32_t value"))
        return f"{routine}({to}, {elements}{'' if self.walk.op.is_integer else ' * 4'}, {self.walk.op.pad_value});"

    def compute(self, unit: Unit) -> str:
        stem = "depthwise" if self.walk.op.is_depthwise else "matrix"
        comment = f"{self.pass_outputs} filters of {self.tiles.taps} taps, in tiles of {self.pixels}x{self.block}"
        return self.call(self.routine.assembly.define(unit, stem, self.signature, comment))

    def compute_cycles(self, pixels: int) -> float:
        return self.routine.cycles(pixels) + CALL_CYCLES

    def code_bytes(self) -> int:
        return 32 + 96 * (bool(self.staged) and not self._copy)

    def shared_code(self) -> dict[str, int]:
        routines = {str(self.tiles): self.routine.assembly}
        routines |= {"\n".join(self._copy[0].lines): self._copy[0]} if self._copy else {}
        routines |= {"helium.pad": staging.fill()} if self.walk.op.window.is_padded else {}
        return {key: assembly.size for key, assembly in routines.items()}

    def stack_bytes(self) -> int:
        return STACK_BYTES
