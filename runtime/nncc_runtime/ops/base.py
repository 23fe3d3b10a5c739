"""What every primitive provides. Inputs may have any strides."""

from dataclasses import dataclass
from typing import ClassVar

from ..records import Record
from ..types import Array, TensorType


@dataclass(frozen=True, eq=False)
class Op(Record):
    mnemonic: ClassVar[str] = ""

    @property
    def label(self) -> str:
        """The operation's name in the IR and in reports."""
        return self.mnemonic

    def details(self) -> str:
        """Its attributes, as the IR prints them."""
        return ""

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        """Raises ValueError if the inputs do not suit the operation."""
        raise NotImplementedError

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        raise NotImplementedError

    def macs(self, *inputs: TensorType) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class RowwiseOp(Op):
    """An operation with one result, which can be computed a few rows at a time, in any order. Rows are axis 0."""

    accumulates: ClassVar[bool] = False
    """If so, its rows are those of its input, they come in rising order, and each call adds to the whole result."""

    def result_type(self, *inputs: TensorType) -> TensorType:
        raise NotImplementedError

    def rows_read(self, index: int, rows: range) -> range:
        """The rows of input `index` that computing `rows` may read."""
        return rows

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        """Each input holds only the rows that `rows_read` names."""
        raise NotImplementedError

    def row_count(self, *inputs: TensorType) -> int:
        return (inputs[0] if self.accumulates else self.result_type(*inputs)).shape[0]

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return (self.result_type(*inputs),)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        rows = range(self.row_count(*(TensorType(x.dtype, x.shape) for x in inputs)))
        reads = [self.rows_read(index, rows) for index in range(len(inputs))]
        return (self.evaluate_rows(rows, *(x[read.start : read.stop] for x, read in zip(inputs, reads))),)


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)
