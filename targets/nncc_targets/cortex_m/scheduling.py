"""Gives registers to the values of straight-line code, and bunches its loads.

A load costs two cycles alone but one straight after another, so each load that cannot wait brings along as many of
the later ones as there are registers for.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from .assembly import Assembly


class OutOfRegistersError(Exception):
    pass


@dataclass(eq=False)
class Value:
    load: str | None = None
    """The instruction that reads it from memory, with `{}` for its register."""
    last_use: int = 0


class Block:
    """Instructions in their final order, apart from loads. Their operands are registers, constants or `Value`s."""

    def __init__(self) -> None:
        self._steps: list[tuple[str, Sequence[Value | str], Value | None]] = []

    def load(self, name: str, base: str, offset: int) -> Value:
        return Value(f"{name} {{}}, [{base}, #{offset}]")

    def do(self, text: str, *operands: Value | str) -> None:
        """`text` has a `{}` for each operand."""
        self._append(text, operands, None)

    def compute(self, text: str, *operands: Value | str) -> Value:
        """As `do`, with a first `{}` for the new value."""
        result = Value()
        self._append(text, operands, result)
        return result

    def widen(self, word: Value, odd: int) -> Value:
        """The even or the odd bytes of a word, as two signed halfwords."""
        return self.compute("sxtb16 {}, {}, ror #8" if odd else "sxtb16 {}, {}", word)

    def _append(self, text: str, operands: Sequence[Value | str], result: Value | None) -> None:
        for operand in operands:
            if isinstance(operand, Value):
                operand.last_use = len(self._steps)
        self._steps.append((text, operands, result))

    def write(self, assembly: Assembly, registers: Sequence[str]) -> None:
        """Values take the earliest free one of `registers`."""
        loads, free = self._place_loads(len(registers)), list(registers)
        held: dict[Value, str] = {}
        for at, (text, operands, result) in enumerate(self._steps):
            for value in loads.get(at, ()):
                held[value] = free.pop(0)
                assembly(str(value.load).format(held[value]))
            names = [held[operand] if isinstance(operand, Value) else operand for operand in operands]
            if dead := {x for x in operands if isinstance(x, Value) and x.last_use == at}:
                free = sorted([*free, *map(held.pop, dead)], key=registers.index)
            if result:
                held[result] = free.pop(0)
                names.insert(0, held[result])
            assembly(text.format(*names))

    def _place_loads(self, registers: int) -> dict[int, list[Value]]:
        """The loads to issue before each step."""
        first_uses: dict[Value, int] = {}
        # How many registers are taken as each step reads its operands, if every load comes at the last moment.
        pressure = [0] * len(self._steps)
        for at, (_, operands, result) in enumerate(self._steps):
            born = [(result, at + 1)] if result else []
            born += [
                (x, at) for x in dict.fromkeys(operands) if isinstance(x, Value) and x.load and x not in first_uses
            ]
            for value, start in born:
                if value.load:
                    first_uses[value] = at
                for step in range(start, value.last_use + 1):
                    pressure[step] += 1
        if max(pressure, default=0) > registers:
            raise OutOfRegistersError

        bunches: dict[int, list[Value]] = {}
        start = -1
        for value, needed in first_uses.items():
            if start < 0 or max(pressure[start:needed], default=0) >= registers:
                start = needed
            for step in range(start, needed):
                pressure[step] += 1
            bunches.setdefault(start, []).append(value)
        return bunches
