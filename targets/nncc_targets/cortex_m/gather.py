"""Routines that gather the inputs which each filter lists.

A tile applies each weight to up to eight pixels, two to a multiply: a word holds `first + (second << 23)`, and SMLAL
sums its products in 64 bits, which are split at the end. Lists are short and uneven, so each is entered by a jump into
unrolled code, and most never loop.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache

from nncc_runtime.types import ceil_div

from .assembly import LARGEST_OFFSET, REGISTERS, Assembly, saved_registers
from .epilogue import index_operand, store_int8
from .scheduling import Block

PAIR_SHIFT = 23
MOST_PIXELS = 8
UNROLLED_BYTES = 400
"""Of one list's code. The rest of the instruction cache is for the epilogue, the staging and the loop nest."""

INDEX, X, ENTRIES, WEIGHT = REGISTERS[:4]
RESULT, BIAS, BIAS_END, LEFT, LAST_PAGE, FRAME = range(0, 24, 4)
MULTIPLIER = FRAME + 4 * len(saved_registers(REGISTERS))
ZERO_POINT = MULTIPLIER + 4
LENGTHS = ZERO_POINT + 4
FRAME_BYTES = LENGTHS + 4


@dataclass(frozen=True)
class Gather:
    """Everything that a routine depends on."""

    pixels: int
    paired: bool
    filters: int
    pages: int
    page: int
    lengths: tuple[int, ...]
    """How many pages there are of each length."""
    window_step: int
    """In elements."""
    result_step: int
    """In bytes."""
    clamp: tuple[int, int] | None
    """None to store the int32 sums."""

    @property
    def loads(self) -> int:
        """Of inputs, for each weight."""
        return (self.pixels + 1) // 2 if self.paired else self.pixels

    @property
    def partner(self) -> int:
        """From the first pixel of a pair to the second. Of an odd number, the middle one is in two pairs."""
        return self.pixels - self.loads

    @property
    def element(self) -> int:
        return 4 if self.paired else 1

    @property
    def longest(self) -> int:
        return len(self.lengths) - 1

    def mean(self, of_length: Callable[[int], float]) -> float:
        """Over all pages."""
        return sum(pages * of_length(n) for n, pages in enumerate(self.lengths) if pages) / sum(self.lengths)

    @property
    def fits(self) -> bool:
        reach = max((self.loads - 1) * self.window_step * self.element, (self.pixels - 1) * self.result_step)
        return reach <= LARGEST_OFFSET and min(self.window_step, self.result_step) > 0


@cache
def tile_routine(g: Gather) -> Assembly:
    """`(result, x, entries, bias, multiplier, zero_point)` computes one tile. Its cycles are those of these lists."""
    a = Assembly()
    width = g.loads * (1 + g.paired)
    sums, temporaries = REGISTERS[-width:], REGISTERS[4:-width]
    with a.function(frame=FRAME):
        mark_last_page(a, g)
        _tile(a, g, sums, temporaries)
    return a


@cache
def pair_routine(words: int) -> Assembly:
    """`(to, first, second)`"""
    a, temporaries, unroll = Assembly(), ("r4", "r5", "r6", "r7", "r12", "lr"), 12

    def pairs(count: int) -> None:
        block = Block()
        for start in range(0, count, 3):
            batch = range(start, min(start + 3, count))
            inputs = [(block.load("ldrsb", "r1", i), block.load("ldrsb", "r2", i)) for i in batch]
            values = [block.compute(f"add {{}}, {{}}, {{}}, lsl #{PAIR_SHIFT}", *pair) for pair in inputs]
            for i, value in zip(batch, values):
                block.do(f"str {{}}, [r0, #{4 * i}]", value)
        block.write(a, temporaries)

    with a.function(temporaries):
        if words >= unroll:
            with a.counted("r3", words // unroll, {"r0": 4 * unroll, "r1": unroll, "r2": unroll}):
                pairs(unroll)
        pairs(words % unroll)
    return a


def _page(a: Assembly, g: Gather, sums: tuple[str, ...], temporaries: tuple[str, ...]) -> None:
    """Adds one page's products. Its first trip through the unrolled code starts part of the way in."""

    def step(a: Assembly, position: int) -> None:
        a(f"add {INDEX}, {X}, {INDEX}, lsl #{2 * g.paired}", f"ldrsb {WEIGHT}, [{ENTRIES}, #{2 * position + 1}]")
        for start in range(0, g.loads, len(temporaries)):
            batch = list(zip(range(start, g.loads), temporaries))
            for i, value in batch:
                a(f"{'ldr' if g.paired else 'ldrsb'} {value}, [{INDEX}, #{i * g.window_step * g.element}]")
            if start + len(temporaries) >= g.loads:
                # The next index rides along with these loads. After the last, that is the next page's length.
                a(f"ldrb {INDEX}, [{ENTRIES}, #{2 * position + 2}]")
            for i, value in batch:
                if g.paired:
                    a(f"smlal {sums[2 * i]}, {sums[2 * i + 1]}, {value}, {WEIGHT}")
                else:
                    a(f"mla {sums[i]}, {value}, {WEIGHT}, {sums[i]}")

    sample = Assembly()
    step(sample, 0)
    unroll = 1 << min(max(g.longest - 1, 0).bit_length(), (UNROLLED_BYTES // sample.size).bit_length() - 1)
    loops, (count, skipped) = g.longest > unroll, temporaries[:2]
    done, *starts = (a.label() for _ in range(unroll + 1))
    a(f"ldrb {count}, [{ENTRIES}, #0]", f"ldrb {INDEX}, [{ENTRIES}, #1]")
    if loops:
        a(f"str {count}, [sp, #{LEFT}]")
    a(f"rsb {skipped}, {count}, #0", f"and {skipped}, {skipped}, #{unroll - 1}")
    a(f"sub {ENTRIES}, {ENTRIES}, {skipped}, lsl #1", f"adds {ENTRIES}, {ENTRIES}, #1")
    a.switch(count, [starts[-n % unroll] if n else done for n in range(g.longest + 1)])
    before = a.cycles
    for position, start in enumerate(starts):
        a.place(start)
        step(a, position)
    unrolled = a.cycles
    a.add(ENTRIES, 2 * unroll)
    if loops:
        a(f"ldr {count}, [sp, #{LEFT}]", f"subs {count}, {count}, #{unroll}", f"str {count}, [sp, #{LEFT}]")
        a(f"bgt {starts[0]}b")
    a.place(done)
    trip = a.cycles - unrolled + 2
    a.cycles = before + g.mean(lambda n: n * sample.cycles + max(0, ceil_div(n, unroll) * trip - 2))


def mark_last_page(a: Assembly, g: Gather) -> None:
    if g.pages > 1:
        a(f"mov r4, {X}")
        a.add("r4", g.pages * g.page * g.element)
        a(f"str r4, [sp, #{LAST_PAGE}]")


def next_page(a: Assembly, g: Gather, spare: str) -> None:
    """Leaves the flags saying whether that was the last."""
    if g.pages > 1:
        a.add(X, g.page * g.element)
        a(f"ldr {spare}, [sp, #{LAST_PAGE}]", f"cmp {X}, {spare}")


def first_page(a: Assembly, g: Gather) -> None:
    if g.pages > 1:
        a.add(X, -g.pages * g.page * g.element)


def _tile(a: Assembly, g: Gather, sums: tuple[str, ...], temporaries: tuple[str, ...]) -> None:
    a(f"str r0, [sp, #{RESULT}]", f"str r3, [sp, #{BIAS}]")
    a.add("r3", 4 * g.filters)
    a(f"str r3, [sp, #{BIAS_END}]")
    with a.loop(g.filters):
        if g.paired:
            # Half its range keeps the lower sum from borrowing from the upper.
            a(*(f"mov {total}, #{0 if i % 2 else 1 << (PAIR_SHIFT - 1)}" for i, total in enumerate(sums)))
        else:
            a(f"ldr {WEIGHT}, [sp, #{BIAS}]", f"ldr {sums[0]}, [{WEIGHT}, #0]")
            a(*(f"mov {total}, {sums[0]}" for total in sums[1:]))
        with a.loop(g.pages) if g.pages > 1 else nullcontext():
            _page(a, g, sums, temporaries)
            next_page(a, g, WEIGHT)
        first_page(a, g)
        _finish_tile(a, g, sums, (INDEX, WEIGHT, *temporaries[:2]))


def _finish_tile(a: Assembly, g: Gather, sums: tuple[str, ...], spare: tuple[str, ...]) -> None:
    """Stores one filter's pixels, and leaves the flags saying whether it was the last."""
    pointer, value, zero_point, result = spare
    totals = dict(enumerate(sums))
    if g.paired:
        a(f"ldr {pointer}, [sp, #{BIAS}]", f"ldr {value}, [{pointer}]")
        totals = {}
        for i in range(g.loads):
            low, high = sums[2 * i : 2 * i + 2]
            a(f"add {high}, {value}, {high}, lsl #{32 - PAIR_SHIFT}", f"add {high}, {high}, {low}, lsr #{PAIR_SHIFT}")
            totals[g.partner + i] = high
        a(f"sub {value}, {value}, #{1 << (PAIR_SHIFT - 1)}")
        for i, low in zip(range(g.partner), sums[::2]):
            a(f"ubfx {low}, {low}, #0, #{PAIR_SHIFT}", f"add {low}, {low}, {value}")
            totals[i] = low
    a(f"ldr {result}, [sp, #{RESULT}]")
    if g.clamp:
        a(f"ldr {pointer}, [sp, #{MULTIPLIER}]", f"ldr {zero_point}, [sp, #{ZERO_POINT}]")
        a(f"ldr {value}, [{pointer}, #0]", f"adds {pointer}, {pointer}, #4", f"str {pointer}, [sp, #{MULTIPLIER}]")
    for pixel, total in totals.items():
        store_sum(a, g, total, value, zero_point, result, pixel * g.result_step)
    a(f"ldr {pointer}, [sp, #{BIAS}]", f"ldr {value}, [sp, #{BIAS_END}]")
    a(f"adds {result}, {result}, #{1 if g.clamp else 4}", f"adds {pointer}, {pointer}, #4")
    a(f"str {result}, [sp, #{RESULT}]", f"str {pointer}, [sp, #{BIAS}]", f"cmp {pointer}, {value}")


def store_sum(
    a: Assembly, g: Gather, total: str, multiplier: str, zero_point: str, result: str, offset: int | str
) -> None:
    if not g.clamp:
        return a(f"str {total}, [{result}, {index_operand(offset)}]")
    block = Block()
    block.do(f"smmlar {total}, {total}, {multiplier}, {zero_point}")
    store_int8(block, total, 0, *g.clamp, result, offset)
    block.write(a, ())
