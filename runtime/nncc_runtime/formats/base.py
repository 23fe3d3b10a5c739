"""What every weight format provides."""

from dataclasses import dataclass, field, fields, replace
from typing import ClassVar

from ..ops import Conv, Filters, Fused, Op
from ..records import Record
from ..types import Array


@dataclass(frozen=True)
class FilterFormat(Record):
    family: ClassVar[str] = "dense"
    """The name that `--weight-format` and the report know it by."""

    def encode(self, filters: Filters) -> dict[str, Array]:
        """The one-dimensional arrays that the firmware holds, by the names that its kernel uses."""
        raise NotImplementedError

    def decode(self, arrays: dict[str, Array]) -> Filters:
        raise NotImplementedError

    def nbytes(self, filters: Filters) -> int:
        return sum(array.nbytes for array in self.encode(filters).values())


@dataclass(frozen=True, eq=False)
class PackedFilters(Filters):
    """Filters decoded from the very arrays that the firmware holds. Only those arrays are saved."""

    weights: Array = field(init=False)
    bias: Array = field(init=False)
    multiplier: Array | None = field(init=False)
    shift: Array | None = field(init=False)
    scale: Array | None = field(init=False)
    format: FilterFormat = field(kw_only=True)
    arrays: dict[str, Array] = field(kw_only=True)

    def __post_init__(self) -> None:
        decoded = self.format.decode(self.arrays)
        for part in fields(Filters):
            object.__setattr__(self, part.name, getattr(decoded, part.name))


def with_packed_filters(op: Op, format: FilterFormat | None) -> Op:
    """`op` as a program holds it: its filters, if it has any, in `format`."""
    if isinstance(op, Fused):
        conv = with_packed_filters(op.conv, format)
        assert isinstance(conv, Conv)
        return replace(op, conv=conv)
    if isinstance(op, Conv) and format:
        return replace(op, filters=PackedFilters(format=format, arrays=format.encode(op.filters)))
    return op
