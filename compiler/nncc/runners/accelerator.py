"""Wires the registers of an emulated board to the model of the accelerator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from nncc_runtime.npu import Hardware
from nncc_runtime.npu.bus import Bus
from nncc_runtime.npu.device import Control, Device, Register
from nncc_runtime.npu.recorder import Recorder

from ..errors import NnccError
from .machine import Buffer, Machine


class Accelerator:
    """The two keep one clock: the stopwatch's cycles pass on the accelerator, and the core waits out its calls."""

    def __init__(self, hardware: Hardware, machine: Machine, arena: Buffer, layer_names: Sequence[str]) -> None:
        bus = Bus()
        bus.regions = machine.regions
        self.device = Device(replace(hardware, feature_address=arena.address), bus)
        self.recorder = Recorder(self.device)
        self._stopwatch, self._names = machine.stopwatch, ("(between layers)", *layer_names)
        self._passed = np.zeros(len(self._names), np.uint64)
        machine.map_registers("accelerator", hardware.registers_address, self.device.read, self._write)

    @contextmanager
    def inference(self) -> Iterator[None]:
        self.recorder.begin_inference()
        self._passed.fill(0)
        yield
        self._catch_up()
        if self.device.fault:
            raise NnccError(f"The firmware failed: {self.device.fault}. Compile the model again.")

    def _catch_up(self) -> None:
        """Lets the time pass that the core has spent since the last call."""
        cycles = self._stopwatch.accounts["cycles"]
        for account in np.flatnonzero(cycles != self._passed):
            self.recorder.enter(self._names[account], int(cycles[account] - self._passed[account]))
        self._passed[:] = cycles

    def _write(self, register: int, value: int) -> None:
        if register != Register.CONTROL or not value & Control.START:
            return self.device.write(register, value)
        layer = self._stopwatch.open_layer
        account = 0 if layer is None else 1 + layer
        self._catch_up()
        self.recorder.enter(self._names[account], 0)
        self.device.write(register, value)
        for cycles in (self._stopwatch.accounts["cycles"], self._passed):
            cycles[account] += self.device.read(Register.CYCLES)
