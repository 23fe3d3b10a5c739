"""Convolutions from lists by filter, on the routines of `gather` and `gather_pixel`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nncc_runtime.formats import Lists
from nncc_runtime.ops import Filters
from nncc_runtime.types import INT8

from ..kernel import Kernel
from ..sparse.strips import SparseInner, is_wanted
from ..strips import Walk
from ..target import Target
from ..unit import Unit
from .assembly import Assembly, refill_cycles
from .gather import FRAME_BYTES, MOST_PIXELS, PAIR_SHIFT, Gather, pair_routine, tile_routine
from .gather_pixel import pixel_routine
from .staging import WordStaging

GLUE_BYTES = 300


@dataclass(frozen=True)
class GatherTile(SparseInner):
    paired: bool

    name = "gather"

    @cached_property
    def format(self) -> Lists:
        filters = self.walk.op.filters
        return Lists(filters.weights.shape, 1, "filter", _page(filters), "words" if self.granule == 1 else "bytes")

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        """How many pages there are of each length."""
        plain = replace(self.format, layout="apart")
        return tuple(np.bincount(plain.encode(self.walk.op.filters)["lengths"]).tolist())

    @cached_property
    def gather(self) -> Gather:
        op, format = self.walk.op, self.format
        steps = self.window_step, self.walk.result_step * op.result_dtype.itemsize
        return Gather(
            self.granule, self.paired, op.outputs, format.pages, format.page, self.lengths, *steps, op.int8_limits
        )

    @property
    def pair_words(self) -> int:
        """Under the windows of a tile's pairs."""
        return (self.gather.loads - 1) * self.window_step + self.format.taps if self.paired else 0

    @property
    def workspace_bytes(self) -> int:
        return 4 * self.pair_words

    def compute(self, unit: Unit) -> str:
        gather, op = self.gather, self.walk.op
        parameters = ["void *result", "const void *x", "const void *entries", "const int32_t *bias"]
        parameters += ["const int32_t *multiplier", "int32_t zero_point", "const uint8_t *lengths"]
        comment = f"{op.outputs} lists, in tiles of {self.granule} by 1"
        routine = self._routine.define(unit, self.name, parameters, comment)
        x, lines = f"windows + i * {self.window_step}", []
        if self.paired:
            pair = self._pairing.define(unit, "pair", ("void *to", "const int8_t *first", "const int8_t *second"))
            lines.append(f"{pair}(workspace, {x}, {x} + {gather.partner * self.window_step});")
        epilogue = f"multiplier, {op.zero_point}" if gather.clamp else "NULL, 0"
        lengths = "lengths" if self.format.layout == "words" else "NULL"
        result = f"result + i * {self.walk.result_step}"
        lines.append(f"{routine}({result}, {'workspace' if self.paired else x}, entries, bias, {epilogue}, {lengths});")
        return "\n".join([f"for (int32_t i = 0; i < count; i += {self.granule}) {{", *lines, "}"])

    @property
    def _routine(self) -> Assembly:
        return (pixel_routine if self.granule == 1 else tile_routine)(self.gather)

    @property
    def _pairing(self) -> Assembly:
        return pair_routine(self.pair_words)

    def compute_cycles(self, pixels: int) -> float:
        tile = self._routine.cycles + 18 + (self._pairing.cycles + 6 if self.paired else 0)
        return pixels / self.granule * tile + refill_cycles(self.routine_bytes + GLUE_BYTES * bool(self.staged))

    def code_bytes(self) -> int:
        pairing = self._pairing.size if self.paired else 0
        return 64 + 96 * bool(self.staged) + self._routine.size + pairing

    def stack_bytes(self) -> int:
        return FRAME_BYTES


@dataclass(frozen=True)
class WordGatherTile(GatherTile, WordStaging):
    """For inputs whose channels are whole words, which leave no gaps between the staged taps."""


def _page(filters: Filters) -> int:
    """As many taps as a byte can index, unless a page could then be too full for a byte to count."""
    return 256 if filters.nonzeros_by_filter.max() < 256 else 255


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    op = walk.op
    if op.groups > 1 or op.filters.weights.dtype != INT8 or not is_wanted(Lists.family, op, target):
        return []
    kind = WordGatherTile if op.inputs % 4 == 0 and walk.x.layout.strides[2] == 1 else GatherTile
    can_pair = 128 * op.filters.magnitudes.max() < 1 << (PAIR_SHIFT - 1)
    tiles = [kind(walk, target, 1, False)]
    for paired in (False, True)[: 1 + can_pair]:
        shapes = [kind(walk, target, n, paired) for n in range(2, min(MOST_PIXELS, *walk.lines) + 1)]
        shapes = sorted((t for t in shapes if t.gather.fits), key=lambda tile: tile.cycles(tile.strips()[-1]))
        tiles += shapes[:1]
    return [kernel for tile in tiles for kernel in tile.kernels()]
