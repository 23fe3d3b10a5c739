"""The dense engine: an array of streams by pixel lanes. Each cycle, each stream's weight meets one tap of each lane."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..formats import Blocked, RunLengthCode
from ..types import INT32, Array, ceil_div
from .bus import Call, totals
from .commands import DenseConvolution, Weights
from .hardware import Hardware
from .patches import Patches
from .weights import arrays_of, filter_shape, stored_bytes


@dataclass(frozen=True)
class Issued:
    """What one stream's decoder does, with an entry for each cycle."""

    address: Array
    """The other operand's address counter. It runs on from one filter's taps into the next filter's."""
    value: Array
    gated: Array


def decode_stream(code: RunLengthCode, stream: int) -> Issued:
    counts, data = code.counts[stream], code.data[stream]
    sent = code.valid[stream] | code.repeating[stream]
    # Looking one element ahead, the decoder steps over a run that follows a value. Any other run takes a gated cycle.
    stepped_over = ~sent & np.append(False, sent[:-1]) & (counts > 0)
    cycles = np.where(sent, counts, ~stepped_over)
    element = np.repeat(np.arange(len(counts)), cycles)
    repeat = np.arange(len(element)) - (np.cumsum(cycles) - cycles)[element]
    last_value = np.maximum.accumulate(np.arange(len(counts)) * code.valid[stream])
    return Issued((np.cumsum(counts) - counts)[element] + repeat, data[last_value[element]], ~sent[element])


@lru_cache(maxsize=64)
def _streams(command: DenseConvolution, hardware: Hardware) -> list[Issued]:
    arrays, count = arrays_of(command, Weights.DENSE, Weights.RLE), min(hardware.streams, command.filters)
    if command.format == Weights.RLE:
        code = RunLengthCode.from_arrays(arrays)
        if len(code.data) != count:
            raise ValueError(f"it has {len(code.data)} streams, where the engine takes {count}")
        return [decode_stream(code, stream) for stream in range(count)]
    weights = Blocked(filter_shape(command), 1, count).decode(arrays | {"bias": np.empty(0)}).weights.swapaxes(1, 2)
    plain = (weights[stream::count].ravel() for stream in range(count))
    return [Issued(np.arange(len(values)), values, np.zeros(len(values), bool)) for values in plain]


def run_dense(call: Call, command: DenseConvolution) -> Array:
    hardware, counters = call.hardware, call.counters
    patches = Patches(call, command, hardware.pixel_lanes, hardware.patch_depth)
    taps, pixels = patches.values.shape
    if command.filters > (hardware.streams if patches.parts > 1 else hardware.accumulators // hardware.pixel_lanes):
        raise ValueError(f"{command.filters} filters of {taps} taps are more than the dense engine takes at once")

    streams = _streams(command, hardware)
    sums = np.zeros((command.filters, pixels), INT32)
    cycles = np.zeros((len(streams), patches.parts), np.int64)
    multiplies = 0
    for number, issued in enumerate(streams):
        address, value = issued.address[~issued.gated], issued.value[~issued.gated].astype(INT32)
        bounds = np.searchsorted(address, np.arange(len(sums[number :: len(streams)]) + 1) * taps)
        for total, start, stop in zip(sums[number :: len(streams)], bounds, bounds[1:]):
            total += np.einsum("t,tp->p", value[start:stop], patches.values[address[start:stop] % taps])
        part = np.minimum(issued.address // hardware.patch_depth, patches.parts - 1)
        cycles[number] = totals(part, None, patches.parts)
        multiplies += len(value)

    passes, longest = patches.passes, cycles.max(axis=0)
    passes["work"] += longest
    # Streams that fit the decoders' rings are marked at their start, and rewound for each further batch of pixels.
    fetching = passes[:1] if stored_bytes(command) <= hardware.ring_bytes else passes
    fetching["weight_reads"] += ceil_div(stored_bytes(command), hardware.weight_port * patches.parts)
    counters.gated_cycles += len(passes) * int(cycles.sum() - multiplies)
    counters.stalled(imbalance=len(passes) * (longest.sum() - ceil_div(cycles.sum(), len(streams))))
    counters.operand_bytes += multiplies * pixels
    counters.accumulator_accesses += sums.size
    return patches.finish(sums, multiplies)
