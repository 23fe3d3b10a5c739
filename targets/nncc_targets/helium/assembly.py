"""Writes Helium routines, and orders their instructions so that beats overlap.

A vector instruction takes two cycles, but its second overlaps the next one's first if that runs on another unit:
memory, multiplier or integer. So neighbours should differ in their unit.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby

from ..cortex_m.assembly import Assembly
from ..unit import Unit

LOOKAHEAD = 10
LARGEST_OFFSET = 127
"""Of a vector load or store, in elements."""

_UNITS = {"memory": "vldr|vstr|ldr ", "multiplier": "vmul|vmla|vfma|vrmulh|vqdmlah|vadd.f", "integer": "v"}


class Helium(Assembly):
    """`cycles` counts instructions. A predicated block is given as one text, with semicolons between its parts."""

    def __call__(self, *instructions: str) -> None:
        for text in instructions:
            count = 1 + text.count(";")
            self.cycles += count
            self.size += 4 * count
            self.lines.append(text)

    @contextmanager
    def repeat(self, trips: float, end: str) -> Iterator[None]:
        """A loop that `end`, a branch without its label, closes."""
        label, before = self.label(), self.cycles
        self.place(label)
        yield
        self(f"{end} {label}b")
        self.cycles = before + (self.cycles - before) * trips

    @contextmanager
    def times(self, trips: int) -> Iterator[None]:
        """A low-overhead loop. It takes lr."""
        if trips == 1:
            yield
            return
        self.constant("lr", trips)
        self("dls lr, lr")
        with self.repeat(trips, "le lr,"):
            yield

    @contextmanager
    def over(self, count: str, bits: int, vectors: int = 1) -> Iterator[None]:
        """A loop over as many lanes as the register `count` says, whose last trip is predicated. It takes lr."""
        self(f"dlstp.{bits} lr, {count}")
        with self.repeat(vectors, "letp lr,"):
            yield

    def define(self, unit: Unit, stem: str, parameters: Sequence[str], comment: str = "") -> str:
        return Assembly(interleave(self.lines)).define(unit, stem, parameters, comment)


def predicated(*instructions: str) -> str:
    """A block that touches only the lanes that the predicate register has on. Loads zero the others."""
    parts = (re.sub(r"^\w+", r"\g<0>t", text) for text in instructions)
    return "; ".join([f"vps{'t' * len(instructions)}", *parts])


@dataclass(frozen=True, eq=False)
class _Instruction:
    text: str
    unit: str
    uses: frozenset[str]
    changes: frozenset[str]

    @staticmethod
    def parse(text: str) -> "_Instruction":
        names = re.findall(r"\b(?:[qr]\d+|lr)\b", text)
        unit = next(unit for unit, pattern in _UNITS.items() if re.search(rf"\b({pattern})", text))
        changes = set(names if ";" in text else [] if text.startswith("vstr") else names[:1])
        changes |= {"memory", *names[1:] * ("], #" in text)} if unit == "memory" else set()
        changes |= {"predicate"} if text.startswith(("vp", "vctp")) else set()
        return _Instruction(text, unit, frozenset(names) | changes, frozenset(changes))

    def may_pass(self, other: "_Instruction") -> bool:
        return self.changes.isdisjoint(other.uses) and other.changes.isdisjoint(self.uses)


def interleave(lines: Sequence[str]) -> list[str]:
    """Reorders each run of vector instructions and scalar loads. Anything else stays where it is."""
    ordered: list[str] = []
    for movable, run in groupby(lines, lambda text: re.match("v(?!push|pop)|ldr ", text) is not None):
        texts = list(run)
        ordered += _alternate(list(map(_Instruction.parse, texts))) if movable else texts
    return ordered


def _alternate(waiting: list[_Instruction]) -> Iterator[str]:
    busy = ""
    while waiting:
        overlapping = (
            at
            for at, one in enumerate(waiting[:LOOKAHEAD])
            if one.unit != busy and all(map(one.may_pass, waiting[:at]))
        )
        chosen = waiting.pop(next(overlapping, 0))
        busy = chosen.unit
        yield chosen.text
