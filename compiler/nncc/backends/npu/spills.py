"""Has the run-length codec compress the feature maps that spill, where they are likely to hold many zeros."""

from collections import defaultdict
from dataclasses import replace

from nncc_runtime.npu.commands import Command, Move
from nncc_runtime.ops import Fused, QuantizedAdd, Transfer, conv_of
from nncc_runtime.program import Layer, Program
from nncc_runtime.types import INT8, round_up

SHORTEST_ROW = 64
"""In bytes. A shorter one would hardly earn its entry in the directory."""


def code_spills(program: Program, commands: dict[int, list[Command]], most_external_bytes: float) -> Program:
    """Changes `commands`, and gives the program with room for the directories in its external memory."""
    users = defaultdict(list)
    for index, layer in enumerate(program.layers):
        for place in (*layer.inputs, *layer.outputs):
            if place.memory == "external":
                users[place.tensor].append((index, place))
    ports = {port.place.tensor for port in (*program.inputs, *program.outputs)}

    size = program.external_bytes
    for tensor, uses in users.items():
        first = uses[0][1]
        rows = first.layout.shape[0]
        moves = {index: move for index, _ in uses for move in commands.get(index, ()) if isinstance(move, Move)}
        same_rows = all(
            x.layout.is_dense and (x.layout.offset, x.layout.shape[0], x.layout.size) == (0, rows, first.layout.size)
            for _, x in uses
        )
        directory = round_up(size, 4)
        if (
            tensor not in ports
            and all(index in moves and isinstance(program.layers[index].op, Transfer) for index, _ in uses)
            and same_rows
            and first.dtype == INT8
            and first.layout.size >= rows * SHORTEST_ROW
            and directory + 4 * rows <= most_external_bytes
            and (zero := _clamped_zero(program, [program.layers[index] for index in moves])) is not None
        ):
            for index, move in moves.items():
                stores = program.layers[index].outputs[0].memory == "external"
                move = replace(move, zero=zero, directory=directory - first.address)
                commands[index] = [replace(move, encode=stores, decode=not stores)]
            size = directory + 4 * rows
    return replace(program, external_bytes=size)


def _clamped_zero(program: Program, transfers: list[Layer]) -> int | None:
    """The zero point of the map that they move, if the layer that makes it clamps there, as a ReLU does."""
    tiles = {place.tensor for x in transfers for place in (*x.inputs, *x.outputs) if place.memory == "arena"}
    lows, zeros = set(), set()
    for layer in program.layers:
        if isinstance(layer.op, Transfer) or not layer.outputs:
            continue
        conv = conv_of(layer.op)
        last = layer.op.elementwise if isinstance(layer.op, Fused) and layer.op.elementwise else conv or layer.op
        if layer.outputs[0].tensor in tiles and isinstance(last, QuantizedAdd):
            lows.add(last.low)
        elif layer.outputs[0].tensor in tiles and conv and last is conv:
            lows.add(int(max(conv.low, -128)))
            zeros.add(conv.zero_point)
        if conv and layer.inputs[0].tensor in tiles:
            zeros.add(conv.pad_value)
    return min(lows & zeros, default=None)
