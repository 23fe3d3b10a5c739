"""Convolutions as tiles of pixels by vectors of filters. A lane takes one float tap a step, or four int8 ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nncc_runtime.formats import Panels
from nncc_runtime.types import FLOAT32, INT32, DType, ceil_div, highest, lowest

from ..kernel import Kernel
from ..strips import Walk
from ..target import Target
from ..unit import Unit
from ..vector.panels import PanelInner
from .vectors import Vectors

BLOCK = 16
"""The lanes of the widest instruction set. A narrower one takes part of a panel."""
MOST_SUMS = 24
LATENCY = 4
MOST_UNROLLED_PRODUCTS = 100


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    """The fastest tile and the smallest."""
    sizes = range(1, min(8 if walk.op.outputs <= BLOCK else 6, *walk.lines) + 1)
    stagings = [True] if walk.op.is_depthwise or not walk.is_contiguous else [False, *[True] * walk.op.is_integer]
    found = []
    for stages in stagings:
        tiles = [SimdTile(walk, target, pixels, BLOCK, stages) for pixels in sizes]
        fastest = min(tiles, key=lambda tile: tile.cycles(tile.strips()[-1]))
        found += fastest.kernels() + (tiles[0].kernels() if fastest is not tiles[0] else [])
    return found


@dataclass(frozen=True)
class SimdTile(PanelInner):
    stages: bool

    name = "simd"
    depthwise_pass = 128

    @cached_property
    def vectors(self) -> Vectors:
        return Vectors.of(self.target)

    @cached_property
    def format(self) -> Panels:
        op = self.walk.op
        if not op.is_integer:
            return self.panels(trimmed=not op.is_depthwise)
        depth, offset = 1 if op.is_depthwise else 4, self.vectors.input_offset
        return self.panels(depth=depth, padded=True, input_offset=offset, trimmed=not op.is_depthwise)

    @property
    def staged(self) -> DType | None:
        return self.walk.x.dtype if self.stages else None

    @property
    def flips(self) -> bool:
        """Whether the tile adds the format's offset to its input, which staging otherwise does."""
        return bool(self.format.input_offset) and not self.stages

    @cached_property
    def _padding(self) -> int:
        return self.format.taps - int(self.walk.op.filters.weights[0].size)

    @property
    def slack(self) -> int:
        return super().slack + self._padding * self.stages

    @property
    def short_step(self) -> int:
        """The bytes of the last step, if a whole one would read past the input."""
        return 0 if self.stages else -self._padding % self.format.depth

    @property
    def steps(self) -> int:
        return self.format.taps // self.format.depth

    @property
    def most_vectors(self) -> int:
        return 1 if self.walk.op.is_depthwise else 8 if self.granule == 1 else 4

    @property
    def unroll(self) -> int:
        """Neighbours in an unrolled depthwise tile share their loads."""
        shares = self.walk.op.is_depthwise and self.steps * self.granule <= MOST_UNROLLED_PRODUCTS
        return self.steps if shares else 1

    @property
    def clamps(self) -> list[tuple[str, int]]:
        """Those that the result's type does not make by itself, with the bits of each limit."""
        op, dtype = self.walk.op, self.walk.out.dtype
        limits = [("max", op.low)] * (op.low > lowest(dtype)) + [("min", op.high)] * (op.high < highest(dtype))
        return [(name, int(np.array(x, INT32 if op.is_integer else FLOAT32).view(np.uint32))) for name, x in limits]

    @property
    def _gathers(self) -> bool:
        return self.pass_inputs > 1 and self.walk.x.layout.strides[2] != 1

    def stage(self, unit: Unit) -> str:
        itemsize, channels = self.walk.x.dtype.itemsize, self.pass_inputs
        size = itemsize * (1 if self._gathers else channels)
        steps = {"source_step": self.walk.column_step * itemsize, "column_step": self.column_elements * itemsize}
        piece = min(4 * BLOCK, 1 << size.bit_length() - 1)
        body = self.vectors.render(unit, "stage", walk=self.walk, size=size, piece=piece, **steps)
        routine = unit.routine("copy", "char *restrict to, const char *from, int32_t count", body)
        if not self._gathers:
            return f"{routine}((char *)(to + ky * {channels}), (const char *)from, inside);"
        source = f"(const char *)(from + c * {self.walk.x.layout.strides[2]})"
        return (
            f"for (int32_t c = 0; c < {channels}; c++) {routine}((char *)(to + ky * {channels} + c), {source}, inside);"
        )

    def stage_cycles(self, columns: int) -> float:
        vectors = ceil_div(self.pass_inputs * self.walk.x.dtype.itemsize, 4 * self.vectors.lanes)
        return columns * (self.pass_inputs if self._gathers else vectors + 0.5) + 4

    def pad(self, unit: Unit, to: str, elements: str) -> str:
        value = self.walk.op.pad_value + self.format.input_offset & 0xFF
        return f"__builtin_memset({to}, {value}, (size_t)({elements}) * sizeof *windows);"

    def compute(self, unit: Unit) -> str:
        result, x, count, weights = self.signature
        result = result.replace("*", "*restrict ")
        tile = unit.routine(
            "tile",
            f"{result}, {x}, {weights}, size_t filter, int32_t vectors",
            self.vectors.render(unit, "tile", tile=self, walk=self.walk),
            qualifier=unit.macro("INLINE"),
        )
        body = self.vectors.render(unit, "tiles", tile=self, walk=self.walk).replace("TILE", tile)
        stem = "depthwise" if self.walk.op.is_depthwise else "matrix"
        return self.call(
            unit.routine(stem, f"{result}, {x}, {count}, {weights}", body, qualifier=unit.macro("NOINLINE"))
        )

    @cached_property
    def _widths(self) -> list[tuple[int, int]]:
        """The vectors of each kind of tile, and how many of that kind cover the filters."""
        wide = min(self.most_vectors, MOST_SUMS // self.granule)
        whole, rest = divmod(ceil_div(self.pass_outputs, self.vectors.lanes), wide)
        return [(width, count) for width, count in ((wide, whole), (rest, 1)) if width and count]

    def compute_cycles(self, pixels: int) -> float:
        """For a core that starts two loads and two products a cycle."""

        def tile(width: int) -> float:
            sums = width * self.granule
            step = max(LATENCY, (sums + self.granule * self.flips) / 2, (width + self.granule) / 2) + 0.5
            return self.steps * step + sums * (4 if self.walk.op.is_integer else 1.5) + 8

        return pixels / self.granule * sum(count * tile(width) for width, count in self._widths) + 10

    def code_bytes(self) -> int:
        each = 10 * (self.unroll + bool(self.short_step)) + (64 if self.walk.op.is_integer else 24)
        return 128 + 96 * self.stages + sum(width for width, _ in self._widths) * self.granule * each

    def stack_bytes(self) -> int:
        """Compilers hoist what all tiles of a strip share, and spill it: parameters, and unrolled steps' weights."""
        shared = self._widths[0][0] * len(self.format.parameters) * (max(self.walk.lines) > self.granule)
        spilled = shared + (self.unroll + 2 * self.granule) * (self.unroll > 1)
        return self.target.frame_bytes + 4 * self.vectors.lanes * (spilled + 1)
