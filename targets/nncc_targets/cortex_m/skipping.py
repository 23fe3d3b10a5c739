"""Dense and pointwise layers after a ReLU, which pass over the zeros among their inputs.

A pixel's other inputs are listed once, and each block of filters then runs down the list. Neighbours in it are any two
taps, so they cannot share a multiply. Two filters do instead: SMLAL sums both in one 64-bit number.
"""

from dataclasses import dataclass
from functools import cache, cached_property

from nncc_runtime.formats import Spaced
from nncc_runtime.formats.spaced import BLOCK, MIDDLE, SPACING
from nncc_runtime.types import INT8

from ..kernel import Kernel
from ..strips import Inner, Walk
from ..target import Target
from ..unit import Unit
from .assembly import REGISTERS, Assembly, refill_cycles, saved_registers
from .epilogue import store_int8
from .scheduling import Block

TEMPORARIES, LIST, COLUMNS, SUMS = REGISTERS[:2] + REGISTERS[6:8], "r2", REGISTERS[3:6], REGISTERS[8:]
"""`COLUMNS` point at the block's three words for the first tap. An entry of the list is an offset, then an input."""
WEIGHTS = COLUMNS[0]
RESULT, LIST_START, LIST_END, SKIPPED, LAST_BLOCK, FRAME = range(0, 24, 4)
ZERO_POINT = FRAME + 4 * len(saved_registers(REGISTERS))
PARAMETERS = "int8_t *result", "const int8_t *x", "void *list", "const uint32_t *weights", "int32_t zero_point"

ENTRY_BYTES, TAP_BYTES = 8, 2 * BLOCK
UNROLL = 16


@cache
def _routine(taps: int, filters: int, clamp: tuple[int, int], nonzero: float) -> Assembly:
    """For one pixel. Its cycles are for a share of `nonzero` inputs."""
    a, blocks = Assembly(), Spaced((filters, taps)).blocks
    with a.function(frame=FRAME):
        a(f"str r0, [sp, #{RESULT}]", f"mov r0, {WEIGHTS}")
        a.add("r0", blocks * (8 * BLOCK + taps * TAP_BYTES) - 4 * BLOCK)
        a(f"str r0, [sp, #{LAST_BLOCK}]", f"mov r8, {LIST}")
        _list_inputs(a, taps)
        # The first trip of each block starts part of the way down the loop, so that the last ends with the list.
        a(f"sub r0, {LIST}, r8", f"and r0, r0, #{UNROLL * ENTRY_BYTES - 1}", f"rsb r0, r0, #{UNROLL * ENTRY_BYTES}")
        a("sub r8, r8, r0", "lsr r0, r0, #3")
        a(f"str r0, [sp, #{SKIPPED}]", f"str r8, [sp, #{LIST_START}]", f"str {LIST}, [sp, #{LIST_END}]")
        first = a.label()
        a(f"b {first}f")
        with a.loop(blocks):
            _finish(a, BLOCK, clamp)
            a.place(first)
            _products(a, taps * nonzero)
            a.add(WEIGHTS, taps * TAP_BYTES)
            a(f"cmp {WEIGHTS}, r1")
        _finish(a, filters - (blocks - 1) * BLOCK, clamp)
    return a


def _list_inputs(a: Assembly, taps: int) -> None:
    """From `r1`. Every input is written to the list, but only one that is not zero stays there."""

    def some(count: int) -> None:
        block = Block()
        for i in range(count):
            x = block.load("ldrsb", "r1", i)
            block.do("adds {0}, {0}, #128", x)
            block.do(f"str r0, [{LIST}, #0]")
            block.do(f"str {{}}, [{LIST}, #4]", x)
            block.do("it ne")
            block.do(f"addne {LIST}, {LIST}, #{ENTRY_BYTES}")
            block.do(f"adds r0, r0, #{TAP_BYTES}")
        block.write(a, REGISTERS[4:8])

    trips, rest = divmod(taps, 4)
    a("mov r0, #0")
    if trips:
        a.constant("r9", 4 * trips * TAP_BYTES)
        with a.loop(trips):
            some(4)
            a("adds r1, r1, #4", "cmp r0, r9")
    some(rest)


def _products(a: Assembly, entries: float) -> None:
    """Leaves `LAST_BLOCK` in `r1`."""
    offset, x, *others = TEMPORARIES
    words = *others, offset
    a(f"ldm {WEIGHTS}!, {{{', '.join(SUMS)}}}", f"ldr r0, [sp, #{SKIPPED}]", f"ldr {LIST}, [sp, #{LIST_START}]")
    a(*(f"add {column}, {WEIGHTS}, #{4 * i}" for i, column in enumerate(COLUMNS) if i))
    labels = [a.label() for _ in range(UNROLL + 1)]
    a.switch("r0", labels)
    with a.loop(entries / UNROLL):
        for i, label in enumerate(labels[:-1]):
            a.place(label)
            a(f"ldr {offset}, [{LIST}, #{ENTRY_BYTES * i}]", f"ldr {x}, [{LIST}, #{ENTRY_BYTES * i + 4}]")
            a(*(f"ldr {word}, [{column}, {offset}]" for word, column in zip(words, COLUMNS)))
            a(*(f"smlal {low}, {high}, {x}, {word}" for low, high, word in zip(SUMS[::2], SUMS[1::2], words)))
        a.place(labels[-1])
        a.add(LIST, UNROLL * ENTRY_BYTES)
        a(f"ldr r0, [sp, #{LIST_END}]", f"cmp {LIST}, r0")
    a(f"ldr r1, [sp, #{LAST_BLOCK}]")


def _finish(a: Assembly, width: int, clamp: tuple[int, int]) -> None:
    """Parts and stores the sums of `width` filters, and steps the weights and the result on."""
    block = Block()
    result, zero_point = block.load("ldr", "sp", RESULT), block.load("ldr", "sp", ZERO_POINT)
    for low, high in zip(SUMS[:width:2], SUMS[1::2]):
        block.do(f"lsl {high}, {high}, #{32 - SPACING}")
        block.do(f"orr {high}, {high}, {low}, lsr #{SPACING}")
        block.do(f"ubfx {low}, {low}, #0, #{SPACING}")
        block.do(f"sub {low}, {low}, #{MIDDLE}")
    for i, total in enumerate(SUMS[:width]):
        block.do("smmlar {0}, {0}, {1}, {2}", total, block.load("ldr", WEIGHTS, 4 * i), zero_point)
    for i, total in enumerate(SUMS[:width]):
        store_int8(block, total, 0, *clamp, result, i)
    block.do(f"adds {{0}}, {{0}}, #{width}", result)
    block.do(f"str {{}}, [sp, #{RESULT}]", result)
    block.write(a, (*TEMPORARIES, LIST, *COLUMNS[1:]))
    a.add(WEIGHTS, 4 * BLOCK)


@dataclass(frozen=True)
class Skipping(Inner):
    name = "skipping"

    @property
    def staged(self) -> None:
        return None

    @cached_property
    def format(self) -> Spaced:
        return Spaced(self.walk.op.filters.weights.shape)

    @property
    def taps(self) -> int:
        return int(self.walk.op.filters.weights[0].size)

    @cached_property
    def routine(self) -> Assembly:
        op = self.walk.op
        return _routine(self.taps, op.outputs, op.int8_limits, self.walk.nonzero_share)

    def scratch_bytes(self, strip: int) -> int:
        return ENTRY_BYTES * self.taps

    def compute(self, unit: Unit) -> str:
        walk = self.walk
        comment = f"{self.taps} taps by {walk.op.outputs} filters, passing over zero inputs"
        routine = self.routine.define(unit, self.name, PARAMETERS, comment)
        operands = f"result + i * {walk.result_step}, windows + i * {self.window_step}"
        call = f"{routine}({operands}, scratch, weights, {walk.op.zero_point});"
        return f"for (int32_t i = 0; i < count; i++) {{\n{call}\n}}"

    def compute_cycles(self, pixels: int) -> float:
        return pixels * (self.routine.cycles + 16 + refill_cycles(self.routine_bytes))

    def code_bytes(self) -> int:
        return 48

    def shared_code(self) -> dict[str, int]:
        op = self.walk.op
        return {f"{self.name} {self.taps} {op.outputs} {op.int8_limits}": self.routine.size}

    def stack_bytes(self) -> int:
        return ZERO_POINT


def kernels(walk: Walk, target: Target) -> list[Kernel]:
    op = walk.op
    suits = walk.nonzero_share < 1 and walk.is_contiguous and (op.groups, op.result_dtype) == (1, INT8)
    return Skipping(walk, target, 1).kernels() if suits and Spaced.holds(op.filters) else []
