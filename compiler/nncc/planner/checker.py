"""Proves that a program overwrites nothing that it still needs. It shares no logic with the planner.

It replays the steps on a shadow of memory, which records for each byte which element of which tensor was last put
there. Every read must find the very elements that it names.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nncc_runtime.ops import Elementwise, RowwiseOp, Transfer, Wait
from nncc_runtime.program import Layer, Place, Program, Step
from nncc_runtime.types import Array

_NOTHING = 0


class InvalidPlanError(AssertionError):
    """A fault in the planner, never in the model."""


def check(program: Program, tiles: bool = True) -> None:
    """With `tiles`, only transfers may touch external memory."""
    for layer in program.layers:
        places = (*layer.inputs, *layer.outputs)
        if tiles and not isinstance(layer.op, Transfer) and any(place.memory == "external" for place in places):
            raise InvalidPlanError(f"{layer.name} reaches into external memory")
    replay = _Replay(program)
    for step in program.steps:
        replay.run(step)
    replay.finish()


class _Shadow:
    """A mark stands for a tensor and the address that its first element would have, so it names the element too."""

    def __init__(self, program: Program) -> None:
        places = [place for layer in program.layers for place in (*layer.inputs, *layer.outputs)]
        places += [*(port.place for port in (*program.inputs, *program.outputs)), *program.states]
        self._grain = math.gcd(4, *(place.dtype.itemsize for place in places if place.memory != "constant"))
        sizes = {"arena": program.arena_bytes, "external": program.external_bytes}
        self._memories = {memory: np.zeros(size // self._grain, np.uint32) for memory, size in sizes.items()}
        self._marks: dict[object, int] = {}
        self._windows: dict[Place, Array] = {}

    def write(self, place: Place, rows: range | None = None, version: object = None) -> None:
        for cells, mark in self._cells(place, rows, version):
            cells[...] = mark

    def holds(self, place: Place, rows: range | None = None, version: object = None) -> bool:
        return all((cells == mark).all() for cells, mark in self._cells(place, rows, version))

    def destroy(self, address: int, size: int) -> None:
        cells = self._memories["arena"]
        if address % 4 or address + size > len(cells) * self._grain:
            raise InvalidPlanError(f"scratch at {address} is not aligned, or not inside the arena")
        cells[address // self._grain : -(-(address + size) // self._grain)] = _NOTHING

    def _cells(self, place: Place, rows: range | None, version: object) -> Iterator[tuple[Array, int]]:
        if place.memory == "constant" or not place.layout.size:
            return
        window = self._window(place)

        def mark(lap: int) -> int:
            origin = place.address - (lap and lap * place.ring * place.layout.strides[0] * place.dtype.itemsize)
            return self._marks.setdefault((place.tensor, origin, version), len(self._marks) + 1)

        if place.ring:
            rows = range(place.layout.shape[0]) if rows is None else rows
            for lap in range(rows.start // place.ring, -(-rows.stop // place.ring)):
                yield window[max(0, rows.start - lap * place.ring) : rows.stop - lap * place.ring], mark(lap)
        else:
            yield window[rows.start : rows.stop] if rows is not None and place.layout.strides[0] else window, mark(0)

    def _window(self, place: Place) -> Array:
        if place not in self._windows:
            layout, size = place.layout, place.dtype.itemsize
            if place.ring:
                layout = layout.slice(0, range(place.ring))
            cells, span = self._memories[place.memory], layout.span
            if place.address % size or span.start < 0 or place.address + span.stop * size > len(cells) * self._grain:
                raise InvalidPlanError(f"{place} is not aligned, or not inside its memory")
            width = size // self._grain
            shape = [count if stride else 1 for count, stride in zip(layout.shape, layout.strides)]
            strides = [stride * width * cells.itemsize for stride in layout.strides]
            start = (place.address // self._grain + layout.offset * width) * cells.itemsize
            self._windows[place] = np.ndarray([*shape, width], cells.dtype, cells, start, [*strides, cells.itemsize])
        return self._windows[place]


class _Replay:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._shadow = _Shadow(program)
        self._in_flight: list[tuple[Layer, range | None]] = []
        for place in (*(port.place for port in program.inputs), *program.states):
            self._shadow.write(place)

    def run(self, step: Step) -> None:
        layer, shadow = self._program.layers[step.layer], self._shadow
        op, rows = layer.op, layer.rows(step.call) if layer.band else None
        if isinstance(op, Wait):
            return self._land()
        if rows is not None and not rows:
            raise InvalidPlanError(f"{layer.name} has no band {step.call}")

        reads = [
            (place, op.rows_read(index, rows) if rows and isinstance(op, RowwiseOp) else None)
            for index, place in enumerate(layer.inputs)
        ]
        written = rows
        version: object = None
        if isinstance(op, Transfer):
            version = ("in flight", len(self._in_flight))
            self._in_flight.append((layer, rows))
        elif rows and isinstance(op, RowwiseOp) and op.accumulates:
            self._expect(layer, not rows.start or shadow.holds(layer.outputs[0], None, rows.start), "its running total")
            written, version = None, rows.stop if rows.stop < layer.row_count else None

        # A kernel may write before it reads, and use its scratch at any time. So the inputs must survive both.
        self._expect(layer, all(shadow.holds(*read) for read in reads), "an input")
        for place in layer.outputs:
            shadow.write(place, written, version)
        shadow.destroy(layer.scratch_address, layer.scratch_bytes)
        if isinstance(op, Elementwise):
            reads = [(place, rows) for place, rows in reads if not _coincide(place, layer.outputs[0])]
        self._expect(layer, all(shadow.holds(*read) for read in reads), "an input, under its own result or scratch")
        self._expect(layer, all(shadow.holds(place, written, version) for place in layer.outputs), "its result")

    def _land(self) -> None:
        """Until now, both ends of each transfer had to be left alone."""
        for index, (layer, rows) in enumerate(self._in_flight):
            self._expect(layer, self._shadow.holds(layer.inputs[0], rows), "its source in flight")
            self._expect(layer, self._shadow.holds(layer.outputs[0], rows, ("in flight", index)), "its destination")
            self._shadow.write(layer.outputs[0], rows)
        self._in_flight.clear()

    def finish(self) -> None:
        program = self._program
        if self._in_flight:
            raise InvalidPlanError("a transfer is still in flight at the end")
        for port in program.outputs:
            if not self._shadow.holds(port.place):
                raise InvalidPlanError(f"output {port.name!r} is not whole at the end")
        for state, value in zip(program.states, program.next_states, strict=True):
            if not self._shadow.holds(replace(state, tensor=value.tensor)):
                raise InvalidPlanError(f"the state at {state.address} does not hold its next value at the end")

    @staticmethod
    def _expect(layer: Layer, holds: bool, what: str) -> None:
        if not holds:
            raise InvalidPlanError(f"{layer.name} loses {what}")


def _coincide(a: Place, b: Place) -> bool:
    return a.dtype.itemsize == b.dtype.itemsize and replace(a, dtype=b.dtype, tensor=b.tensor) == b
