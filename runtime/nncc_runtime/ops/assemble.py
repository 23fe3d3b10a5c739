"""Concatenation and constant padding."""

from dataclasses import dataclass

import numpy as np

from ..types import Array, Shape, TensorType
from .base import Op, require


@dataclass(frozen=True, eq=False)
class Assemble(Op):
    """Puts each input in the result with its first element at its corner. No two inputs meet."""

    shape: Shape
    corners: tuple[Shape, ...]
    fill: float | None = None
    """The value of whatever no input covers; None if they cover everything."""

    @property
    def label(self) -> str:
        return "concat" if self.fill is None else "pad"

    def details(self) -> str:
        corners = " ".join(f"[{','.join(map(str, corner))}]" for corner in self.corners)
        return f"at {corners}" + ("" if self.fill is None else f" fill={self.fill:g}")

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        result = TensorType(inputs[0].dtype, self.shape)
        for x, corner in zip(inputs, self.corners, strict=True):
            require(x.dtype == result.dtype, "the pieces must have one type")
            fits = all(0 <= at <= room - size for at, size, room in zip(corner, x.shape, self.shape, strict=True))
            require(fits, f"{x} does not fit in {result}")
        require(self.fill is not None or sum(x.size for x in inputs) == result.size, f"the pieces do not fill {result}")
        return (result,)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        result = np.full(self.shape, 0 if self.fill is None else self.fill, inputs[0].dtype)
        for x, corner in zip(inputs, self.corners):
            result[tuple(slice(at, at + size) for at, size in zip(corner, x.shape))] = x
        return (result,)
