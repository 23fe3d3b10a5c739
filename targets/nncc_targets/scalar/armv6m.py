"""The inner loop for the Cortex-M0+, in assembly, since compilers keep no sums in its high registers.

Only an unsigned byte loads from a constant offset, so weights are stored plus 128, and one more sum takes that back.
"""

from dataclasses import dataclass

from ..cortex_m.assembly import Assembly
from ..unit import Unit
from .tiles import ScalarTile

PRODUCT, X, WEIGHTS, VALUE, INPUTS = "r0", "r1", "r2", "r3", "r4"
SUMS = ("r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12")
X_END = "lr"
KEPT_HIGH = ("r8", "r9", "r10", "r11")
TILES = ((1, len(SUMS)),)
LOW = ("r4", "r5", "r6", "r7")


def _routine(taps: int, width: int, unroll: int, zero: int) -> Assembly:
    a, sums, looped = Assembly(), SUMS[:width], taps - taps % unroll

    def products(count: int) -> None:
        for tap in range(count):
            skip = a.label()
            a(f"ldrb {VALUE}, [{X}, #{tap}]", f"cmp {VALUE}, #{zero & 255}", f"beq {skip}f", f"sxtb {VALUE}, {VALUE}")
            a(f"{'subs' if zero > 0 else 'adds'} {VALUE}, #{abs(zero)}", f"add {INPUTS}, {VALUE}")
            for i, total in enumerate(sums):
                a(f"ldrb {PRODUCT}, [{WEIGHTS}, #{tap * width + i}]", f"muls {PRODUCT}, {VALUE}, {PRODUCT}")
                a(f"add {total}, {PRODUCT}")
            a.place(skip)

    a(f"push {{{', '.join(LOW)}, lr}}", *(f"mov {low}, {high}" for low, high in zip(LOW, KEPT_HIGH)))
    a(f"push {{r0, {', '.join(LOW)}}}", f"movs {INPUTS}, #0", *(f"mov {total}, {INPUTS}" for total in sums))
    if looped:
        top, *others = looped.to_bytes(4).lstrip(b"\0")
        a(f"movs r0, #{top}")
        for byte in others:
            a("lsls r0, r0, #8", f"adds r0, #{byte}")
        a(f"add r0, {X}", f"mov {X_END}, r0")
        with a.loop(looped // unroll):
            products(unroll)
            a(f"adds {X}, #{unroll}", f"adds {WEIGHTS}, #{unroll * width}", f"cmp {X}, {X_END}")
    products(taps - looped)
    a("pop {r0}", f"lsls {INPUTS}, {INPUTS}, #7")
    for i, total in enumerate(sums):
        a(f"mov r1, {total}", f"subs r1, r1, {INPUTS}", f"str r1, [r0, #{4 * i}]")
    a(f"pop {{{', '.join(LOW)}}}", *(f"mov {high}, {low}" for low, high in zip(LOW, KEPT_HIGH)))
    a(f"pop {{{', '.join(LOW)}, pc}}")
    return a


@dataclass(frozen=True)
class Armv6mTile(ScalarTile):
    unsigned = True

    def products(self, unit: Unit, width: int) -> str:
        routine = _routine(self.taps, width, self.unroll, self.zero)
        return routine.define(unit, self.name, ("int32_t *sums", "const int8_t *x", "const uint8_t *weights"))

    def tap_cycles(self, width: int) -> tuple[float, float]:
        costs = self.target.costs
        return costs.load + 2.5 + (costs.loop + 1) / self.unroll, 3 + width * (costs.load + 2)

    def tap_bytes(self, width: int) -> int:
        return 12 + 6 * width
