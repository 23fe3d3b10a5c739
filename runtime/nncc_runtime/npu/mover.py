"""Copies tensors, and runs the feature maps that spill through the run-length codec."""

import numpy as np

from ..formats import RunLengthCode
from ..types import INT8, UINT8, UINT32, Array, ceil_div
from .bus import Call, totals
from .commands import Move, Operand
from .output import pass_elements
from .pipeline import new_beats


def run_move(call: Call, command: Move) -> Array:
    (source,), result = command.inputs, command.result
    place = np.ix_(call.rows, range(command.columns), range(command.channels))
    width = command.columns * command.channels
    owners = np.arange(len(call.rows) * width) // pass_elements(call, result)
    beats = new_beats(int(owners[-1]) + 1)

    if command.decode:
        rows, sizes = zip(*(_CodedRow(call, command, source, row).read() for row in call.rows))
        values = np.concatenate(rows)
        beats["external_reads"] = ceil_div(_shares(sizes, width, owners), call.hardware.external_port)
        call.counters.external_read_bytes += sum(sizes)
    else:
        values = call.load(source, call.addresses(source, *place).ravel(), beats, owners)

    if command.encode:
        lines = zip(call.rows, values.reshape(-1, width))
        sizes = tuple(_CodedRow(call, command, result, row).write(line) for row, line in lines)
        beats["spilled"] = _shares(sizes, width, owners)
        beats["reserved"] = np.maximum(beats["spilled"], totals(owners, None, len(beats)))
    else:
        call.store(result, call.addresses(result, *place).ravel(), values, beats, owners)
    return beats


def _shares(sizes: tuple[int, ...], width: int, owners: Array) -> Array:
    """The coded bytes that each beat moves, each row's being spread evenly over its elements."""
    moved = np.diff(np.array(sizes)[:, None] * np.arange(width + 1) // width)
    return totals(owners, moved.ravel(), int(owners[-1]) + 1)


class _CodedRow:
    """It lies where the plain row would: the validity bits, then the elements. Both methods count the bytes moved."""

    def __init__(self, call: Call, command: Move, operand: Operand, row: int) -> None:
        self.zero, self.width = command.zero, command.columns * command.channels
        base = call.bases[operand.register] + operand.offset
        self.data = call.bus.from_address(base + row * operand.row_stride, self.width)[: self.width]
        self.entry = call.bus.from_address(base + command.directory + 4 * row, 4)[:4].view(UINT32)

    def write(self, values: Array) -> int:
        arrays = RunLengthCode.encode([values], self.zero).to_arrays()
        stored = np.append(arrays["validity"], arrays["elements"].view(UINT8))
        self.entry[0] = len(arrays["elements"]) * (len(stored) < self.width)
        stored = stored if self.entry[0] else values.view(UINT8)
        self.data[: len(stored)] = stored
        return self.entry.nbytes + len(stored)

    def read(self) -> tuple[Array, int]:
        if not (length := int(self.entry[0])):
            return self.data.view(INT8), self.entry.nbytes + self.width
        validity, elements, _ = np.split(self.data, np.cumsum([ceil_div(length, 8), length]))
        arrays = {"header": np.array([0, 1, length]), "validity": validity, "elements": elements.view(INT8)}
        return RunLengthCode.from_arrays(arrays).decode(self.zero)[0], self.entry.nbytes + len(validity) + length
