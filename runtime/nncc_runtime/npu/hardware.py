"""The parameters of the accelerator, as the `[hardware]` table of a target gives them."""

import math
from dataclasses import dataclass, fields

from ..records import Record

VERSION = 1
"""Of the table, the registers and the image."""
LARGEST = 1 << 30


class HardwareError(ValueError):
    """No such accelerator can be built."""


@dataclass(frozen=True)
class Hardware(Record):
    """npu.toml explains each field."""

    version: int
    registers_address: int
    feature_address: int

    feature_bytes: int
    feature_port: int
    weight_bytes: int
    weight_port: int
    auxiliary_bytes: int
    drain_period: int
    external_port: int
    accumulator_bytes: int
    operand_bytes: int
    operand_ports: int

    pes: int
    streams: int
    ring_bytes: int
    list_length: int
    remappers: int
    group_size: int
    local_groups: int
    queue_length: int
    output_lanes: int
    output_stages: int
    command_latency: int
    pass_latency: int

    routing_multipliers: int
    routing_input_bytes: int
    routing_weight_bytes: int
    routing_port: int
    softmax_lanes: int
    root_latency: int

    zero_skipping: bool
    row_balancing: bool
    column_order: bool
    local_prefetch: bool
    weight_prefetch: bool
    spill_coding: bool

    multiply_pj: float
    add_pj: float
    scale_pj: float
    sram_byte_pj: float
    external_byte_pj: float

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is bool:
                self._require(field.name, type(value) is bool, "true or false")
            elif field.type is float:
                self._require(field.name, type(value) in (int, float) and 0 <= value < math.inf, "0 or more")
            elif field.name.endswith("_address"):
                valid = type(value) is int and 0 < value < 1 << 32 and value % 4096 == 0
                self._require(field.name, valid, "a 32-bit address that is a positive multiple of 4096")
            else:
                least = 0 if field.name.endswith("_latency") else 1
                valid = type(value) is int and least <= value <= LARGEST
                self._require(field.name, valid, f"a whole number from {least} to {LARGEST}")

        feature_buffer = range(self.feature_address, self.feature_address + self.feature_bytes)
        for name, holds, demand in (
            ("version", self.version == VERSION, f"{VERSION}, the only version that this release reads"),
            ("registers_address", self.registers_address not in feature_buffer, "outside the feature buffer"),
            ("feature_address", feature_buffer.stop <= 1 << 32, "low enough for the feature buffer to fit"),
            ("feature_bytes", self.feature_bytes >= max(16, self.feature_port), "at least 16 and `feature_port`"),
            ("weight_bytes", self.weight_bytes >= max(1024, self.weight_port), "at least 1024 and `weight_port`"),
            ("weight_port", self.weight_port >= max(4, self.external_port), "at least 4 and `external_port`"),
            ("auxiliary_bytes", self.auxiliary_bytes >= max(16, self.external_port), "at least 16 and `external_port`"),
            ("pes", self.pes <= 1024, "at most 1024"),
            ("pes", self.pes % self.streams == 0, f"a multiple of `streams`, {self.streams}"),
            ("streams", self.streams <= self.operand_ports, f"at most `operand_ports`, {self.operand_ports}"),
            ("accumulator_bytes", self.accumulators >= self.pes, "at least 8 for each of `pes`"),
            ("operand_bytes", self.patch_depth > 0, "at least 2 for each pixel lane of the dense engine"),
            ("operand_bytes", self.operand_bytes >= 2 * self.group_size, "at least twice `group_size`"),
            ("local_groups", self.local_groups >= 2, "at least 2, so that a prefetch keeps the group in use"),
        ):
            self._require(name, holds, demand)

    def _require(self, name: str, holds: bool, demand: str) -> None:
        if not holds:
            raise HardwareError(f"{name} is {getattr(self, name)!r}, but must be {demand}.")

    @property
    def accumulators(self) -> int:
        """How many one pass may use. The output circuit empties the other half meanwhile."""
        return self.accumulator_bytes // 8

    @property
    def pixel_lanes(self) -> int:
        """The dense engine is an array of `streams` filters by this many pixels."""
        return self.pes // self.streams

    @property
    def patch_depth(self) -> int:
        """The taps of each pixel lane that half the operand buffer holds."""
        return self.operand_bytes // (2 * self.pixel_lanes)

    @property
    def matrix_pes(self) -> int:
        """Each PE of the matrix engine needs a read port on the global buffer."""
        return min(self.pes, self.operand_ports)

    @property
    def other_bytes(self) -> int:
        """The storage besides the three buffers and the accumulators."""
        lists = 2 * 4 * self.list_length
        local = self.matrix_pes * (self.local_groups * self.group_size + 4 * self.queue_length)
        registers = 1024  # The current command's fields, and the output circuit's values in flight.
        return self.operand_bytes + self.ring_bytes + lists + local + registers

    @property
    def on_chip_bytes(self) -> int:
        """Of the convolution core."""
        return self.feature_bytes + self.weight_bytes + self.auxiliary_bytes + self.accumulator_bytes + self.other_bytes
