"""What the routines of all convolutions share: the loops over pixels and panels, and the epilogues."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from nncc_runtime.types import INT8, DType, ceil_div, highest, lowest

from .assembly import LARGEST_OFFSET, Helium, predicated

# Dot products can only add to even registers, so everything that lasts lives in odd ones.
X = ("r1", "r5")
WEIGHTS, RESULT, FILTERS_LEFT, ZERO_POINT = "r3", "r7", "r9", "r11"
SPARE = "r0"
STACK_BYTES = 9 * 4 + 64 + 8


@dataclass(frozen=True)
class Tiles:
    """Everything that a routine depends on. Layers that agree on it share the routine."""

    taps: int
    filters: int
    block: int
    pixel_counts: tuple[int, ...]
    """The sizes of its tiles, largest first."""
    window_step: int
    result_step: int
    """Both in bytes."""
    result_dtype: DType
    parameters: tuple[str, ...]
    zero_point: int
    low: float
    high: float
    unroll: int

    @property
    def blocks(self) -> int:
        return ceil_div(self.filters, self.block)

    def enter(self, a: Helium, pixels: int) -> int:
        """Prepares for a tile's first panel. Gives how far past the window `X[0]` will be after the last one."""
        raise NotImplementedError

    def panel(self, a: Helium, pixels: int) -> None:
        """Computes and stores one panel, and moves `WEIGHTS` and `RESULT` to the next."""
        raise NotImplementedError

    def point_at_second_pixel(self, a: Helium, pixels: int) -> None:
        if pixels > 1:
            _offset(a, X[1], X[0], self.window_step)

    def scale(self, a: Helium, columns: Sequence[Sequence[str]], free: Sequence[str]) -> None:
        """Applies the panel's parameters. Each of `columns` is the vectors of sums that hold the same four filters."""
        add = "vadd.f32" if self.result_dtype.kind == "f" else "vadd.i32"
        names = {"bias": add, "shift": "vqshl.s32", "multiplier": "vrmulh.s32"}
        uses = [(names[parameter], column) for parameter in self.parameters for column in columns]
        for i, (name, column) in enumerate(uses):
            vector = free[i % len(free)]
            a(f"vldrw.u32 {vector}, [{WEIGHTS}], #16", *(f"{name} {q}, {q}, {vector}" for q in column))

    def narrow(self, a: Helium, even: str, odd: str | None, free: str) -> None:
        """Leaves int8 results in the low bytes of the halfwords of `even`."""
        a(f"vqmovnb.s32 {even}, {even}", *[f"vqmovnt.s32 {even}, {odd}"] * bool(odd))
        a(*[f"vqadd.s16 {even}, {even}, {ZERO_POINT}"] * bool(self.zero_point), f"vqmovnb.s16 {even}, {even}")
        for name, limit, end in (("vmax", self.low, lowest(INT8)), ("vmin", self.high, highest(INT8))):
            if limit != end:
                a(f"vmov.i8 {free}, #{int(limit) & 0xFF}", f"{name}.s8 {even}, {even}, {free}")

    def finish_words(self, a: Helium, sums: Sequence[Sequence[str]], free: Sequence[str]) -> None:
        """The whole epilogue of float and int32 results, from vectors of sums by [pixel][four filters]."""
        self.scale(a, list(zip(*sums)), free)
        dtype, limit_vector = self.result_dtype, free[0]
        for limit, end in ((self.low, lowest(dtype)), (self.high, highest(dtype))):
            if limit == end:
                continue
            a.constant(SPARE, int(np.array(limit, dtype).view(np.uint32)))
            a(f"vdup.32 {limit_vector}, {SPARE}")
            for q in (q for pixel in sums for q in pixel):
                # A comparison keeps NaN, which VMAXNM would drop.
                larger, smaller = (limit_vector, q) if end < 0 else (q, limit_vector)
                a(f"vpt.{'f' if dtype.kind == 'f' else 's'}32 gt, {larger}, {smaller}; vmovt {q}, {limit_vector}")
        for i, column in enumerate(zip(*sums)):
            self.store(a, column, 4, 4 * i)

    def store(self, a: Helium, pixels: Sequence[str], lanes: int, done: int = 0) -> None:
        """Stores `lanes` filters of each pixel, after the `done` that the panel has stored, and moves `RESULT` on."""
        size, bits = self.result_dtype.itemsize, 128 // lanes
        name, ragged = f"vstr{'b' if size == 1 else 'w'}.{bits}", self.filters % self.block
        if ragged and done:
            a(f"sub {SPARE}, {FILTERS_LEFT}, #{done}", f"usat {SPARE}, #31, {SPARE}")
        if ragged:
            a(f"vctp.{bits} {SPARE if done else FILTERS_LEFT}")
        for pixel, q in reversed(list(enumerate(pixels))):
            distance = pixel * self.result_step
            address = f"[{RESULT}, #{distance}]" if pixel else f"[{RESULT}], #{lanes * size}"
            if abs(distance) > LARGEST_OFFSET * size:
                _offset(a, SPARE, RESULT, distance)
                address = f"[{SPARE}]"
            a(predicated(f"{name} {q}, {address}") if ragged else f"{name} {q}, {address}")


@dataclass(frozen=True)
class Routine:
    assembly: Helium
    tile_cycles: dict[int, float]
    """By the tile's pixels."""
    call_cycles: float

    def cycles(self, pixels: int) -> float:
        total = self.call_cycles
        for size, cycles in self.tile_cycles.items():
            count, pixels = divmod(pixels, size)
            total += count * cycles
        return total


@cache
def routine_of(tiles: Tiles) -> Routine:
    """`(result, x, count, weights)`. The last two stay on the stack."""
    a, tile_cycles = Helium(), {}
    with a.function():
        a("vpush {d8-d15}", "push {r2, r3}", f"mov {RESULT}, r0", f"movw {ZERO_POINT}, #{tiles.zero_point & 0xFFFF}")
        for pixels in tiles.pixel_counts:
            skip = a.label()
            if len(tiles.pixel_counts) > 1:
                a(f"cmp r2, #{pixels}", f"blt {skip}f")
            start = a.cycles
            with a.repeat(1, "bge"):
                _tile(a, tiles, pixels)
                a("ldr r2, [sp]", f"subs r2, #{pixels}", "str r2, [sp]", f"cmp r2, #{pixels}")
            tile_cycles[pixels] = a.cycles - start
            a.place(skip)
        a("add sp, #8", "vpop {d8-d15}")
    return Routine(a, tile_cycles, a.cycles - sum(tile_cycles.values()))


def _tile(a: Helium, tiles: Tiles, pixels: int) -> None:
    a(f"ldr {WEIGHTS}, [sp, #4]")
    a.constant(FILTERS_LEFT, tiles.filters)
    moved = tiles.enter(a, pixels)
    if tiles.blocks == 1:
        tiles.panel(a, pixels)
    else:
        with a.repeat(tiles.blocks, "bgt"):
            tiles.panel(a, pixels)
            a(f"subs {FILTERS_LEFT}, #{tiles.block}")
    a.add(X[0], pixels * tiles.window_step - moved)
    a.add(RESULT, pixels * tiles.result_step - tiles.blocks * tiles.block * tiles.result_dtype.itemsize)


def _offset(a: Helium, to: str, base: str, distance: int) -> None:
    if 0 <= distance < 4096:
        a(f"addw {to}, {base}, #{distance}")
    else:
        a(f"mov {to}, {base}")
        a.add(to, distance)
