"""Convolution."""

from collections.abc import Sequence

import numpy as np

from nncc_runtime.ops import Conv, Filters
from nncc_runtime.types import FLOAT32, Array

from ...errors import UnsupportedError
from ...ir import View
from ..context import Context
from ..registry import operator
from .windows import Plane, window_axes


def constant_filters(weights: View, kernel: Sequence[int]) -> Filters:
    """From a constant shaped [filter, *kernel, channel], with the scale of each filter if it was quantised so."""
    assert weights.data is not None
    count = weights.shape[0]
    scale: Array | None = None
    if weights.scale is not None:
        steps = weights.scale.reshape(count, -1)
        scale = steps[:, 0] if (steps == steps[:, :1]).all() else None
    data = np.ascontiguousarray(weights.data).reshape(count, *kernel, -1)
    return Filters(data, np.zeros(count, FLOAT32), scale=scale)


@operator("Conv")
def conv(
    b: Context,
    x: View,
    w: View,
    bias: View | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> View:
    if w.data is None:
        raise UnsupportedError("its weights must be constant")
    plane = Plane(x.shape[0], window_axes(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad))
    window = plane.window
    filters = constant_filters(w.transpose([0, *range(2, w.rank), 1]), (window.rows.kernel, window.columns.kernel))
    y = b.add(Conv(window, filters, group), plane.enter(b, x))
    return plane.leave(b, b.map(lambda y, bias: y + bias, y, bias) if bias else y)
