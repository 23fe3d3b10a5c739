"""The commands, and their bytes in the image. Every field is a little-endian 32-bit word, in the order declared."""

import struct
import zlib
from dataclasses import dataclass, field, fields, is_dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, get_args, get_origin

import numpy as np

from ..ops import Window
from ..types import DType, round_up
from .hardware import VERSION

DTYPES: tuple[DType, ...] = tuple(
    map(np.dtype, ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"))
)
"""By their codes."""

_MAGIC = b"nNPU" + struct.pack("<I", VERSION)
FIRST_OFFSET = len(_MAGIC) + 4
"""Of the first command. The word before it is the image's length."""
_HEADER = struct.Struct("<IHHIII")
"""The CRC-32 of the rest of the command; its opcode; whether it ends a call; its length; both ends of `ahead`."""
CONSTANTS_OFFSET = _HEADER.size + 4
"""Of a command's `constants`, from its start."""
OPERANDS = 16
"""The registers that hold operands' addresses."""
CONSTANTS = OPERANDS
"""An operand that names this register lies in its command's `constants`."""


class Fault(ValueError):
    """The accelerator stopped at an offset in its image."""

    def __init__(self, offset: int, cause: str) -> None:
        super().__init__(f"the accelerator's image is at fault at offset {offset} ({offset:#x}): {cause}")
        self.offset = offset


class Weights(IntEnum):
    DENSE = 0
    LIST = 1
    COLUMNS = 2
    RLE = 3


class Fold(IntEnum):
    NONE = 0
    MAX = 1
    ADD = 2


@dataclass(frozen=True)
class Operand:
    """A tensor of rows, columns and channels. Its offset, from the address in its register, and strides are bytes."""

    register: int
    type: int
    offset: int
    row_stride: int
    column_stride: int
    channel_stride: int
    ring: int = 0

    @property
    def dtype(self) -> DType:
        return DTYPES[self.type]


@dataclass(frozen=True)
class Command:
    opcode: ClassVar[int]
    constants: bytes = field(default=b"", kw_only=True)
    result: Operand
    inputs: tuple[Operand, ...]
    rows: int
    """All that the command has. The registers say which of them a call computes."""


@dataclass(frozen=True)
class Move(Command):
    """Copies a tensor. Between the feature buffer and external memory it may go through the run-length codec."""

    opcode = 1
    columns: int
    channels: int
    encode: bool = False
    decode: bool = False
    zero: int = 0
    directory: int = 0
    """From the coded operand's address to a 32-bit word for each row: its coded length, or 0 if it lies there plain."""


@dataclass(frozen=True)
class Elementwise(Command):
    """Runs a program of the output circuit on each element."""

    opcode = 2
    columns: int
    channels: int
    program: bytes


@dataclass(frozen=True)
class Tiling:
    """The outputs of one pass of the index engine, and where their accumulators lie."""

    rows: int = 1
    columns: int = 1
    row_pitch: int = 0
    pixel_pitch: int = 0


@dataclass(frozen=True)
class IndexPool(Command):
    opcode = 3
    window: Window
    channels: int
    tiling: Tiling
    fold: Fold
    zero: int
    program: bytes
    running: bool = False
    """If so, a call's rows are the input's, they make one window, and all calls but the first add to the result."""


@dataclass(frozen=True)
class Epilogue:
    """What the output circuit does to a convolution's sums."""

    bias: bytes
    multiplier: bytes
    """Like `shift`, it has an entry for each filter, one for all of them, or none."""
    shift: bytes
    zero_point: int
    low: int
    high: int
    program: bytes = b""
    """Its first input is the value so far, and its others are the command's other inputs."""
    fold: Fold = Fold.NONE
    pool_rows: int = 1
    pool_columns: int = 1
    pool_program: bytes = b""


@dataclass(frozen=True)
class Packed:
    """An array of a weight format."""

    type: int
    data: bytes


@dataclass(frozen=True)
class Convolution(Command):
    window: Window
    channels: int
    filters: int
    zero: int
    epilogue: Epilogue
    format: Weights
    arrays: tuple[Packed, ...]


@dataclass(frozen=True)
class DenseConvolution(Convolution):
    opcode = 4


@dataclass(frozen=True)
class IndexConvolution(Convolution):
    opcode = 5
    groups: int
    tiling: Tiling


@dataclass(frozen=True)
class MatrixConvolution(Convolution):
    opcode = 6
    submatrices: int


@dataclass(frozen=True)
class SquashUnit:
    """The fields of a `TableSquasher`. With no weights for the L1 and L-infinity norms, it takes the true norm."""

    table: bytes
    multiplier: int
    shift: int
    l1: int
    linf: int


@dataclass(frozen=True)
class RoutingCommand(Command):
    """It is loaded into the routing core's weight memory, and not into the weight buffer."""

    unit: SquashUnit


@dataclass(frozen=True)
class SquashRows(RoutingCommand):
    opcode = 7
    channels: int
    zero: int
    multiplier: int


@dataclass(frozen=True)
class Matrices:
    """A group of filters for each primary capsule. `offset` and `strides` pick the input capsules from the results."""

    groups: int
    inputs: int
    low: int
    high: int
    offset: int
    strides: tuple[int, ...]
    weights: bytes
    bias: bytes
    """Like `multiplier` and `shift`, it has an entry for each filter, for each group, or one for all."""
    multiplier: bytes
    shift: bytes


@dataclass(frozen=True)
class Route(RoutingCommand):
    opcode = 8
    primaries: int
    outputs: int
    size: int
    iterations: int
    selective: bool
    gate: int
    decay: int
    matrices: tuple[Matrices, ...]
    """With one, the input is the primary capsules. With none, it is the input capsules."""


_BY_OPCODE = {
    kind.opcode: kind
    for kind in (Move, Elementwise, IndexPool, DenseConvolution, IndexConvolution, MatrixConvolution, SquashRows, Route)
}


class Fetched(NamedTuple):
    command: Command
    length: int
    ends_call: bool
    ahead: range
    """The loader may run on to its end, as long as that pushes nothing from its start on out of the weight buffer."""


def image_of(commands: bytes) -> bytes:
    return _MAGIC + struct.pack("<I", FIRST_OFFSET + len(commands)) + commands


def pack(command: Command, *, ends_call: bool = True, ahead: range = range(0)) -> bytes:
    body = _pack(command)
    checked = _HEADER.pack(0, command.opcode, ends_call, _HEADER.size + len(body), ahead.start, ahead.stop)[4:] + body
    return struct.pack("<I", zlib.crc32(checked)) + checked


def fetch(memory: memoryview, offset: int) -> Fetched:
    """`memory` begins with the image."""
    if memory[: len(_MAGIC)] != _MAGIC or len(memory) < FIRST_OFFSET:
        raise Fault(0, f"it does not begin as an image of version {VERSION} does")
    (size,) = struct.unpack_from("<I", memory, len(_MAGIC))
    if size > len(memory):
        raise Fault(len(memory), f"it ends there, but its header gives it {size} bytes")
    image = memory[:size]
    if not FIRST_OFFSET <= offset <= len(image) - _HEADER.size:
        raise Fault(offset, f"no command can begin there in an image of {len(image)} bytes")
    checksum, opcode, ends_call, length, keep, limit = _HEADER.unpack_from(image, offset)
    if not _HEADER.size <= length <= len(image) - offset:
        raise Fault(offset, f"a command of {length} bytes does not fit there in an image of {len(image)} bytes")
    if zlib.crc32(image[offset + 4 : offset + length]) != checksum:
        raise Fault(offset, f"the command of {length} bytes there fails its checksum")
    if opcode not in _BY_OPCODE:
        raise Fault(offset, f"{opcode} is not an opcode")
    try:
        command = _unpack(opcode, bytes(image[offset + _HEADER.size : offset + length]))
    except (struct.error, ValueError) as error:
        raise Fault(offset, f"the command's fields are malformed ({error})") from error
    return Fetched(command, length, bool(ends_call), range(keep, min(limit, size)))


def _pack(value: Any) -> bytes:
    """A tuple or a string of bytes follows a word that gives its length. Bytes are padded to whole words."""
    if is_dataclass(value):
        return b"".join(_pack(getattr(value, part.name)) for part in fields(value))
    if isinstance(value, bytes):
        return _pack(len(value)) + value.ljust(round_up(len(value), 4), b"\0")
    if isinstance(value, tuple):
        return _pack(len(value)) + b"".join(map(_pack, value))
    return struct.pack("<i", value)


@lru_cache(maxsize=256)
def _unpack(opcode: int, body: bytes) -> Any:
    return _Reader(body).read(_BY_OPCODE[opcode])


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def read(self, kind: Any) -> Any:
        if is_dataclass(kind) and isinstance(kind, type):
            return kind(**{part.name: self.read(part.type) for part in fields(kind)})
        if get_origin(kind) is tuple:
            return tuple(self.read(get_args(kind)[0]) for _ in range(self.read(int)))
        if kind is bytes:
            return self._take(f"{self.read(int)}s")
        return kind(self._take("<i"))

    def _take(self, layout: str) -> Any:
        (value,) = struct.unpack_from(layout, self.data, self.position)
        self.position += round_up(struct.calcsize(layout), 4)
        return value
