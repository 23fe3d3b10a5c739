"""Hypothesis strategies for primitives, each with inputs that suit it."""

from dataclasses import replace

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from nncc_runtime.expr import Input
from nncc_runtime.ops import Axis, Conv, Filters, Pool, QuantizedAdd, Window
from nncc_runtime.types import INT8, INT32

generators = st.integers(0, 2**32).map(np.random.default_rng)
int8s = st.sampled_from([-128, 0, 127]) | st.integers(-128, 127)
clamps = st.just((-128, 127)) | st.tuples(int8s, int8s).map(sorted)


def examples(count, **more):
    """Settings for `count` examples, or for as many times more as the profile asks."""
    return settings(max_examples=count * settings.default.max_examples // 100, **more)


@st.composite
def axes(draw, longest=12, kernels=(1, 2, 3, 3, 5)):
    kernel, stride = draw(st.sampled_from(kernels)), draw(st.sampled_from([1, 1, 1, 2, 3]))
    axis = Axis(1, kernel, stride, draw(st.sampled_from([1, 1, 1, 2, 3])))
    before, after = (draw(st.sampled_from([0, axis.extent // 2, axis.extent - 1, axis.extent + 1])) for _ in range(2))
    size = max(1, axis.extent - before - after) + draw(st.integers(0, longest))
    return replace(axis, size=size, before=before, after=after)


sizes = st.integers(1, 9).map(Axis)
windows = st.one_of(
    st.builds(Window, axes(5), axes(), st.sampled_from([1, 1, 1, 2])),
    st.builds(Window, axes(20, kernels=(2, 3, 7, 15)), st.just(Axis(1))),
    st.builds(Window, sizes, sizes),
)
dense_windows = st.just(Window(Axis(1), Axis(1)))


def values(rng, shape, dtype, extreme=False):
    """Integers span their whole range, or if `extreme` lie at its ends."""
    if dtype == np.float32:
        return rng.standard_normal(shape).astype(dtype)
    return rng.choice([-128, 127], shape).astype(dtype) if extreme else rng.integers(-128, 128, shape).astype(dtype)


def pixels(rng, window, channels, dtype, extreme=False):
    return values(rng, (window.images * window.rows.size, window.columns.size, channels), dtype, extreme)


@st.composite
def convolutions(draw, dtype=np.int8, depthwise=False, windows=windows, most_channels=20, most_filters=13):
    rng, window, extreme = draw(generators), draw(windows), draw(st.booleans())
    groups = draw(st.integers(2, 4 * most_channels) if depthwise else st.sampled_from([1, 1, 1, 2, 3]))
    channels, filters = (1, 1) if depthwise else (draw(st.integers(1, most)) for most in (most_channels, most_filters))
    weights = values(rng, (groups * filters, window.rows.kernel, window.columns.kernel, channels), dtype, extreme)
    x = pixels(rng, window, groups * channels, dtype, extreme)
    if dtype == np.float32:
        low, high = draw(st.sampled_from([(-np.inf, np.inf), (0.0, np.inf), (0.0, 6.0)]))
        scale = rng.uniform(0.01, 0.02, len(weights)).astype(dtype) if draw(st.booleans()) else None
        if scale is not None:
            weights = values(rng, weights.shape, np.int8) * scale[:, None, None, None]
        return Conv(
            window, Filters(weights, values(rng, len(weights), dtype), scale=scale), groups, low=low, high=high
        ), x

    kind = draw(st.sampled_from(["symmetric"] * 4 + ["full", "wide", "shifted", "sums", "huge bias"]))
    weights = weights.astype(np.int16) * 2 if kind == "wide" else weights if kind == "full" else weights.clip(-127)
    spread = 5000 * weights[0].size ** 0.5
    bias = rng.integers(-(2**30) if kind == "huge bias" else -spread, spread, len(weights)).astype(np.int32)
    if kind == "sums":
        return Conv(window, Filters(weights, bias), groups, draw(int8s)), x
    multiplier = (rng.uniform(5, 60, len(weights)) / spread * 2**32).astype(np.int32)
    shift = rng.integers(0, 4, len(weights)).astype(np.int8) if kind == "shifted" else None
    return Conv(window, Filters(weights, bias, multiplier, shift), groups, draw(int8s), draw(int8s), *draw(clamps)), x


@st.composite
def pools(draw, windows=windows):
    rng, window, dtype = (
        draw(generators),
        draw(windows),
        np.dtype(draw(st.sampled_from([np.int8, np.int8, np.float32]))),
    )
    x = pixels(rng, window, draw(st.integers(1, 14)), dtype)
    if draw(st.booleans()):
        return Pool(window, "max", Input(dtype, 0)), x
    if dtype == INT8:
        return Pool(window, "add", (Input(INT32, 0) >> 3).clamp(-128, 127).cast(INT8), draw(int8s)), x
    return Pool(window, "add", Input(dtype, 0) / window.taps), x


@st.composite
def quantized_adds(draw):
    multipliers = draw(st.tuples(*[st.integers(-(2**21), 2**21)] * 2))
    return QuantizedAdd(multipliers, draw(st.integers(-(2**26), 2**26)), 21, *draw(clamps))
