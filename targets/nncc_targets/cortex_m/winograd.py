"""3x3 convolution by Winograd's method, exact in integers: 4 multiplies a pixel for tiles of 2x2, and 2.25 for 4x4.

To the loop nest, a tile is one pixel of a convolution with a larger kernel and stride. The transforms only add and
shift, so they work modulo 2**32, and on the input two channels at a time. They leave a constant factor in the result:
its odd part is divided out by a modular inverse, and its power of two falls out in the requantisation.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from nncc_runtime.formats import Winograd
from nncc_runtime.formats.winograd import BLOCK
from nncc_runtime.ops import Conv
from nncc_runtime.types import INT8, ceil_div, round_up

from ..kernel import Kernel, Site
from ..strips import Walk
from ..target import Target
from ..templating import render
from ..unit import Unit
from .assembly import REGISTERS, Assembly, refill_cycles
from .scheduling import Block
from .smlad import SUMS, TEMPORARIES, WEIGHTS, X
from .staging import WordStaging

TILES = len(SUMS) // BLOCK
RESULT, X_END, LAST_POSITION, FRAME = range(0, 16, 4)
MOST_UNROLLED_PAIRS = 16
FEWEST_CHANNELS = 8
"""With fewer, the transforms cost more than they save."""


@dataclass(frozen=True)
class Transforms:
    """In one dimension, as C: the temporaries, then each result, from the values `d0`, `d1`, ..."""

    input: tuple[str, ...]
    output: tuple[str, ...]
    odd_factor: int
    shift: int
    input_cycles: int
    """For two channels of a tile."""
    output_cycles: int
    """For one filter of a tile."""


TRANSFORMS = {
    2: Transforms(
        ("a = d1 + d2, b = d2 - d1", "d0 - d2", "a", "b", "d3 - d1"),
        ("s = d1 + d2, d = d1 - d2", "d0 + s", "d + d3"),
        odd_factor=1,
        shift=2,
        input_cycles=190,
        output_cycles=130,
    ),
    4: Transforms(
        (
            "a = d4 - 4 * d2, b = d3 - 4 * d1, c = d4 - d2, e = d3 - d1",
            *("c + 4 * (d0 - d2)", "a + b", "a - b", "c + 2 * e", "c - 2 * e", "d5 - d3 - 4 * e"),
        ),
        (
            "s = d1 + d2, d = d1 - d2, t = d3 + d4, e = d3 - d4",
            "d0 + s + t",
            "d + 2 * e",
            "s + 4 * t",
            "d + 8 * e + 4 * d5",
        ),
        odd_factor=9,
        shift=6,
        input_cycles=540,
        output_cycles=380,
    ),
}


@cache
def _products(positions: int, pairs: int) -> Assembly:
    """`(sums, x, unused, weights)`: at each position, the sums over all channels of two tiles by a block of filters."""
    a = Assembly()
    step = max(n for n in range(1, MOST_UNROLLED_PAIRS + 1) if pairs % n == 0)

    def multiply(fresh: bool) -> None:
        block = Block()
        for pair in range(step):
            xs = [block.load("ldr", X, 4 * (pair * TILES + tile)) for tile in range(TILES)]
            for i in range(BLOCK):
                weights = block.load("ldr", WEIGHTS, 4 * (pair * BLOCK + i))
                for total, x in zip(SUMS[i * TILES :], xs):
                    block.do(
                        "smuad {}, {}, {}" if fresh and pair == 0 else "smlad {0}, {1}, {2}, {0}", total, x, weights
                    )
        block.write(a, TEMPORARIES)
        a.add(X, 4 * step * TILES)
        a.add(WEIGHTS, 4 * step * BLOCK)

    with a.function(frame=FRAME):
        a(f"str r0, [sp, #{RESULT}]")
        a.add("r0", 4 * positions * len(SUMS))
        a(f"str r0, [sp, #{LAST_POSITION}]")
        with a.loop(positions):
            if step == pairs:
                multiply(fresh=True)
            else:
                a(f"mov r0, {X}", *(f"mov {total}, #0" for total in SUMS))
                a.add("r0", 4 * pairs * TILES)
                a(f"str r0, [sp, #{X_END}]")
                with a.loop(pairs // step):
                    multiply(fresh=False)
                    a(f"ldr r0, [sp, #{X_END}]", f"cmp {X}, r0")
            a(f"ldr r2, [sp, #{LAST_POSITION}]", f"ldr r0, [sp, #{RESULT}]", f"stm r0!, {{{', '.join(SUMS)}}}")
            a(f"str r0, [sp, #{RESULT}]", "cmp r0, r2")
    return a


@dataclass(frozen=True)
class WinogradTile(WordStaging):
    """Its walk is over tiles. Scratch holds the strip, then two transformed tiles, then their sums."""

    name = "winograd"

    @property
    def tile(self) -> int:
        return self.walk.tile[0]

    @property
    def side(self) -> int:
        return self.tile + 2

    @property
    def pairs(self) -> int:
        return round_up(self.pass_inputs, 4) // 2

    @cached_property
    def format(self) -> Winograd:
        return Winograd(self.walk.op.outputs, self.pass_inputs, self.tile)

    @property
    def transformed_bytes(self) -> int:
        return 4 * self.side**2 * self.pairs * TILES

    def strips(self) -> list[int]:
        return [TILES]

    def scratch_bytes(self, strip: int) -> int:
        return super().scratch_bytes(strip) + self.transformed_bytes + 4 * self.side**2 * len(SUMS)

    def compute(self, unit: Unit) -> str:
        values = {
            "inner": self,
            "transforms": TRANSFORMS[self.tile],
            "out": self.walk.site.output,
            "tiles": TILES,
            "block": BLOCK,
        }
        opaque, products = unit.macro("NOINLINE"), _products(self.side**2, self.pairs)
        spread = unit.routine(
            "winograd_input",
            "uint32_t *restrict to, const int8_t *from",
            render("cortex_m", "winograd_input", **values),
            qualifier=opaque,
        )
        multiply = products.define(
            unit, self.name, ("uint32_t *sums", "const uint32_t *x", "int32_t none", "const uint32_t *weights")
        )
        parameters = (
            "int8_t *restrict result, uint32_t *restrict sums, const uint32_t *weights, int32_t rows, int32_t columns"
        )
        body = render(
            "cortex_m", "winograd_output", inverse=pow(TRANSFORMS[self.tile].odd_factor, -1, 1 << 32), **values
        )
        gather = unit.routine("winograd_output", parameters, body, qualifier=opaque)
        return render(
            "cortex_m",
            "winograd",
            spread=spread,
            multiply=multiply,
            gather=gather,
            strip_bytes=super().scratch_bytes(TILES),
            **values,
        )

    def compute_cycles(self, pixels: int) -> float:
        transforms, products, filters = TRANSFORMS[self.tile], _products(self.side**2, self.pairs), self.walk.op.outputs
        block = products.cycles + 20 + refill_cycles(products.size + 32 * self.tile**2 + 200)
        tile = self.pairs * transforms.input_cycles + filters * transforms.output_cycles
        return pixels * tile + pixels / TILES * (ceil_div(filters, BLOCK) * block + refill_cycles(self.routine_bytes))

    def code_bytes(self) -> int:
        return super().code_bytes() + 200 + 180 * self.side

    def shared_code(self) -> dict[str, int]:
        return super().shared_code() | {f"winograd {self.side} {self.pairs}": _products(self.side**2, self.pairs).size}

    def stack_bytes(self) -> int:
        return max(self.target.frame_bytes, FRAME + 4 * len(REGISTERS))


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    op = walk.op
    plain = all((axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) for axis in (op.window.rows, op.window.columns))
    if not plain or (op.groups, op.filters.weights.dtype, op.result_dtype) != (1, INT8, INT8):
        return []
    if min(op.inputs, op.outputs) < FEWEST_CHANNELS:
        return []
    largest = (np.abs(op.filters.bias.astype(np.int64)) + 128 * op.filters.magnitudes).max()
    return [
        kernel
        for tile, transforms in TRANSFORMS.items()
        if largest < 1 << 31 - transforms.shift
        for kernel in WinogradTile(Walk(walk.site, (tile, tile)), target, TILES).kernels()
    ]
