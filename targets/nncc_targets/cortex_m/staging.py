"""Routines that fill a strip's scratch: copying or widening pixels, and padding."""

from dataclasses import dataclass
from functools import cache, cached_property

from nncc_runtime.types import INT16, round_up

from ..csyntax import c_type, linear
from ..strips import Inner
from ..unit import Unit
from .assembly import LARGEST_OFFSET, REGISTERS, Assembly
from .scheduling import Block

TO, FROM, COUNT, REST = REGISTERS[:4]
TEMPORARIES = ("r4", "r5", "r6", "r7", "r12", "lr")
MOST_WORDS = 16
"""Of one pixel, in one trip round the loop."""


@dataclass(frozen=True)
class Copy:
    """Copies one kernel row of each staged column: whole words of channels to `to`, and the others to `rest`."""

    widen: bool
    """To int16. A word of channels a, b, c, d then becomes a, c, b, d."""
    words: int
    singles: int
    channel_step: int
    source_step: int
    column_bytes: int

    def pixels(self, a: Assembly, count: int, words: int, singles: int) -> None:
        block, width = Block(), 1 + self.widen
        for pixel in range(count):
            source, to = pixel * self.source_step, pixel * self.column_bytes
            for i in range(words):
                word = block.load("ldr", FROM, source + 4 * i)
                for j, value in enumerate([block.widen(word, 0), block.widen(word, 1)] if self.widen else [word]):
                    block.do(f"str {{}}, [{TO}, #{to + 4 * (width * i + j)}]", value)
            for i in range(singles):
                value = block.load("ldrsb", FROM, source + 4 * words + i * self.channel_step)
                block.do(f"str{'h' if self.widen else 'b'} {{}}, [{REST}, #{to + width * i}]", value)
        block.write(a, TEMPORARIES[1:] if self.words > MOST_WORDS else TEMPORARIES)

    def advance(self, a: Assembly, count: int, words_done: int = 0) -> None:
        a.add(FROM, count * self.source_step - 4 * words_done)
        if self.words:
            a.add(TO, count * self.column_bytes - 4 * (1 + self.widen) * words_done)
        if self.singles:
            a.add(REST, count * self.column_bytes)


@dataclass(frozen=True)
class CopyRoutine:
    assembly: Assembly
    unroll: int
    unrolled_cycles: float
    pixel_cycles: float


@cache
def _copy_routine(copy: Copy) -> CopyRoutine:
    a, accesses = Assembly(), copy.words + copy.singles
    unroll = 4 if accesses <= 3 else 2 if accesses <= 6 else 1
    reach = unroll * max(copy.source_step, copy.column_bytes) + copy.singles * copy.channel_step
    if reach > LARGEST_OFFSET or copy.source_step < 0:
        unroll = 1
    with a.function(TEMPORARIES):
        done, start = a.label(), a.cycles
        if unroll > 1:
            rest = a.label()
            a(f"subs {COUNT}, {COUNT}, #{unroll}", f"blt {rest}f")
            with a.loop(1, "ge"):
                copy.pixels(a, unroll, copy.words, copy.singles)
                copy.advance(a, unroll)
                a(f"subs {COUNT}, {COUNT}, #{unroll}")
            a.place(rest)
            a(f"adds {COUNT}, {COUNT}, #{unroll}", f"beq {done}f")
        middle = a.cycles
        with a.loop(1):
            trips = copy.words // MOST_WORDS if copy.words > MOST_WORDS else 0
            if trips:
                with a.counted(TEMPORARIES[0], trips, {FROM: 4 * MOST_WORDS, TO: 4 * MOST_WORDS * (1 + copy.widen)}):
                    copy.pixels(a, 1, MOST_WORDS, 0)
            copy.pixels(a, 1, copy.words - trips * MOST_WORDS, copy.singles)
            copy.advance(a, 1, trips * MOST_WORDS)
            a(f"subs {COUNT}, {COUNT}, #1")
        a.place(done)
        each = a.cycles - middle + 2
    return CopyRoutine(a, unroll, middle - start - 2 if unroll > 1 else each, each)


@cache
def _pad_routine() -> Assembly:
    a = Assembly()
    words, done = a.label(), a.label()
    a("subs r1, r1, #16", f"blt {words}f")
    with a.loop(1, "ge"):
        a(*(f"str r2, [r0, #{4 * i}]" for i in range(4)), "adds r0, r0, #16", "subs r1, r1, #16")
    a.place(words)
    a("adds r1, r1, #16", f"beq {done}f")
    with a.loop(1):
        a("str r2, [r0], #4", "subs r1, r1, #4")
    a.place(done)
    a("bx lr")
    return a


@dataclass(frozen=True)
class WordStaging(Inner):
    """Stages a word at a time, which is four int8 channels. Columns start on a word."""

    @property
    def widens(self) -> bool:
        return self.staged == INT16

    @property
    def lanes(self) -> int:
        return 4 // self.walk.x.dtype.itemsize

    @property
    def word_channels(self) -> int:
        """How many of a pixel's channels are moved as words."""
        return self.pass_inputs // self.lanes * self.lanes if self.walk.x.layout.strides[2] == 1 else 0

    @property
    def row_elements(self) -> int:
        """From one kernel row of a column to the next. Widened rows keep their single channels together at its end."""
        if self.widens:
            return self.word_channels
        return round_up(self.pass_inputs, self.lanes) if self.copy else self.pass_inputs

    @property
    def column_elements(self) -> int:
        rows = self.walk.across.kernel
        return round_up(rows * self.pass_inputs, 2) if self.widens else round_up(rows * self.row_elements, self.lanes)

    @property
    def copy(self) -> bool:
        """Whether the routine here can stage this input. C stages one whose channels lie far apart."""
        step = self.walk.x.layout.strides[2]
        return step == 1 or (
            self.pass_inputs <= self.lanes == 4 and 0 <= step * (self.pass_inputs - 1) <= LARGEST_OFFSET
        )

    @cached_property
    def _copy(self) -> Copy:
        assert self.staged
        x, words = self.walk.x, self.word_channels // self.lanes
        steps = self.walk.column_step * x.dtype.itemsize, self.column_elements * self.staged.itemsize
        return Copy(self.widens, words, self.pass_inputs - self.word_channels, x.layout.strides[2], *steps)

    def stage(self, unit: Unit) -> str:
        if not self.copy:
            return super().stage(unit)
        assert self.staged
        kind, words, singles = c_type(self.staged), self.word_channels, self._copy.singles
        parameters = f"{kind} *to", "const void *from", "int32_t count", f"{kind} *rest"
        routine = _copy_routine(self._copy).assembly.define(unit, "widen" if self.widens else "copy", parameters)
        if self.widens:
            rest = linear(("ky", singles), constant=self.walk.across.kernel * words)
        else:
            rest = linear(("ky", self.row_elements), constant=words)
        return f"{routine}(to + {linear(('ky', self.row_elements))}, from, inside, to + {rest if singles else 0});"

    def stage_cycles(self, columns: int) -> float:
        if not self.copy:
            return super().stage_cycles(columns)
        routine = _copy_routine(self._copy)
        trips, rest = divmod(columns, routine.unroll)
        return trips * routine.unrolled_cycles + rest * routine.pixel_cycles + 24

    def pad(self, unit: Unit, to: str, elements: str) -> str:
        routine = _pad_routine().define(unit, "pad", ("void *to", "int32_t bytes", "uint32_t word"))
        assert self.staged
        value = self.walk.op.pad_value
        word = (value & 0xFFFF) * 0x10001 if self.widens else (value & 0xFF) * 0x1010101
        return f"{routine}({to}, {linear((elements, self.staged.itemsize))}, {word:#x}u);"

    def code_bytes(self) -> int:
        return 96 if self.staged and not self.copy else 0

    def shared_code(self) -> dict[str, int]:
        code = {"cortex_m.pad": _pad_routine().size} if self.walk.window.is_padded else {}
        return code | ({str(self._copy): _copy_routine(self._copy).assembly.size} if self.staged and self.copy else {})
