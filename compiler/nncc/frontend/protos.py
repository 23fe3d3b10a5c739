"""ONNX's tensors, element types and attributes as Python values. Each function raises ValueError for a bad one."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from nncc_runtime.types import Array, DType, TensorType

from ..errors import UnsupportedError
from ..ir.builder import check_tensor_size


def element_type(code: int) -> DType:
    if code not in helper.get_all_tensor_dtypes():
        raise ValueError(f"{code} is not an element type")
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def type_name(dtype: DType) -> str:
    """As ONNX's schemas spell it."""
    return f"tensor({onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()})"


def array_of(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        return _densify(tensor)
    if uses_external_data(tensor):
        raise UnsupportedError(f"the data of {tensor.name!r} is in another file. Pass the model's path instead.")
    _check_shape(element_type(tensor.data_type), tuple(tensor.dims))
    try:
        return np.asarray(numpy_helper.to_array(tensor))
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(f"the data of {tensor.name!r} does not fit its type and shape {list(tensor.dims)}") from error


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    def plain(value: Any) -> Any:
        match value:
            case list():
                return list(map(plain, value))
            case onnx.TensorProto() | onnx.SparseTensorProto():
                return array_of(value)
            case bytes():
                return value.decode()
        return value

    return plain(helper.get_attribute_value(attribute))


def _check_shape(dtype: DType, shape: tuple[int, ...]) -> None:
    if min(shape, default=0) < 0:
        raise ValueError(f"a tensor cannot have the shape {list(shape)}")
    check_tensor_size(TensorType(dtype, shape))


def _densify(sparse: onnx.SparseTensorProto) -> Array:
    values, indices, shape = array_of(sparse.values), array_of(sparse.indices), tuple(sparse.dims)
    _check_shape(values.dtype, shape)
    dense = np.zeros(shape, values.dtype)
    # Positions are either flat, or one row of coordinates for each value.
    target, rows = (dense.reshape(-1), indices[:, None]) if indices.ndim == 1 else (dense, indices)
    fits = indices.dtype.kind == "i" and values.ndim == 1 and rows.shape == (values.size, target.ndim)
    if not fits or (rows < 0).any() or (rows >= target.shape).any():
        raise ValueError(f"the indices of {sparse.values.name!r} do not fit its values and shape {list(shape)}")
    target[tuple(rows.T)] = values
    return dense
