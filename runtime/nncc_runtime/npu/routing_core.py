"""The routing core. It takes primary capsules from the feature buffer, and gives output capsules back.

All that lies between stays in its own two memories. Its units work side by side, and the busiest sets the pace.
"""

import numpy as np

from ..layout import Layout
from ..ops import Axis, Conv, Filters, PredictAndRoute, Routing, Squash, Window
from ..ops.routing import POWERS, Pass
from ..ops.squash import BlendSquasher, RootSquasher, TableSquasher
from ..types import INT8, INT32, Array, Shape, ceil_div
from .bus import Call
from .commands import Matrices, Operand, Route, SquashRows, SquashUnit
from .hardware import Hardware
from .pipeline import new_beats

PAIR_BYTES = 6
"""A logit and a coefficient."""


def holds(hardware: Hardware, primary_bytes: int, shape: Shape, table: Array) -> bool:
    """Whether its memories hold routing on input capsules of this shape. The matrices only pass through."""
    primaries, outputs, size = shape
    kept = primaries * outputs * PAIR_BYTES + table.nbytes + POWERS.nbytes
    fits_input = primary_bytes + (primaries + 2 * 4 + 2) * outputs * size <= hardware.routing_input_bytes
    return fits_input and kept <= hardware.routing_weight_bytes


def squash_cycles(hardware: Hardware, squasher: TableSquasher, count: int, size: int) -> int:
    exact = isinstance(squasher, RootSquasher)
    return count * (
        ceil_div((2 + exact) * size, hardware.routing_multipliers) + (hardware.root_latency if exact else 2)
    )


def pass_multiplies(op: Routing, index: int, counts: Pass, size: int) -> int:
    if not index:
        return counts.read * size
    if op.gate is None:
        return counts.read * 2 * size
    return counts.read * size + counts.measured * (size + 2) + counts.updated * 2 * size


def pass_cycles(hardware: Hardware, op: Routing, index: int, counts: Pass, shape: Shape) -> int:
    _, outputs, size = shape
    assert isinstance(op.squasher, TableSquasher)
    busiest = max(
        ceil_div(pass_multiplies(op, index, counts, size), hardware.routing_multipliers),
        ceil_div(counts.read * size, hardware.routing_port),
        ceil_div(counts.coupled * outputs, hardware.softmax_lanes),
        ceil_div(_pair_traffic(op, index, counts, shape), hardware.routing_port),
    )
    return busiest + squash_cycles(hardware, op.squasher, outputs, size)


def _pair_traffic(op: Routing, index: int, counts: Pass, shape: Shape) -> int:
    """Only selective routing stores anything: a bit for each pair, and a logit and a coefficient for updated ones."""
    primaries, outputs, _ = shape
    return 0 if op.gate is None or not index else 2 * (ceil_div(primaries * outputs, 8) + PAIR_BYTES * counts.updated)


def run_squash(call: Call, command: SquashRows) -> Array:
    beats, rows, squasher = new_beats(1), len(call.rows), _squasher(command.unit)
    x = _load(call, command.inputs[0], (call.rows, range(1), range(command.channels)), beats)
    (y,) = Squash(squasher, command.zero, command.multiplier).evaluate(x[:, 0])
    beats["work"] = squash_cycles(call.hardware, squasher, rows, command.channels)
    call.counters.routing_multiplies += 3 * x.size
    _store(call, command.result, call.rows, y[:, None], beats)
    return beats


def run_route(call: Call, command: Route) -> Array:
    """One beat takes the capsules in, one makes each iteration, and the last gives the results back."""
    hardware, counters, shape = call.hardware, call.counters, (command.primaries, command.outputs, command.size)
    squasher = _squasher(command.unit)
    op = Routing(squasher, command.iterations, command.gate if command.selective else None, command.decay)
    primary_bytes = sum(x.groups * x.inputs for x in command.matrices)
    if not holds(hardware, primary_bytes, shape, squasher.table):
        raise ValueError(f"input capsules of {list(shape)} are more than the routing core's memories hold")

    beats = new_beats(op.iterations + 2)
    if command.matrices:
        (matrices,) = command.matrices
        primary = _load(call, command.inputs[0], (range(1), range(1), range(primary_bytes)), beats[:1])
        layout = Layout((1, *shape), (0, *matrices.strides), matrices.offset)
        capsules = PredictAndRoute(_conv(matrices), layout, op).predict(primary)
        beats["work"][0] = matrix_cycles(hardware, len(matrices.weights))
        counters.routing_multiplies += len(matrices.weights)
        counters.routing_weight_bytes += len(matrices.weights)
    else:
        capsules = _load(call, command.inputs[0], tuple(map(range, shape)), beats[:1])[None]
        beats["work"][0] = ceil_div(capsules.size, hardware.routing_port)
    counters.routing_input_bytes += 2 * primary_bytes + capsules.size

    outputs, passes = op.route(capsules)
    for index, counts in enumerate(passes):
        beats["work"][1 + index] = cycles = pass_cycles(hardware, op, index, counts, shape)
        counters.routing_iteration_cycles += cycles
        counters.routing_multiplies += pass_multiplies(op, index, counts, command.size) + 3 * outputs.size
        counters.routing_input_bytes += counts.read * command.size
        counters.routing_weight_bytes += _pair_traffic(op, index, counts, shape)
        counters.capsule_reads += counts.read
        counters.skipped_updates += passes[0].read - counts.updated if index else 0
    _store(call, command.result, range(1), outputs, beats[-1:])
    return beats


def matrix_cycles(hardware: Hardware, weights: int) -> int:
    return ceil_div(weights, min(hardware.routing_multipliers, hardware.routing_port))


def _squasher(unit: SquashUnit) -> TableSquasher:
    table = np.frombuffer(unit.table, np.uint16)
    if unit.l1 or unit.linf:
        return BlendSquasher(table, unit.multiplier, unit.shift, unit.l1, unit.linf)
    return RootSquasher(table, unit.multiplier, unit.shift)


def _conv(matrices: Matrices) -> Conv:
    weights = np.frombuffer(matrices.weights, INT8).reshape(-1, 1, 1, matrices.inputs)
    parts = [
        np.frombuffer(matrices.bias, INT32),
        np.frombuffer(matrices.multiplier, INT32),
        np.frombuffer(matrices.shift, INT8),
    ]
    filters = Filters(weights, *(part.repeat(len(weights) // len(part)) for part in parts))
    return Conv(Window(Axis(1), Axis(1)), filters, matrices.groups, low=matrices.low, high=matrices.high)


def _load(call: Call, operand: Operand, box: tuple[range, ...], beat: Array) -> Array:
    addresses = call.addresses(operand, *np.ix_(*box))
    return call.load(operand, addresses.ravel(), beat, np.zeros(addresses.size, int)).reshape(addresses.shape)


def _store(call: Call, operand: Operand, rows: range, values: Array, beat: Array) -> None:
    addresses = call.addresses(operand, *np.ix_(rows, range(values.shape[1]), range(values.shape[2])))
    call.store(operand, addresses.ravel(), values.ravel(), beat, np.zeros(values.size, int))
