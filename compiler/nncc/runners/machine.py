"""An emulated board with firmware loaded: its memory, and calls of the firmware's functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nncc_runtime.machine import POISON
from nncc_runtime.types import round_up

from ..errors import NnccError
from .cores import Core
from .firmware import Firmware
from .stopwatch import Outcome, Stopwatch

_PAGE = 4096
_BUFFERS = range(0x6000_0000, 0xA000_0000)  # a Cortex-M's external RAM, the largest region for data
_STACK_BYTES = 256 * 1024
_RETURN_ADDRESS = 0x1000  # below the flash of emulator.ld, and clear of null pointers
_POISON = bytes([POISON])


@dataclass(frozen=True)
class Buffer:
    """Poisoned memory between two poisoned fences. Beyond those nothing is mapped."""

    name: str
    address: int
    size: int

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def fences(self) -> tuple[range, range]:
        return range(self.address - _PAGE, self.address), range(self.end, round_up(self.end, _PAGE) + _PAGE)


class Machine:
    def __init__(self, core: Core, firmware: Firmware, layer_names: Sequence[str], instruction_limit: int) -> None:
        import unicorn

        self._architecture = architecture = core.architecture
        self._firmware = firmware
        self._layer_names = layer_names
        self._instruction_limit = instruction_limit
        self._engine = unicorn.Uc(
            getattr(unicorn, architecture.unicorn_arch), getattr(unicorn, architecture.unicorn_mode)
        )
        self._engine.ctl_set_cpu_model(architecture.unicorn_constant(core.unicorn_model))
        self._engine.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._note_bad_access)
        self._bad_address: int | None = None
        self._buffers: list[Buffer] = []
        self.regions: dict[int, np.ndarray] = {}
        """The bytes of each section and buffer, by address, as a device on the bus reaches them."""
        self._load()
        self._stack = self.allocate("stack", _STACK_BYTES)
        self.stopwatch = Stopwatch(self._engine, core, firmware, len(layer_names))

    def allocate(self, name: str, size: int) -> Buffer:
        from unicorn import UC_PROT_READ, UC_PROT_WRITE

        taken = self._buffers[-1].fences[1].stop if self._buffers else _BUFFERS.start
        buffer = Buffer(name, taken + 2 * _PAGE, size)
        start, stop = buffer.fences[0].start, buffer.fences[1].stop
        if stop > _BUFFERS.stop:
            raise NnccError(
                f"The emulator has no room for the {name}'s {size:,} bytes. Run the model with `--on host`."
            )
        memory = np.full(stop - start, POISON, np.uint8)
        self._engine.mem_map_ptr(start, stop - start, UC_PROT_READ | UC_PROT_WRITE, memory.ctypes.data)
        self.regions[buffer.address] = memory[buffer.address - start :][:size]
        self._buffers.append(buffer)
        return buffer

    def map_registers(
        self, name: str, address: int, read: Callable[[int], int], write: Callable[[int, int], None]
    ) -> None:
        """A page of a device's registers, which the functions know by their offsets."""
        from unicorn import UcError

        def on_read(_engine: Any, offset: int, *_: Any) -> int:
            return read(offset)

        def on_write(_engine: Any, offset: int, _size: int, value: int, _data: Any) -> None:
            write(offset, value)

        try:
            self._engine.mmio_map(address, _PAGE, on_read, None, on_write, None)
        except UcError as error:
            raise NnccError(
                f"The emulated board has memory at {address:#x}, so the {name}'s registers cannot lie there. "
                "Give them an address from 0x40000000 to 0x5ffff000."
            ) from error

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._engine.mem_read(address, size))

    def write(self, address: int, data: bytes) -> None:
        self._engine.mem_write(address, data)

    def call(self, function: str, *arguments: int) -> int:
        """The function's result, as an unsigned word. A fault, a runaway or a stray write is an error."""
        from unicorn import UcError

        architecture = self._architecture
        registers = {
            **dict(zip(architecture.argument_registers, arguments)),
            architecture.stack_register: self._stack.end,
            architecture.link_register: _RETURN_ADDRESS | architecture.code_address_tag,
        }
        for register, value in registers.items():
            self._engine.reg_write(architecture.register_id(register), value)
        entry = self._firmware.functions[function].start
        self.stopwatch.start(entry, self._instruction_limit)
        try:
            self._engine.emu_start(entry | architecture.code_address_tag, _RETURN_ADDRESS)
        except UcError as error:
            raise self._fault(self._explain(error)) from error
        if self.stopwatch.outcome != Outcome.RUNNING or self._register(architecture.pc_register) != _RETURN_ADDRESS:
            raise self._fault(self._why_stopped())
        self._check_fences()
        return self._register(architecture.argument_registers[0])

    @property
    def stack_bytes(self) -> int:
        """The most stack that any call has written, in whole words."""
        used = len(self.read(self._stack.address, self._stack.size).lstrip(_POISON))
        return used + -used % 4

    def _register(self, name: str) -> int:
        return int(self._engine.reg_read(self._architecture.register_id(name)))

    def _load(self) -> None:
        from unicorn import UC_PROT_EXEC, UC_PROT_READ, UC_PROT_WRITE

        self._engine.mem_map(_RETURN_ADDRESS, _PAGE, UC_PROT_EXEC)
        for writable, access in ((False, UC_PROT_EXEC), (True, UC_PROT_WRITE)):
            if sections := [section for section in self._firmware.sections if section.writable == writable]:
                start = min(section.address for section in sections) // _PAGE * _PAGE
                end = round_up(max(section.end for section in sections), _PAGE)
                self._engine.mem_map(start, end - start, UC_PROT_READ | access)
        for section in self._firmware.sections:
            self.write(section.address, section.data)
            if not section.writable:
                self.regions[section.address] = np.frombuffer(section.data, np.uint8)

    def _note_bad_access(self, _engine: Any, _access: int, address: int, *_: Any) -> bool:
        self._bad_address = address
        return False

    def _explain(self, error: Exception) -> str:
        if self._register(self._architecture.stack_register) < self._stack.address:
            return f"it overflowed a stack of {_STACK_BYTES:,} bytes"
        return str(error) if self._bad_address is None else f"{error} at {self._bad_address:#010x}"

    def _why_stopped(self) -> str:
        return {
            Outcome.RUNNING: "it halted the core",
            Outcome.OUT_OF_INSTRUCTIONS: f"it had not returned after {self._instruction_limit:,} instructions",
            Outcome.UNDECODABLE: "it ran into something that is not an instruction",
            Outcome.UNPAIRED_MARKS: "its LAYER_BEGIN and LAYER_END macros do not pair up",
            Outcome.UNALIGNED: "an access that must be on a word boundary is not aligned",
        }[self.stopwatch.outcome]

    def _fault(self, cause: str) -> NnccError:
        place = self._firmware.function_at(self.stopwatch.block)
        if (layer := self.stopwatch.open_layer) is not None:
            place += f" (layer {self._layer_names[layer]!r})"
        return NnccError(f"The firmware failed in {place}: {cause}.")

    def _check_fences(self) -> None:
        for buffer in self._buffers:
            for fence in buffer.fences:
                if damage := self.read(fence.start, len(fence)).lstrip(_POISON):
                    offset = fence.stop - len(damage) - buffer.address
                    raise NnccError(
                        f"The firmware wrote outside the {buffer.name}: at offset {offset} of {buffer.size} bytes."
                    )
