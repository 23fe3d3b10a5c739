"""The routine that gathers for a single pixel, as a dense or recurrent layer has: four cycles a weight.

A list is entered by one jump into unrolled code, which addresses it from its end. There are two runs of that code,
for lists that end with a pair of weights and for those that are all fours.
"""

from functools import cache

from nncc_runtime.types import ceil_div

from .assembly import Assembly
from .gather import (
    ENTRIES,
    FRAME,
    LENGTHS,
    MULTIPLIER,
    ZERO_POINT,
    Gather,
    X,
    first_page,
    mark_last_page,
    next_page,
    store_sum,
)

INPUTS, WEIGHTS = ("r0", "r3", "r4", "r5"), ("r6", "r7")
PAIRS, RESULT, BIAS, LENGTH, NUMBER, TOTAL = "r8", "r9", "r10", "r11", "r12", "lr"

MOST_PAIRS = 15
"""Of the unrolled code, so that the instruction cache holds the routine."""
LOOP_PAIRS = 6
"""A longer list is first shortened by a loop, this many pairs a trip."""


@cache
def pixel_routine(g: Gather) -> Assembly:
    """`(result, x, entries, bias, multiplier, zero_point, lengths)`. Its cycles are those of these lists."""
    a, longest = Assembly(), ceil_div(g.longest, 2)
    most = min(longest, MOST_PAIRS)
    filter, page, dispatch, loop, done, *starts = (a.label() for _ in range(6 + most))
    with a.function(frame=FRAME):
        _prologue(a, g)
        before = a.cycles
        a.place(filter)
        a(f"ldr {TOTAL}, [{BIAS}, {NUMBER}, lsl #2]")
        a.place(page)
        if g.pages == 1:
            a(f"ldrb {PAIRS}, [{LENGTH}, {NUMBER}]")
        else:
            a(f"ldrb {PAIRS}, [{LENGTH}, #0]", f"add {LENGTH}, {LENGTH}, #1")
        a.place(dispatch)
        a(f"add {ENTRIES}, {ENTRIES}, {PAIRS}, lsl #2")
        a.switch(PAIRS, [*starts, *[loop] * (longest - most)])
        if longest > most:
            a.place(loop)
            _shorten(a)
            a(f"b {dispatch}b")
        for odd in range(min(most, 1), -1, -1):
            for pairs in range(most - (most - odd) % 2, 0, -2):
                a.place(starts[pairs])
                _products(a, -4 * pairs, min(4, 2 * pairs))
            if not odd:
                a.place(starts[0])
            start = a.cycles
            next_page(a, g, INPUTS[0])
            if g.pages > 1:
                a(f"bne {page}b")
            middle = a.cycles
            _finish(a, g)
            a(f"bne {filter}b")
            page_end, filter_end = middle - start + 3 * (g.pages > 1), a.cycles - middle + 2
            if odd:
                a(f"b {done}f")
        a.place(done)
        a.cycles = before + g.filters * (
            2 + g.pages * (g.mean(_list_cycles) + page_end) + filter_end - 2 * (g.pages > 1)
        )
    return a


def _list_cycles(length: int) -> float:
    pairs = ceil_div(length, 2)
    trips = max(0, ceil_div(pairs - MOST_PAIRS, LOOP_PAIRS))
    return 5 + 8 * pairs + pairs % 2 + 6 * trips + 6 * bool(trips)


def _prologue(a: Assembly, g: Gather) -> None:
    """The filter's number counts up to zero, so the arrays that it indexes are known by their ends."""
    mark_last_page(a, g)
    a(f"mov {RESULT}, r0", f"mov {BIAS}, r3", f"ldr {LENGTH}, [sp, #{LENGTHS}]")
    a.constant(NUMBER, -g.filters)
    for pointer, size in ((RESULT, 1 if g.clamp else 4), (BIAS, 4), (LENGTH, 1 if g.pages == 1 else 0)):
        a.add(pointer, size * g.filters)
    if g.clamp:
        a(f"ldr r0, [sp, #{MULTIPLIER}]", f"sub r0, r0, {NUMBER}, lsl #2", f"str r0, [sp, #{MULTIPLIER}]")


def _products(a: Assembly, offset: int, count: int) -> None:
    """Of the two or four weights at `offset`."""
    inputs, (even, odd) = INPUTS[:count], WEIGHTS
    a(*(f"ldrb {x}, [{ENTRIES}, #{offset + i}]" for i, x in enumerate(inputs)))
    if count == 4:
        a(f"ldr {odd}, [{ENTRIES}, #{offset + 4}]")
    else:
        a(f"ldrsb {even}, [{ENTRIES}, #{offset + 2}]", f"ldrsb {odd}, [{ENTRIES}, #{offset + 3}]")
    a(*(f"ldrsb {x}, [{X}, {x}]" for x in inputs))
    if count == 4:
        a(f"sxtb16 {even}, {odd}", f"sxtb16 {odd}, {odd}, ror #8")
    a(*(f"smlab{'bt'[i // 2]} {TOTAL}, {x}, {WEIGHTS[i % 2]}, {TOTAL}" for i, x in enumerate(inputs)))


def _shorten(a: Assembly) -> None:
    a(f"sub {ENTRIES}, {ENTRIES}, {PAIRS}, lsl #2")
    with a.loop(1, "gt"):
        for pair in range(0, LOOP_PAIRS, 2):
            _products(a, 4 * pair, 4)
        a.add(ENTRIES, 4 * LOOP_PAIRS)
        a(f"sub {PAIRS}, {PAIRS}, #{LOOP_PAIRS}", f"cmp {PAIRS}, #{MOST_PAIRS}")


def _finish(a: Assembly, g: Gather) -> None:
    """Stores a filter's result, and leaves the flags saying whether it was the last."""
    first_page(a, g)
    if g.clamp:
        a(f"ldr r0, [sp, #{MULTIPLIER}]", f"ldr r3, [sp, #{ZERO_POINT}]", f"ldr r0, [r0, {NUMBER}, lsl #2]")
    store_sum(a, g, TOTAL, "r0", "r3", RESULT, NUMBER if g.clamp else f"{NUMBER}, lsl #2")
    a(f"adds {NUMBER}, {NUMBER}, #1")
