"""The tiles of convolution, pointwise and dense layers."""

from dataclasses import dataclass

from nncc_runtime.types import INT8, ceil_div

from .assembly import Helium, predicated
from .tiles import SPARE, WEIGHTS, ZERO_POINT, Tiles, X

DEPTH = 16
SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
HELD_VECTORS = 4
STEPS_EITHER_SIDE = 7
"""That a load's offset reaches."""


@dataclass(frozen=True)
class DotTiles(Tiles):
    """int8: each of up to eight sums takes 16 products an instruction, in a core register.

    A window's first steps stay in vector registers for all panels. The very first is the one that may be short: it is
    loaded under a predicate, and its zeros cancel whatever is loaded after a filter's short step.
    """

    @property
    def _short(self) -> int:
        return (self.taps - 1) % DEPTH + 1

    def _steps(self, pixels: int) -> tuple[int, int]:
        """How many are held, and how many are loaded for each panel."""
        steps = ceil_div(self.taps, DEPTH)
        held = min(steps, HELD_VECTORS // pixels, self.unroll)
        return held, steps - held

    def _centre(self, pixels: int) -> int | None:
        """The loaded step at which the pointers can rest, if offsets reach all the others."""
        loaded = self._steps(pixels)[1]
        return max(0, loaded - 1 - STEPS_EITHER_SIDE) if loaded <= min(self.unroll, 2 * STEPS_EITHER_SIDE + 1) else None

    def enter(self, a: Helium, pixels: int) -> int:
        self.point_at_second_pixel(a, pixels)
        held, centre = self._steps(pixels)[0], self._centre(pixels) or 0
        for step in range(held):
            size = DEPTH if step else self._short
            loads = [f"vldrb.u8 q{step * pixels + p}, [{X[p]}], #{size}" for p in range(pixels)]
            if size < DEPTH:
                loads = [f"movs {SPARE}, #{size}", f"vctp.8 {SPARE}", predicated(*loads)]
            a(*loads)
        for pointer in X[:pixels]:
            a.add(pointer, centre * DEPTH)
        return self._short + (held - 1 + centre) * DEPTH

    def panel(self, a: Helium, pixels: int) -> None:
        (held, loaded), centre = self._steps(pixels), self._centre(pixels)
        for step in range(held):
            self._multiply(a, [f"q{step * pixels + p}" for p in range(pixels)], first=not step)
        if centre is None:
            self._loop(a, pixels, loaded)
        else:
            for step in range(loaded):
                self._load_and_multiply(a, pixels, f"[{{}}, #{(step - centre) * DEPTH}]")
        self._finish(a, pixels)

    def _loop(self, a: Helium, pixels: int, steps: int) -> None:
        trips = ceil_div(steps, ceil_div(self.unroll, 2))
        body, rest = divmod(steps, trips)
        if rest > body // 2:
            trips, rest = divmod(steps, body)
        # The sums take lr, so this cannot be a low-overhead loop. It borrows the zero point's register.
        a.constant(ZERO_POINT, trips)
        with a.repeat(trips, "bne"):
            for _ in range(body):
                self._load_and_multiply(a, pixels, f"[{{}}], #{DEPTH}")
            a(f"subs {ZERO_POINT}, #1")
        for _ in range(rest):
            self._load_and_multiply(a, pixels, f"[{{}}], #{DEPTH}")
        for pointer in X[:pixels]:
            a.add(pointer, -steps * DEPTH)
        if self.zero_point:
            a.constant(ZERO_POINT, self.zero_point & 0xFFFF)

    def _load_and_multiply(self, a: Helium, pixels: int, address: str) -> None:
        a(*(f"vldrb.u8 q{4 + p}, {address.format(X[p])}" for p in range(pixels)))
        self._multiply(a, ["q4", "q5"][:pixels])

    def _multiply(self, a: Helium, inputs: list[str], first: bool = False) -> None:
        name, size = ("vmladav", self._short) if first else ("vmladava", DEPTH)
        for j in range(self.block):
            a(f"vldrb.u8 q{6 + j % 2}, [{WEIGHTS}], #{size}")
            a(*(f"{name}.s8 {SUMS[p * self.block + j]}, {x}, q{6 + j % 2}" for p, x in enumerate(inputs)))

    def _finish(self, a: Helium, pixels: int) -> None:
        wide, free = self.block == 8, ("q6", "q7")
        quads = [SUMS[::2], SUMS[1::2]] if wide else [SUMS[:4], SUMS[4:]][:pixels]
        vectors = ["q4", "q5"][: len(quads)]
        for q, sums in zip(vectors, quads):
            a(*(f"vmov {q}[{i + 2}], {q}[{i}], {sums[i]}, {sums[i + 2]}" for i in range(2)))
        if self.result_dtype != INT8:
            return self.finish_words(a, [[q] for q in vectors], free)
        self.scale(a, [[q] for q in vectors] if wide else [vectors], free)
        self.narrow(a, "q4", "q5" if len(vectors) > 1 else None, free[0])
        if pixels > 1:
            a("vrev32.16 q5, q4")
        return self.store(a, vectors[:pixels], self.block)


@dataclass(frozen=True)
class FloatTiles(Tiles):
    """Vectors of four filters, times one input at a time from a core register."""

    def enter(self, a: Helium, pixels: int) -> int:
        return 0

    def panel(self, a: Helium, pixels: int) -> None:
        width = self.block // 4
        sums = [[f"q{p * width + j}" for j in range(width)] for p in range(pixels)]

        def steps(count: int, name: str = "vfma") -> None:
            for k in range(count):
                inputs = SUMS[k % 2 * pixels :][:pixels]
                for p in reversed(range(pixels)):
                    a(f"ldr {inputs[p]}, " + (f"[{X[0]}, #{p * self.window_step}]" if p else f"[{X[0]}], #4"))
                for j in range(width):
                    weights = f"q{6 + (k * width + j) % 2}"
                    a(f"vldrw.u32 {weights}, [{WEIGHTS}], #16")
                    a(*(f"{name}.f32 {sums[p][j]}, {weights}, {inputs[p]}" for p in reversed(range(pixels))))

        steps(1, "vmul")
        trips, rest = divmod(self.taps - 1, self.unroll)
        if trips:
            with a.times(trips):
                steps(self.unroll)
        steps(rest)
        a.add(X[0], -4 * self.taps)
        self.finish_words(a, sums, ("q6", "q7"))
