"""What every kernel on an engine shares: its operands as commands name them, its cost, and its call of the driver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nncc_runtime.expr import Expr
from nncc_runtime.formats import FilterFormat
from nncc_runtime.layout import Layout
from nncc_runtime.npu import Hardware, commands
from nncc_runtime.npu.commands import DTYPES, OPERANDS, Command
from nncc_runtime.npu.device import IDENTITY, Control, Register, Status
from nncc_runtime.ops import Elementwise, Map, QuantizedAdd

from ..kernel import Kernel, Operand, Site
from ..target import Target
from ..templating import render
from ..unit import Unit

IMAGE = "npu_image"
"""The stem of the image's name in C."""
COMMAND_BYTES = 256
"""An upper bound on a command with two operands, without its arrays and programs."""
OPERAND_BYTES = 28


@dataclass(frozen=True)
class EngineKernel(Kernel):
    """Its statements also see `command`, the offset in the image at which the linker put its commands."""

    commands: Callable[[], Sequence[Command]] = field(kw_only=True)
    host_cycles: int = field(kw_only=True)
    """The driver's part of `cycles`."""


def hardware_of(target: Target) -> Hardware:
    assert target.hardware
    return target.hardware


def is_addressable(site: Site) -> bool:
    operands = (*site.outputs, *site.inputs)
    return len(operands) <= OPERANDS and all(x.dtype in DTYPES and 0 < x.type.nbytes < 1 << 30 for x in operands)


def describe(operand: Operand, register: int, layout: Layout | None = None, channel: int = 0) -> commands.Operand:
    """From `channel` on. `layout` stands in for the operand's own, if that does not have three axes."""
    row, column, step = (stride * operand.dtype.itemsize for stride in (layout or operand.layout).strides)
    return commands.Operand(register, DTYPES.index(operand.dtype), channel * step, row, column, step, operand.ring)


def expression_of(op: Elementwise) -> Expr:
    assert isinstance(op, Map | QuantizedAdd)
    return op.expr


def total_cycles(site: Site, target: Target, working: float, sizes: Sequence[float]) -> float:
    """Of commands of these sizes, whose engine works for `working` cycles in all."""
    hardware, size = hardware_of(target), sum(sizes)
    # What is called again finds its weights still there, unless they, with those of its neighbours, are too many.
    calls = 1 if size <= hardware.weight_bytes // 4 else site.calls
    trips = target.trips if size <= hardware.weight_bytes * 7 // 8 else 1
    loading = size / hardware.external_port * calls / trips
    working += len(sizes) * site.calls * hardware.command_latency
    overlaps = trips > 1 or (hardware.weight_prefetch and max(sizes) <= hardware.weight_bytes * 9 // 16)
    # Loading hides behind the work of this layer or of earlier ones, but those have their own to hide.
    return max(working, loading) + min(working, loading) * (0.25 if overlaps else 1)


def engine_kernel(
    site: Site,
    target: Target,
    engine: str,
    cycles: float,
    size: float,
    make: Callable[[], Sequence[Command]],
    format: FilterFormat | None = None,
) -> EngineKernel:
    operands = [x.name for x in (*site.outputs, *site.inputs)]

    def emit(unit: Unit) -> str:
        return f"""
            const void *const operands[] = {{ {", ".join(operands)} }};
            const int status = {_driver(unit, hardware_of(target))}(command, first, last, operands, {len(operands)});
            if (status) return status;
        """

    host_cycles = round(site.calls * (target.costs.call + len(operands) * 10))
    return EngineKernel(
        "accelerator",
        emit,
        cycles=round(cycles) + host_cycles,
        code_bytes=48 + 12 * len(operands),
        stack_bytes=64 + 4 * len(operands),
        format=format,
        weight_bytes=round(size),
        shared_code={"npu_driver": 160},
        may_fail=True,
        runs_on=engine,
        commands=make,
        host_cycles=host_cycles,
    )


def _driver(unit: Unit, hardware: Hardware) -> str:
    body = render(
        "npu",
        "driver",
        macro=unit.macro,
        image=f"{unit.prefix}_{IMAGE}",
        address=hardware.registers_address,
        identity=IDENTITY,
        registers=Register,
        flags=[*Control, *Status],
    )
    parameters = "uint32_t command, int32_t first, int32_t last, const void *const *operands, int count"
    comment = "The driver: has the accelerator run the commands at an offset in the image on some rows, and waits."
    return unit.routine("npu_call", parameters, body, returns="int", qualifier=unit.macro("NOINLINE"), comment=comment)
