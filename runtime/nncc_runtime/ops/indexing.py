"""Primitives that read, write or find positions along one axis. A negative index counts from the end."""

from dataclasses import dataclass

import numpy as np

from ..data import DataError
from ..types import INT32, Array, Shape, TensorType
from .base import Op, require
from .elementwise import FOLDS


class IndexRangeError(DataError, IndexError):
    """Raised where the C returns its status for an index out of range."""


def checked_indices(indices: Array, size: int) -> Array:
    """Counted from the front."""
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -size <= index < size:
            raise IndexRangeError(f"index {index} is out of range for an axis of {size} elements")
    return np.asarray(indices.astype(np.intp) % max(size, 1))


def _check_indexed(x: TensorType, indices: TensorType, axis: int) -> None:
    def others(shape: Shape) -> Shape:
        return shape[:axis] + shape[axis + 1 :]

    require(indices.dtype.kind in "iu", "indices must be integers")
    fits = axis < len(x.shape) == len(indices.shape) and others(x.shape) == others(indices.shape)
    require(fits, f"indices {indices} do not fit {x}")


@dataclass(frozen=True, eq=False)
class Gather(Op):
    """`result[i, j, k] = x[i, indices[i, j, k], k]`, here for axis 1."""

    mnemonic = "gather"
    axis: int

    def details(self) -> str:
        return f"axis={self.axis}"

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        x, indices = inputs
        _check_indexed(x, indices, self.axis)
        return (TensorType(x.dtype, indices.shape),)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        x, indices = inputs
        return (np.take_along_axis(x, checked_indices(indices, x.shape[self.axis]), self.axis),)


@dataclass(frozen=True, eq=False)
class Scatter(Op):
    """A copy of `x`, then `result[i, indices[i, j, k], k] = updates[i, j, k]` for each `j` in turn, here for axis 1."""

    mnemonic = "scatter"
    axis: int
    fold: str | None = None
    """How an update joins the value that is there. Without one it replaces it."""

    def details(self) -> str:
        return f"axis={self.axis} {self.fold or ''}"

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        x, indices, updates = inputs
        _check_indexed(x, indices, self.axis)
        require(updates == TensorType(x.dtype, indices.shape), f"updates {updates} do not fit indices {indices}")
        return (x,)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        x, indices, updates = inputs
        result = x.copy()
        places: list[Array] = list(np.indices(indices.shape, sparse=True))
        places[self.axis] = checked_indices(indices, x.shape[self.axis])
        if self.fold:
            with np.errstate(all="ignore"):
                FOLDS[self.fold].at(result, tuple(places), updates)
        else:
            # NumPy walks flat, dense arrays from the front, so that the last update of a place wins.
            result.reshape(-1)[np.ravel_multi_index(places, x.shape).reshape(-1)] = updates.flatten()
        return (result,)


@dataclass(frozen=True, eq=False)
class TopK(Op):
    """The positions of the first `count` elements of the sorted last axis. Ties keep their order; NaN is largest."""

    mnemonic = "top_k"
    count: int
    largest: bool

    def details(self) -> str:
        return f"{self.count} {'largest' if self.largest else 'smallest'}"

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        *rows, size = inputs[0].shape
        require(0 <= self.count <= size, f"an axis of {size} elements does not have {self.count}")
        return (TensorType(INT32, (*rows, self.count)),)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        (x,) = inputs
        if self.largest:
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(x, kind="stable")
        return (order[..., : self.count].astype(INT32),)
