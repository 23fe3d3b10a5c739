"""Normalisation and softmax."""

import math
from collections.abc import Sequence

from nncc_runtime.expr import Expr, where
from nncc_runtime.ops import Axis, Softmax, TopK
from nncc_runtime.ops.base import require
from nncc_runtime.types import FLOAT32

from ...errors import UnsupportedError
from ...ir import Builder, View
from ..arguments import axes_of, axis_of, one_of
from ..context import Context
from ..protos import element_type
from ..registry import operator
from .elementwise import exp, log1p, power, sqrt
from .indexing import positions
from .reductions import REDUCTIONS, itself, mean
from .shapes import flatten
from .windows import patches


def _inverse_root_mean_square(b: Builder, x: View, centre: View | None, axes: Sequence[int], epsilon: float) -> View:
    count = math.prod(x.shape[axis] for axis in axes)

    def square(x: Expr, centre: Expr | None = None) -> Expr:
        return power(x - centre if centre else x, 2)

    return b.reduce(
        "add", square, [x, centre] if centre else [x], axes, lambda total: 1 / sqrt(total / count + epsilon)
    )


def _standardize(b: Builder, x: View, axes: Sequence[int], epsilon: float) -> tuple[View, View, View]:
    """`x` with a mean of 0 and a variance of 1 over `axes`; its mean; and the inverse of its deviation."""
    centre = mean(b, x, axes)
    factor = _inverse_root_mean_square(b, x, centre, axes, epsilon)
    return b.map(lambda x, centre, factor: (x - centre) * factor, x, centre, factor), centre, factor


def _scale_channels(b: Builder, x: View, factor: View, offset: View) -> View:
    terms = (b.reshape(b.cast(v, x.dtype), (*v.shape, *[1] * (x.rank - 1 - v.rank))) for v in (factor, offset))
    return b.map(lambda x, k, c: x * k + c, x, *(term.broadcast(x.shape) for term in terms))


@operator("BatchNormalization")
def batch_normalization(
    b: Context,
    x: View,
    *statistics: View,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> View:
    """For inference only."""
    if training_mode or any(map(b.wants, range(1, b.output_count))):
        raise UnsupportedError("it is in training mode. Export the model for inference")
    scale, bias, centre, variance = (b.cast(v, x.dtype) for v in statistics)
    factor = b.map(lambda scale, variance: scale / sqrt(variance + epsilon), scale, variance)
    return _scale_channels(b, x, factor, b.map(lambda bias, centre, k: bias - centre * k, bias, centre, factor))


@operator("InstanceNormalization")
def instance_normalization(b: Context, x: View, scale: View, bias: View, *, epsilon: float = 1e-5) -> View:
    return _scale_channels(b, _standardize(b, x, range(2, x.rank), epsilon)[0], scale, bias)


@operator("GroupNormalization")
def group_normalization(
    b: Context, x: View, scale: View, bias: View, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> View:
    groups = b.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    y = _standardize(b, groups, range(2, groups.rank), epsilon)[0]
    # Until opset 21 there was one scale for each group, not for each channel.
    if b.opset < 21 and scale.shape == (num_groups,):
        return b.reshape(_scale_channels(b, y, scale, bias), x.shape)
    return _scale_channels(b, b.reshape(y, x.shape), scale, bias)


@operator("LayerNormalization")
def layer_normalization(
    b: Context,
    x: View,
    scale: View,
    bias: View | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[View | None]:
    y, *statistics = _standardize(b, x, range(axis_of(axis, x.rank), x.rank), epsilon)
    y = b.map(lambda y, scale: y * scale, y, scale.broadcast(x.shape))
    y = b.map(lambda y, bias: y + bias, y, bias.broadcast(x.shape)) if bias else y
    return [y, *(b.cast(v, element_type(stash_type)) if b.wants(i) else None for i, v in enumerate(statistics, 1))]


@operator("RMSNormalization")
def rms_normalization(
    b: Context, x: View, scale: View, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> View:
    factor = _inverse_root_mean_square(b, x, None, range(axis_of(axis, x.rank), x.rank), epsilon)
    return b.map(lambda x, k, scale: (x * k).cast(scale.dtype) * scale, x, factor, scale.broadcast(x.shape))


@operator("MeanVarianceNormalization")
def mean_variance_normalization(b: Context, x: View, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> View:
    _, centre, factor = _standardize(b, x, axes_of(axes, x.rank) or range(x.rank), 0)
    return b.map(lambda x, centre, factor: (x - centre) / (1 / factor + epsilon), x, centre, factor)


@operator("LpNormalization")
def lp_normalization(b: Builder, x: View, *, axis: int = -1, p: int = 2) -> View:
    one_of(p, (1, 2), "p")
    norm = REDUCTIONS[f"ReduceL{p}"](b, x, [axis_of(axis, x.rank)])
    return b.map(lambda x, norm: where(norm.equals(0), 0, x / norm), x, norm)


@operator("LRN")
def local_response_normalization(
    b: Context, x: View, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> View:
    require(size > 0, "its size must be positive")
    axes = [Axis(x.shape[1], size, before=(size - 1) // 2, after=size // 2), *map(Axis, x.shape[2:])]
    taps = patches(b, x, axes, 0)
    factor = b.reduce(
        "add", lambda x: x * x, [taps], [x.rank], lambda total: power(total * (alpha / size) + bias, -beta)
    )
    return b.map(lambda x, factor: x * factor, x, b.reshape(factor, x.shape))


def softmax_along(b: Builder, x: View, axis: int) -> View:
    if x.dtype == FLOAT32:
        return b.along(Softmax(), x, axis)
    powers = b.map(lambda x, peak: exp(x - peak), x, b.reduce("max", itself, [x], [axis]))
    return b.map(lambda power, total: power / total, powers, b.reduce("add", itself, [powers], [axis]))


def _log_softmax(b: Builder, x: View, axis: int) -> View:
    peak = b.reduce("max", itself, [x], [axis])
    # The peak's own power of 1 is kept out of the sum, where it would swallow a confident prediction's small rest.
    rest = b.reduce("add", lambda x, peak: where((x - peak).equals(0), 0, exp(x - peak)), [x, peak], [axis])
    peaks = b.reduce("add", lambda x, peak: x.equals(peak).cast(x.dtype), [x, peak], [axis])
    total = b.map(lambda rest, peaks: log1p(rest + (peaks - 1)), rest, peaks)
    return b.map(lambda x, peak, total: x - peak - total, x, peak, total)


def _hardmax(b: Builder, x: View, axis: int) -> View:
    winner = b.along(TopK(1, largest=True), x, axis)
    return b.map(lambda winner, i: winner.equals(i).cast(x.dtype), winner, positions(b, x.shape, axis))


@operator("Softmax", "LogSoftmax", "Hardmax")
def softmax(b: Context, x: View, *, axis: int | None = None) -> View:
    along = {"Softmax": softmax_along, "LogSoftmax": _log_softmax, "Hardmax": _hardmax}[b.node.op_type]
    axis = axis_of((1 if b.opset < 13 else -1) if axis is None else axis, x.rank)
    # Until opset 13 they ran over every axis from `axis` on.
    if b.opset < 13 and math.prod(x.shape[axis + 1 :]) != 1:
        return b.reshape(along(b, flatten(b, x, axis=axis), 1), x.shape)
    return along(b, x, axis)
