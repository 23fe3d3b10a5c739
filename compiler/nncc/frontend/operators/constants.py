"""Operators whose results are known at compile time, as every shape is."""

import math
from collections.abc import Sequence

import numpy as np

from nncc_runtime.ops.base import require
from nncc_runtime.types import BOOL, FLOAT32, INT64, Array, TensorType

from ...errors import UnsupportedError
from ...ir import View
from ...ir.builder import check_tensor_size
from ..arguments import integers, known
from ..context import Context
from ..protos import element_type
from ..registry import operator


@operator("Constant")
def constant(b: Context, **attributes: Array | float | Sequence[float]) -> View:
    require(len(attributes) == 1, "it must have exactly one value")
    ((name, value),) = attributes.items()
    if "string" in name:
        raise UnsupportedError("strings are not supported. Export the model with numbers in their place")
    return b.constant(np.asarray(value, FLOAT32 if "float" in name else INT64 if "int" in name else None))


@operator("ConstantOfShape")
def constant_of_shape(b: Context, shape: View, *, value: Array | None = None) -> View:
    fill = np.zeros((), FLOAT32) if value is None else value.reshape(())
    sizes = check_tensor_size(TensorType(fill.dtype, tuple(integers(shape, "shape")))).shape
    return b.constant(fill).broadcast(sizes)


@operator("Shape", raw_types=True)
def shape(b: Context, x: View, *, start: int = 0, end: int | None = None) -> View:
    return b.constant(np.array(x.shape[start:end], INT64))


@operator("Size", raw_types=True)
def size(b: Context, x: View) -> View:
    return b.constant(np.array(x.layout.size, INT64))


@operator("Range")
def range_(b: Context, start: View, limit: View, delta: View, *, stash_type: int = 1) -> View:
    """The bounds and the step must be constant."""
    first, last, step = (known(x, "range").item() for x in (start, limit, delta))
    require(step != 0, "its step is 0")
    count = max(math.ceil((last - first) / step), 0)
    check_tensor_size(TensorType(INT64, (count,)))
    return b.constant((first + np.arange(count) * step).astype(start.dtype))


@operator("EyeLike", raw_types=True)
def eye_like(b: Context, x: View, *, dtype: int | None = None, k: int = 0) -> View:
    require(x.rank == 2, "its input must be a matrix")
    result = check_tensor_size(TensorType(x.dtype if dtype is None else element_type(dtype), x.shape))
    return b.constant(np.eye(x.shape[0], x.shape[1], k, result.dtype))


@operator("OptionalHasElement", raw_types=True)
def optional_has_element(b: Context, x: View | None = None) -> View:
    """Of a tensor or of no input."""
    return b.full((), x is not None, BOOL)
