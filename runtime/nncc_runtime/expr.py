"""Scalar expressions: what a map computes for each element."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Union

import numpy as np

from .records import Record
from .scalars import SCALARS
from .types import BOOL, Array, DType

Term = Union["Expr", float]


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

    def __rshift__(self, other: Term) -> "Expr":
        return apply("shift_right", self, other)

    def __and__(self, other: Term) -> "Expr":
        return apply("and", self, other)

    def cast(self, dtype: DType) -> "Expr":
        return self if dtype == self.dtype else Apply(dtype, "cast", (self,))

    def clamp(self, low: Term, high: Term) -> "Expr":
        return apply("min", apply("max", self, low), high)

    @property
    def operands(self) -> tuple["Expr", ...]:
        return ()

    def with_operands(self, operands: Sequence["Expr"]) -> "Expr":
        return self

    def walk(self) -> Iterator["Expr"]:
        """Every subexpression, operands first."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    def rewrite(self, rule: Callable[["Expr"], "Expr"]) -> "Expr":
        """Apply `rule` to every subexpression, operands first."""
        return rule(self.with_operands([operand.rewrite(rule) for operand in self.operands]))

    def substitute(self, inputs: Sequence["Expr"]) -> "Expr":
        return self.rewrite(lambda e: inputs[e.index] if isinstance(e, Input) else e)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Input(Expr):
    """The current element of one of the operation's inputs."""

    index: int

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return inputs[self.index]

    def __str__(self) -> str:
        return f"${self.index}"


@dataclass(frozen=True)
class Literal(Expr):
    value: float

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return np.array(self.value, self.dtype)

    def __str__(self) -> str:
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

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        arguments = [argument.evaluate(inputs) for argument in self.arguments]
        with np.errstate(all="ignore"):
            return np.asarray(SCALARS[self.function].meaning(*arguments)).astype(self.dtype, copy=False)

    def __str__(self) -> str:
        name = self.dtype if self.function == "cast" else self.function
        return f"{name}({', '.join(map(str, self.arguments))})"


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

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return np.asarray(np.array(self.table, self.dtype)[self.key.evaluate(inputs).astype(np.uint8)])

    def __str__(self) -> str:
        return f"table({self.key})"


def literal(value: float | Array, dtype: DType) -> Literal:
    return Literal(dtype, np.asarray(value).astype(dtype).item())


def apply(function: str, *terms: Term) -> Expr:
    """Call a scalar function. A plain number takes the type of the last expression among the terms."""
    dtype = [term.dtype for term in terms if isinstance(term, Expr)][-1]
    arguments = tuple(term if isinstance(term, Expr) else literal(term, dtype) for term in terms)
    result = SCALARS[function].result
    return Apply(BOOL if result is None else arguments[result].dtype, function, arguments)
