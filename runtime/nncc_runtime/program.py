"""The program: layers at fixed addresses, and the order to call them in. Every backend reads this alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from .data import Spec
from .layout import Layout
from .npu import Hardware
from .ops import Op, RowwiseOp
from .records import Record
from .types import Array, DType, TensorType, round_up

Memory = Literal["arena", "external", "constant"]
POINTER_BYTES = 8
"""On every core, so that the arena has one size."""


@dataclass(frozen=True)
class Place(Record):
    """Where an operand lies: `layout`, counted from `address`."""

    memory: Memory
    address: int
    """In bytes; for a constant, its index in `Program.constants`."""
    dtype: DType
    layout: Layout
    ring: int = 0
    """If not 0, this is a line buffer: row `r` lies where the layout puts row `r % ring`."""
    tensor: int = 0
    """Which tensor it is part of. Only checks and reports need to know."""

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.layout.shape)

    @property
    def offset_bytes(self) -> int:
        """From `address` to the first element."""
        return self.layout.offset * self.dtype.itemsize


@dataclass(frozen=True)
class Port(Record):
    """An input or output of the model. It is dense, in the type and shape that the ONNX file declares."""

    name: str
    place: Place
    scale: float | None = None
    zero_point: int | None = None

    @property
    def spec(self) -> Spec:
        return Spec(self.name, self.place.type, self.scale, self.zero_point)


@dataclass(frozen=True)
class Layer(Record):
    name: str
    onnx_nodes: tuple[str, ...]
    op: Op
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]
    scratch_address: int = 0
    scratch_bytes: int = 0
    """Arena that the kernel may overwrite. Nothing in it lasts from one call to the next."""
    band: int = 0
    """If not 0, each call computes this many rows, and the last what is left. Otherwise one call does everything."""
    command: int | None = None
    """Where its commands begin in `Program.image`, if it runs on the accelerator."""
    host_cycles: int = 0
    """In a program with an accelerator, an estimate of the core's time for one call."""

    @cached_property
    def row_count(self) -> int:
        assert isinstance(self.op, RowwiseOp)
        return self.op.row_count(*(place.type for place in self.inputs))

    def rows(self, call: int) -> range:
        if not self.band:
            return range(self.row_count)
        return range(call * self.band, min((call + 1) * self.band, self.row_count))


@dataclass(frozen=True)
class Step(Record):
    layer: int
    call: int = 0
    """Which band of the layer's rows to compute."""


@dataclass(frozen=True)
class Program(Record):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[Place, ...]
    """Dense tensors that start as zeros, and last from one run to the next."""
    layers: tuple[Layer, ...]
    steps: tuple[Step, ...]
    constants: tuple[Array, ...]
    """One-dimensional."""
    arena_bytes: int
    external_bytes: int = 0
    next_states: tuple[Place, ...] = ()
    """What lies where the states do when a run ends."""
    alignment: int = 4
    """Of the arena and of external memory."""
    hardware: Hardware | None = None
    """The accelerator, if the target has one."""
    image: Array | None = None
    """Its commands and weights, with those of all loops and branches."""

    @property
    def input_specs(self) -> list[Spec]:
        return [port.spec for port in self.inputs]

    @property
    def arena_type_bytes(self) -> int:
        return arena_type_bytes(self.arena_bytes, self.external_bytes, self.alignment)


def arena_type_bytes(arena_bytes: int, external_bytes: int, alignment: int) -> int:
    """The size of the arena's C type, which also holds the address of external memory if there is any."""
    if external_bytes:
        return round_up(round_up(max(1, arena_bytes), POINTER_BYTES) + POINTER_BYTES, alignment)
    return round_up(max(1, arena_bytes), alignment)
