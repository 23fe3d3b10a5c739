"""The inner loop of depthwise layers: several neighbouring pixels of one channel at a time.

Channels cannot share a multiply here, so taps do. Two inputs are packed into a register once, and then serve every
window that they are both in: pairs one above the other, and in an odd last row, pairs side by side.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

from nncc_runtime.formats import Streamed
from nncc_runtime.types import INT8, INT16, ceil_div

from ..kernel import Kernel
from ..strips import Walk
from ..target import Target
from ..unit import Unit
from .assembly import LARGEST_OFFSET, REGISTERS, Assembly, refill_cycles, saved_registers
from .channelwise import Channelwise, kernel_shape, stagings
from .epilogue import store_int8
from .scheduling import Block, OutOfRegistersError, Value

X, WEIGHTS = "r1", "r3"
FREE = ("r0", "r2", *REGISTERS[4:])
RESULT, COUNT, WEIGHTS_END, FRAME = range(0, 16, 4)
ZERO_POINT = FRAME + 4 * len(saved_registers(REGISTERS))

PARAMETERS = "int8_t *result", "const int8_t *x", "int32_t count", "const uint32_t *weights", "int32_t zero_point"

MOST_PIXELS = 8
MOST_TAPS = 121

Point = tuple[int, int]
"""A row and a column: of the staged input, or of the kernel."""
Taps = tuple[Point | None, ...]


@dataclass(frozen=True)
class Product:
    """One multiply instruction: for one pixel, one or both of a pair of inputs."""

    inputs: tuple[Point, ...]
    pixel: int
    taps: Taps


@dataclass(frozen=True)
class Depthwise:
    """Everything that a routine depends on. Steps are in bytes."""

    rows: int
    columns: int
    stride: int
    pixels: int
    by_weight: bool
    """Whether inputs stay in registers while weights pass, as suits a long kernel, or the other way round."""
    wide_weights: bool
    channels: int
    row_step: int
    column_step: int
    result_step: int
    clamp: tuple[int, int]

    def bands(self) -> Iterator[list[Product]]:
        """The products of each pair of kernel rows."""
        width = (self.pixels - 1) * self.stride + self.columns
        for row in range(0, self.rows, 2):
            if row + 1 < self.rows:
                pairs = [((row, x), (row + 1, x)) for x in range(width)]
            else:
                pairs = [((row, x), (row, x + 1)) for x in range(0, width, 2)]
            products = []
            for pair in pairs:
                uses = {pixel: tuple(self._tap(point, pixel) for point in pair) for pixel in range(self.pixels)}
                if any(all(taps) for taps in uses.values()):
                    products += [Product(pair, pixel, taps) for pixel, taps in uses.items() if any(taps)]
                else:
                    for pixel, taps in uses.items():
                        products += [Product((at,), pixel, (tap,)) for at, tap in zip(pair, taps) if tap]
            yield sorted(products, key=lambda p: max(filter(None, p.taps))) if self.by_weight else products

    def _tap(self, point: Point, pixel: int) -> Point | None:
        column = point[1] - pixel * self.stride
        return (point[0], column) if 0 <= column < self.columns else None


class _Tile:
    """The code for one channel of one tile, and the order of weights that it reads."""

    def __init__(self, d: Depthwise) -> None:
        self.d, self.block, self.sums = d, Block(), FREE[len(FREE) - d.pixels :]
        self.order: list[Taps] = []
        self._word = Value()
        # The last pixel's sum starts last, so its register holds the bias for the others until then.
        bias: Value | str = self.sums[-1]
        started: set[str] = set()
        for products in d.bands():
            if not started and list(dict.fromkeys(p.pixel for p in products))[-1] != d.pixels - 1:
                bias = self.block.compute("mov {}, {}", bias)
            inputs: dict[tuple[Point, ...], Value] = {}
            weights: dict[Taps, Value] = {}
            pairs: list[Taps] = [p.taps for p in products if len(p.taps) == 2 and all(p.taps)]
            for product in products:
                if product.inputs not in inputs:
                    inputs[product.inputs] = self._input(product.inputs)
                name, pair = self._instruction(product, pairs, list(weights))
                if pair not in weights:
                    weights[pair] = self._weights(pair)
                total = self.sums[product.pixel]
                operands = total, inputs[product.inputs], weights[pair], total if total in started else bias
                self.block.do(name + " {}, {}, {}, {}", *operands)
                started.add(total)
        self.words = 2 + (len(self.order) if d.wide_weights else ceil_div(len(self.order), 2))

    def _input(self, points: tuple[Point, ...]) -> Value:
        halves = [self.block.load("ldrsb", X, row * self.d.row_step + x * self.d.column_step) for row, x in points]
        return self.block.compute("pkhbt {}, {}, {}, lsl #16", *halves) if len(halves) > 1 else halves[0]

    @staticmethod
    def _instruction(product: Product, pairs: list[Taps], loaded: list[Taps]) -> tuple[str, Taps]:
        """A lone tap takes its weight from half of a pair that is needed anyway, if there is one."""
        if product.taps in pairs:
            return "smlad", product.taps
        ((half, tap),) = ((half, tap) for half, tap in enumerate(product.taps) if tap)
        pair = next((pair for pair in [*loaded[::-1], *pairs] if tap in pair), (tap, None))
        return f"smla{'bt'[half]}{'bt'[pair.index(tap)]}", pair

    def _weights(self, pair: Taps) -> Value:
        index = len(self.order)
        self.order.append(pair)
        if self.d.wide_weights:
            return self.block.load("ldr", WEIGHTS, 4 + 4 * index)
        if index % 2 == 0:
            self._word = self.block.load("ldr", WEIGHTS, 4 + 2 * index)
        return self.block.widen(self._word, index % 2)

    @property
    def tap_order(self) -> tuple[int, ...]:
        pairs = [[tap[0] * self.d.columns + tap[1] if tap else -1 for tap in pair] for pair in self.order]
        if self.d.wide_weights:
            return tuple(tap for pair in pairs for tap in pair)
        pairs += [[-1, -1]] * (len(pairs) % 2)
        return tuple(tap for (a, c), (b, d) in zip(pairs[::2], pairs[1::2]) for tap in (a, b, c, d))


@dataclass(frozen=True)
class Routine:
    assembly: Assembly
    tile_cycles: float
    """For all channels."""
    order: tuple[int, ...]


@cache
def _routine(d: Depthwise) -> Routine | None:
    """None if there are too few registers for it."""
    a, tile = Assembly(), _Tile(d)
    block, channel_bytes = tile.block, 4 * tile.words
    multiplier, zero_point = block.load("ldr", WEIGHTS, channel_bytes - 4), block.load("ldr", "sp", ZERO_POINT)
    result = block.load("ldr", "sp", RESULT)
    for pixel, total in enumerate(tile.sums):
        block.do("smmlar {0}, {0}, {1}, {2}", total, multiplier, zero_point)
        store_int8(block, total, 0, *d.clamp, result, pixel * d.result_step)
    block.do("adds {0}, {0}, #1", result)
    block.do(f"str {{}}, [sp, #{RESULT}]", result)
    for pointer, step in ((X, 1), (WEIGHTS, channel_bytes)):
        block.do(f"{'adds' if step < 256 else 'addw'} {pointer}, {pointer}, #{step}")
    block.do(f"cmp {WEIGHTS}, {{}}", block.load("ldr", "sp", WEIGHTS_END))

    with a.function(frame=FRAME):
        a(f"mov r4, {WEIGHTS}")
        a.add("r4", d.channels * channel_bytes)
        a(f"str r4, [sp, #{WEIGHTS_END}]")
        start = a.cycles
        with a.loop(1):
            a(f"str r0, [sp, #{RESULT}]", f"str r2, [sp, #{COUNT}]")
            size = a.size
            with a.loop(d.channels):
                a(f"ldr {tile.sums[-1]}, [{WEIGHTS}, #0]")
                try:
                    block.write(a, FREE[: len(FREE) - d.pixels])
                except OutOfRegistersError:
                    return None
                a.cycles += refill_cycles(a.size - size)
            a(f"ldr r0, [sp, #{RESULT}]", f"ldr r2, [sp, #{COUNT}]")
            a.add("r0", d.pixels * d.result_step - d.channels)
            a.add(X, d.pixels * d.stride * d.column_step - d.channels)
            a.add(WEIGHTS, -d.channels * channel_bytes)
            a(f"subs r2, r2, #{d.pixels}")
        cycles = a.cycles - start + 2
    return Routine(a, cycles, tile.tap_order)


@cache
def _tile_cycles(rows: int, columns: int, stride: int, wide_weights: bool) -> dict[int, tuple[float, bool]]:
    """For each number of pixels that the registers allow, a tile's cycles and its better order."""
    best = {}
    for pixels in range(1, MOST_PIXELS + 1):
        shapes = [
            Depthwise(rows, columns, stride, pixels, by_weight, wide_weights, 1, 1, 1, 1, (-128, 127))
            for by_weight in (False, True)
        ]
        if options := [(routine.tile_cycles, d.by_weight) for d in shapes if (routine := _routine(d))]:
            best[pixels] = min(options)
    return best


@dataclass(frozen=True)
class DepthwiseTile(Channelwise):
    by_weight: bool
    wide_weights: bool

    @cached_property
    def shape(self) -> Depthwise:
        walk, clamp = self.walk, self.walk.op.int8_limits
        assert clamp
        tile = self.granule, self.by_weight, self.wide_weights
        return Depthwise(*kernel_shape(walk), *tile, self.channels, *self.steps, walk.result_step, clamp)

    @property
    def is_addressable(self) -> bool:
        d = self.shape
        reach = (d.rows - 1) * d.row_step + (self.walk.columns(d.pixels) - 1) * d.column_step
        return min(d.row_step, d.column_step) >= 0 and max(reach, (d.pixels - 1) * d.result_step) <= LARGEST_OFFSET

    @cached_property
    def routine(self) -> Routine:
        routine = _routine(self.shape)
        assert routine
        return routine

    @cached_property
    def format(self) -> Streamed:
        weights = self.walk.op.filters.weights
        return Streamed(weights.shape, 1, 1, self.routine.order, INT16 if self.wide_weights else INT8)

    def compute_row(self, unit: Unit, result: str, windows: str) -> str:
        d = self.shape
        comment = f"{d.rows}x{d.columns} taps on {d.channels} channels, {d.pixels} pixels at a time"
        routine = self.routine.assembly.define(unit, self.name, PARAMETERS, comment)
        weights = f"weights + channel * {self.format.block_words(1)}"
        return f"{routine}({result}, {windows}, count, {weights}, {self.walk.op.zero_point});"

    def tile_cycles(self) -> float:
        return self.routine.tile_cycles

    def shared_code(self) -> dict[str, int]:
        return super().shared_code() | {str(self.shape): self.routine.assembly.size}

    def stack_bytes(self) -> int:
        return ZERO_POINT


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    """Weights as halfwords need no unpacking, which trades flash for time."""
    op = walk.op
    if op.result_dtype != INT8 or op.window.taps > MOST_TAPS:
        return []
    widths = [False, True] if op.filters.weights.dtype == INT8 else [True]
    return [kernel for wide in widths for tile in _tiles(walk, target, wide) for kernel in tile.kernels()]


def _tiles(walk: Walk, target: Target, wide_weights: bool) -> Iterator[DepthwiseTile]:
    """The fastest tile for each way of staging."""
    options = _tile_cycles(*kernel_shape(walk), wide_weights)

    def cycles(pixels: int) -> float:
        return options[pixels][0] * sum(count * ceil_div(length, pixels) for length, count in walk.lines.items())

    sizes = sorted((pixels for pixels in options if pixels <= min(walk.lines)), key=cycles)
    for tiled, channels, direct in stagings(walk):
        tiles = (DepthwiseTile(tiled, target, n, channels, direct, options[n][1], wide_weights) for n in sizes)
        yield from islice((tile for tile in tiles if tile.is_addressable), 1)
