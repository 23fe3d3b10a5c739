"""A convolution with the operations that follow it, whose intermediate maps never exist whole."""

from dataclasses import dataclass

from ..types import Array, TensorType
from .base import Op, RowwiseOp, require
from .conv import Conv
from .elementwise import Elementwise
from .pool import Pool
from .routing import PredictAndRoute


@dataclass(frozen=True, eq=False)
class Fused(RowwiseOp):
    """`pool(elementwise(conv(x), *others))`. The result is written before `others` are read."""

    conv: Conv
    elementwise: Elementwise | None = None
    """A residual add or an activation, which keeps the convolution's type."""
    pool: Pool | None = None
    """Its windows lie side by side, so that no row of the convolution is computed twice."""

    @property
    def parts(self) -> list[Op]:
        return [part for part in (self.conv, self.elementwise, self.pool) if part]

    @property
    def label(self) -> str:
        return "+".join(part.label for part in self.parts)

    def details(self) -> str:
        return "; ".join(part.details() for part in self.parts)

    def result_type(self, *inputs: TensorType) -> TensorType:
        result = self.conv.result_type(inputs[0])
        if self.elementwise:
            require(self.elementwise.result_type(result, *inputs[1:]) == result, "a fused map must keep the type")
        return self.pool.result_type(result) if self.pool else result

    def macs(self, *inputs: TensorType) -> int:
        return self.conv.macs(inputs[0])

    def rows_read(self, index: int, rows: range) -> range:
        return self.conv.rows_read(0, self.conv_rows(rows)) if index == 0 else self.conv_rows(rows)

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        result = self.conv.evaluate_rows(self.conv_rows(rows), inputs[0])
        if self.elementwise:
            result = self.elementwise.evaluate_rows(self.conv_rows(rows), result, *inputs[1:])
        return self.pool.evaluate_rows(rows, result) if self.pool else result

    def conv_rows(self, rows: range) -> range:
        return self.pool.rows_read(0, rows) if self.pool else rows


def conv_of(op: Op) -> Conv | None:
    """The convolution that an operation is or holds."""
    if isinstance(op, PredictAndRoute):
        return op.matrices
    return op.conv if isinstance(op, Fused) else op if isinstance(op, Conv) else None
