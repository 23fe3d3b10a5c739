"""The inner loop for RV32IMC, in assembly, since compilers move its loads early and then spill its sums."""

from dataclasses import dataclass

from nncc_runtime.types import round_up

from ..unit import Unit
from .tiles import ScalarTile

X, WEIGHTS, X_END, FIRST, SECOND = "a1", "a2", "t0", "a3", "a4"
KEPT = ("ra", *(f"s{n}" for n in range(12)))
FREE = ("a5", "a6", "a7", *(f"t{n}" for n in range(1, 7)), *KEPT[1:], KEPT[0])
"""For sums and inputs. Those that need no saving come first."""
LARGEST_OFFSET = 2047
TILES = ((1, len(FREE) - 1), (3, 6), (4, 4))
"""Pixels, and the most filters that fit beside them."""


@dataclass(frozen=True)
class RiscvTile(ScalarTile):
    def products(self, unit: Unit, width: int) -> str:
        xs, sums = FREE[: self.granule], FREE[self.granule :][: self.granule * width]
        kept = [register for register in xs + sums if register in KEPT]
        frame, looped = round_up(4 * len(kept), 16), self.taps - self.taps % self.unroll

        lines = [f"addi sp, sp, -{frame}", *(f"sw {register}, {4 * i}(sp)" for i, register in enumerate(kept))]
        lines += [f"li {total}, 0" for total in sums]
        if looped:
            lines += [f"li {X_END}, {looped}", f"add {X_END}, {X_END}, {X}", "1:", *self._taps(self.unroll, xs, sums)]
            lines += [f"addi {X}, {X}, {self.unroll}", f"addi {WEIGHTS}, {WEIGHTS}, {self.unroll * width}"]
            lines += [f"bne {X}, {X_END}, 1b"]
        lines += self._taps(self.taps - looped, xs, sums)
        lines += [f"sw {total}, {4 * i}(a0)" for i, total in enumerate(sums)]
        lines += [*(f"lw {register}, {4 * i}(sp)" for i, register in enumerate(kept)), f"addi sp, sp, {frame}", "ret"]
        return unit.assembly(self.name, ("int32_t *sums", "const int8_t *x", "const int8_t *weights"), lines)

    def _taps(self, count: int, xs: tuple[str, ...], sums: tuple[str, ...]) -> list[str]:
        lines, width = [], len(sums) // len(xs)
        for tap in range(count):
            lines += [f"lb {x}, {pixel * self.window_step + tap}({X})" for pixel, x in enumerate(xs)]
            loads = [f"{tap * width + i}({WEIGHTS})" for i in range(width)]
            if len(xs) > 1:
                for i, weight in enumerate(loads):
                    lines.append(f"lb {FIRST}, {weight}")
                    for x, total in zip(xs, sums[i * len(xs) :]):
                        lines += [f"mul {SECOND}, {x}, {FIRST}", f"add {total}, {total}, {SECOND}"]
                continue
            lines += [f"addi {xs[0]}, {xs[0]}, {-self.zero}", f"beqz {xs[0]}, 2f"]
            # Two at a time, so that no instruction needs the result of the one before.
            for i in range(0, width, 2):
                pair = list(zip((FIRST, SECOND), loads[i:], sums[i:]))
                lines += [f"lb {product}, {weight}" for product, weight, _ in pair]
                lines += [f"mul {product}, {product}, {xs[0]}" for product, _, _ in pair]
                lines += [f"add {total}, {total}, {product}" for product, _, total in pair]
            lines.append("2:")
        return lines

    def tap_cycles(self, width: int) -> tuple[float, float]:
        costs, pixels = self.target.costs, self.granule
        zero_test = 2.5 if pixels == 1 else 0
        always = pixels * costs.load + zero_test + (costs.loop + 1) / self.unroll
        return always, width * (costs.load + 2 * pixels)

    def tap_bytes(self, width: int) -> int:
        return 8 + 4 * self.granule + width * (4 + 6 * self.granule)
