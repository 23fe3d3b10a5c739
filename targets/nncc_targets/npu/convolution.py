"""A convolution on each engine and in each format, cut by its filters into commands that the buffers hold."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nncc_runtime.formats import Blocked, Columns, FilterFormat, Lists, RunLengths
from nncc_runtime.npu.commands import Command, Epilogue, Fold, Weights
from nncc_runtime.npu.microcode import assemble, disassemble
from nncc_runtime.npu.weights import pack_arrays
from nncc_runtime.ops import Conv, Filters, Fused
from nncc_runtime.ops.conv import moved_bias
from nncc_runtime.types import INT8, Array

from ..kernel import Site
from ..target import Target
from .engine_kernel import (
    COMMAND_BYTES,
    OPERAND_BYTES,
    EngineKernel,
    describe,
    engine_kernel,
    expression_of,
    hardware_of,
    total_cycles,
)
from .mappings import Mapping, Workpiece, on_dense_engine, on_index_engine, on_matrix_engine


class _Way(NamedTuple):
    engine: str
    weights: Weights
    format: Callable[..., FilterFormat]
    place: Callable[[Workpiece, Weights, int, int], Mapping | None]


_WAYS = (
    _Way("dense", Weights.DENSE, partial(Blocked, block=1), on_dense_engine),
    _Way("dense", Weights.RLE, RunLengths, on_dense_engine),
    _Way("index", Weights.DENSE, partial(Blocked, block=1), on_index_engine),
    _Way("index", Weights.LIST, Lists, on_index_engine),
    _Way("matrix", Weights.COLUMNS, Columns, on_matrix_engine),
)
_DENSITIES: WeakKeyDictionary[Filters, Array] = WeakKeyDictionary()


def convolution_kernels(site: Site, target: Target) -> list[EngineKernel]:
    op = site.op if isinstance(site.op, Fused) else Fused(site.op) if isinstance(site.op, Conv) else None
    if not op or not (epilogue := epilogue_of(op)):
        return []
    piece = _workpiece(site, target, op.conv, epilogue)
    return [kernel for way in _WAYS if (kernel := _fastest(site, target, piece, epilogue, way))]


def epilogue_of(op: Fused) -> Epilogue | None:
    """Without the filters' own numbers. None if the accelerator cannot do the layer."""
    conv, pool = op.conv, op.pool
    if not conv.is_integer or conv.filters.weights.dtype != INT8:
        return None
    program = assemble(expression_of(op.elementwise)) if op.elementwise else b""
    pool_program = assemble(pool.finish) if pool else b""
    if program is None or pool_program is None or (pool and not pool.window.columns.tiles):
        return None
    low, high = map(int, conv.limits)
    epilogue = Epilogue(b"", b"", b"", conv.zero_point, low, high, program)
    if not pool:
        return epilogue
    rows, columns = pool.window.rows, pool.window.columns
    if columns.outputs != columns.size // columns.kernel:
        return None
    fold = Fold[pool.fold.upper()]
    return replace(epilogue, fold=fold, pool_rows=rows.kernel, pool_columns=columns.kernel, pool_program=pool_program)


def _workpiece(site: Site, target: Target, conv: Conv, epilogue: Epilogue) -> Workpiece:
    hardware, filters = hardware_of(target), conv.filters
    if filters not in _DENSITIES:
        fullest_first = np.sort((filters.weights != 0).reshape(conv.outputs, -1).mean(axis=1))[::-1]
        _DENSITIES[filters] = np.cumsum(fullest_first) / np.arange(1, conv.outputs + 1)
    pool, itemsize = (epilogue.pool_rows, epilogue.pool_columns), site.output.dtype.itemsize
    shrink = pool[0] * pool[1]
    programs = ((epilogue.program, 1), (epilogue.pool_program, shrink))
    return Workpiece(
        hardware,
        conv,
        site.inputs[0],
        site.band * pool[0],
        pool,
        trips=1 + sum(disassemble(program).trips(hardware) / share for program, share in programs if program),
        traffic=itemsize / shrink + sum(x.dtype.itemsize for x in site.inputs[1:]),
        capacity=min(hardware.accumulators, hardware.auxiliary_bytes // itemsize),
        densities=_DENSITIES[filters],
    )


def _cuts(conv: Conv) -> Iterator[list[range]]:
    """Ways to cut the filters. A piece is some whole groups, or a part of one."""
    members = conv.outputs // conv.groups
    spans = []
    if conv.groups > 1:
        spans.append((conv.outputs, members))
    if members > 1 or conv.groups == 1:
        spans.append((members, 1))
    for whole, unit in spans:
        powers = (unit << power for power in range((whole // unit - 1).bit_length())[::-1])
        for step in (whole, *powers):
            starts = range(0, conv.outputs, whole)
            yield [
                range(at, min(at + step, start + whole)) for start in starts for at in range(start, start + whole, step)
            ]


def _fastest(site: Site, target: Target, piece: Workpiece, epilogue: Epilogue, way: _Way) -> EngineKernel | None:
    conv, hardware = piece.conv, piece.hardware
    members = conv.outputs // conv.groups
    fixed = COMMAND_BYTES + OPERAND_BYTES * len(site.inputs) + len(epilogue.program) + len(epilogue.pool_program)
    best: tuple[float, float, list[range], dict[int, Mapping]] | None = None
    for cut in _cuts(conv):
        counts = [len(part) for part in cut]
        placed = {n: way.place(piece, way.weights, n, max(1, n // members)) for n in set(counts)}
        fitting = {n: x for n, x in placed.items() if x and x.most_size + fixed + 9 * n <= hardware.weight_bytes}
        if len(fitting) == len(placed):
            sizes = [fitting[n].size + fixed + 8 * n for n in counts]
            cycles = total_cycles(site, target, sum(fitting[n].cycles for n in counts), sizes)
            if best and cycles > 1.5 * best[0]:
                break
            if not best or cycles < best[0]:
                best = (cycles, sum(sizes), cut, fitting)
    if not best:
        return None
    cycles, size, cut, mappings = best

    def make() -> list[Command]:
        return [_command(site, conv, epilogue, way, part, mappings[len(part)]) for part in cut]

    format = way.format(conv.filters.weights.shape, conv.groups)
    return engine_kernel(site, target, way.engine, cycles, size, make, format)


def _command(site: Site, conv: Conv, epilogue: Epilogue, way: _Way, part: range, mapping: Mapping) -> Command:
    filters = conv.filters.select(np.array(part))
    members, channels = conv.outputs // conv.groups, filters.weights.shape[3]
    bias = filters.bias
    if way.engine == "index":
        # Its lists hold distances from the zero point, which the bias has folded in for engines that read plain values.
        bias = moved_bias(bias, filters.weights, conv.pad_value)
    source, *others = site.inputs
    return mapping.command(
        result=describe(site.output, 0, channel=part.start),
        inputs=(
            describe(source, 1, channel=part.start // members * channels),
            *(describe(x, register, channel=part.start) for register, x in enumerate(others, 2)),
        ),
        rows=site.rows,
        window=conv.window,
        channels=channels * max(1, len(part) // members),
        filters=len(part),
        zero=conv.pad_value,
        epilogue=replace(
            epilogue, bias=bias.tobytes(), multiplier=_each(filters.multiplier), shift=_each(filters.shift)
        ),
        format=way.weights,
        arrays=pack_arrays(way.weights, mapping.encode(filters)),
        **mapping.fields,
    )


def _each(values: Array | None) -> bytes:
    return b"" if values is None else (values[:1] if (values == values[0]).all() else values).tobytes()
