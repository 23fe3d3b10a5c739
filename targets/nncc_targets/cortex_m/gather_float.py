"""The routine that gathers float inputs, with a sum in a register for each pixel."""

from functools import cache
from itertools import pairwise

from .assembly import LARGEST_OFFSET, REGISTERS, Assembly
from .fpu import FREE, STACK_BYTES, clamp, float_function, multiply_add
from .fpu import LARGEST_OFFSET as REACH
from .gather import Gather

MOST_PIXELS = 14
RESULT, X, INDICES, VALUES, BIAS, LENGTHS, FILTERS, PAGES, COUNT, *ADDRESSES = REGISTERS


def _anchors(g: Gather) -> list[int]:
    """For each pixel, how far from the first is the address that reaches it. A float load reaches only so far."""
    anchors = [0]
    for offset in (4 * pixel * g.window_step for pixel in range(1, g.pixels)):
        anchors.append(anchors[-1] if offset - anchors[-1] <= REACH else offset + REACH)
    return anchors


def float_fits(g: Gather) -> bool:
    near = 0 < 4 * g.window_step <= LARGEST_OFFSET - 2 * REACH and g.result_step > 0
    return near and len(set(_anchors(g))) <= len(ADDRESSES)


@cache
def float_routine(g: Gather, limits: tuple[float, float]) -> Assembly:
    """`(result, x, indices, values, bias, lengths)` computes one tile. Its cycles are those of these lists."""
    a, sums = Assembly(), FREE[: g.pixels]
    with float_function(a):
        a(f"ldr {BIAS}, [sp, #{STACK_BYTES}]", f"ldr {LENGTHS}, [sp, #{STACK_BYTES + 4}]")
        a.constant(FILTERS, g.filters)
        with a.loop(g.filters):
            a(*(f"vldr {total}, [{BIAS}, #0]" for total in sums))
            a.add(BIAS, 4)
            if g.pages == 1:
                _page(a, g)
            else:
                a.constant(PAGES, g.pages)
                with a.loop(g.pages):
                    _page(a, g)
                    a.add(X, 4 * g.page)
                    a(f"subs {PAGES}, {PAGES}, #1")
                a.add(X, -4 * g.page * g.pages)
            clamp(a, sums, limits, COUNT)
            moved = 0
            for pixel, total in enumerate(sums):
                if (offset := pixel * g.result_step) - moved > REACH:
                    a.add(RESULT, offset - moved)
                    moved = offset
                a(f"vstr {total}, [{RESULT}, #{offset - moved}]")
            a.add(RESULT, 4 - moved)
            a(f"subs {FILTERS}, {FILTERS}, #1")
    return a


def _page(a: Assembly, g: Gather) -> None:
    unroll, rest, done = 4 if g.pixels <= 4 else 2, a.label(), a.label()
    a(
        f"ldrb {COUNT}, [{LENGTHS}, #0]",
        f"adds {LENGTHS}, {LENGTHS}, #1",
        f"subs {COUNT}, {COUNT}, #{unroll}",
        f"blt {rest}f",
    )
    start = a.cycles
    with a.loop(1, "ge"):
        _products(a, g, unroll)
    unrolled = a.cycles - start + 2
    a.place(rest)
    a(f"adds {COUNT}, {COUNT}, #{unroll}", f"beq {done}f")
    middle = a.cycles
    with a.loop(1):
        _products(a, g, 1)
    single = a.cycles - middle + 2
    a.place(done)
    # A loop that is skipped costs a taken branch, and one that runs saves its last.
    a.cycles = start + 6 + g.mean(lambda n: max(0, n // unroll * unrolled - 4) + max(0, n % unroll * single - 4))


def _products(a: Assembly, g: Gather, count: int) -> None:
    """Of `count` weights, of which as many as there are registers for have their loads together."""
    anchors, sums, free = _anchors(g), FREE[: g.pixels], FREE[g.pixels :]
    distinct = sorted(set(anchors))
    together = min(len(ADDRESSES) // len(distinct), len(free) // (g.pixels + 1))
    for start in range(0, count, together):
        batch = range(start, min(start + together, count))
        addresses = [dict(zip(distinct, ADDRESSES[i * len(distinct) :])) for i in range(len(batch))]
        a(*(f"ldrb {at[0]}, [{INDICES}, #{k}]" for k, at in zip(batch, addresses)))
        for at in addresses:
            a(f"add {at[0]}, {X}, {at[0]}, lsl #2")
            a(*(f"addw {at[far]}, {at[near]}, #{far - near}" for near, far in pairwise(distinct)))
        registers, terms = iter(free), []
        for k, at in zip(batch, addresses):
            a(f"vldr {(weight := next(registers))}, [{VALUES}, #{4 * k}]")
            for pixel, (total, anchor, x) in enumerate(zip(sums, anchors, registers)):
                a(f"vldr {x}, [{at[anchor]}, #{4 * pixel * g.window_step - anchor}]")
                terms.append((total, total, x, weight))
        multiply_add(a, terms)
    a.add(INDICES, count)
    a.add(VALUES, 4 * count)
    a(f"subs {COUNT}, {COUNT}, #{count}")
