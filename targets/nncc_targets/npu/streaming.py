"""Operations without weights: maps on the output circuit, copies, and pools on the index engine."""

import math

from nncc_runtime.expr import Input
from nncc_runtime.layout import Layout, coalesce
from nncc_runtime.npu import commands
from nncc_runtime.npu.commands import Command, Fold
from nncc_runtime.npu.microcode import assemble, disassemble
from nncc_runtime.ops import Axis, Elementwise, Map, Pool, Transfer, Window
from nncc_runtime.types import INT8, INT32, UINT8, ceil_div, lowest

from ..kernel import Site
from ..target import Target
from .engine_kernel import (
    OPERAND_BYTES,
    EngineKernel,
    describe,
    engine_kernel,
    expression_of,
    hardware_of,
    total_cycles,
)
from .tiling import best_tiles

_FIELD_BYTES = 64


def elementwise_kernels(site: Site, target: Target) -> list[EngineKernel]:
    hardware, operands = hardware_of(target), (site.output, *site.inputs)
    within_rows = coalesce(*(Layout(x.layout.shape[1:], x.layout.strides[1:]) for x in operands))
    if len(within_rows[0].shape) > 2:
        return []
    columns, channels = (1, *within_rows[0].shape)[-2:]
    layouts = [
        Layout((site.rows, columns, channels), (x.layout.strides[0], *(0, *row.strides)[-2:]))
        for x, row in zip(operands, within_rows)
    ]
    result, *inputs = (describe(x, register, layout) for register, (x, layout) in enumerate(zip(operands, layouts)))
    accesses = sum(_accesses(layout, x.dtype.itemsize, hardware.feature_port) for x, layout in zip(operands, layouts))

    op = site.op
    if not isinstance(op, Elementwise) or (isinstance(op, Map) and op.is_copy):
        source = inputs[op.expr.index if isinstance(op, Map) and isinstance(op.expr, Input) else 0]
        if isinstance(op, Transfer):
            pace = hardware.drain_period if op.is_store else 1
            accesses = max(accesses, site.output.type.nbytes * pace // hardware.external_port)
        return _kernel(site, target, "dense", accesses, commands.Move(result, (source,), site.rows, columns, channels))
    if (program := assemble(expression_of(op))) is None:
        return []
    code, count = disassemble(program), layouts[0].size
    cycles = max(accesses, count * code.lookups, count * code.trips(hardware) / hardware.output_lanes)
    command = commands.Elementwise(result, tuple(inputs), site.rows, columns, channels, program)
    return _kernel(site, target, "matrix", cycles, command, len(program))


def pool_kernels(site: Site, target: Target) -> list[EngineKernel]:
    op, hardware, source = site.op, hardware_of(target), site.inputs[0]
    rows, columns, channels = source.layout.shape
    if isinstance(op, Pool):
        window, band, fold, finish, layout = op.window, site.band, Fold[op.fold.upper()], op.finish, site.output.layout
    else:
        window, band, fold, finish = Window(Axis(rows, rows), Axis(columns, columns)), 0, Fold.ADD, Input(INT32, 0)
        layout = site.output.layout.broadcast((1, 1, channels))
    zero = op.pad_value if isinstance(op, Pool) and fold == Fold.ADD and window.is_padded else int(lowest(source.dtype))
    capacity = min(hardware.accumulators, hardware.auxiliary_bytes // site.output.dtype.itemsize)
    tiles, program = best_tiles(window, band, channels, capacity, hardware.pes, skew=True), assemble(finish)
    if source.dtype not in (INT8, UINT8) or not tiles or program is None:
        return []
    inputs = tuple(describe(x, register) for register, x in enumerate(site.inputs, 1))
    result, running = describe(site.output, 0, layout), not isinstance(op, Pool)
    command = commands.IndexPool(
        result, inputs, site.rows, window, channels, tiles.tiling, fold, zero, program, running
    )
    reads = _accesses(source.layout, 1, hardware.feature_port) * tiles.pixels_read / (rows * columns)
    updates = layout.size * window.taps / min(channels, hardware.pes)
    output = layout.size * (1 + disassemble(program).trips(hardware)) / hardware.output_lanes
    return _kernel(site, target, "index", max(reads, updates) + output, command, len(program) + 96)


def _accesses(layout: Layout, itemsize: int, port: int) -> int:
    (merged,) = coalesce(layout)
    if merged.strides[-1] != 1:
        return layout.size * ceil_div(itemsize, port)
    return math.prod(merged.shape[:-1]) * ceil_div(merged.shape[-1] * itemsize, port)


def _kernel(
    site: Site, target: Target, engine: str, work: float, command: Command, extra: int = 0
) -> list[EngineKernel]:
    size = _FIELD_BYTES + OPERAND_BYTES * (1 + len(command.inputs)) + extra
    if size > hardware_of(target).weight_bytes:
        return []
    return [engine_kernel(site, target, engine, total_cycles(site, target, work, [size]), size, lambda: [command])]
