"""The inner loop of float convolution, pointwise and dense layers: tiles of pixels by filters."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

from nncc_runtime.formats import Blocked
from nncc_runtime.types import DType, ceil_div

from ..kernel import Kernel
from ..strips import Walk
from ..target import Target
from ..unit import Unit
from .assembly import GLUE_BYTES, REGISTERS, Assembly, refill_cycles
from .fpu import FREE, LARGEST_OFFSET, PARAMETERS, STACK_BYTES, clamp, float_function, multiply_add
from .staging import WordStaging

RESULT, X, COUNT, FIRST_WEIGHT, WEIGHTS, BIAS, BLOCKS, TRIPS, *POINTERS = REGISTERS
PRODUCT_BYTES = (640, 200)
"""The sizes offered for a tile's unrolled products."""
TILES = ((1, 12), (2, 8), (3, 6), (4, 5), (5, 4), (4, 4))
"""Pixels by filters. The registers hold their sums, a value of each pixel, a weight of each filter and two products."""


@dataclass(frozen=True)
class FloatMatrix:
    """Everything that a routine depends on. Steps are in bytes."""

    taps: int
    filters: int
    pixels: int
    block: int
    window_step: int
    result_step: int
    limits: tuple[float, float]
    unroll: int


@cache
def _routine(m: FloatMatrix) -> tuple[Assembly, float]:
    """With its cycles for all filters of a tile's pixels."""
    a = Assembly()
    blocks, rest = divmod(m.filters, m.block)
    with float_function(a):
        start, size = a.cycles, a.size
        with a.loop(1):
            a(f"mov {WEIGHTS}, {FIRST_WEIGHT}", f"ldr {BIAS}, [sp, #{STACK_BYTES}]")
            if blocks:
                a.constant(BLOCKS, blocks)
                with a.loop(blocks):
                    block_start = a.size
                    _tile(a, m, m.block, m.unroll)
                    a(f"subs {BLOCKS}, {BLOCKS}, #1")
                    a.cycles += refill_cycles(a.size - block_start)
            if rest:
                _tile(a, m, rest, min(m.unroll, 2) if blocks else m.unroll)
            a.add(RESULT, m.pixels * m.result_step - 4 * m.filters)
            a.add(X, m.pixels * m.window_step)
            a(f"subs {COUNT}, {COUNT}, #{m.pixels}")
        cycles = a.cycles - start + 2 + refill_cycles(a.size - size)
    return a, cycles


def _tile(a: Assembly, m: FloatMatrix, width: int, unroll: int) -> None:
    registers = iter(FREE)
    weights, xs = list(islice(registers, width)), list(islice(registers, m.pixels))
    sums = [list(islice(registers, width)) for _ in xs]
    # Loads reach only so far, so pixels that lie far apart need pointers of their own.
    sharing = 1 + (LARGEST_OFFSET - 4 * unroll) // m.window_step if m.window_step > 0 else 1
    pointers = POINTERS[: ceil_div(m.pixels, sharing)]
    for i, pointer in enumerate(pointers):
        a(f"mov {pointer}, {X}")
        a.add(pointer, i * sharing * m.window_step)
    a(f"vldm {BIAS}!, {{{', '.join(sums[0])}}}")

    def products(taps: int, fresh: bool) -> None:
        for tap in range(taps):
            a(
                *(
                    f"vldr {x}, [{pointers[p // sharing]}, #{p % sharing * m.window_step + 4 * tap}]"
                    for p, x in enumerate(xs)
                )
            )
            a(*(f"vldr {w}, [{WEIGHTS}, #{4 * (tap * width + i)}]" for i, w in enumerate(weights)))
            before = [sums[0] if fresh and tap == 0 else row for row in sums]
            multiply_add(
                a,
                [
                    (sums[p][i], before[p][i], xs[p], w)
                    for p in reversed(range(m.pixels))
                    for i, w in enumerate(weights)
                ],
            )
        a.add(WEIGHTS, 4 * taps * width)

    trips = m.taps // unroll if m.taps > unroll else 0
    if trips:
        a(*(f"vmov.f32 {total}, {bias}" for row in sums[1:] for total, bias in zip(row, sums[0])))
        a.constant(TRIPS, trips)
        with a.loop(trips):
            products(unroll, fresh=False)
            for pointer in pointers:
                a.add(pointer, 4 * unroll)
            a(f"subs {TRIPS}, {TRIPS}, #1")
    products(m.taps - trips * unroll, fresh=not trips)
    clamp(a, [total for row in sums for total in row], m.limits, TRIPS)
    pointer = POINTERS[0]
    a(f"mov {pointer}, {RESULT}")
    for row in sums:
        a(f"vstm {pointer}, {{{', '.join(row)}}}")
        a.add(pointer, m.result_step * (row is not sums[-1]))
    a.add(RESULT, 4 * len(sums[0]))


@dataclass(frozen=True)
class FloatTile(WordStaging):
    block: int
    product_bytes: int

    name = "fpu"

    @property
    def staged(self) -> DType | None:
        return None if self.walk.is_contiguous else self.walk.x.dtype

    @cached_property
    def matrix(self) -> FloatMatrix:
        op, pixels = self.walk.op, self.granule
        taps, width = op.filters.weights[0].size, min(self.block, self.pass_outputs)
        most = max(1, self.product_bytes // (4 * (2 * pixels * width + pixels + width)))
        unroll = max(n for n in range(1, most + 1) if n + taps % n <= most or n == 1)
        steps = 4 * self.window_step, 4 * self.walk.result_step
        return FloatMatrix(taps, self.pass_outputs, pixels, self.block, *steps, op.limits, min(unroll, taps))

    @cached_property
    def format(self) -> Blocked:
        return Blocked(self.walk.op.filters.weights.shape, self.walk.op.groups, self.block)

    def compute(self, unit: Unit) -> str:
        m = self.matrix

        comment = f"{m.taps} taps by {m.filters} filters, in tiles of {m.pixels} by {m.block}"
        routine = _routine(m)[0].define(unit, self.name, PARAMETERS, comment)
        return f"{routine}(result, windows, count, weights + channel * {m.taps}, bias + channel);"

    def compute_cycles(self, pixels: int) -> float:
        return pixels / self.granule * _routine(self.matrix)[1] + 64 + refill_cycles(self.routine_bytes + GLUE_BYTES)

    def shared_code(self) -> dict[str, int]:
        return super().shared_code() | {str(self.matrix): _routine(self.matrix)[0].size}

    def stack_bytes(self) -> int:
        return STACK_BYTES


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    """The two tiles that waste least on this shape, each unrolled much and little."""
    filters = walk.op.outputs // walk.op.groups

    def work(tile: tuple[int, int]) -> float:
        pixels, block = tile
        tiles = sum(count * ceil_div(length, pixels) for length, count in walk.lines.items())
        return tiles * (filters * (2 * pixels + 1) + ceil_div(filters, block) * (pixels + 4))

    best = sorted((tile for tile in TILES if tile[0] <= min(walk.lines)), key=work)[:2]
    return [
        kernel
        for pixels, block in best
        for size in PRODUCT_BYTES
        for kernel in FloatTile(walk, target, pixels, block, size).kernels()
    ]
