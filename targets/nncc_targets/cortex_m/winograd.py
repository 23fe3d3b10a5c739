"""3x3 convolution by Winograd's method, exact in integers.

Instead of 9, a pixel takes 4 multiplies in tiles of 2x2, 2.25 in tiles of 4x4, and 5.06 in those at stride 2.
To the loop nest, a tile is one pixel of a convolution with a larger kernel and stride.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from nncc_runtime.formats import Winograd
from nncc_runtime.formats.winograd import BLOCK
from nncc_runtime.types import INT8, ceil_div, round_up

from ..kernel import Kernel
from ..strips import Walk
from ..target import Target
from ..templating import render
from ..unit import Unit
from .assembly import GLUE_BYTES, LARGEST_OFFSET, REGISTERS, Assembly, refill_cycles
from .scheduling import Block
from .smlad import SUMS, TEMPORARIES, WEIGHTS, X
from .staging import WordStaging
from .transforms import (
    INPUT_PARAMETERS,
    METHODS,
    OUTPUT_PARAMETERS,
    TILES,
    Method,
    Output,
    input_routine,
    output_routine,
)

RESULT, X_END, LAST_POSITION, FRAME = range(0, 16, 4)
MOST_UNROLLED_PAIRS = 16
PRODUCT_PARAMETERS = "uint32_t *sums", "const uint32_t *x", "int32_t none", "const uint32_t *weights"
FEWEST_CHANNELS = 8
"""With fewer, the transforms cost more than they save."""


@cache
def _products(positions: int, pairs: int) -> Assembly:
    """At each position, the sums over all channels of two tiles by a block of filters."""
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

    method: Method

    name = "winograd"

    @property
    def tile(self) -> int:
        return self.method.tile

    @property
    def side(self) -> int:
        return self.method.side

    @property
    def pairs(self) -> int:
        return round_up(self.pass_inputs, 4) // 2

    @cached_property
    def format(self) -> Winograd:
        return Winograd(self.walk.op.outputs, self.pass_inputs, self.tile, self.method.stride)

    @property
    def transformed_bytes(self) -> int:
        return 4 * self.side**2 * self.pairs * TILES

    def strips(self) -> list[int]:
        return [TILES]

    def scratch_bytes(self, strip: int) -> int:
        return super().scratch_bytes(strip) + self.transformed_bytes + 4 * self.side**2 * len(SUMS)

    @property
    def is_addressable(self) -> bool:
        return max((self.side - 1) * 4 * self.pairs * TILES + 12, TILES * self.walk.result_step) <= LARGEST_OFFSET

    @cached_property
    def routines(self) -> tuple[Assembly, Assembly, Assembly]:
        """Of the input's transform, the products, and the output's transform."""
        op, out = self.walk.op, self.walk.site.output.layout
        columns = TILES * self.tile - -out.shape[1] % self.tile
        multipliers = 4 * BLOCK * (1 + self.side**2 * self.pairs)
        assert op.int8_limits
        output = Output(
            self.method, columns, out.strides[0], out.strides[1], multipliers, op.zero_point, op.int8_limits
        )
        spread = input_routine(self.method, self.pairs // 2, self.row_elements, self.column_elements)
        return spread, _products(self.side**2, self.pairs), output_routine(output)

    def compute(self, unit: Unit) -> str:
        spread, multiply, gather = self.routines
        return render(
            "cortex_m",
            "winograd",
            inner=self,
            spread=spread.define(unit, "winograd_input", INPUT_PARAMETERS),
            multiply=multiply.define(unit, self.name, PRODUCT_PARAMETERS),
            gather=gather.define(unit, "winograd_output", OUTPUT_PARAMETERS),
            strip_bytes=super().scratch_bytes(TILES),
            tiles=TILES,
            block=BLOCK,
        )

    def compute_cycles(self, pixels: int) -> float:
        spread, multiply, gather = self.routines
        block = multiply.cycles + gather.cycles + 24 + refill_cycles(multiply.size + gather.size + 64)
        blocks = ceil_div(self.walk.op.outputs, BLOCK)
        return pixels * spread.cycles + pixels / TILES * (
            blocks * block + refill_cycles(self.routine_bytes + GLUE_BYTES)
        )

    def code_bytes(self) -> int:
        spread, _, gather = self.routines
        return super().code_bytes() + 120 + spread.size + gather.size

    def shared_code(self) -> dict[str, int]:
        return super().shared_code() | {f"winograd {self.side} {self.pairs}": self.routines[1].size}

    def stack_bytes(self) -> int:
        return 16 + 4 * len(REGISTERS)


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    op = walk.op
    if (op.groups, op.filters.weights.dtype, op.result_dtype) != (1, INT8, INT8):
        return []
    if min(op.inputs, op.outputs) < FEWEST_CHANNELS:
        return []
    axes = {(axis.kernel, axis.stride, axis.dilation) for axis in (op.window.rows, op.window.columns)}
    largest = (np.abs(op.filters.bias.astype(np.int64)) + 128 * op.filters.magnitudes).max()
    methods = [method for method in METHODS if axes == {(3, method.stride, 1)} and largest < 1 << 31 - method.shift]
    tiles = [WinogradTile(Walk(walk.site, (method.tile, method.tile)), target, TILES, method) for method in methods]
    return [kernel for tile in tiles if tile.is_addressable for kernel in tile.kernels()]
