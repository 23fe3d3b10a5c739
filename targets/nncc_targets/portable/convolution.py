"""Inner loops of convolutions in C: tiles of accumulators that stay in registers."""

from dataclasses import dataclass, replace
from functools import cached_property

from nncc_runtime.formats import Blocked
from nncc_runtime.types import INT8, UINT8, DType, ceil_div

from ..csyntax import c_type
from ..kernel import Kernel, Site
from ..strips import Walk, fastest
from ..target import Target
from ..templating import render
from ..unit import Unit
from .epilogue import CEpilogue, scalings

MOST_PIXELS = 6
MOST_UNROLLED_MACS = 160
DEPTHWISE_PASS_BYTES = 64


def kernels(site: Site, target: Target) -> list[Kernel]:
    """The fastest tile and the smallest, with the weights as they are and, if they were quantised, as int8."""
    walk = Walk(site)
    op = walk.op
    registers = target.tile_registers(op.is_integer)
    lengths = range(1, min(MOST_PIXELS, *walk.lines) + 1)
    tiles: list[CTile] = []
    for scaled in scalings(op):
        if op.is_depthwise:
            shapes = [DepthwiseTile(walk, target, n, scaled, 1, 1) for n in lengths if n + 3 <= registers]
            shapes = [tile for tile in shapes if tile.granule == 1 or tile.is_unrolled]
            tiles += {fastest(shapes), shapes[0]}
        else:
            sizes = [(n, block) for n in lengths for block in (2, 4, 8) if n * block + min(n, block) + 1 <= registers]
            best = fastest(MatrixTile(walk, target, n, scaled, b, 2 if n * b > 8 else 4) for n, b in sizes)
            tiles += [best, MatrixTile(walk, target, 1, scaled, 2, 1)]
            if (scaled or op.is_integer) and op.filters.is_int4 and op.outputs // op.groups % 2 == 0:
                tiles += [replace(tile, nibbles=True) for tile in tiles[-2:]]
    return [kernel for tile in sorted(tiles, key=lambda t: (t.scaled, t.granule)) for kernel in tile.kernels()]


@dataclass(frozen=True)
class CTile(CEpilogue):
    """What the tiles share: the arrays of the `Blocked` format."""

    block: int
    unroll: int
    nibbles: bool = False

    template = ""

    @cached_property
    def format(self) -> Blocked:
        op = self.walk.op
        return Blocked(op.filters.weights.shape, op.groups, self.block, self.scaled, self.nibbles)

    @property
    def taps(self) -> int:
        return int(self.walk.op.filters.weights[0].size)

    @property
    def arrays(self) -> dict[str, DType]:
        filters = self.walk.op.filters
        parts = {
            "multiplier": filters.multiplier,
            "shift": filters.shift,
            "scale": filters.scale if self.scaled else None,
        }
        extras = {name: part.dtype for name, part in parts.items() if part is not None}
        weights = UINT8 if self.nibbles else INT8 if self.scaled else filters.weights.dtype
        return {"weights": weights, "bias": filters.bias.dtype, **extras}

    def weight(self, index: int) -> str:
        """C for a weight, counted from the pointer `w`."""
        return f"(w[{index // 2}] {'>> 4' if index % 2 else '& 15'}) - 8" if self.nibbles else f"w[{index}]"

    def compute(self, unit: Unit) -> str:
        out = self.walk.out
        parameters = [f"{c_type(out.dtype)} *restrict result", f"const {c_type(self.walk.x.dtype)} *x", "int32_t count"]
        parameters += [f"const {c_type(dtype)} *{name}" for name, dtype in self.arrays.items()]
        body = render("portable", self.template, tile=self, walk=self.walk, unit=unit)
        routine = unit.routine(self.name, ", ".join(parameters), body, qualifier=unit.macro("NOINLINE"))
        skipped = f"channel / 2 * {self.taps}" if self.nibbles else f"channel * {self.taps}"
        arrays = (f"{name} + {skipped if name == 'weights' else 'channel'}" for name in self.arrays)
        return f"{routine}(result, windows, count, {', '.join(arrays)});"


@dataclass(frozen=True)
class MatrixTile(CTile):
    """`granule` pixels by `block` filters."""

    name = template = "matrix"

    @property
    def staged(self) -> DType | None:
        return None if self.walk.is_contiguous else self.walk.x.dtype

    def compute_cycles(self, pixels: int) -> float:
        costs, rows = self.target.costs, self.granule

        def tile(width: int) -> float:
            step = rows * width * self.mac_cycles + (rows + width) * costs.load
            step += 2 * width * (self.scaled + self.nibbles)
            return (
                self.taps * (step + (costs.loop + 1) / self.unroll) + rows * width * self.finish_cycles + 3 * costs.loop
            )

        whole, rest = divmod(self.pass_outputs, self.block)
        return pixels / rows * (whole * tile(self.block) + (tile(rest) if rest else 0)) + 30

    def code_bytes(self) -> int:
        widths = self.block * (self.pass_outputs >= self.block) + self.pass_outputs % self.block
        steps = self.unroll + self.taps % self.unroll
        return (
            160
            + widths * (steps * (self.granule * 10 + 8 + 8 * self.nibbles) + self.granule * 40)
            + 96 * bool(self.staged)
        )


@dataclass(frozen=True)
class DepthwiseTile(CTile):
    """`granule` pixels of one channel, which share their weights and much of their input."""

    name = template = "depthwise"

    @property
    def pass_inputs(self) -> int:
        channels = self.walk.op.outputs
        return ceil_div(channels, ceil_div(channels * self.walk.x.dtype.itemsize, DEPTHWISE_PASS_BYTES))

    @property
    def pass_outputs(self) -> int:
        return self.pass_inputs

    @property
    def is_unrolled(self) -> bool:
        return self.granule * self.taps <= MOST_UNROLLED_MACS

    def compute_cycles(self, pixels: int) -> float:
        costs, walk = self.target.costs, self.walk
        loads = walk.columns(self.granule) * walk.across.kernel + self.taps
        tile = self.granule * (self.taps * self.mac_cycles + self.finish_cycles) + loads * costs.load
        return (
            pixels / self.granule * self.pass_outputs * (tile + costs.loop * (2 if self.is_unrolled else self.taps))
            + 30
        )

    def code_bytes(self) -> int:
        return 256 + self.granule * 40 + (self.granule * 10 + 12) * (self.taps if self.is_unrolled else 1)

    def stack_bytes(self) -> int:
        """Compilers may load all of an unrolled tile's weights first, and spill those that no register holds."""
        return self.target.frame_bytes + 4 * max(0, self.taps - self.target.registers // 2) * self.is_unrolled
