"""Runs a program in byte arrays at its planned addresses, so that a fault in the plan shows as it would on a chip."""

from collections.abc import Mapping

import numpy as np

from .ops import RowwiseOp, Transfer, Wait
from .program import Layer, Place, Program, Step
from .types import Array

POISON = 0xA5
"""Fills memory that the model must write before it reads."""


class Machine:
    """One arena. Like the firmware's, it keeps the model's state from one run to the next."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.memories = {
            "arena": np.full(program.arena_bytes, POISON, np.uint8),
            "external": np.full(program.external_bytes, POISON, np.uint8),
        }
        self._windows: dict[int, Array] = {}
        self._in_flight: list[Step] = []
        for state in program.states:
            self.window(state)[...] = 0

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """One inference, on inputs of exactly the model's types and shapes."""
        for port in self.program.inputs:
            self.window(port.place)[...] = inputs[port.name]
        self.run_steps()
        return {port.name: self.window(port.place).copy() for port in self.program.outputs}

    def run_samples(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """One inference for each entry along the inputs' leading axis."""
        count = min(map(len, inputs.values()), default=1)
        runs = [self.run({name: x[sample] for name, x in inputs.items()}) for sample in range(count)]
        return {port.name: np.stack([run[port.name] for run in runs]) for port in self.program.outputs}

    def run_steps(self) -> None:
        for step in self.program.steps:
            self.run_step(step)

    def run_step(self, step: Step) -> None:
        layer = self.program.layers[step.layer]
        if isinstance(layer.op, Transfer):  # It is as slow as it may be: nothing arrives before the wait.
            (place,) = layer.outputs
            rows = _slots(place, layer.rows(step.call)) if layer.band else slice(None)
            self.window(place)[rows] = np.full(place.dtype.itemsize, POISON, np.uint8).view(place.dtype)
            self._in_flight.append(step)
        elif isinstance(layer.op, Wait):
            while self._in_flight:
                self._compute(self._in_flight.pop())
        else:
            self._compute(step)

    def _compute(self, step: Step) -> None:
        layer = self.program.layers[step.layer]
        # Before and after, as a kernel may use its scratch before it reads and after it writes.
        self._poison_scratch(layer)
        if isinstance(layer.op, RowwiseOp):
            self._run_rows(layer, layer.rows(step.call))
        else:
            for place, result in zip(layer.outputs, layer.op.evaluate(*map(self.window, layer.inputs))):
                self.window(place)[...] = result
        self._poison_scratch(layer)

    def window(self, place: Place) -> Array:
        """The memory of `place`. That of a line buffer has only the rows that it holds."""
        if id(place) not in self._windows:
            if place.memory == "constant":
                flat = self.program.constants[place.address]
            else:
                memory = self.memories[place.memory][place.address :]
                flat = memory[: len(memory) - len(memory) % place.dtype.itemsize].view(place.dtype)
            layout = place.layout.slice(0, range(place.ring)) if place.ring else place.layout
            self._windows[id(place)] = layout.on(flat)
        return self._windows[id(place)]

    def _run_rows(self, layer: Layer, rows: range) -> None:
        op, (output,) = layer.op, layer.outputs
        assert isinstance(op, RowwiseOp)
        inputs = [self.window(place)[_slots(place, op.rows_read(i, rows))] for i, place in enumerate(layer.inputs)]
        result = op.evaluate_rows(rows, *inputs)
        if not op.accumulates:
            self.window(output)[_slots(output, rows)] = result
        else:
            self.window(output)[...] = result + self.window(output) if rows.start else result

    def _poison_scratch(self, layer: Layer) -> None:
        if layer.scratch_bytes:
            self.memories["arena"][layer.scratch_address : layer.scratch_address + layer.scratch_bytes] = POISON


def _slots(place: Place, rows: range) -> slice | Array:
    return np.arange(rows.start, rows.stop) % place.ring if place.ring else slice(rows.start, rows.stop)
