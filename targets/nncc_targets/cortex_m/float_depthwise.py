"""The inner loop of float depthwise layers: several neighbouring pixels of one channel at a time."""

from dataclasses import dataclass
from functools import cache, cached_property

from nncc_runtime.formats import Blocked
from nncc_runtime.types import ceil_div

from ..kernel import Kernel
from ..strips import Walk
from ..target import Target
from ..unit import Unit
from .assembly import CACHE_BYTES, REGISTERS, Assembly, refill_cycles
from .channelwise import Channelwise, kernel_shape, stagings
from .fpu import FREE, LARGEST_OFFSET, PARAMETERS, STACK_BYTES, clamp, float_function, multiply_add

RESULT, X, COUNT, FIRST_WEIGHT, WEIGHTS, BIAS, CHANNELS, ROWS, ROW, POINTER, *_ = REGISTERS
MOST_PIXELS = 8


@dataclass(frozen=True)
class FloatDepthwise:
    """Everything that a routine depends on. Steps are in bytes."""

    rows: int
    columns: int
    stride: int
    pixels: int
    channels: int
    row_step: int
    column_step: int
    result_step: int
    limits: tuple[float, float]

    @property
    def width(self) -> int:
        return (self.pixels - 1) * self.stride + self.columns


def _accesses(a: Assembly, name: str, registers: tuple[str, ...], base: str, step: int) -> None:
    """Loads or stores at even steps from `base`, through another pointer once they are out of its reach."""
    origin = 0
    for i, register in enumerate(registers):
        if abs(i * step - origin) > LARGEST_OFFSET:
            if base != POINTER:
                a(f"mov {POINTER}, {base}")
            ahead = i * step + (LARGEST_OFFSET if step > 0 else -LARGEST_OFFSET)
            a.add(POINTER, ahead - origin)
            base, origin = POINTER, ahead
        a(f"{name} {register}, [{base}, #{i * step - origin}]")


@cache
def _routine(d: FloatDepthwise) -> tuple[Assembly, float]:
    """With its cycles for all channels of a tile."""
    a = Assembly()
    sums, weights, xs = FREE[: d.pixels], FREE[d.pixels :][: d.columns], FREE[d.pixels + d.columns :][: d.width]
    with float_function(a):
        start = a.cycles
        with a.loop(1):
            a(f"mov {WEIGHTS}, {FIRST_WEIGHT}", f"ldr {BIAS}, [sp, #{STACK_BYTES}]")
            a.constant(CHANNELS, d.channels)
            with a.loop(d.channels):
                size = a.size
                a(
                    f"vldm {BIAS}!, {{{sums[0]}}}",
                    *(f"vmov.f32 {total}, {sums[0]}" for total in sums[1:]),
                    f"mov {ROW}, {X}",
                )
                a.constant(ROWS, d.rows)
                with a.loop(d.rows):
                    a(*(f"vldr {w}, [{WEIGHTS}, #{4 * i * d.rows}]" for i, w in enumerate(weights)))
                    _accesses(a, "vldr", xs, ROW, d.column_step)
                    multiply_add(
                        a,
                        [
                            (total, total, xs[p * d.stride + i], w)
                            for i, w in enumerate(weights)
                            for p, total in enumerate(sums)
                        ],
                    )
                    a.add(WEIGHTS, 4)
                    a.add(ROW, d.row_step)
                    a(f"subs {ROWS}, {ROWS}, #1")
                clamp(a, sums, d.limits, ROWS)
                _accesses(a, "vstr", sums, RESULT, d.result_step)
                for pointer, step in ((WEIGHTS, 4 * d.rows * (d.columns - 1)), (X, 4), (RESULT, 4)):
                    a.add(pointer, step)
                a(f"subs {CHANNELS}, {CHANNELS}, #1")
                a.cycles += refill_cycles(a.size - size)
            a.add(RESULT, d.pixels * d.result_step - 4 * d.channels)
            a.add(X, d.pixels * d.stride * d.column_step - 4 * d.channels)
            a(f"subs {COUNT}, {COUNT}, #{d.pixels}")
        cycles = a.cycles - start + 2
    return a, cycles


@dataclass(frozen=True)
class FloatDepthwiseTile(Channelwise):
    @cached_property
    def shape(self) -> FloatDepthwise:
        steps = 4 * self.steps[0], 4 * self.steps[1], 4 * self.walk.result_step
        return FloatDepthwise(*kernel_shape(self.walk), self.granule, self.channels, *steps, self.walk.op.limits)

    @cached_property
    def format(self) -> Blocked:
        return Blocked(self.walk.op.filters.weights.shape, self.walk.op.groups, 1)

    def compute_row(self, unit: Unit, result: str, windows: str) -> str:
        d = self.shape
        comment = f"{d.rows}x{d.columns} taps on {d.channels} channels, {d.pixels} pixels at a time"
        routine = _routine(d)[0].define(unit, self.name, PARAMETERS, comment)
        return f"{routine}({result}, {windows}, count, weights + channel * {d.rows * d.columns}, bias + channel);"

    def tile_cycles(self) -> float:
        return _routine(self.shape)[1]

    def shared_code(self) -> dict[str, int]:
        return super().shared_code() | {str(self.shape): _routine(self.shape)[0].size}

    def stack_bytes(self) -> int:
        return STACK_BYTES


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    rows, columns, stride = kernel_shape(walk)

    def fits(pixels: int) -> bool:
        registers = pixels + 2 * columns + (pixels - 1) * stride
        return (
            registers <= len(FREE) and 8 * pixels * (columns + 6) < CACHE_BYTES and 4 * rows * columns <= LARGEST_OFFSET
        )

    def work(pixels: int) -> int:
        tiles = sum(count * ceil_div(length, pixels) for length, count in walk.lines.items())
        return tiles * (pixels * (2 * columns + stride + 2) + 2 * columns + 10)

    sizes = sorted(filter(fits, range(1, min(MOST_PIXELS, *walk.lines) + 1)), key=work)[:1]
    tiles = [
        FloatDepthwiseTile(tiled, target, n, channels, direct)
        for n in sizes
        for tiled, channels, direct in stagings(walk)
    ]
    return [kernel for tile in tiles for kernel in tile.kernels()]
