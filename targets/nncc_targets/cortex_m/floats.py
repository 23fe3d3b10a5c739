"""The inner loop of float convolution, pointwise and dense layers on the floating-point unit.

A multiply and an add take two cycles, and a multiply-accumulate three. Each add comes two instructions after its
multiply, so that it never waits for it.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from nncc_runtime.formats import Blocked
from nncc_runtime.types import DType, ceil_div

from ..kernel import Kernel
from ..strips import Inner, Walk
from ..target import Target
from ..unit import Unit
from .assembly import REGISTERS, Assembly, refill_cycles, saved_registers

RESULT, X, COUNT, FIRST_WEIGHT, WEIGHTS, BIAS, BLOCKS, TRIPS, *POINTERS = REGISTERS
FLOATS = tuple(f"s{n}" for n in range(32))
PRODUCTS = FLOATS[:2]
LARGEST_OFFSET = 1020
PRODUCT_BYTES = (640, 200)
"""The sizes offered for a tile's unrolled products."""
TILES = ((1, 12), (2, 8), (3, 6), (4, 5), (5, 4), (4, 4))
"""Pixels by filters. The registers hold their sums, a value of each pixel, a weight of each filter and two products."""
STACK_BYTES = 4 * (len(saved_registers(REGISTERS)) + 16)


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
    """`(result, x, count, weights, bias)`, and its cycles for all filters of a tile's pixels."""
    a, kept = Assembly(), f"{{{', '.join(FLOATS[16:])}}}"
    blocks, rest = divmod(m.filters, m.block)
    with a.function():
        a(f"vpush {kept}")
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
        a(f"vpop {kept}")
    return a, cycles


def _tile(a: Assembly, m: FloatMatrix, width: int, unroll: int) -> None:
    registers = iter(FLOATS[len(PRODUCTS) :])
    weights, xs, *sums = ([next(registers) for _ in range(count)] for count in (width, m.pixels, *[width] * m.pixels))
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
            pairs = [(p, i) for p in reversed(range(m.pixels)) for i in range(width)]
            for at in range(0, len(pairs), len(PRODUCTS)):
                together = list(zip(PRODUCTS, pairs[at:]))
                a(*(f"vmul.f32 {t}, {xs[p]}, {weights[i]}" for t, (p, i) in together))
                a(*(f"vadd.f32 {sums[p][i]}, {sums[0 if fresh and tap == 0 else p][i]}, {t}" for t, (p, i) in together))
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
    _store(a, m, sums)


def _store(a: Assembly, m: FloatMatrix, sums: list[list[str]]) -> None:
    """An unordered comparison meets neither condition, so NaN passes through."""
    limit, pointer = PRODUCTS[0], POINTERS[0]
    for value, condition in zip(m.limits, ("mi", "gt")):
        if abs(value) != np.inf or (value > 0) == (condition == "mi"):
            a.constant(TRIPS, int(np.float32(value).view(np.uint32)))
            a(f"vmov {limit}, {TRIPS}")
            for total in (total for row in sums for total in row):
                a(
                    f"vcmp.f32 {total}, {limit}",
                    "vmrs APSR_nzcv, fpscr",
                    f"it {condition}",
                    f"vmov{condition}.f32 {total}, {limit}",
                )
    a(f"mov {pointer}, {RESULT}")
    for row in sums:
        a(f"vstm {pointer}, {{{', '.join(row)}}}")
        a.add(pointer, m.result_step * (row is not sums[-1]))
    a.add(RESULT, 4 * len(sums[0]))


@dataclass(frozen=True)
class FloatTile(Inner):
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
        parameters = "float *result", "const float *x", "int32_t count", "const float *weights", "const float *bias"
        comment = f"{m.taps} taps by {m.filters} filters, in tiles of {m.pixels} by {m.block}"
        routine = _routine(m)[0].define(unit, self.name, parameters, comment)
        return f"{routine}(result, windows, count, weights + channel * {m.taps}, bias + channel);"

    def compute_cycles(self, pixels: int) -> float:
        return pixels / self.granule * _routine(self.matrix)[1] + 64 + refill_cycles(self.routine_bytes + 300)

    def code_bytes(self) -> int:
        return 96 * bool(self.staged)

    def shared_code(self) -> dict[str, int]:
        return {str(self.matrix): _routine(self.matrix)[0].size}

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
