"""Squashing and routing on the routing core."""

import math

import numpy as np

from nncc_runtime.layout import Layout
from nncc_runtime.npu import Hardware, routing_core
from nncc_runtime.npu.commands import Command, Matrices, Route, SquashRows, SquashUnit, pack
from nncc_runtime.ops import Conv, PredictAndRoute, Routing, Squash
from nncc_runtime.ops.routing import Pass
from nncc_runtime.ops.squash import BlendSquasher, Squasher, TableSquasher
from nncc_runtime.types import INT8, Array, Shape

from ..kernel import Site
from ..portable.capsules import UPDATED_SHARE
from ..target import Target
from .engine_kernel import EngineKernel, describe, engine_kernel, hardware_of


def can_route(hardware: Hardware, op: Routing, shape: Shape, matrices: Conv | None) -> bool:
    if not op.is_integer or shape[0] > 1 or not isinstance(op.squasher, TableSquasher):
        return False
    if matrices and (matrices.filters.weights.dtype, matrices.result_dtype, matrices.zero_point) != (INT8, INT8, 0):
        return False
    primary_bytes = matrices.inputs if matrices else 0
    return routing_core.holds(hardware, primary_bytes, shape[1:], op.squasher.table) and (
        2 * math.prod(shape[2:]) <= hardware.auxiliary_bytes
    )


def routing_kernels(site: Site, target: Target) -> list[EngineKernel]:
    hardware, op, (x,) = hardware_of(target), site.op, site.inputs
    matrices, capsules, op = (
        (op.matrices, op.capsules, op.routing) if isinstance(op, PredictAndRoute) else (None, x.layout, op)
    )
    assert isinstance(op, Routing)
    if not can_route(hardware, op, capsules.shape, matrices):
        return []
    shape = primaries, outputs, size = capsules.shape[1:]
    command = Route(
        result=describe(site.output, 0),
        inputs=(describe(x, 1, None if matrices else Layout(shape, capsules.strides[1:])),),
        rows=1,
        unit=_unit(op.squasher),
        primaries=primaries,
        outputs=outputs,
        size=size,
        iterations=op.iterations,
        selective=op.gate is not None,
        gate=op.gate or 0,
        decay=op.decay,
        matrices=(_matrices(matrices, capsules),) if matrices else (),
    )
    pairs = primaries * outputs
    updated = pairs if op.gate is None else round(UPDATED_SHARE * pairs)
    reads = [pairs if index < 2 else updated for index in range(op.iterations)]
    passes = [Pass(n, n // 2, updated, min(primaries, updated) if index else 0) for index, n in enumerate(reads)]
    cycles = sum(routing_core.pass_cycles(hardware, op, index, counts, shape) for index, counts in enumerate(passes))
    return [_kernel(site, target, command, cycles + x.type.nbytes // hardware.feature_port)]


def squash_kernels(site: Site, target: Target) -> list[EngineKernel]:
    hardware, op, (rows, size) = hardware_of(target), site.op, site.output.layout.shape
    assert isinstance(op, Squash)
    if not isinstance(op.squasher, TableSquasher) or not op.multiplier:
        return []
    result, x = (
        describe(operand, register, Layout((rows, 1, size), (operand.layout.strides[0], 0, operand.layout.strides[1])))
        for register, operand in enumerate((site.output, *site.inputs))
    )
    command = SquashRows(result, (x,), rows, _unit(op.squasher), size, op.input_zero, op.multiplier)
    return [_kernel(site, target, command, routing_core.squash_cycles(hardware, op.squasher, rows, size))]


def _kernel(site: Site, target: Target, command: Command, working: int) -> EngineKernel:
    hardware, size = hardware_of(target), len(pack(command))
    cycles = working + size / hardware.external_port + site.calls * hardware.command_latency
    return engine_kernel(site, target, "routing", cycles, size, lambda: [command])


def _unit(squasher: Squasher) -> SquashUnit:
    assert isinstance(squasher, TableSquasher)
    blend = (squasher.l1, squasher.linf) if isinstance(squasher, BlendSquasher) else (0, 0)
    return SquashUnit(squasher.table.tobytes(), squasher.multiplier, squasher.shift, *blend)


def _matrices(conv: Conv, capsules: Layout) -> Matrices:
    def fewest(values: Array | None) -> bytes:
        parts = (np.zeros(conv.outputs, INT8) if values is None else values).reshape
        return next(x[:, 0].tobytes() for n in (1, conv.groups, conv.outputs) if not np.diff(x := parts(n, -1)).any())

    filters, (low, high) = conv.filters, conv.limits
    numbers = map(fewest, (filters.bias, filters.multiplier, filters.shift))
    sizes = conv.groups, conv.inputs // conv.groups, int(low), int(high)
    return Matrices(*sizes, capsules.offset, capsules.strides[1:], filters.weights.tobytes(), *numbers)
