"""Copies between the arena and external memory, which a DMA engine may carry out while the core computes."""

from dataclasses import dataclass

from ..types import Array, TensorType
from .base import Op, RowwiseOp


@dataclass(frozen=True, eq=False)
class Transfer(RowwiseOp):
    """Starts a copy. Until the next `Wait`, its source must not change and its destination holds nothing."""

    is_store: bool

    @property
    def label(self) -> str:
        return "store" if self.is_store else "load"

    def result_type(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        return x

    def evaluate_rows(self, rows: range, *inputs: Array) -> Array:
        return inputs[0]


@dataclass(frozen=True, eq=False)
class Wait(Op):
    """Returns when every transfer that has been started is complete."""

    mnemonic = "wait"

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return ()

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        return ()
