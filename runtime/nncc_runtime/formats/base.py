"""What every weight format provides."""

from dataclasses import dataclass, field, fields, replace
from typing import ClassVar

from ..ops import Conv, Filters, Fused, Op
from ..records import Record
from ..types import INT8, Array


@dataclass(frozen=True)
class FilterFormat(Record):
    family: ClassVar[str] = "dense"
    """The name that `--weight-format` and the report know it by."""

    @property
    def names(self) -> tuple[str, ...]:
        """The values of `--weight-format` that allow it."""
        return (self.family,)

    def encode(self, filters: Filters) -> dict[str, Array]:
        """The one-dimensional arrays that the firmware holds, by the names that its kernel uses."""
        raise NotImplementedError

    def decode(self, arrays: dict[str, Array]) -> Filters:
        raise NotImplementedError

    def nbytes(self, filters: Filters) -> int:
        return sum(array.nbytes for array in self.encode(filters).values())


def split_filters(filters: Filters, scaled: bool) -> tuple[Array, dict[str, Array]]:
    """The weights, as int8 if `scaled`, and by name the arrays that have one entry a filter."""
    weights, scale = filters.weights, filters.scale if scaled else None
    if scale is not None:
        weights = filters.steps.astype(INT8)
    others = {"bias": filters.bias, "scale": scale, "multiplier": filters.multiplier, "shift": filters.shift}
    return weights, {name: array for name, array in others.items() if array is not None}


def join_filters(weights: Array, arrays: dict[str, Array]) -> Filters:
    """The inverse of `split_filters`."""
    if "scale" in arrays:
        weights = weights * arrays["scale"][:, None, None, None]
    return Filters(weights, arrays["bias"], arrays.get("multiplier"), arrays.get("shift"), arrays.get("scale"))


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
