"""Scalar expressions: what a map computes for each element."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Union

import numpy as np

from .records import Record
from .scalars import SCALARS
from .tape import Tape
from .types import BOOL, Array, DType

Term = Union["Expr", float]

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "shift_right": ">>"}

DEFINITIONS: dict[tuple[str, DType], "Expr"] = {}
"""The scalar functions that are built from simpler ones, by name and type. `functions` fills it."""


@dataclass(frozen=True)
class Expr(Record):
    dtype: DType

    def __add__(self, other: Term) -> "Expr":
        return apply("add", self, other)

    def __sub__(self, other: Term) -> "Expr":
        return apply("sub", self, other)

    def __mul__(self, other: Term) -> "Expr":
        return apply("mul", self, other)

    def __truediv__(self, other: Term) -> "Expr":
        return apply("div", self, other)

    def __radd__(self, other: float) -> "Expr":
        return apply("add", other, self)

    def __rsub__(self, other: float) -> "Expr":
        return apply("sub", other, self)

    def __rmul__(self, other: float) -> "Expr":
        return apply("mul", other, self)

    def __rtruediv__(self, other: float) -> "Expr":
        return apply("div", other, self)

    def __neg__(self) -> "Expr":
        return apply("neg", self)

    def __abs__(self) -> "Expr":
        return apply("abs", self)

    def __lshift__(self, other: Term) -> "Expr":
        return apply("shift_left", self, other)

    def __rshift__(self, other: Term) -> "Expr":
        return apply("shift_right", self, other)

    def __and__(self, other: Term) -> "Expr":
        return apply("and", self, other)

    def __or__(self, other: Term) -> "Expr":
        return apply("or", self, other)

    def __invert__(self) -> "Expr":
        return apply("xor", self, -1)

    def __lt__(self, other: Term) -> "Expr":
        return apply("less", self, other)

    def __le__(self, other: Term) -> "Expr":
        return apply("less_equal", self, other)

    def __gt__(self, other: Term) -> "Expr":
        return apply("less", other, self)

    def __ge__(self, other: Term) -> "Expr":
        return apply("less_equal", other, self)

    def equals(self, other: Term) -> "Expr":
        return apply("equal", self, other)

    def cast(self, dtype: DType) -> "Expr":
        return self if dtype == self.dtype else Apply(dtype, "cast", (self,))

    def bitcast(self, dtype: DType) -> "Expr":
        """The same bits, as another type of the same size."""
        return self if dtype == self.dtype else Apply(dtype, "bitcast", (self,))

    def clamp(self, low: Term, high: Term) -> "Expr":
        return apply("min", apply("max", self, low), high)

    @property
    def operands(self) -> tuple["Expr", ...]:
        return ()

    def with_operands(self, operands: Sequence["Expr"]) -> "Expr":
        return self

    def walk(self) -> Iterator["Expr"]:
        """Every subexpression, operands first. An object that is used in several places comes once."""
        return iter(self._steps)

    @property
    def inputs_read(self) -> list[int]:
        """The index of each input that it reads, in rising order."""
        return sorted({step.index for step in self._steps if isinstance(step, Input)})

    def rewrite(self, rule: Callable[["Expr"], "Expr"]) -> "Expr":
        """Apply `rule` to every subexpression, operands first."""
        rewritten: dict[int, Expr] = {}
        for step in self._steps:
            rewritten[id(step)] = rule(step.with_operands([rewritten[id(operand)] for operand in step.operands]))
        return rewritten[id(self)]

    def substitute(self, inputs: Sequence["Expr"]) -> "Expr":
        return self.rewrite(lambda e: inputs[e.index] if isinstance(e, Input) else e)

    def spelled(self, operands: Sequence[str]) -> str:
        """As text, given that of its operands."""
        raise NotImplementedError

    def __str__(self) -> str:
        """A part that is used twice is written once, as `t0 = ...`, ahead of the rest."""
        parts = list(dict.fromkeys(self.walk()))
        uses = Counter(operand for part in parts for operand in part.operands)
        texts: dict[Expr, str] = {}
        named: list[str] = []
        for part in parts:
            texts[part] = part.spelled([texts[operand] for operand in part.operands])
            if part.operands and uses[part] > 1:
                named.append(f"t{len(named)} = {_bare(texts[part])}")
                texts[part] = f"t{len(named) - 1}"
        return ", ".join([*named, _bare(texts[self])])

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return self._tape.run(inputs)

    def record(self, tape: Tape, operands: Sequence[int]) -> int:
        """Puts it on the tape, given its operands' registers, and gives its own."""
        raise NotImplementedError

    def record_all(self, tape: Tape, inputs: Sequence[int] = ()) -> int:
        """With its operands too, and with these registers in place of its inputs."""
        registers: dict[int, int] = {}
        for step in self._steps:
            operands = [registers[id(operand)] for operand in step.operands]
            registers[id(step)] = (
                inputs[step.index] if inputs and isinstance(step, Input) else step.record(tape, operands)
            )
        return registers[id(self)]

    @cached_property
    def _tape(self) -> Tape:
        tape = Tape()
        tape.result = self.record_all(tape)
        return tape

    @cached_property
    def _steps(self) -> list["Expr"]:
        steps: dict[int, Expr] = {}

        def visit(expr: Expr) -> None:
            if id(expr) not in steps:
                for operand in expr.operands:
                    visit(operand)
                steps[id(expr)] = expr

        visit(self)
        return list(steps.values())


@dataclass(frozen=True)
class Input(Expr):
    """The current element of one of the operation's inputs."""

    index: int

    def record(self, tape: Tape, operands: Sequence[int]) -> int:
        return tape.input(self.index)

    def spelled(self, operands: Sequence[str]) -> str:
        return f"${self.index}"


@dataclass(frozen=True)
class Literal(Expr):
    value: float

    def record(self, tape: Tape, operands: Sequence[int]) -> int:
        return tape.constant(np.array(self.value, self.dtype))

    def spelled(self, operands: Sequence[str]) -> str:
        return str(self.dtype.type(self.value))


@dataclass(frozen=True)
class Apply(Expr):
    """A function from `SCALARS`."""

    function: str
    arguments: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Apply(self.dtype, self.function, tuple(operands))

    @cached_property
    def definition(self) -> Expr | None:
        """This function in simpler ones, of an input for its argument."""
        return DEFINITIONS.get((self.function, self.dtype))

    def record(self, tape: Tape, operands: Sequence[int]) -> int:
        if self.definition:
            return self.definition.record_all(tape, operands)
        if self.function == "bitcast":
            return tape.call(_reinterpret, [*operands, tape.constant(np.zeros((), self.dtype))], self.dtype)
        return tape.call(SCALARS[self.function].meaning, operands, self.dtype)

    def spelled(self, operands: Sequence[str]) -> str:
        if self.function in _INFIX:
            return f"({f' {_INFIX[self.function]} '.join(operands)})"
        return f"{self.dtype if self.function == 'cast' else self.function}({', '.join(map(_bare, operands))})"


@dataclass(frozen=True)
class Lookup(Expr):
    """A table of 256 entries, indexed by the bits of an 8-bit value."""

    table: tuple[float, ...]
    key: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.key,)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Lookup(self.dtype, self.table, operands[0])

    def record(self, tape: Tape, operands: Sequence[int]) -> int:
        return tape.call(_look_up, [tape.constant(np.array(self.table, self.dtype)), *operands], self.dtype)

    def spelled(self, operands: Sequence[str]) -> str:
        return f"table({_bare(operands[0])})"


def _reinterpret(x: Array, like: Array) -> Array:
    return x.view(like.dtype)


def _look_up(table: Array, key: Array) -> Array:
    return table.take(key.astype(np.uint8))


def _bare(text: str) -> str:
    """Only an infix expression starts with a bracket."""
    return text[1:-1] if text.startswith("(") else text


def literal(value: float | Array, dtype: DType) -> Literal:
    return Literal(dtype, np.asarray(value).astype(dtype).item())


def where(condition: Expr, chosen: Term, otherwise: Term) -> Expr:
    return apply("where", condition, chosen, otherwise)


def apply(function: str, *terms: Term) -> Expr:
    """Call a scalar function. A plain number takes the type of the last expression among the terms."""
    dtype = [term.dtype for term in terms if isinstance(term, Expr)][-1]
    arguments = tuple(term if isinstance(term, Expr) else literal(term, dtype) for term in terms)
    result = SCALARS[function].result
    return Apply(BOOL if result is None else arguments[result].dtype, function, arguments)
