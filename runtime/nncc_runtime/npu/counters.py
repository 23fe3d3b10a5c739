"""What the accelerator counts, and the energy that follows from it."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any

from .hardware import Hardware


@dataclass
class Counters:
    cycles: int = 0
    """The sum of `host_cycles`, `compute_cycles` and the stalls."""
    host_cycles: int = 0
    compute_cycles: int = 0

    stall_command: int = 0
    stall_weight_load: int = 0
    stall_weight_port: int = 0
    stall_feature_port: int = 0
    stall_bank_conflict: int = 0
    stall_local_buffer: int = 0
    stall_imbalance: int = 0
    stall_output: int = 0
    stall_auxiliary: int = 0
    stall_external: int = 0

    multiplies: int = 0
    skipped_multiplies: int = 0
    gated_cycles: int = 0
    """Summed over the dense engine's streams."""
    output_multiplies: int = 0
    output_operations: int = 0

    capsule_reads: int = 0
    skipped_updates: int = 0
    routing_iteration_cycles: int = 0
    """The part of `compute_cycles` in which the routing core iterates."""
    routing_multiplies: int = 0
    routing_input_bytes: int = 0
    routing_weight_bytes: int = 0
    routing_early_bytes: int = 0
    """Loaded for the routing core while the convolution core or the host worked."""

    feature_read_bytes: int = 0
    feature_write_bytes: int = 0
    feature_accesses: int = 0
    weight_read_bytes: int = 0
    weight_write_bytes: int = 0
    auxiliary_bytes: int = 0
    accumulator_accesses: int = 0
    operand_bytes: int = 0
    external_read_bytes: int = 0
    external_write_bytes: int = 0

    def stalled(self, **cycles: int) -> None:
        """Moves cycles of an engine's work from `compute_cycles` to the stalls that are named."""
        for cause, count in cycles.items():
            setattr(self, f"stall_{cause}", getattr(self, f"stall_{cause}") + int(count))
            self.compute_cycles -= int(count)

    @staticmethod
    def total(parts: Iterable["Counters"]) -> "Counters":
        parts = list(parts)
        return Counters(*(sum(getattr(part, field.name) for part in parts) for field in fields(Counters)))

    def energy(self, hardware: Hardware) -> dict[str, float]:
        """Dynamic energy in picojoules, by where it is spent. The host core and leakage are left out."""

        def sram(size: int, traffic: int) -> float:
            return hardware.sram_byte_pj * math.sqrt(size / 8192) * traffic

        return {
            "multipliers": self.multiplies * (hardware.multiply_pj + hardware.add_pj),
            "output_circuit": self.output_multiplies * hardware.scale_pj + self.output_operations * hardware.add_pj,
            "feature_buffer": sram(hardware.feature_bytes, self.feature_accesses * hardware.feature_port),
            "weight_buffer": sram(hardware.weight_bytes, self.weight_read_bytes + self.weight_write_bytes),
            "auxiliary_buffer": sram(hardware.auxiliary_bytes, 2 * self.auxiliary_bytes),
            "accumulators": sram(hardware.accumulator_bytes // hardware.pes, 4 * self.accumulator_accesses),
            "operand_buffer": sram(hardware.operand_bytes, self.operand_bytes),
            "routing_core": self.routing_multiplies * (2 * hardware.multiply_pj + hardware.add_pj)
            + sram(hardware.routing_input_bytes, self.routing_input_bytes)
            + sram(hardware.routing_weight_bytes, self.routing_weight_bytes),
            "external_memory": (self.external_read_bytes + self.external_write_bytes) * hardware.external_byte_pj,
        }

    def means(self, hardware: Hardware, inferences: int) -> dict[str, Any]:
        energy = {place: spent / inferences for place, spent in self.energy(hardware).items()}
        return {name: count / inferences for name, count in asdict(self).items()} | {
            "pe_utilisation": self.multiplies / (hardware.pes * max(1, self.cycles)),
            "energy_pj": sum(energy.values()),
            "energy_pj_by_place": energy,
        }
