"""The index engine: each listed feature meets its channel's weights, and the products scatter over the banks."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..formats import Lists
from ..formats.lists import weight_indices
from ..ops import Axis, Window
from ..types import INT32, Array, ceil_div, lowest
from .bus import Call, totals
from .commands import Fold, IndexConvolution, IndexPool, Weights
from .feature_lists import DROPPED, FeatureLists
from .output import Values, finish_convolution
from .weights import arrays_of, filter_shape, taps_by_phase


class _WeightLists(NamedTuple):
    taps: Array
    """The mirrored kernel's taps, in the stored order."""
    values: Array
    """[channel, stored tap, filter of the group]."""
    present: Array | None
    """Which of them are listed; None if all are."""
    lengths: Array
    """How many indices each channel's list stores."""


@lru_cache(maxsize=64)
def _weight_lists(command: IndexConvolution) -> _WeightLists:
    window, arrays = command.window, arrays_of(command, Weights.DENSE, Weights.LIST)
    shape = (command.channels, window.taps, command.filters // command.groups)
    if command.format == Weights.DENSE:
        values = arrays["weights"].reshape(shape).astype(INT32)
        return _WeightLists(taps_by_phase(window), values, None, np.zeros(command.channels))
    listed = Lists(filter_shape(command, command.groups), command.groups).listed(arrays, window)
    row = np.searchsorted(weight_indices(window.rows), listed.row)
    column = np.searchsorted(weight_indices(window.columns), listed.column)
    values = np.zeros(shape, INT32)
    values[listed.channel, row * window.columns.kernel + column, listed.filter % shape[2]] = listed.value
    return _WeightLists(np.arange(window.taps), values, values != 0, totals(listed.channel, None, command.channels))


def run_index(call: Call, command: IndexConvolution) -> Array:
    window, epilogue, weights = command.window, command.epilogue, _weight_lists(command)
    rows = range(call.rows.start * epilogue.pool_rows, call.rows.stop * epilogue.pool_rows)
    columns = range(window.columns.outputs // epilogue.pool_columns * epilogue.pool_columns)
    lists = FeatureLists(
        call, command.inputs[0], window, command.channels, command.zero, command.tiling, (rows, columns)
    )
    sums, places = lists.accumulators(command.filters)

    members, group_channels = weights.values.shape[2], command.channels // command.groups
    for stored, tap in enumerate(weights.taps):
        targets = lists.targets[lists.pixel, tap]
        kept = np.flatnonzero(targets != DROPPED)
        channel = lists.channel[kept]
        accumulators = (targets[kept] + channel // group_channels * members)[:, None] + np.arange(members)
        products = lists.value[kept, None] * weights.values[channel, stored]
        sums += totals(accumulators.ravel(), products.ravel(), len(sums))
        present = None if weights.present is None else weights.present[channel, stored]
        lists.occupy_banks(lists.step[kept, None], accumulators, present)

    # A complete list only has to be rotated onto the banks. Each weight with an index of its own needs a remapper.
    indexed = totals(lists.step, weights.lengths[lists.channel], len(lists.step_pass))
    reads = _weight_reads(lists, weights, call.hardware.weight_port)
    multiplies = lists.charge(reads, ceil_div(indexed, call.hardware.remappers))
    call.counters.multiplies += multiplies
    call.counters.skipped_multiplies += places.size * window.taps * group_channels - multiplies
    finish_convolution(call, command, sums[places], lists.output_pass + 1, lists.beats)
    return lists.beats


def _weight_reads(lists: FeatureLists, weights: _WeightLists, port: int) -> Array:
    """The words of the weight buffer that each step reads. The last word read is kept, and not read again."""
    _, taps, members = weights.values.shape
    if weights.present is None:
        # Implied indices let the engine go straight to the first tap that survives, and stop after the last.
        kept = lists.targets[:, weights.taps] != DROPPED
        start = (lists.channel * taps + kept.argmax(axis=1)[lists.pixel]) * members
        stop = (lists.channel * taps + taps - kept[:, ::-1].argmax(axis=1)[lists.pixel]) * members
        steps, arrays = lists.step, 1
    else:
        lengths = weights.lengths
        reading = lengths[lists.channel] > 0
        channel = lists.channel[reading]
        stop = np.cumsum(lengths)[channel]
        start, steps, arrays = stop - lengths[channel], lists.step[reading], 2  # Indices and values.
    first, last = start // port, (stop - 1) // port
    words = last - first + 1
    words[1:] -= (first[1:] == last[:-1]) & (steps[1:] == steps[:-1])
    return arrays * totals(steps, words, len(lists.step_pass))


def run_pool(call: Call, command: IndexPool) -> Array:
    window, rows, first_row = command.window, call.rows, 0
    if command.running:
        window, rows, first_row = Window(Axis(len(rows), len(rows)), window.columns), range(1), rows.start
    source, *others = command.inputs
    outputs = (rows, range(window.columns.outputs))
    lists = FeatureLists(
        call, source, window, command.channels, command.zero, command.tiling, outputs, pooling=True, first_row=first_row
    )
    folded, places = lists.accumulators(command.channels)

    feature, tap = np.nonzero(lists.targets[lists.pixel] != DROPPED)
    accumulators = lists.targets[lists.pixel[feature], tap] + lists.channel[feature]
    lists.occupy_banks(lists.step[feature], accumulators)
    lists.charge()
    if command.fold == Fold.ADD:
        folded += totals(accumulators, lists.value[feature], len(folded))
        values = (folded[places] + command.zero * window.taps).astype(INT32)
    else:
        # A window with fewer listed features than pixels holds a zero, which competes too.
        listed = totals(accumulators, None, len(folded))[places]
        pixels = totals(lists.targets[lists.targets != DROPPED], None, len(folded))[places[:, :, :1]]
        folded[places] = np.where(listed < pixels, 0, lowest(source.dtype) - command.zero)
        np.maximum.at(folded, accumulators, lists.value[feature])
        values = (folded[places] + command.zero).astype(source.dtype)

    flow = Values(call, lists.beats, lists.output_pass + 1, rows.start, command.channels)
    flow.leave_accumulators()
    flow.spend(trips=1, operations=1)
    if first_row:
        values += flow.load(command.result)
    flow.store(command.result, flow.run(command.program, values, others))
    return lists.beats
