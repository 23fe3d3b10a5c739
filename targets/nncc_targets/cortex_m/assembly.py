"""Writes Thumb-2 routines, and counts their bytes and Cortex-M4 cycles as it goes.

Assembly keeps the hot loops as fast under every compiler and -O level.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..unit import Unit

REGISTERS = (*(f"r{n}" for n in range(13)), "lr")
CACHE_BYTES = 1024 - 16
"""The longest loop that the instruction cache holds, wherever it starts in a line."""
MISS_CYCLES_PER_BYTE = 5 / 16
GLUE_BYTES = 300
"""Of the C around a routine, which shares the cache with it."""
LARGEST_OFFSET = 4095
"""Of a load or a store."""

_NEEDS_FPU = """#ifndef __ARM_FP
#error "Build with -mfloat-abi=hard or softfp. With no FPU, give nncc a target with float_registers = 0."
#endif
"""
_NARROW = re.compile(
    r"(ldr|str) r[0-7], \[(r[0-7], #(?P<word>\d+)|sp, #\d+)\]$|(ldrb|strb) r[0-7], \[r[0-7], #(?P<byte>\d+)\]$"
    r"|ldr r[0-7], \[r[0-7], r[0-7]\]$"
    r"|mov \w+, [rl]|cmp \w+, [rl]|it\w* |bx |(adds|subs) (?P<same>r[0-7]), (?P=same), #(?P<small>\d+)$"
)


@dataclass
class Assembly:
    """Straight-line code and counted loops. `cycles` is for one pass through what has been written."""

    lines: list[str] = field(default_factory=list)
    size: int = 0
    cycles: float = 0
    _labels: int = 0
    _after_access: bool = False

    def __call__(self, *instructions: str) -> None:
        for text in instructions:
            name = text.split()[0]
            if name in ("push", "pop", "ldm", "stm", "vpush", "vpop", "vldm", "vstm"):
                self.cycles += 1 + len(text[text.index("{") :].split(",")) + 2 * ("pc" in text)
            else:
                # Loads that follow each other, or a store, share the cycle in which an address goes out.
                self.cycles += 1 + (name.startswith(("ldr", "vldr")) and not self._after_access)
            self._after_access = name.startswith(("ldr", "str", "vldr", "vstr"))
            self.size += _size(text)
            self.lines.append(text)

    def add(self, register: str, amount: int) -> None:
        """Adds any constant to a register, and may change the flags."""
        name, size = "add" if amount > 0 else "sub", abs(amount)
        for shift in (20, 12):
            if part := size & 0xFF << shift:
                self(f"{name} {register}, {register}, #{part}")
        if part := size & 0xFFF:
            form = "w" if part > 255 else "" if register == "sp" else "s"
            self(f"{name}{form} {register}, {register}, #{part}")

    def constant(self, register: str, value: int) -> None:
        low, high = value & 0xFFFF, value >> 16 & 0xFFFF
        self(f"movw {register}, #{low}")
        if high:
            self(f"movt {register}, #{high}")

    def label(self) -> int:
        """A fresh number, for `place` and for branches, which add `b` or `f` to it."""
        self._labels += 1
        return self._labels

    def place(self, label: int) -> None:
        self.lines.append(f"{label}:")
        self._after_access = False

    def switch(self, register: str, labels: Sequence[int]) -> None:
        """Jumps forwards to the label that `register` numbers."""
        table = self.label()
        self(f"tbh [pc, {register}, lsl #1]")
        self.place(table)
        offsets = [f"({label}f - {table}b) / 2" for label in labels]
        self.lines += [".short " + ", ".join(offsets[i : i + 6]) for i in range(0, len(offsets), 6)]
        self.size += 2 * len(labels)
        self.cycles += 2

    @contextmanager
    def loop(self, trips: float, condition: str = "ne") -> Iterator[None]:
        """Repeats the body while the flags that it leaves meet `condition`, which is `trips` times."""
        label, before = self.label(), self.cycles
        self.place(label)
        yield
        self(f"b{condition} {label}b")
        self.cycles = before + (self.cycles - before + 2) * trips - 2

    @contextmanager
    def counted(self, counter: str, trips: int, steps: Mapping[str, int]) -> Iterator[None]:
        """A counted loop, which adds its step to each register of `steps` after every trip."""
        self.constant(counter, trips)
        with self.loop(trips):
            yield
            for register, step in steps.items():
                self.add(register, step)
            self(f"subs {counter}, {counter}, #1")

    @contextmanager
    def function(self, registers: Sequence[str] = REGISTERS, frame: int = 0) -> Iterator[None]:
        """Saves those of `registers` that the caller expects back, and makes room for `frame` bytes at `sp`."""
        saved = ", ".join(saved_registers(registers)[:-1])
        self(f"push {{{saved}, lr}}" if saved else "push {lr}")
        self.add("sp", -frame)
        yield
        self.add("sp", frame)
        self(f"pop {{{saved}, pc}}" if saved else "pop {pc}")

    def define(self, unit: Unit, stem: str, parameters: Sequence[str], comment: str = "") -> str:
        """The name of a C function with this body."""
        if any(line.startswith("v") for line in self.lines):
            unit.declare(_NEEDS_FPU)
        return unit.assembly(stem, parameters, [".syntax unified", *self.lines], comment)


def saved_registers(registers: Sequence[str]) -> list[str]:
    """Those that a routine pushes. Its fifth argument lies just above them."""
    return [name for name in REGISTERS[4:12] if name in registers] + ["lr"]


def refill_cycles(size: int) -> float:
    """Of each trip round a loop of `size` bytes. One that the instruction cache cannot hold misses on every line."""
    return size * MISS_CYCLES_PER_BYTE if size > CACHE_BYTES else 0


def _size(text: str) -> int:
    found = _NARROW.match(text)
    limits = (("word", 124), ("byte", 31), ("small", 255))
    return 2 if found and all(int(found[group] or 0) <= limit for group, limit in limits) else 4
