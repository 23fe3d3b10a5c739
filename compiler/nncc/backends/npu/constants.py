"""Moves constant operands into their commands, so that they are loaded ahead and kept like weights."""

from dataclasses import replace

from nncc_runtime.npu.commands import CONSTANTS, Command, pack
from nncc_runtime.program import Layer, Program
from nncc_runtime.types import round_up


def with_constants(command: Command, layer: Layer, program: Program, most_bytes: int) -> Command:
    """Those that would make it longer than `most_bytes` stay in external memory."""
    places = (*layer.outputs, *layer.inputs)
    for number, operand in enumerate(command.inputs):
        place = places[operand.register]
        if place.memory == "constant":
            span, start = place.layout.span, round_up(len(command.constants), 8)
            data = command.constants.ljust(start) + program.constants[place.address][span.start : span.stop].tobytes()
            offset = operand.offset + start + (place.layout.offset - span.start) * place.dtype.itemsize
            inputs = list(command.inputs)
            inputs[number] = replace(operand, register=CONSTANTS, offset=offset)
            if len(pack(larger := replace(command, inputs=tuple(inputs), constants=data))) <= most_bytes:
                command = larger
    return command
