"""The `ai.onnx.ml` operators that surround a scikit-learn network or linear model."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from nncc_runtime.expr import apply, where
from nncc_runtime.ops import TopK
from nncc_runtime.ops.base import require
from nncc_runtime.types import FLOAT32, FLOAT64, INT64

from ...errors import UnsupportedError
from ...ir import Builder, View
from .. import registry
from ..arguments import one_of
from ..context import Context
from .indexing import take
from .matrices import matmul
from .normalization import softmax_along
from .reductions import REDUCTIONS

operator = partial(registry.operator, domain="ai.onnx.ml")


@operator("Scaler")
def scaler(b: Context, x: View, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> View:
    dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    terms = (b.constant(np.array(values, dtype)).broadcast(x.shape) for values in (offset, scale))
    return b.map(lambda x, offset, scale: ((x.cast(dtype) - offset) * scale).cast(FLOAT32), x, *terms)


@operator("Normalizer")
def normalizer(b: Context, x: View, *, norm: str = "MAX") -> View:
    one_of(norm, ("MAX", "L1", "L2"), "norm")
    x = b.cast(x, FLOAT32)
    divisor = REDUCTIONS["ReduceMax" if norm == "MAX" else f"Reduce{norm}"](b, x, [x.rank - 1])
    return b.map(lambda x, divisor: where(divisor.equals(0), x, x / divisor), x, divisor)


@operator("Binarizer")
def binarizer(b: Context, x: View, *, threshold: float = 0.0) -> View:
    return b.map(lambda x: ((x if x.dtype.kind == "f" else x.cast(FLOAT64)) > threshold).cast(x.dtype), x)


@operator("Imputer")
def imputer(
    b: Context,
    x: View,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> View:
    is_float = x.dtype.kind == "f"
    missing = replaced_value_float if is_float else replaced_value_int64
    fill = b.constant(np.array(imputed_value_floats if is_float else imputed_value_int64s, x.dtype)).broadcast(x.shape)
    return b.map(lambda x, fill: where(~x.equals(x) if math.isnan(missing) else x.equals(missing), fill, x), x, fill)


@operator("ArrayFeatureExtractor")
def array_feature_extractor(b: Context, x: View, indices: View) -> View:
    rows = x if x.rank > 1 else b.reshape(x, (1, *x.shape))
    return take(b, rows, b.reshape(indices, (indices.layout.size,)), axis=-1)


@operator("OneHotEncoder")
def one_hot_encoder(b: Context, x: View, *, cats_int64s: Sequence[int], zeros: int = 1) -> View:
    """Integer categories only. An unknown one gives zeros."""
    if not zeros:
        raise UnsupportedError("it fails on unknown categories. Fit it with handle_unknown='ignore'")
    categories = b.constant(np.array(cats_int64s, INT64))
    return b.map(lambda x, known: x.cast(INT64).equals(known).cast(FLOAT32), b.reshape(x, (*x.shape, 1)), categories)


@operator("ZipMap")
def zip_map(
    b: Context, x: View, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> View:
    """Gives the scores as a tensor, with a column for each label in the model's order."""
    require(x.shape[-1] == len(classlabels_int64s or classlabels_strings), "it needs a label for each score")
    return x


@operator("LinearRegressor")
def linear_regressor(
    b: Builder,
    x: View,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> View:
    """With no post-transform."""
    if post_transform != "NONE":
        raise UnsupportedError(f"its post-transform {post_transform!r} is not supported. Export the raw scores")
    require(x.rank in (1, 2), f"it takes a matrix, not {x.type}")
    rows = b.reshape(b.cast(x, FLOAT32), (math.prod(x.shape[:-1]), x.shape[-1]))
    y = matmul(b, rows, b.constant(np.array(coefficients, FLOAT32).reshape(targets, x.shape[-1]).T))
    return b.map(lambda y, bias: y + bias, y, b.constant(np.array(intercepts or [0], FLOAT32)).broadcast(y.shape))


@operator("LinearClassifier")
def linear_classifier(
    b: Context,
    x: View,
    *,
    classlabels_ints: Sequence[int],
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[View]:
    """Integer labels, each with its own coefficients. The post-transform is none, logistic or softmax."""
    one_of(post_transform, ("NONE", "LOGISTIC", "SOFTMAX"), "post-transform")
    scores = linear_regressor(b, x, coefficients=coefficients, intercepts=intercepts, targets=len(classlabels_ints))
    best = b.reshape(b.along(TopK(1, largest=True), scores, 1), scores.shape[:1])
    if post_transform == "LOGISTIC":
        scores = b.map(lambda score: apply("sigmoid", score), scores)
    elif post_transform == "SOFTMAX":
        scores = softmax_along(b, scores, 1)
    return [take(b, b.constant(np.array(classlabels_ints, INT64)), best), scores]
