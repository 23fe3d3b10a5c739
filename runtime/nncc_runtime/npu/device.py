"""The accelerator as the host sees it: registers, behind which it executes the commands of an image."""

from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum, IntFlag
from typing import Any, NamedTuple

from ..types import Array
from . import commands
from .bus import Bus, Call
from .commands import CONSTANTS_OFFSET, OPERANDS, Command, Fault, RoutingCommand, fetch
from .dense_engine import run_dense
from .hardware import VERSION, Hardware
from .index_engine import run_index, run_pool
from .matrix_engine import run_matrix
from .mover import run_move
from .output import run_elementwise
from .pipeline import Pipeline
from .routing_core import run_route, run_squash

IDENTITY = 0x4E50_5500 + VERSION


class Register(IntEnum):
    """By their offsets in bytes."""

    ID = 0x00
    CONTROL = 0x04
    STATUS = 0x08
    FAULT_OFFSET = 0x0C
    IMAGE = 0x10
    COMMAND = 0x14
    FIRST = 0x18
    LAST = 0x1C
    CYCLES = 0x20
    OPERAND = 0x40
    """The first of `OPERANDS`."""


class Control(IntFlag):
    START = 1
    RESET = 2


class Status(IntFlag):
    DONE = 1
    FAULT = 2


class Engine(NamedTuple):
    name: str
    run: Callable[[Call, Any], Array]
    """Computes a command's results, and gives its beats."""


ENGINES: dict[type[Command], Engine] = {
    commands.Move: Engine("dense", run_move),
    commands.Elementwise: Engine("matrix", run_elementwise),
    commands.IndexPool: Engine("index", run_pool),
    commands.DenseConvolution: Engine("dense", run_dense),
    commands.IndexConvolution: Engine("index", run_index),
    commands.MatrixConvolution: Engine("matrix", run_matrix),
    commands.SquashRows: Engine("routing", run_squash),
    commands.Route: Engine("routing", run_route),
}


class Executed(NamedTuple):
    """One command, for a timeline. Times are cycles."""

    command: Command
    offset: int
    fetched: int
    begun: int
    ended: int
    weights_ahead: int
    """The bytes after the command that the weight buffer held when it ended."""
    auxiliary_level: int


class Device:
    def __init__(self, hardware: Hardware, bus: Bus) -> None:
        self.hardware, self.bus = hardware, bus
        self.pipeline = Pipeline(hardware)
        self.fault: Fault | None = None
        """Why the last call stopped, in more words than the registers have."""
        self.on_executed: Callable[[Executed], None] = lambda executed: None
        self._registers: dict[int, int] = {Register.ID: IDENTITY}

    def read(self, register: int) -> int:
        return self._registers.get(register, 0)

    def write(self, register: int, value: int) -> None:
        """A call runs to its end within the write that starts it."""
        if register == Register.CONTROL:
            if value & Control.RESET:
                self.pipeline.forget_weights()
                self._registers[Register.STATUS] = 0
            if value & Control.START:
                self._start()
        elif Register.IMAGE <= register <= Register.LAST or register >= Register.OPERAND:
            if register == Register.IMAGE and value != self.read(register):
                self.pipeline.forget_weights()
            self._registers[register] = value

    def _start(self) -> None:
        started, self.fault = self.pipeline.time, None
        offset: int | None = self.read(Register.COMMAND)
        try:
            while offset is not None:
                offset = self._execute(offset)
        except Fault as fault:
            self.fault = fault
            self._registers[Register.FAULT_OFFSET] = fault.offset
        self._registers[Register.STATUS] = Status.FAULT if self.fault else Status.DONE
        self._registers[Register.CYCLES] = self.pipeline.time - started

    def _execute(self, offset: int) -> int | None:
        """Gives the offset of the call's next command."""
        pipeline, rows = self.pipeline, range(self.read(Register.FIRST), self.read(Register.LAST))
        bases = [self.read(Register.OPERAND + 4 * index) for index in range(OPERANDS)]
        bases.append(self.read(Register.IMAGE) + offset + CONSTANTS_OFFSET)
        call = Call(self.hardware, self.bus, bases, rows, pipeline.counters)
        try:
            image = self.bus.from_address(self.read(Register.IMAGE), 1).data
            command, length, ends_call, ahead = fetch(image, offset)
            if length > self.hardware.weight_bytes and not isinstance(command, RoutingCommand):
                raise ValueError(f"its {length} bytes are more than the weight buffer holds")
            if not rows.start < rows.stop <= command.rows:
                raise ValueError(f"it has {command.rows} rows, but the registers ask for {rows.start} to {rows.stop}")
            beats = ENGINES[type(command)].run(call, command)
        except Fault:
            raise
        except (ArithmeticError, LookupError, ValueError) as error:
            raise Fault(offset, f"the command there cannot be executed: {error}") from error

        fetched = pipeline.time
        if isinstance(command, RoutingCommand):
            pipeline.await_routing(range(offset, offset + length), ahead, int(beats["work"][0]))
        else:
            self._look_for_routing(image, ahead.stop)
            pipeline.await_command(range(offset, offset + length), ahead)
        begun = pipeline.time
        pipeline.run(beats)
        # A tensor is finished with its first row or its last, and must then be in memory for others to read.
        if ends_call and call.is_external(command.result) and (rows.start == 0 or rows.stop == command.rows):
            pipeline.settle()
        loaded = max(0, pipeline.held.stop - offset - length)
        self.on_executed(Executed(command, offset, fetched, begun, pipeline.time, loaded, pipeline.auxiliary_level))
        return None if ends_call else offset + length

    def _look_for_routing(self, image: memoryview, offset: int) -> None:
        """Where the weight buffer's loader has to stop at commands of the routing core, that core's loader begins."""
        with suppress(Fault):  # The image may end there. A bad command is reported when its turn comes.
            following = fetch(image, offset)
            if isinstance(following.command, RoutingCommand):
                self.pipeline.load_routing(offset, following.ahead.stop)
