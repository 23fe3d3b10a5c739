"""The tiles of depthwise layers: one or two pixels of eight channels, with a lane for each channel."""

from dataclasses import dataclass

from nncc_runtime.types import INT8

from .assembly import Helium
from .tiles import WEIGHTS, Tiles, X

BLOCK = 8
HALF = "r10"
"""Holds 2**15, by which VQDMLAH adds the top halfword of each word."""


@dataclass(frozen=True)
class DepthwiseTiles(Tiles):
    """Helium has no widening multiply-add, so int8 products are added in 16 bits before they are widened."""

    group: int
    """How many taps make one step: 2 if the weights prove that no two products overflow a halfword together."""

    def enter(self, a: Helium, pixels: int) -> int:
        self.point_at_second_pixel(a, pixels)
        if self.result_dtype == INT8:
            a.constant(HALF, 1 << 15)
        return self.blocks * BLOCK * self.result_dtype.itemsize

    def panel(self, a: Helium, pixels: int) -> None:
        sums = [(f"q{2 * p}", f"q{2 * p + 1}") for p in range(pixels)]
        step = self._integer_step if self.result_dtype == INT8 else self._float_step
        steps, first = divmod(self.taps - 1, self.group)
        step(a, sums, first + 1, True)
        trips, body = (steps, 1) if steps > self.unroll else (1, steps)
        with a.times(trips):
            for _ in range(body):
                step(a, sums, self.group, False)
        for pointer in X[:pixels]:
            a.add(pointer, (BLOCK - self.taps * self.filters) * self.result_dtype.itemsize)

        if self.result_dtype != INT8:
            return self.finish_words(a, sums, ("q4", "q5"))
        self.scale(a, list(zip(*sums)), ("q4", "q5"))
        for even, odd in sums:
            self.narrow(a, even, odd, "q6")
        return self.store(a, [even for even, _ in sums], BLOCK)

    def _integer_step(self, a: Helium, sums: list[tuple[str, str]], taps: int, first: bool) -> None:
        a(*(f"vldrb.s16 q{4 + k}, [{WEIGHTS}], #{BLOCK}" for k in range(taps)))
        for p, (even, odd) in enumerate(sums):
            products = ("q6", "q7")[:: -1 if p else 1]
            for k, q in enumerate(products[:taps]):
                a(f"vldrb.s16 {q}, [{X[p]}], #{self.filters}", f"vmul.i16 {q}, {q}, q{4 + k}")
            total = products[0]
            if taps > 1:
                a(f"vadd.i16 {total}, q6, q7")
            if first:
                a(f"vmovlb.s16 {even}, {total}", f"vmovlt.s16 {odd}, {total}")
            else:
                a(f"vqdmlah.s32 {odd}, {total}, {HALF}")
                a(f"vmovlb.s16 {total}, {total}", f"vadd.i32 {even}, {even}, {total}")

    def _float_step(self, a: Helium, sums: list[tuple[str, str]], taps: int, first: bool) -> None:
        for half in (1, 0):
            weights = f"q{4 + half}"
            a(f"vldrw.u32 {weights}, " + (f"[{WEIGHTS}, #16]" if half else f"[{WEIGHTS}], #32"))
            for p, pair in enumerate(sums):
                a(f"vldrw.u32 q{6 + p}, " + (f"[{X[p]}, #16]" if half else f"[{X[p]}], #{4 * self.filters}"))
                a(f"{'vmul' if first else 'vfma'}.f32 {pair[half]}, q{6 + p}, {weights}")
