"""The output circuit: bias, requantisation, activation, residual add, gates and pooling, on the way to memory."""

from collections.abc import Sequence

import numpy as np

from ..ops.conv import requantize
from ..types import INT8, INT32, Array, ceil_div
from .bus import Call, totals
from .commands import Convolution, Elementwise, Fold, Operand
from .microcode import disassemble
from .pipeline import new_beats


class Values:
    """A map's elements in the order in which they pass the circuit: by beat, then by row, column and channel."""

    def __init__(self, call: Call, beats: Array, owners: Array, first_row: int, channels: int) -> None:
        """`owners` gives the beat of each pixel."""
        self.call, self.beats = call, beats
        self.pixels = np.argsort(owners, axis=None, kind="stable")
        self.owners = np.repeat(owners.ravel()[self.pixels], channels)
        self.counts = totals(self.owners, None, len(beats))
        self.shape = (*owners.shape, channels)
        row, column = np.divmod(self.pixels[:, None], owners.shape[1])
        self.place = (row + first_row, column, np.arange(channels))

    def spend(self, trips: int, operations: int, multiplies: int = 0) -> None:
        self.beats["output"] += trips * ceil_div(self.counts, self.call.hardware.output_lanes)
        self.call.counters.output_operations += operations * len(self.owners)
        self.call.counters.output_multiplies += multiplies * len(self.owners)

    def leave_accumulators(self) -> None:
        """Reading a sum takes a cycle of its bank from the engine."""
        self.beats["work"] += ceil_div(self.counts, self.call.hardware.pes)
        self.call.counters.accumulator_accesses += len(self.owners)

    def load(self, operand: Operand) -> Array:
        addresses = self.call.addresses(operand, *self.place).ravel()
        values = np.empty((len(self.pixels), self.shape[2]), operand.dtype)
        values[self.pixels] = self.call.load(operand, addresses, self.beats, self.owners).reshape(values.shape)
        return values.reshape(self.shape)

    def run(self, program: bytes, values: Array, others: Sequence[Operand] = ()) -> Array:
        inputs = [values, *map(self.load, others)]
        return np.broadcast_to(_execute(self.call, program, inputs, self.beats, self.counts), self.shape)

    def store(self, operand: Operand, values: Array) -> None:
        addresses = self.call.addresses(operand, *self.place).ravel()
        ordered = values.reshape(-1, self.shape[2])[self.pixels].ravel()
        self.call.store(operand, addresses, ordered, self.beats, self.owners)


def finish_convolution(call: Call, command: Convolution, sums: Array, owners: Array, beats: Array) -> None:
    """`sums` is [row, column, filter]. `owners` gives the beat in which each pixel leaves the accumulators."""
    epilogue = command.epilogue
    flow = Values(call, beats, owners, call.rows.start * epilogue.pool_rows, command.filters)
    flow.leave_accumulators()
    flow.spend(trips=1, operations=4, multiplies=bool(epilogue.multiplier))
    parameters = len(epilogue.bias) + len(epilogue.multiplier) + len(epilogue.shift)
    beats["weight_reads"] += (flow.counts > 0) * ceil_div(parameters, call.hardware.weight_port)

    values = (sums + np.frombuffer(epilogue.bias, INT32)).astype(INT32)
    if epilogue.multiplier:
        shift = np.frombuffer(epilogue.shift, INT8) if epilogue.shift else None
        values = requantize(values, np.frombuffer(epilogue.multiplier, INT32), shift) + epilogue.zero_point
    values = np.clip(values, epilogue.low, epilogue.high).astype(INT8 if epilogue.multiplier else INT32)
    if epilogue.program:
        values = flow.run(epilogue.program, values, command.inputs[1:])

    if epilogue.fold != Fold.NONE:
        windows = (len(call.rows), epilogue.pool_rows, -1, epilogue.pool_columns)
        taps = values.reshape(*windows, command.filters)
        flow = Values(call, beats, owners.reshape(windows).max(axis=(1, 3)), call.rows.start, command.filters)
        folded = taps.max(axis=(1, 3)) if epilogue.fold == Fold.MAX else taps.sum(axis=(1, 3), dtype=INT32)
        values = flow.run(epilogue.pool_program, folded)
    flow.store(command.result, values)


def run_elementwise(call: Call, command: Elementwise) -> Array:
    place = np.ix_(call.rows, range(command.columns), range(command.channels))
    count = len(call.rows) * command.columns * command.channels
    owners = np.arange(count) // pass_elements(call, command.result)
    beats = new_beats(int(owners[-1]) + 1)
    inputs = [call.load(x, call.addresses(x, *place).ravel(), beats, owners) for x in command.inputs]
    values = _execute(call, command.program, inputs, beats, totals(owners, None, len(beats)))
    call.store(command.result, call.addresses(command.result, *place).ravel(), values, beats, owners)
    return beats


def pass_elements(call: Call, result: Operand) -> int:
    """Of a command that only streams: as many as fill half the auxiliary buffer, so that the other half can drain."""
    return call.hardware.auxiliary_bytes // (2 * result.dtype.itemsize)


def _execute(call: Call, program: bytes, inputs: Sequence[Array], beats: Array, counts: Array) -> Array:
    code = disassemble(program)
    beats["output"] += code.trips(call.hardware) * ceil_div(counts, call.hardware.output_lanes)
    beats["weight_reads"] += code.lookups * counts
    call.counters.output_operations += code.operations * int(counts.sum())
    call.counters.output_multiplies += code.multiplies * int(counts.sum())
    return code.expr.evaluate(inputs)
