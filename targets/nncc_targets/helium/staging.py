"""Routines that fill a strip's scratch."""

from functools import cache

from nncc_runtime.types import ceil_div

from .assembly import LARGEST_OFFSET, Helium, predicated

MOST_UNROLLED_BYTES = 128
_WHOLE_MOVES = {
    16: ("vldrb.u8 q0", "vstrb.8 q0"),
    8: ("vldrb.u16 q0", "vstrb.16 q0"),
    4: ("vldrb.u32 q0", "vstrb.32 q0"),
    1: ("ldrb r3", "strb r3"),
}


@cache
def copy(size: int, source_step: int, column_step: int) -> tuple[Helium, float]:
    """`(to, from, count)` copies `size` bytes of each of `count` pixels. Also gives the cycles of one."""
    a = Helium()
    with a.function(()):
        if size > MOST_UNROLLED_BYTES:
            a.constant("r3", size)
            start, vectors = a.cycles, ceil_div(size, 16)
            with a.repeat(1, "bne"):
                with a.over("r3", 8, vectors):
                    _move(a, 16, 16, 16)
                a.add("r1", source_step - 16 * vectors)
                a.add("r0", column_step - 16 * vectors)
                a("subs r2, #1")
        else:
            whole, last = divmod(size - 1, 16)
            a(*[f"movs r3, #{last + 1}", "vctp.8 r3"] * (last + 1 not in _WHOLE_MOVES), "dls lr, r2")
            start = a.cycles
            with a.repeat(1, "le lr,"):
                for _ in range(whole):
                    _move(a, 16, 16, 16)
                _move(a, last + 1, source_step - 16 * whole, column_step - 16 * whole)
        each = a.cycles - start
    return a, each


def _move(a: Helium, size: int, source_step: int, column_step: int) -> None:
    steps = {"r1": source_step, "r0": column_step}
    far = {pointer: step for pointer, step in steps.items() if abs(step) > LARGEST_OFFSET}
    moves = [
        f"{name}, [{pointer}]" + f", #{step}" * (pointer not in far)
        for name, (pointer, step) in zip(_WHOLE_MOVES.get(size, _WHOLE_MOVES[16]), steps.items())
    ]
    a(*(moves if size in _WHOLE_MOVES else [predicated(*moves)]))
    for pointer, step in far.items():
        a.add(pointer, step)


@cache
def fill() -> Helium:
    """`(to, bytes, value)`."""
    a = Helium()
    with a.function(()):
        a("vdup.8 q0, r2")
        with a.over("r1", 8):
            a("vstrb.8 q0, [r0], #16")
    return a
