"""Kernels for cores with no vector or DSP instructions: RV32IMC and the Cortex-M0+."""

from nncc_runtime.ops import Conv
from nncc_runtime.types import INT8, ceil_div

from ..kernel import Kernel, Site
from ..strips import Walk
from ..target import Target
from . import armv6m, riscv

UNROLLS = (1, 4)
_TILES = {"cortex-m0plus": (armv6m.Armv6mTile, armv6m.TILES), "rv32imc": (riscv.RiscvTile, riscv.TILES)}


def kernels(site: Site, target: Target) -> list[Kernel]:
    op = site.op
    if not isinstance(op, Conv) or op.is_depthwise or op.filters.weights.dtype != INT8 or target.core not in _TILES:
        return []
    (kind, shapes), walk, filters = _TILES[target.core], Walk(site), op.outputs // op.groups
    tiles = [
        kind(walk, target, pixels, False, ceil_div(filters, ceil_div(filters, widest)), unroll)
        for pixels, widest in shapes
        for unroll in UNROLLS
    ]
    reachable = (x for x in tiles if abs(x.window_step) * (x.granule - 1) + x.unroll <= riscv.LARGEST_OFFSET)
    return [kernel for tile in reachable for kernel in tile.kernels()]
