"""Inner loops that apply each non-zero weight to `granule` pixels, so that they share the cost of decoding it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nncc_runtime.formats import Columns, Lists, RunLengths, SparseFormat
from nncc_runtime.types import Array, ceil_div

from ..csyntax import c_type
from ..kernel import Kernel
from ..portable.epilogue import CEpilogue, scalings
from ..strips import Walk, fastest
from ..target import Target
from ..templating import render
from ..unit import Unit
from .strips import SparseInner, is_wanted

DECODING_REGISTERS = 4
MOST_PIXELS = 8
BYTE_INDICES = 256
LOAD_STALL = 0.35
"""Cycles that each load of an input costs besides, as compilers seldom keep these together."""


@dataclass(frozen=True)
class SparseTile(SparseInner, CEpilogue):
    template = ""

    @property
    def format(self) -> SparseFormat:
        raise NotImplementedError

    def stack_bytes(self) -> int:
        """Beside the decoder's state, clang spills more of a tile than one frame holds."""
        return 2 * self.target.frame_bytes

    @cached_property
    def stored(self) -> dict[str, Array]:
        return self.format.encode(self.walk.op.filters)

    @property
    def unroll(self) -> int:
        """Weights in one trip round the loop."""
        return 4 if self.granule == 1 else 2 if self.granule == 2 else 1

    def offset(self, tap: str) -> str:
        """C for where a tap lies in a window, from the first channel of its group."""
        op, channels = self.walk.op, self.format.shape[3]
        return tap if op.groups == 1 else f"{tap} / {channels} * {op.inputs} + {tap} % {channels}"

    def compute(self, unit: Unit) -> str:
        walk = self.walk
        parameters = {"result": f"{c_type(walk.out.dtype)} *restrict ", "windows": f"const {c_type(walk.x.dtype)} *"}
        parameters |= {"count": "int32_t "} | {name: f"const {c_type(x.dtype)} *" for name, x in self.stored.items()}
        parameters |= {"workspace": "void *restrict "} if self.workspace_bytes else {}
        body = render("sparse", self.template, tile=self, format=self.format, walk=walk, op=walk.op, unit=unit)
        declared = ", ".join(kind + name for name, kind in parameters.items())
        return f"{unit.routine(self.name, declared, body, qualifier=unit.macro('NOINLINE'))}({', '.join(parameters)});"

    def compute_cycles(self, pixels: int) -> float:
        op = self.walk.op
        return pixels / self.granule * (self.tile_cycles() + op.outputs * self.granule * self.finish_cycles) + 40

    def tile_cycles(self) -> float:
        """Without the epilogue."""
        raise NotImplementedError

    @property
    def weight_cycles(self) -> float:
        """Of reading one weight, and of its products."""
        op, costs = self.walk.op, self.target.costs
        products = self.granule * (costs.load + LOAD_STALL + self.mac_cycles)
        return products + costs.load + 2 * self.scaled + 2 * (op.groups > 1)

    def code_bytes(self) -> int:
        steps = self.unroll + (self.unroll > 1)
        return 200 + steps * (self.granule * 14 + 16) + self.granule * 48 + 96 * bool(self.staged)

    @property
    def _settings(self) -> dict[str, Any]:
        return {"shape": self.walk.op.filters.weights.shape, "groups": self.walk.op.groups, "scaled": self.scaled}


@dataclass(frozen=True)
class ListTile(SparseTile):
    """Gathers the inputs that a filter lists, with its sums in registers."""

    name, template, family = "gather", "gather", Lists.family

    @cached_property
    def format(self) -> Lists:
        return Lists(**self._settings, by="filter", page=BYTE_INDICES)

    def tile_cycles(self) -> float:
        costs, lengths = self.target.costs, self.stored["lengths"]
        trips = int((lengths // self.unroll).sum()) + int((lengths % self.unroll).sum())
        each = self.weight_cycles + costs.load + 1 + (not self.walk.op.is_integer)
        pages = len(lengths) * (2.5 + (self.unroll > 1)) * costs.loop
        return self.walk.op.filters.nonzeros * each + trips * costs.loop + pages


@dataclass(frozen=True)
class RunTile(SparseTile):
    """As `ListTile`, but finds each weight's tap by adding up the runs before it."""

    name, template, family = "runs", "gather", RunLengths.family

    @cached_property
    def format(self) -> RunLengths:
        return RunLengths(**self._settings)

    @property
    def unroll(self) -> int:
        return 1

    def tile_cycles(self) -> float:
        op, costs = self.walk.op, self.target.costs
        decoding = len(self.stored["elements"]) * (2 * costs.load + 2 * costs.loop + 4)
        return op.filters.nonzeros * self.weight_cycles + decoding + op.outputs * 2 * costs.loop


@dataclass(frozen=True)
class ColumnTile(SparseTile):
    """Reads each input once, and unless it is zero at every pixel, scatters its products into sums in memory."""

    name, template, family = "scatter", "scatter", Columns.family

    @cached_property
    def format(self) -> Columns:
        op = self.walk.op
        submatrices = ceil_div(op.outputs // op.groups, BYTE_INDICES)
        return Columns(**self._settings, submatrices=submatrices, input_zero=op.pad_value)

    @property
    def unroll(self) -> int:
        return 2 if self.granule == 1 else 1

    @property
    def workspace_bytes(self) -> int:
        return 4 * self.granule * self.walk.op.outputs

    def tile_cycles(self) -> float:
        """At the worst, when no input is zero."""
        op, costs, lengths = self.walk.op, self.target.costs, self.stored["lengths"]
        trips = int((lengths // self.unroll).sum()) + int((lengths % self.unroll).sum())
        each = self.weight_cycles + costs.load + self.granule * costs.store + 1
        columns = len(lengths) * (self.granule * (costs.load + 2) + 3.5 * costs.loop)
        sums = op.outputs * (self.granule * (costs.store + costs.load) + 2 * costs.loop)
        return op.filters.nonzeros * each + trips * costs.loop + columns + sums


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    """Of each format, the fastest tile and the smallest."""
    op = walk.op
    free = target.tile_registers(op.is_integer)
    registers = free - DECODING_REGISTERS if op.is_integer else free // 2
    lengths = range(1, min(MOST_PIXELS, registers, *walk.lines) + 1)
    found: list[Kernel] = []
    for kind in (ListTile, ColumnTile, RunTile):
        for scaled in scalings(op) if is_wanted(kind.family, op, target) else ():
            shapes = [kind(walk, target, n, scaled) for n in lengths]
            found += [kernel for tile in dict.fromkeys([fastest(shapes), shapes[0]]) for kernel in tile.kernels()]
    return found
