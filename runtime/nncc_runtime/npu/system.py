"""Runs a program as its firmware does: layers with commands on the accelerator, and the others on the host."""

from collections.abc import Mapping

from ..machine import Machine
from ..ops import Control as ControlOp
from ..program import Layer, Place, Program, Step
from ..subprogram import Subprogram
from ..types import UINT8, Array, round_up
from .bus import Bus
from .device import Control, Device, Register
from .recorder import Recorder

_GAP = 4096
"""Between regions, so that a stray access meets no memory."""


class _Host(Machine):
    """Of a whole program, or of the body of a loop or a branch."""

    def __init__(self, program: Program, recorder: Recorder, arena_address: int, prefix: str = "") -> None:
        super().__init__(program)
        self.recorder, self._prefix = recorder, prefix
        self._addresses = {"arena": arena_address, "external": self._attach(self.memories["external"])}
        self._constants = [self._attach(constant.view(UINT8)) for constant in program.constants]
        self._bodies: dict[int, _Host] = {}

    def run_step(self, step: Step) -> None:
        layer = self.program.layers[step.layer]
        self.recorder.enter(self._prefix + layer.name, layer.host_cycles)
        if layer.command is not None:
            self._drive(layer, layer.command, layer.rows(step.call))
        elif isinstance(layer.op, ControlOp):
            bodies = [body for body in layer.op.bodies if isinstance(body, Subprogram)]
            runners = [body.runner_on(self._body(layer, body)) for body in bodies]
            for place, result in zip(layer.outputs, layer.op.run(runners, list(map(self.window, layer.inputs)))):
                self.window(place)[...] = result
        else:
            super().run_step(step)

    def _drive(self, layer: Layer, command: int, rows: range) -> None:
        device = self.recorder.device
        for index, place in enumerate((*layer.outputs, *layer.inputs)):
            device.write(Register.OPERAND + 4 * index, self._address(place))
        device.write(Register.COMMAND, command)
        device.write(Register.FIRST, rows.start)
        device.write(Register.LAST, rows.stop)
        device.write(Register.CONTROL, Control.START)
        if device.fault:
            raise device.fault

    def _address(self, place: Place) -> int:
        if place.memory == "constant":
            return self._constants[place.address] + place.offset_bytes
        return self._addresses[place.memory] + place.address + place.offset_bytes

    def _body(self, layer: Layer, body: Subprogram) -> "_Host":
        """Its arena is the layer's scratch."""
        if id(body) not in self._bodies:
            address = self._addresses["arena"] + layer.scratch_address
            host = _Host(body.program, self.recorder, address, f"{self._prefix}{layer.name}/")
            host.memories["arena"] = self.memories["arena"][layer.scratch_address :][: body.program.arena_bytes]
            host._windows.clear()
            self._bodies[id(body)] = host
        return self._bodies[id(body)]

    def _attach(self, memory: Array) -> int:
        """Puts it on the bus, outside the feature buffer."""
        hardware, regions = self.recorder.device.hardware, self.recorder.device.bus.regions
        ends = (start + len(region) for start, region in regions.items())
        address = round_up(max([hardware.feature_address + hardware.feature_bytes, *ends]), _GAP) + _GAP
        regions[address] = memory
        return address


class System(_Host):
    """The arena lies in the feature buffer. The host's cycles are the compiler's estimates."""

    def __init__(self, program: Program) -> None:
        assert program.hardware and program.image is not None
        device = Device(program.hardware, Bus())
        super().__init__(program, Recorder(device), program.hardware.feature_address)
        device.bus.regions[program.hardware.feature_address] = self.memories["arena"]
        device.write(Register.IMAGE, self._attach(program.image))

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self.recorder.begin_inference()
        return super().run(inputs)
