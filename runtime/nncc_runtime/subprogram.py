"""The planned body of a loop or a branch."""

from collections.abc import Sequence
from dataclasses import dataclass

from .machine import Machine
from .ops.control import Runner, Signature
from .program import Place, Program
from .records import Record
from .types import Array


@dataclass(frozen=True, eq=False)
class Subprogram(Record):
    """Its arena is the scratch of the layer that holds it."""

    program: Program

    @property
    def signature(self) -> Signature:
        inputs, outputs = (tuple(x.place.type for x in ports) for ports in (self.program.inputs, self.program.outputs))
        return Signature(inputs, outputs, tuple(state.type for state in self.program.states))

    @property
    def macs(self) -> int:
        return sum(layer.op.macs(*(x.type for x in layer.inputs)) for layer in self.program.layers)

    def runner(self) -> Runner:
        return self.runner_on(Machine(self.program))

    def runner_on(self, machine: Machine) -> Runner:
        arguments: list[Place] = [*(port.place for port in self.program.inputs), *self.program.states]
        results: list[Place] = [*(port.place for port in self.program.outputs), *self.program.states]

        def run(values: Sequence[Array]) -> list[Array]:
            for place, value in zip(arguments, values, strict=True):
                machine.window(place)[...] = value
            machine.run_steps()
            return [machine.window(place).copy() for place in results]

        return run
