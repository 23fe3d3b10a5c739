"""Routines over runs of elements. Each is one tail-predicated loop."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

from nncc_runtime.ops import QuantizedAdd

from ..cortex_m.assembly import REGISTERS
from ..vector.runs import Run
from .assembly import Helium

TAPS = REGISTERS[3:13]
MOST_TAPS = len(TAPS)
CALL_CYCLES = 6


class _Loop(Helium):
    @contextmanager
    def vectors(self, count: str, bits: int) -> Iterator[None]:
        with self.over(count, bits):
            start = self.cycles
            yield
        self.lanes, self.vector_cycles = 128 // bits, self.cycles - start

    def run(self, stem: str, parameters: Sequence[str]) -> Run:
        define = partial(self.define, stem=stem, parameters=(*parameters, "int32_t count"))
        return Run(define, self.lanes, self.vector_cycles, self.cycles - self.vector_cycles + CALL_CYCLES, self.size)


def add(op: QuantizedAdd) -> Run:
    a = _Loop()
    with a.function(("r4",)):
        a("vpush {d8-d9}")
        for vector, value in (("q2", op.multipliers[0]), ("q3", op.low), ("q4", op.high)):
            a.constant("r4", value)
            a(f"vdup.32 {vector}, r4")
        a.constant("r4", op.multipliers[1])
        a.constant("r12", op.offset)
        with a.vectors("r3", 32):
            a("vldrb.s32 q0, [r1], #4", "vmlas.s32 q0, q2, r12", "vldrb.s32 q1, [r2], #4", "vmla.s32 q0, q1, r4")
            a(f"vshr.s32 q0, q0, #{op.shift}", "vmax.s32 q0, q0, q3", "vmin.s32 q0, q0, q4", "vstrb.32 q0, [r0], #4")
        a("vpop {d8-d9}")
    return a.run("add", ("int8_t *result", "const int8_t *a", "const int8_t *b"))


@cache
def maximum(taps: int) -> Run:
    a, pointers = _Loop(), TAPS[:taps]
    with a.function(pointers):
        a(f"ldm r1, {{{', '.join(pointers)}}}")
        with a.vectors("r2", 8):
            a(f"vldrb.u8 q0, [{pointers[0]}], #16")
            for pointer in pointers[1:]:
                a(f"vldrb.u8 q1, [{pointer}], #16", "vmax.s8 q0, q0, q1")
            a("vstrb.8 q0, [r0], #16")
    return a.run("maximum", ("int8_t *result", "const int8_t *const *taps"))


@cache
def accumulate(floats: bool) -> Run:
    a = _Loop()
    with a.function(()), a.vectors("r2", 32):
        a("vldrw.u32 q1, [r1], #16" if floats else "vldrb.s32 q1, [r1], #4", "vldrw.u32 q0, [r0]")
        a(f"vadd.{'f' if floats else 'i'}32 q0, q0, q1", "vstrw.32 q0, [r0], #16")
    return a.run("accumulate", ("void *totals", "const void *x"))
