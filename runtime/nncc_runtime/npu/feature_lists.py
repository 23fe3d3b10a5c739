"""The front of the index engine: the list maker, and the remapper that finds where each feature's products go."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..formats.lists import feature_bias, weight_indices
from ..ops import Axis, Window
from ..types import INT32, Array, ceil_div
from .bus import Call, totals
from .commands import Operand, Tiling
from .pipeline import new_beats

DROPPED = -1


def remap(axis: Axis, features: Array, outputs: range, pooling: bool = False) -> Array:
    """[feature, tap]: the output of each pair, counted from the first of `outputs`, or `DROPPED`."""
    if pooling and axis.tiles:
        output, remainder = features[:, None] // axis.kernel, np.zeros(1)
    else:
        output, remainder = np.divmod(features[:, None] + feature_bias(axis) + weight_indices(axis), axis.stride)
    return np.where(
        (remainder == 0) & (output >= outputs.start) & (output < outputs.stop), output - outputs.start, DROPPED
    )


class _Sweep(NamedTuple):
    """Along one axis: the features that each tile reads, and the outputs that each tile has."""

    tile: Array
    feature: Array
    targets: Array
    output_tile: Array
    output_place: Array


def _sweep(axis: Axis, outputs: range, size: int, pooling: bool) -> _Sweep:
    """Images follow each other along the axis, and no tile reaches from one into the next."""
    tiles: list[Sequence[Array]] = []
    start = outputs.start
    while start < outputs.stop:
        image, first = divmod(start, axis.outputs)
        tile = range(first, min(first + size, axis.outputs, first + outputs.stop - start))
        reach = Window(axis, axis).rows_read(tile)
        features = np.arange(reach.start, reach.stop)
        targets = remap(axis, features, tile, pooling)
        used = (targets != DROPPED).any(axis=1)
        inputs = (np.full(used.sum(), len(tiles)), features[used] + image * axis.size, targets[used])
        tiles.append((*inputs, np.full(len(tile), len(tiles)), np.arange(len(tile))))
        start += len(tile)
    return _Sweep(*map(np.concatenate, zip(*tiles)))


class FeatureLists:
    """A pass reads the pixels that one tile of outputs needs. Each step lists `list_length` elements of them."""

    def __init__(
        self,
        call: Call,
        source: Operand,
        window: Window,
        channels: int,
        zero: int,
        tiling: Tiling,
        outputs: tuple[range, range],
        *,
        pooling: bool = False,
        first_row: int = 0,
    ) -> None:
        self.call, self.source, self.tiling, hardware = call, source, tiling, call.hardware
        rows = _sweep(window.rows, outputs[0], tiling.rows, pooling)
        columns = _sweep(window.columns, outputs[1], tiling.columns, pooling)
        across = columns.output_tile[-1] + 1
        self.output_pass = rows.output_tile[:, None] * across + columns.output_tile
        self._output_place = rows.output_place[:, None] * tiling.row_pitch + columns.output_place * tiling.pixel_pitch
        self.beats = new_beats(self.output_pass.max() + 2)

        passes = rows.tile[:, None] * across + columns.tile
        y, x = np.unravel_index(np.argsort(passes, axis=None, kind="stable"), passes.shape)
        passes = passes[y, x]
        down, along = rows.targets[y, :, None], columns.targets[x, None, :]
        places = passes[:, None, None] * hardware.accumulators + down * tiling.row_pitch + along * tiling.pixel_pitch
        places = np.where((down == DROPPED) | (along == DROPPED), DROPPED, places)
        self.targets = places.reshape(len(y), down.shape[1] * along.shape[2])
        """[pixel read, tap of the mirrored kernel]: the accumulator of channel 0. Each pass has a range of its own."""

        channel = np.arange(channels)
        position = ((np.arange(len(y)) - np.searchsorted(passes, passes))[:, None] * channels + channel).ravel()
        begins = position % hardware.list_length == 0
        steps = np.cumsum(begins) - 1
        self.step_pass = np.repeat(passes, channels)[begins]
        addresses = call.addresses(source, rows.feature[y, None] + first_row, columns.feature[x, None], channel)
        values, accesses = call.read(source, addresses.ravel(), steps)
        self.step_reads = totals(steps, accesses, len(self.step_pass))

        listed = np.flatnonzero((values != zero) | (not hardware.zero_skipping))
        self.pixel, self.channel = np.divmod(listed, channels)
        self.step, self.value = steps[listed], values[listed].astype(INT32) - zero
        self._loads = np.zeros(len(self.step_pass) * hardware.pes, np.int64)

    def accumulators(self, channels: int) -> tuple[Array, Array]:
        """Cleared accumulators for every pass, and the place in them of each [row, column, channel] of the output."""
        tiling, size = self.tiling, self.call.hardware.accumulators
        if self._output_place.max() + channels > size or tiling.pixel_pitch < channels:
            raise ValueError("its tile does not fit the accumulators")
        first = self.output_pass * size + self._output_place
        return np.zeros(len(self.beats) * size, np.int64), first[:, :, None] + np.arange(channels)

    def occupy_banks(self, steps: Array, accumulators: Array, present: Array | None = None) -> None:
        hardware = self.call.hardware
        banks = steps * hardware.pes + accumulators % hardware.accumulators % hardware.pes
        self._loads += totals(banks.ravel() if present is None else banks[present], None, len(self._loads))

    def charge(self, weight_reads: Array | int = 0, remapping: Array | int = 0) -> int:
        """A step lasts as long as its busiest bank or port, or the remappers, need. Gives the number of updates."""
        call, count = self.call, len(self.beats)
        loads = self._loads.reshape(-1, call.hardware.pes)
        spread = np.maximum(ceil_div(loads.sum(axis=1), call.hardware.pes), remapping)
        banked = np.maximum(loads.max(axis=1), spread)
        weighed = np.maximum(banked, weight_reads)
        cycles = np.maximum(np.maximum(weighed, self.step_reads), 1)
        self.beats["work"] += totals(self.step_pass, cycles, count)
        self.beats["weight_reads"] += totals(self.step_pass, np.broadcast_to(weight_reads, cycles.shape), count)
        call.charge_reads(self.source, self.beats, self.step_pass, self.step_reads)
        port = "external" if call.is_external(self.source) else "feature_port"
        call.counters.stalled(bank_conflict=(banked - spread).sum(), weight_port=(weighed - banked).sum())
        call.counters.stalled(**{port: (cycles - weighed).sum()})
        call.counters.accumulator_accesses += 2 * int(loads.sum())
        return int(loads.sum())
