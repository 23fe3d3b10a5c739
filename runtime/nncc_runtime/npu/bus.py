"""The memory that the accelerator reaches, and one command's accesses to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..types import Array, DType
from .commands import CONSTANTS, Operand
from .counters import Counters
from .hardware import Hardware


class Bus:
    def __init__(self) -> None:
        self.regions: dict[int, Array] = {}
        """Bytes, by the address of the first."""

    def from_address(self, address: int, size: int) -> Array:
        """The bytes from `address` to the end of its region, which must be at least `size`."""
        for start, region in self.regions.items():
            if start <= address and address + size <= start + len(region):
                return region[address - start :]
        raise ValueError(f"there is no memory at {address:#x} to {address + size:#x}")

    def elements(self, addresses: Array, dtype: DType) -> tuple[Array, Array]:
        """An array of `dtype` on the memory, and the index of each address in it."""
        low = int(addresses.min())
        size = int(addresses.max()) + dtype.itemsize - low
        return self.from_address(low, size)[:size].view(dtype), (addresses - low) // dtype.itemsize


def count_accesses(addresses: Array, bursts: Array, itemsize: int, port: int) -> Array:
    """The accesses that each element of a sequence begins. One access moves consecutive bytes of one burst."""
    index = np.arange(len(addresses))
    begins = np.ones(len(addresses), bool)
    begins[1:] = (np.diff(addresses) != itemsize) | (bursts[1:] != bursts[:-1])
    before = (index - np.maximum.accumulate(index * begins)) * itemsize
    return np.asarray((before + itemsize - 1) // port - (before - 1) // port)


def totals(owners: Array, amounts: Array | None, count: int) -> Array:
    """For each of `count` owners, the sum of its amounts, or how many entries it has."""
    return np.bincount(owners, amounts, count).astype(np.int64)


@dataclass(frozen=True)
class Call:
    """What a command finds when it runs."""

    hardware: Hardware
    bus: Bus
    bases: Sequence[int]
    rows: range
    counters: Counters

    def addresses(self, operand: Operand, row: Array, column: Array, channel: Array) -> Array:
        slot = row % operand.ring if operand.ring else row
        pixel = self.bases[operand.register] + operand.offset + slot * operand.row_stride
        return np.asarray(pixel + column * operand.column_stride + channel * operand.channel_stride)

    def is_external(self, operand: Operand) -> bool:
        offset = self.bases[operand.register] - self.hardware.feature_address
        return operand.register != CONSTANTS and not 0 <= offset < self.hardware.feature_bytes

    def read(self, operand: Operand, addresses: Array, bursts: Array) -> tuple[Array, Array]:
        """The values at a sequence of addresses, and the accesses that each begins."""
        if not len(addresses):
            return np.empty(0, operand.dtype), addresses
        memory, index = self.bus.elements(addresses, operand.dtype)
        size = operand.dtype.itemsize
        if operand.register == CONSTANTS:
            return memory[index], count_accesses(addresses, bursts, size, self.hardware.weight_port)
        if self.is_external(operand):
            self.counters.external_read_bytes += len(index) * size
            return memory[index], count_accesses(addresses, bursts, size, self.hardware.external_port)
        self.counters.feature_read_bytes += len(index) * size
        return memory[index], count_accesses(addresses, bursts, size, self.hardware.feature_port)

    def charge_reads(self, operand: Operand, beats: Array, owners: Array, accesses: Array) -> None:
        near = "weight_reads" if operand.register == CONSTANTS else "reads"
        beats["external_reads" if self.is_external(operand) else near] += totals(owners, accesses, len(beats))

    def load(self, operand: Operand, addresses: Array, beats: Array, owners: Array) -> Array:
        """Reads each address in the beat that owns it."""
        values, accesses = self.read(operand, addresses, owners)
        self.charge_reads(operand, beats, owners, accesses)
        return values

    def store(self, operand: Operand, addresses: Array, values: Array, beats: Array, owners: Array) -> None:
        """Writes each address in the beat that owns it. What goes to external memory passes the auxiliary buffer."""
        memory, index = self.bus.elements(addresses, operand.dtype)
        memory[index] = values
        size, hardware = operand.dtype.itemsize, self.hardware
        accesses = totals(owners, count_accesses(addresses, owners, size, hardware.feature_port), len(beats))
        beats["output"] = np.maximum(beats["output"], accesses)
        if self.is_external(operand):
            beats["reserved"] = beats["spilled"] = totals(owners, None, len(beats)) * size
            if beats["reserved"].max() > hardware.auxiliary_bytes:
                raise ValueError("one pass gives more than the auxiliary buffer holds")
        else:
            beats["writes"] += accesses
            self.counters.feature_write_bytes += len(index) * size
