"""The inner loops of convolution, pointwise and dense layers: tiles of SMLAD, two products an instruction.

The fastest tiles leave half of the weights packed. A halfword holds one weight of each of two filters as the number
`256 * b + a`. Multiplying by it as it is sums `256 * B + A`, and SXTB16 gives `a` alone, for `A`. So a word of four
weights takes one instruction to unpack instead of two, and `B` is one subtraction away at the end.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from .assembly import REGISTERS, Assembly, refill_cycles, saved_registers
from .epilogue import store_int8
from .scheduling import Block, Value

Packing = Literal["carried", "bytes", "halfwords"]

X, WEIGHTS = "r1", "r3"
TEMPORARIES = ("r0", "r2", "r4", "r5")
SUMS = REGISTERS[6:]
RESULT, COUNT, FIRST_BLOCK, LAST_BLOCK, X_END, FRAME = range(0, 24, 4)
ZERO_POINT = FRAME + 4 * len(saved_registers(REGISTERS))
SCALED_ZERO_POINT = ZERO_POINT + 4
PARAMETERS = (
    "void *result",
    "const void *x",
    "int32_t count",
    "const uint32_t *weights",
    "int32_t zero",
    "int32_t scaled",
)


@dataclass(frozen=True)
class Matrix:
    """Everything that a routine depends on. Layers that agree on it share the routine."""

    taps: int
    filters: int
    packing: Packing
    widened: bool
    """Whether the input is int16, and its taps an even number."""
    pixel_counts: tuple[int, ...]
    """The tiles that it has: of two pixels, of one, or both."""
    window_step: int
    result_step: int
    """Both in bytes."""
    clamp: tuple[int, int] | None
    """None to store the int32 sums."""
    unroll: int
    """The most pairs of taps that a tile's code holds."""

    @property
    def pair_bytes(self) -> int:
        """Of the code for one pair of taps."""
        unpacking = {"carried": 1, "bytes": 2, "halfwords": 0}[self.packing]
        words = self.words_per_pair(self.block)
        inputs = 3 * self.pixel_counts[0] + (0 if self.widened else 4)
        return 4 * len(SUMS) + inputs + words * (2 + 4 * unpacking) + words // 4 * 4

    @property
    def block(self) -> int:
        return len(SUMS) // self.pixel_counts[0]

    @property
    def result_bytes(self) -> int:
        return 1 if self.clamp else 4

    @property
    def block_bytes(self) -> int:
        """Of a whole block's biases, weights and multipliers."""
        return 4 * (self.block * (2 if self.clamp else 1) + self.words_per_pair(self.block) * ((self.taps + 1) // 2))

    def words_per_pair(self, width: int) -> int:
        return width if self.packing == "halfwords" else (width + 1) // 2


@dataclass(frozen=True)
class Routine:
    assembly: Assembly
    tile_cycles: dict[int, float]
    """For all filters of each number of pixels."""


@cache
def routine_for(m: Matrix) -> Routine:
    """Its last two arguments are the result's zero point, and 256 times that plus 128."""
    a, cycles = Assembly(), {}
    blocks, rest = divmod(m.filters, m.block)
    with a.function(frame=FRAME):
        a(f"str r0, [sp, #{RESULT}]", f"str r2, [sp, #{COUNT}]", f"str {WEIGHTS}, [sp, #{FIRST_BLOCK}]")
        if blocks > 1:
            a(f"mov r0, {WEIGHTS}")
            a.add("r0", blocks * m.block_bytes)
            a(f"str r0, [sp, #{LAST_BLOCK}]")
        for pixels in m.pixel_counts:
            # A lone last pixel is a small share of the work, and gets a small share of the cache.
            tiles = m if pixels == m.pixel_counts[0] else replace(m, unroll=min(m.unroll, 4))
            skip = a.label()
            if len(m.pixel_counts) > 1:
                a(f"cmp r2, #{pixels}", f"blt {skip}f")
            start, size = a.cycles, a.size
            with a.loop(1, "ge"):
                if blocks:
                    _tiles(a, tiles, pixels, m.block, blocks)
                if rest:
                    _tiles(a, replace(tiles, unroll=min(tiles.unroll, 4)) if blocks > 1 else tiles, pixels, rest, 1)
                a(f"ldr r0, [sp, #{RESULT}]", f"ldr r2, [sp, #{COUNT}]", f"ldr {WEIGHTS}, [sp, #{FIRST_BLOCK}]")
                a.add("r0", pixels * m.result_step - m.filters * m.result_bytes)
                a.add(X, pixels * m.window_step)
                a(f"subs r2, r2, #{pixels}", f"str r0, [sp, #{RESULT}]", f"str r2, [sp, #{COUNT}]")
                a(f"cmp r2, #{pixels}")
            cycles[pixels] = a.cycles - start + 2 + refill_cycles(a.size - size)
            a.place(skip)
    return Routine(a, cycles)


def _split(m: Matrix) -> tuple[int, int]:
    """The taps in one trip round the loop, and its trips. The others are straight-line code."""
    unit = 2 if m.widened else 4
    if m.taps <= 2 * m.unroll:
        return 0, 0
    fitting = [n for n in range(unit, 2 * m.unroll + 1, unit) if n + m.taps % n <= 2 * m.unroll] or [unit]
    return max(fitting), m.taps // max(fitting)


def _tiles(a: Assembly, m: Matrix, pixels: int, width: int, blocks: int) -> None:
    """`blocks` tiles of `pixels` by `width` filters. Leaves `X` as it was, and steps the weights and the result on."""
    sums = [SUMS[pixel * width : (pixel + 1) * width] for pixel in range(pixels)]
    temporaries = TEMPORARIES + SUMS[pixels * width :]
    step, trips = _split(m)
    element, pair_bytes = 1 + m.widened, 4 * m.words_per_pair(width)
    if trips:
        a(f"mov r0, {X}")
        a.add("r0", step * trips * element)
        a(f"str r0, [sp, #{X_END}]")

    def tile() -> None:
        a(f"ldm {WEIGHTS}!, {{{', '.join(sums[0])}}}")
        if trips:
            a(*(f"mov {total}, {bias}" for row in sums[1:] for total, bias in zip(row, sums[0])))
            with a.loop(trips):
                _products(m, sums, step, fresh=False).write(a, temporaries)
                a.add(WEIGHTS, step // 2 * pair_bytes)
                a.add(X, step * element)
                a(f"ldr r0, [sp, #{X_END}]", f"cmp {X}, r0")
        rest = m.taps - step * trips
        block = _products(m, sums, rest, fresh=not trips)
        end = _finish(block, m, sums, (rest + 1) // 2 * pair_bytes)
        block.write(a, temporaries)
        if blocks > 1:
            a(f"ldr r0, [sp, #{LAST_BLOCK}]")  # A load is cheapest straight after a store.
        a.add(WEIGHTS, end)
        a.add(X, -step * trips * element)

    if blocks == 1:
        return tile()
    with a.loop(blocks):
        tile()
        a(f"cmp {WEIGHTS}, r0")


def _products(m: Matrix, sums: list[tuple[str, ...]], taps: int, fresh: bool) -> Block:
    """If `fresh`, only the first pixel's sums hold the biases yet."""
    block, width = Block(), len(sums[0])

    def multiply(pair: int, xs: list[Value], filter: int, weights: Value) -> None:
        for pixel in reversed(range(len(sums))):
            before = sums[0 if fresh and pair == 0 else pixel][filter]
            block.do("smlad {}, {}, {}, {}", sums[pixel][filter], xs[pixel], weights, before)

    words: list[Value] = []
    for pair in range((taps + 1) // 2):
        if m.widened:
            xs = [block.load("ldr", X, pixel * m.window_step + 4 * pair) for pixel in range(len(sums))]
        elif pair < taps // 4 * 2:
            words = words if pair % 2 else [block.load("ldr", X, 2 * pair)]
            xs = [block.widen(words[0], pair % 2)]
        else:
            ends = [block.load("ldrsb", X, tap) for tap in range(2 * pair, min(2 * pair + 2, taps))]
            xs = [block.compute("pkhbt {}, {}, {}, lsl #16", *ends)] if len(ends) > 1 else ends
        for i in range(m.words_per_pair(width)):
            word = block.load("ldr", WEIGHTS, 4 * (pair * m.words_per_pair(width) + i))
            if m.packing == "halfwords":
                multiply(pair, xs, i, word)
                continue
            if 2 * i + 1 < width:
                multiply(pair, xs, 2 * i + 1, word if m.packing == "carried" else block.widen(word, 1))
            multiply(pair, xs, 2 * i, block.widen(word, 0))
    return block


def _finish(block: Block, m: Matrix, sums: list[tuple[str, ...]], offset: int) -> int:
    """Stores the tile. Its multipliers lie at `offset`; gives the offset after them."""
    width = len(sums[0])
    result = block.load("ldr", "sp", RESULT)
    scaled = range(1, width, 2) if m.packing == "carried" else range(0)
    # The scaled sums go first, while those that they need are whole. Their factor of 256 falls out in the store.
    for filters, shift in ((scaled, 8), ([i for i in range(width) if i not in scaled], 0)):
        scale, slot = ("smmla", SCALED_ZERO_POINT) if shift else ("smmlar", ZERO_POINT)
        zero_point = block.load("ldr", "sp", slot)
        for i in filters:
            multiplier = block.load("ldr", WEIGHTS, offset + 4 * i)
            for pixel, row in enumerate(sums):
                if shift:
                    block.do("sub {0}, {0}, {1}", row[i], row[i - 1])
                if m.clamp:
                    block.do(scale + " {0}, {0}, {1}, {2}", row[i], multiplier, zero_point)
                    store_int8(block, row[i], shift, *m.clamp, result, pixel * m.result_step + i)
                else:
                    if shift:
                        block.do("asr {0}, {0}, #8", row[i])
                    block.do(f"str {{}}, [{{}}, #{pixel * m.result_step + 4 * i}]", row[i], result)
    block.do(f"adds {{0}}, {{0}}, #{width * m.result_bytes}", result)
    block.do(f"str {{}}, [sp, #{RESULT}]", result)
    return offset + 4 * width if m.clamp else offset
