"""The matrix engine: a controller deals the weights of interleaved columns to the PEs that own their rows."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..formats import Columns
from ..formats.sparse import line_numbers
from ..types import INT32, Array, ceil_div
from .bus import Call
from .commands import MatrixConvolution, Weights
from .hardware import Hardware
from .patches import Patches
from .weights import arrays_of, filter_shape, stored_bytes


class Timing(NamedTuple):
    cycles: int
    misses: int
    """Stalled cycles of all PEs together."""
    shifts: int
    """Groups that the global buffer supplied."""


@dataclass(frozen=True)
class Dealt:
    """The weights in the order in which the controller sends them."""

    pe: Array
    filter: Array
    column: Array
    value: Array


def shift_groups(columns: Array, hardware: Hardware) -> tuple[Array, int]:
    """For one PE's column numbers: the cycles that each stalls for, and how many groups shift into the local buffer.

    The buffer begins empty, before group 0. A column behind those held, which only row order has, starts it anew.
    """
    size, depth = hardware.group_size, hardware.local_groups
    wanted = columns // size
    after = (columns + hardware.local_prefetch) // size
    stalls, shifts = np.zeros(len(columns), np.int64), 0
    lowest, highest = 0, -1
    falls = np.flatnonzero(np.diff(columns) < 0) + 1
    for start, stop in zip([0, *falls], [*falls, len(columns)]):
        if start < stop:
            if wanted[start] < max(lowest, highest - depth + 1):
                lowest, highest = wanted[start], wanted[start] - 1
            held = np.maximum.accumulate(np.append(highest, after[start:stop]))
            stalls[start:stop] = np.maximum(0, wanted[start:stop] - held[:-1])
            shifts, highest = shifts + held[-1] - highest, held[-1]
    return stalls, int(shifts)


def time_weights(pes: Array, columns: Array, width: int, hardware: Hardware) -> Timing:
    """The controller sends up to `width` weights a cycle, in order, and waits at one whose PE's queue is full.

    A weight is sent, then begun in a later cycle, when it leaves the queue. Each kind of time follows from the other
    by a running maximum, so they are computed in turn until neither changes.
    """
    if not len(pes):
        return Timing(0, 0, 0)
    order = np.argsort(pes, kind="stable")
    pe, index = pes[order], np.arange(len(pes))
    streams = [shift_groups(x, hardware) for x in np.split(columns[order], np.flatnonzero(np.diff(pe)) + 1)]
    stalls = np.concatenate([stalls for stalls, _ in streams])
    spent = np.cumsum(1 + stalls) - (1 + stalls)
    # Adding this keeps one PE's maximum from running on into the next PE's.
    apart = pe * 4 * (int(spent[-1]) + len(pes) + 1)
    queue = hardware.queue_length
    queued = np.flatnonzero(pe[queue:] == pe[:-queue])

    sent, room = index // width, np.zeros(len(pes), np.int64)
    while True:
        begun = np.maximum.accumulate(sent[order] + 1 - spent + apart) - apart + spent
        room[order[queued + queue]] = begun[queued]
        before, sent = sent, (np.maximum.accumulate(room * width - index) + index) // width
        if np.array_equal(before, sent):
            return Timing(int((begun + 1 + stalls).max()), int(stalls.sum()), sum(shifts for _, shifts in streams))


def deal(command: MatrixConvolution, hardware: Hardware) -> Dealt:
    arrays = arrays_of(command, Weights.COLUMNS)
    height = Columns(filter_shape(command), submatrices=command.submatrices).height
    column, submatrix = np.divmod(line_numbers(arrays["lengths"]), command.submatrices)
    row = arrays["rows"].astype(np.int64)
    assigned = hardware.row_balancing and "owners" in arrays
    pe = arrays["owners"][row].astype(np.int64) if assigned else row % hardware.matrix_pes
    if pe.max(initial=0) >= hardware.matrix_pes:
        raise ValueError(f"it gives a row to PE {pe.max()}, but the matrix engine has {hardware.matrix_pes}")
    order = np.arange(len(pe))
    if not hardware.column_order:
        by_rows = np.lexsort((column, submatrix, row, pe))
        turn = order - np.searchsorted(pe[by_rows], pe[by_rows])
        order = by_rows[np.argsort(turn, kind="stable")]
    return Dealt(pe[order], (submatrix * height + row)[order], column[order], arrays["values"][order].astype(INT32))


@lru_cache(maxsize=64)
def _prepare(command: MatrixConvolution, hardware: Hardware, depth: int, parts: int) -> tuple[Dealt, list[Timing]]:
    """Time does not depend on the input, so it is worked out once for each part of the vector."""
    dealt = deal(command, hardware)
    width = hardware.weight_port // (1 + arrays_of(command, Weights.COLUMNS)["rows"].itemsize)
    inside = (dealt.column // depth == part for part in range(parts))
    return dealt, [time_weights(dealt.pe[x], dealt.column[x] % depth, width, hardware) for x in inside]


def run_matrix(call: Call, command: MatrixConvolution) -> Array:
    hardware, counters = call.hardware, call.counters
    if command.filters > hardware.accumulators:
        raise ValueError(f"{command.filters} rows are more than the accumulators hold")
    vectors = Patches(call, command, 1, hardware.operand_bytes // 2)
    dealt, timings = _prepare(command, hardware, hardware.operand_bytes // 2, vectors.parts)
    count = vectors.values.shape[1]
    sums = np.zeros((command.filters, count), INT32)
    for pe in range(hardware.matrix_pes):
        own = dealt.pe == pe
        np.add.at(sums, dealt.filter[own], dealt.value[own, None] * vectors.values[dealt.column[own]])

    vectors.passes["work"] += [timing.cycles for timing in timings]
    vectors.passes["weight_reads"] += ceil_div(stored_bytes(command), hardware.weight_port * vectors.parts)
    cycles, misses, shifts = map(sum, zip(*timings))
    weights = len(dealt.value)
    busy, stalled = ceil_div(weights, hardware.matrix_pes), ceil_div(weights + misses, hardware.matrix_pes)
    counters.stalled(local_buffer=count * (stalled - busy), imbalance=count * (cycles - stalled))
    counters.operand_bytes += count * shifts * hardware.group_size
    counters.accumulator_accesses += 2 * count * weights
    return vectors.finish(sums, weights)
