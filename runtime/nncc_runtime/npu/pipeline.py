"""Time: how the units share the three ports, and how the weight buffer and the auxiliary buffer fill and empty.

The units move in step. In one *beat* the engine works on a pass while the output circuit finishes the pass before, and
the beat ends when every unit has done its share. The weight loader and the drain run beside the beats.
"""

from collections.abc import Callable

import numpy as np

from ..types import Array, ceil_div
from .counters import Counters
from .hardware import Hardware

BEAT = np.dtype(
    [
        (name, np.int64)
        for name in (
            "work",  # The engine's cycles, if no port held it up.
            "reads",  # Accesses of the feature buffer.
            "writes",
            "weight_reads",
            "output",  # The output circuit's cycles.
            "external_reads",  # Accesses of external memory.
            "reserved",  # The bytes of the auxiliary buffer that must be free for the beat to begin.
            "spilled",  # The bytes that it holds more when the beat ends.
        )
    ]
)


def new_beats(count: int) -> Array:
    return np.zeros(count, BEAT)


class Pipeline:
    """The weight buffer is a ring that holds the bytes `held` of the image."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.time = 0
        self.counters = Counters()
        """Where events are counted. Whoever wants them apart replaces it."""
        self.auxiliary_level = 0
        self.forget_weights()

    def forget_weights(self) -> None:
        self.held = range(0)
        self._load_limit = 0
        self._routing_held = range(0)
        self._routing_limit = 0
        self._routing_begun = False

    def load_routing(self, start: int, stop: int) -> None:
        """Has the routing core's loader take these bytes, in the cycles that the other loader leaves."""
        self._routing_from(start)
        if self.hardware.weight_prefetch:
            self._routing_limit = min(stop, start + self.hardware.routing_weight_bytes)
        self._routing_begun = False

    def await_routing(self, span: range, ahead: range, consuming: int) -> None:
        """The core uses matrices as they arrive, for `consuming` cycles. It waits for what cannot come in that time."""
        self.load_routing(span.start, ahead.stop)
        self._routing_limit, self._routing_begun = max(self._routing_limit, span.stop), True
        self._load_limit = 0
        accesses = ceil_div(span.stop - self._routing_held.stop, self.hardware.external_port)
        self.counters.stall_weight_load += self._pass(_first(0, lambda n: accesses - self._undrained(n + consuming)))
        self.counters.stall_command += self._pass(self.hardware.command_latency)

    def _routing_from(self, start: int) -> None:
        held = self._routing_held
        self._routing_held = range(start, held.stop if held.start <= start <= held.stop else start)

    def await_command(self, span: range, ahead: range) -> None:
        """Waits until the weight buffer holds `span`. See `Fetched.ahead`."""
        hardware = self.hardware
        if not self.held.start <= span.start <= self.held.stop:
            self.held = range(span.start, span.start)
        limit = min(min(ahead.start, span.start) + hardware.weight_bytes, ahead.stop)
        self._load_limit = max(span.stop, limit if hardware.weight_prefetch else 0)
        accesses = ceil_div(span.stop - self.held.stop, hardware.external_port)
        self.counters.stall_weight_load += self._pass(_first(0, lambda cycles: accesses - self._undrained(cycles)))
        self.counters.stall_command += self._pass(hardware.command_latency)

    def run(self, beats: Array) -> None:
        for beat in beats.tolist():
            self._beat(*beat)

    def idle(self, cycles: int) -> None:
        """The host works for that long."""
        self.counters.host_cycles += self._pass(cycles)

    def settle(self) -> None:
        """Waits until the auxiliary buffer is empty."""
        self._await_room(self.hardware.auxiliary_bytes)

    def _beat(
        self, work: int, reads: int, writes: int, weight_reads: int, output: int, far: int, reserved: int, spilled: int
    ) -> None:
        counters = self.counters
        if reserved:
            self._await_room(reserved)
        # Writes go first, so they never wait, and the reads take the cycles that they leave.
        with_output = max(work, output)
        with_features = max(with_output, reads + writes)
        with_external = _first(with_features, lambda cycles: far - self._undrained(cycles))
        length = _first(with_external, lambda cycles: weight_reads + self._words_loaded(cycles, far) - cycles)

        counters.compute_cycles += work
        counters.stall_output += with_output - work
        counters.stall_feature_port += with_features - with_output
        counters.stall_external += with_external - with_features
        counters.stall_weight_port += length - with_external
        counters.feature_accesses += reads + writes
        counters.weight_read_bytes += weight_reads * self.hardware.weight_port
        counters.auxiliary_bytes += spilled
        counters.external_write_bytes += spilled
        self._pass(length, far)
        self.auxiliary_level += spilled
        counters.stall_command += self._pass(self.hardware.pass_latency)

    def _await_room(self, size: int) -> None:
        hardware = self.hardware
        accesses = ceil_div(self.auxiliary_level + size - hardware.auxiliary_bytes, hardware.external_port)
        if accesses > 0:
            first = -self.time % hardware.drain_period
            self.counters.stall_auxiliary += self._pass(first + (accesses - 1) * hardware.drain_period + 1)

    # The external port serves the drain first, then the engine's reads, then the loader.

    def _undrained(self, cycles: int) -> int:
        """How many of the next cycles the drain leaves to others."""
        period = self.hardware.drain_period
        due = ceil_div(self.time + cycles, period) - ceil_div(self.time, period)
        return cycles - min(due, ceil_div(self.auxiliary_level, self.hardware.external_port))

    def _bytes_loaded(self, cycles: int, far: int) -> int:
        possible = (self._undrained(cycles) - far) * self.hardware.external_port
        return max(0, min(possible, self._load_limit - self.held.stop))

    def _words_loaded(self, cycles: int, far: int) -> int:
        """Each takes the weight buffer's one port from the engine for a cycle."""
        end, port = self.held.stop, self.hardware.weight_port
        return (end + self._bytes_loaded(cycles, far)) // port - end // port

    def _pass(self, cycles: int, far: int = 0) -> int:
        hardware, loaded = self.hardware, self._bytes_loaded(cycles, far)
        end = self.held.stop + loaded
        self.held = range(max(self.held.start, end - hardware.weight_bytes), end)
        self._pass_routing((self._undrained(cycles) - far) * hardware.external_port - loaded)
        drained = (cycles - self._undrained(cycles)) * hardware.external_port
        self.auxiliary_level = max(0, self.auxiliary_level - drained)
        self.time += cycles
        self.counters.cycles += cycles
        self.counters.external_read_bytes += loaded
        self.counters.weight_write_bytes += loaded
        return cycles

    def _pass_routing(self, spare_bytes: int) -> None:
        held, counters = self._routing_held, self.counters
        if (loaded := min(spare_bytes, self._routing_limit - held.stop)) > 0:
            end = held.stop + loaded
            self._routing_held = range(max(held.start, end - self.hardware.routing_weight_bytes), end)
            counters.external_read_bytes += loaded
            counters.routing_weight_bytes += loaded
            counters.routing_early_bytes += 0 if self._routing_begun else loaded


def _first(cycles: int, shortfall: Callable[[int], int]) -> int:
    """The least number from `cycles` on that leaves no shortfall. One more cycle makes up for at most one of it."""
    while (missing := shortfall(cycles)) > 0:
        cycles += missing
    return cycles
