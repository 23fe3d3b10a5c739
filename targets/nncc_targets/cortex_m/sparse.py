"""Convolutions from lists by filter, on the routines of `gather`, `gather_pixel` and `gather_float`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nncc_runtime.formats import Lists
from nncc_runtime.types import INT8

from ..kernel import Kernel
from ..sparse.strips import SparseInner, is_wanted
from ..strips import Walk, fastest
from ..target import Target
from ..unit import Unit
from . import fpu, gather_float
from .assembly import GLUE_BYTES, Assembly, refill_cycles
from .gather import FRAME_BYTES, MOST_PIXELS, PAIR_SHIFT, Gather, pair_routine, tile_routine
from .gather_pixel import pixel_routine
from .staging import WordStaging


@dataclass(frozen=True)
class GatherTile(SparseInner):
    """`granule` pixels by one filter."""

    paired: bool = False

    name = "gather"

    @cached_property
    def lists(self) -> Lists:
        """A page has as many taps as a byte can index, unless it could then be too full for a byte to count."""
        filters = self.walk.op.filters
        return Lists(filters.weights.shape, 1, "filter", 256 if filters.nonzeros_by_filter.max() < 256 else 255)

    @cached_property
    def format(self) -> Lists:
        if not self.walk.op.is_integer:
            return self.lists
        return replace(self.lists, layout="words" if self.granule == 1 else "bytes")

    @cached_property
    def gather(self) -> Gather:
        op, lists = self.walk.op, self.lists
        lengths = tuple(np.bincount(lists.encode(op.filters)["lengths"]).tolist())
        steps = self.window_step, self.walk.result_step * op.result_dtype.itemsize
        return Gather(self.granule, self.paired, op.outputs, lists.pages, lists.page, lengths, *steps, op.int8_limits)

    @property
    def fits(self) -> bool:
        """Whether its instructions reach all of its pixels."""
        return self.gather.fits if self.walk.op.is_integer else gather_float.float_fits(self.gather)

    @cached_property
    def _routine(self) -> Assembly:
        if not self.walk.op.is_integer:
            return gather_float.float_routine(self.gather, self.walk.op.limits)
        return (pixel_routine if self.granule == 1 else tile_routine)(self.gather)

    @property
    def workspace_bytes(self) -> int:
        """A word for each tap under the windows of a tile's pairs."""
        return 4 * ((self.gather.loads - 1) * self.window_step + self.lists.taps) * self.paired

    @property
    def _pairing(self) -> Assembly:
        return pair_routine(self.workspace_bytes // 4) if self.paired else Assembly()

    @property
    def _weight_arguments(self) -> dict[str, str]:
        """By the routine's parameters."""
        op = self.walk.op
        if not op.is_integer:
            kinds = {"indices": "uint8_t", "values": "float", "bias": "float", "lengths": "uint8_t"}
            return {f"const {kind} *{name}": name for name, kind in kinds.items()}
        return {
            "const void *entries": "entries",
            "const int32_t *bias": "bias",
            "const int32_t *multiplier": "multiplier" if self.gather.clamp else "NULL",
            "int32_t zero_point": str(op.zero_point),
            "const uint8_t *lengths": "lengths" if self.format.layout == "words" else "NULL",
        }

    def compute(self, unit: Unit) -> str:
        x, lines = f"windows + i * {self.window_step}", []
        if self.paired:
            pair = self._pairing.define(unit, "pair", ("void *to", "const int8_t *first", "const int8_t *second"))
            lines.append(f"{pair}(workspace, {x}, {x} + {self.gather.partner * self.window_step});")
            x = "workspace"
        arguments = {
            "void *result": f"result + i * {self.walk.result_step}",
            "const void *x": x,
        } | self._weight_arguments
        comment = f"{self.walk.op.outputs} lists, in tiles of {self.granule} by 1"
        routine = self._routine.define(unit, self.name, list(arguments), comment)
        lines.append(f"{routine}({', '.join(arguments.values())});")
        return "\n".join([f"for (int32_t i = 0; i < count; i += {self.granule}) {{", *lines, "}"])

    def compute_cycles(self, pixels: int) -> float:
        tile = self._routine.cycles + self._pairing.cycles + 18 + 6 * self.paired
        return pixels / self.granule * tile + refill_cycles(self.routine_bytes + GLUE_BYTES * bool(self.staged))

    def code_bytes(self) -> int:
        return 64 + 96 * bool(self.staged) + self._routine.size + self._pairing.size

    def stack_bytes(self) -> int:
        return FRAME_BYTES if self.walk.op.is_integer else fpu.STACK_BYTES + 8


@dataclass(frozen=True)
class WordGatherTile(GatherTile, WordStaging):
    """For inputs whose channels are whole words, which leave no gaps between the staged taps."""


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    """The smallest tile, the fastest, and the fastest that needs no room for pairs."""
    op = walk.op
    if op.groups > 1 or (op.is_integer and op.filters.weights.dtype != INT8) or not is_wanted(Lists.family, op, target):
        return []
    whole_words = op.inputs * walk.x.dtype.itemsize % 4 == 0 and walk.x.layout.strides[2] == 1
    kind = WordGatherTile if whole_words else GatherTile
    can_pair = op.is_integer and 128 * op.filters.magnitudes.max() < 1 << (PAIR_SHIFT - 1)
    sizes = range(2, min(MOST_PIXELS if op.is_integer else gather_float.MOST_PIXELS, *walk.lines) + 1)
    tiles = [kind(walk, target, 1)]
    for paired in (False, True) if can_pair else (False,):
        if fitting := [tile for n in sizes if (tile := kind(walk, target, n, paired)).fits]:
            tiles.append(fastest(fitting))
    return [kernel for tile in tiles for kernel in tile.kernels()]
