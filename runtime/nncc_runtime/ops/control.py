"""A counted loop and a branch. Their bodies are graphs in the IR, and programs once planned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ..types import BOOL, Array, TensorType
from .base import Op, require

Runner = Callable[[Sequence[Array]], Sequence[Array]]
"""One run of a body: from its inputs and then its states, to its outputs and then its next states."""


class Signature(NamedTuple):
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    states: tuple[TensorType, ...]


class Body(Protocol):
    @property
    def signature(self) -> Signature: ...

    @property
    def macs(self) -> int: ...

    def runner(self) -> Runner: ...


@dataclass(frozen=True, eq=False)
class Control(Op):
    """A body sees nothing from outside but constants and what the operation hands it."""

    bodies: tuple[Body, ...]

    @property
    def repeats(self) -> int:
        """How often a body runs, if it does."""
        return 1

    def run(self, runners: Sequence[Runner], inputs: Sequence[Array]) -> tuple[Array, ...]:
        """As `evaluate`, with the caller's own way to run each body."""
        raise NotImplementedError

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        return self.run([body.runner() for body in self.bodies], inputs)

    def macs(self, *inputs: TensorType) -> int:
        return self.repeats * max(body.macs for body in self.bodies)


@dataclass(frozen=True, eq=False)
class Loop(Control):
    """Takes a sequence along axis 0 for each input of its one body, then a first value for each of its states."""

    mnemonic = "loop"
    count: int
    stacked: tuple[bool, ...]
    """For each output of the body, whether the result has that of every trip, along a new axis 0, or just the last."""

    @property
    def repeats(self) -> int:
        return self.count

    def details(self) -> str:
        return f"{self.count} times, keeping {','.join('all' if stack else 'last' for stack in self.stacked)}"

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        def sequence(x: TensorType) -> TensorType:
            return TensorType(x.dtype, (self.count, *x.shape))

        (body,) = (body.signature for body in self.bodies)
        require(self.count > 0, "a loop makes at least one trip")
        require(inputs == (*map(sequence, body.inputs), *body.states), "the operands do not fit the loop's body")
        return tuple(sequence(y) if stack else y for y, stack in zip(body.outputs, self.stacked, strict=True))

    def run(self, runners: Sequence[Runner], inputs: Sequence[Array]) -> tuple[Array, ...]:
        (step,), scanned = runners, len(self.bodies[0].signature.inputs)
        sequences, states = inputs[:scanned], inputs[scanned:]
        types = self.result_types(*(TensorType(x.dtype, x.shape) for x in inputs))
        results = tuple(np.empty(y.shape, y.dtype) for y in types)
        for trip in range(self.count):
            values = step([*(x[trip, ...] for x in sequences), *states])
            for result, value, stack in zip(results, values, self.stacked):
                result[trip if stack else ...] = value
            states = values[len(results) :]
        return results


@dataclass(frozen=True, eq=False)
class Branch(Control):
    """Runs the first of two bodies if its first operand is true, else the second, on its other operands."""

    mnemonic = "branch"

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        chosen, otherwise = (body.signature for body in self.bodies)
        require(chosen == otherwise and not chosen.states, "both branches must give the same types and shapes")
        require(inputs == (TensorType(BOOL, (1,)), *chosen.inputs), "the operands do not fit the branches")
        return chosen.outputs

    def run(self, runners: Sequence[Runner], inputs: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(runners[0 if inputs[0].item() else 1](inputs[1:]))
