"""Names for the types that every other module speaks in."""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]
Counts = TypeVar("Counts", int, Array)

BOOL: DType = np.dtype("bool")
INT8: DType = np.dtype("int8")
UINT8: DType = np.dtype("uint8")
INT16: DType = np.dtype("int16")
INT32: DType = np.dtype("int32")
UINT32: DType = np.dtype("uint32")
INT64: DType = np.dtype("int64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def ceil_div(value: Counts, divisor: int) -> Counts:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def lowest(dtype: DType) -> float:
    """The value that no other of this type is below."""
    return -math.inf if dtype.kind == "f" else 0 if dtype == BOOL else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    """The value that no other of this type is above."""
    return math.inf if dtype.kind == "f" else 1 if dtype == BOOL else int(np.iinfo(dtype).max)
