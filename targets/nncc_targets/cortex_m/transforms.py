"""Winograd's transforms of a tile's inputs and sums. Each is one transform down the columns, and again along the rows.

They only add and shift, so they work modulo 2**32, and on the input two channels at a time. They leave a constant
factor in the result: its odd part is divided out by a modular inverse, and its power of two falls out in the store.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from nncc_runtime.formats.winograd import BLOCK

from .assembly import REGISTERS, Assembly, saved_registers
from .epilogue import saturate_int8
from .scheduling import Block, Value
from .smlad import SUMS

TILES = len(SUMS) // BLOCK
POSITION_BYTES = 4 * len(SUMS)
"""Of the sums at one position: by filter, then tile."""

Add = Callable[[Value, int, Value], Value]
"""`add(x, n, y)` is `x + n * y`, where `n` is plus or minus a power of two."""
Values = Callable[[int], Value]
Transform = Callable[[Add, Values], Iterator[Value]]


def _input_2(add: Add, d: Values) -> Iterator[Value]:
    yield add(d(2), -1, d(0))
    yield add(d(2), 1, d(1))
    yield add(d(2), -1, d(1))
    yield add(d(3), -1, d(1))


def _output_2(add: Add, d: Values) -> Iterator[Value]:
    total, difference = add(d(1), 1, d(2)), add(d(1), -1, d(2))
    yield add(total, 1, d(0))
    yield add(difference, 1, d(3))


def _input_4(add: Add, d: Values) -> Iterator[Value]:
    a, c = add(d(4), -4, d(2)), add(d(4), -1, d(2))
    yield add(c, 4, add(d(0), -1, d(2)))
    b, e = add(d(3), -4, d(1)), add(d(3), -1, d(1))
    last = add(d(5), -1, d(3))
    yield add(a, 1, b)
    yield add(a, -1, b)
    yield add(c, 2, e)
    yield add(c, -2, e)
    yield add(last, -4, e)


def _output_4(add: Add, d: Values) -> Iterator[Value]:
    s, a = add(d(1), 1, d(2)), add(d(1), -1, d(2))
    t, b = add(d(3), 1, d(4)), add(d(3), -1, d(4))
    yield add(add(d(0), 1, s), 1, t)
    yield add(a, 2, b)
    yield add(s, 4, t)
    yield add(add(a, 8, b), 4, d(5))


def _input_strided(add: Add, d: Values) -> Iterator[Value]:
    """At stride 2, the outer taps are a filter of two over the even inputs. The middle tap takes the odd ones."""
    a, b = add(d(6), -1, d(2)), add(d(6), -1, d(4))
    yield add(a, 2, add(d(0), -1, d(4)))
    yield add(b, -2, d(2))
    yield add(b, 2, add(d(2), -1, d(4)))
    last = add(add(d(8), -1, d(4)), -2, a)
    yield from (a, last)
    yield from map(d, (1, 3, 5, 7))


def _output_strided(add: Add, d: Values) -> Iterator[Value]:
    s, a = add(d(1), 1, d(2)), add(d(1), -1, d(2))
    yield add(add(add(d(0), 1, s), 1, d(3)), 1, d(5))
    yield add(add(a, 2, d(3)), 1, d(6))
    yield add(add(s, 4, d(3)), 1, d(7))
    yield add(add(add(a, 8, d(3)), 1, d(4)), 1, d(8))


@dataclass(frozen=True)
class Method:
    tile: int
    stride: int
    input: Transform
    output: Transform
    """Works in place, so it reads each value before it gives the result of that number."""
    ones: tuple[int, ...]
    """The values that `input` turns into all ones."""
    odd_factor: int
    shift: int

    @property
    def side(self) -> int:
        return len(self.ones)


METHODS = (
    Method(2, 1, _input_2, _output_2, (0, 0, 1, 1), odd_factor=1, shift=2),
    Method(4, 1, _input_4, _output_4, (0, 0, 0, 0, 1, 1), odd_factor=9, shift=6),
    Method(4, 2, _input_strided, _output_strided, (0, 1, 0, 1, 0, 1, 1, 1, 3), odd_factor=9, shift=2),
)


def _transform(block: Block, transform: Transform, value: Values) -> Iterator[tuple[int, Value]]:
    """Numbers the results. Each value is made once, when it is first needed, since registers cannot hold them all."""

    def add(x: Value, times: int, y: Value) -> Value:
        shift = f", lsl #{abs(times).bit_length() - 1}" if abs(times) > 1 else ""
        return block.compute(f"{'add' if times > 0 else 'sub'} {{}}, {{}}, {{}}{shift}", x, y)

    return enumerate(transform(add, cache(value)))


def _word(block: Block, base: str, start: int, step: int, index: int) -> Value:
    return block.load("ldr", base, start + step * index)


INPUT_PARAMETERS = "uint32_t *to", "const int8_t *from", "uint32_t *temporary"


@cache
def input_routine(method: Method, words: int, row_bytes: int, column_bytes: int) -> Assembly:
    """Transforms one staged tile to [position][pair of channels][tile], four channels at a time."""
    to, source, temporary, count, words_left, centre = REGISTERS[:4] + REGISTERS[-2:]
    a, side, free = Assembly(), method.side, REGISTERS[4:-2]
    position_bytes = 8 * words * TILES

    down, along = Block(), Block()

    def pixel(pair: int, row: int) -> Value:
        word = down.load("ldr", source, row * row_bytes)
        return down.compute(f"sxtab16 {{}}, {centre}, {{}}, ror #{8 * pair}", word)

    def raised(pair: int, column: int) -> Value:
        """Adding 2**15 to every result keeps its low half from borrowing. Flipping that bit takes it off again."""
        value, times = along.load("ldr", temporary, 8 * column + 4 * pair), method.ones[column]
        return along.compute(f"add {{}}, {{}}, #{times << 15}", value) if times else value

    for pair in range(2):
        for i, value in _transform(down, method.input, partial(pixel, pair)):
            down.do(f"str {{}}, [{temporary}, #{8 * i * side + 4 * pair}]", value)
        for i, value in _transform(along, method.input, partial(raised, pair)):
            along.do("eor {0}, {0}, #0x8000", value)
            along.do(f"str {{}}, [{to}, #{i * position_bytes + 4 * pair * TILES}]", value)

    with a.function():
        a(f"mov {centre}, #0x00800080")
        a.constant(words_left, words)
        with a.loop(words):
            with a.counted(count, side, {source: column_bytes, temporary: 8}):
                down.write(a, free)
            a.add(temporary, -8 * side)
            with a.counted(count, side, {temporary: 8 * side, to: side * position_bytes}):
                along.write(a, free)
            a.add(temporary, -8 * side * side)
            a.add(source, 4 - side * column_bytes)
            a.add(to, 8 * TILES - side * side * position_bytes)
            a(f"subs {words_left}, {words_left}, #1")
    return a


@dataclass(frozen=True)
class Output:
    """Everything that an output routine depends on. Steps are in bytes."""

    method: Method
    whole_columns: int
    """How many of a strip's columns always lie inside the output."""
    row_step: int
    column_step: int
    multiplier_offset: int
    zero_point: int
    clamp: tuple[int, int]


OUTPUT_PARAMETERS = (
    "int8_t *result",
    "uint32_t *sums",
    "const uint32_t *weights",
    "int32_t filters",
    "int32_t rows",
    "int32_t columns",
)
FRAME = 16
"""Holds the first four arguments, for the current filter."""
ROWS = FRAME + 4 * len(saved_registers(REGISTERS))
COLUMNS = ROWS + 4


@cache
def output_routine(o: Output) -> Assembly:
    """Transforms and stores a block's sums for both tiles, as far as `filters`, `rows` and `columns` reach."""
    result, sums, count, bias, multiplier, inverse, zero = REGISTERS[:4] + REGISTERS[-3:]
    a, method, side, free = Assembly(), o.method, o.method.side, REGISTERS[4:-3]
    row_bytes = side * POSITION_BYTES

    down, along = Block(), Block()
    for tile in range(TILES):
        for i, value in _transform(down, method.output, partial(_word, down, sums, 4 * tile, row_bytes)):
            down.do(f"str {{}}, [{sums}, #{i * row_bytes + 4 * tile}]", value)
        for i, value in _transform(along, method.output, partial(_word, along, sums, 4 * tile, POSITION_BYTES)):
            column = tile * method.tile + i
            along.do(f"mla {{0}}, {{0}}, {inverse}, {bias}", value)
            along.do(f"smmla {{0}}, {{0}}, {multiplier}, {zero}", value)
            saturate_int8(along, value, method.shift, *o.clamp)
            store = "strb"
            if column >= o.whole_columns:
                along.do(f"cmp {{}}, #{column}", along.load("ldr", "sp", COLUMNS))
                along.do("it gt")
                store = "strbgt"
            along.do(f"{store} {{}}, [{result}, #{column * o.column_step}]", value)

    with a.function(frame=FRAME):
        a("stm sp, {r0, r1, r2, r3}")
        with a.counted(count, side * BLOCK, {sums: 4 * TILES}):
            down.write(a, free)
        a.constant(inverse, pow(method.odd_factor, -1, 1 << 32))
        a.constant(zero, 2 * o.zero_point + 1 << method.shift - 1)
        a("ldm sp, {r0, r1, r2, r3}")
        with a.loop(BLOCK):
            a("ldr r3, [r2, #0]", f"lsl {bias}, r3, #{method.shift}")
            a.add("r2", o.multiplier_offset)
            a(f"ldr {multiplier}, [r2, #0]", f"ldr {count}, [sp, #{ROWS}]")
            with a.loop(method.tile):
                along.write(a, free)
                a.add(sums, row_bytes)
                a.add(result, o.row_step)
                a(f"subs {count}, {count}, #1")
            a("ldm sp, {r0, r1, r2, r3}", "adds r0, r0, #1", f"adds r1, r1, #{4 * TILES}", "adds r2, r2, #4")
            a("subs r3, r3, #1", "stm sp, {r0, r1, r2, r3}")
    return a
