"""Every sparse kernel gives what the dense weights would, however its operands lie."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nncc_runtime.ops import Axis, Conv, Filters, Window
from support import layers
from support.layers import examples
from support.sites import Placement, placements, run_every_kernel

targets = pytest.mark.parametrize("target", ["portable", "cortex-m4"])
formats = pytest.mark.parametrize("format", ["list", "columns", "rle", "index"])


@st.composite
def pruned(draw, convolutions):
    """Some filters are far fuller than others, and some inputs are zeros."""
    (conv, x), rng = draw(convolutions), draw(layers.generators)
    weights, density = conv.filters.weights, draw(st.sampled_from([0.1, 0.3, 0.6, 0.02, 0, 100]))
    kept = rng.random(weights.shape) < density * rng.choice([0.01, 1, 1, 2], (len(weights), 1, 1, 1))
    x[rng.random(x.shape) < draw(st.sampled_from([0, 0.7, 1]))] = conv.pad_value
    return replace(conv, filters=replace(conv.filters, weights=weights * kept)), x


def check(target, format, op, x, placement=Placement(), **build):  # noqa: B008
    kernels = run_every_kernel(target, op, [x], placement, weight_format=format, **build)
    assert kernels and all(format in (kernel.format.names if kernel.format else kernel.name) for kernel in kernels)
    return kernels


windowed = layers.convolutions() | layers.convolutions(depthwise=True, most_channels=4)
wide = layers.convolutions(windows=layers.dense_windows, most_channels=700, most_filters=300)
floats = st.booleans().flatmap(lambda depthwise: layers.convolutions(np.float32, depthwise, most_channels=6))


@targets
@formats
@examples(12)
@given(pruned(st.one_of(windowed, windowed, wide, floats)), placements)
def test_convolution(target, format, layer, placement):
    check(target, format, *layer, placement)


@pytest.mark.parametrize("format", ["list", "columns", "rle"])
def test_the_stack_bound_holds_under_clang(format):
    rng, window = np.random.default_rng(0), Window(Axis(5, 2, 1, 2, 3, 2), Axis(3, 2, 1, 2, 4, 2))
    weights = layers.values(rng, (24, 2, 2, 1), np.int8) * (rng.random((24, 2, 2, 1)) < 0.5)
    for shift in (None, np.ones(24, np.int8)):
        conv = Conv(
            window, Filters(weights, np.zeros(24, np.int32), np.full(24, 1 << 22, np.int32), shift), 24, 3, 1, -100, 90
        )
        check("cortex-m4", format, conv, layers.pixels(rng, window, 24, np.int8), compiler="clang")


def suits_assembly(layer):
    filters = layer[0].filters
    return layer[0].groups == 1 and filters.shift is None and filters.weights.dtype == np.int8


@examples(30)
@given(pruned((layers.convolutions(most_channels=70) | wide).filter(suits_assembly)), placements)
def test_gather_in_assembly(layer, placement):
    check("cortex-m4", "list", *layer, placement, keep=lambda kernel: kernel.format.layout != "apart")


@examples(15)
@given(pruned(layers.convolutions(np.float32, most_channels=140).filter(lambda x: x[0].groups == 1)), placements)
def test_float_gather(layer, placement):
    check("cortex-m4", "list", *layer, placement)


@pytest.mark.parametrize("pixels", range(1, 9))
def test_gather_at_every_tile_and_length(pixels):
    """255 weights of -128 are as many as two sums in one word allow."""
    lengths = np.array([*range(50), 255])
    weights = (np.where(lengths % 2, -128, 127)[:, None] * (np.arange(256) < lengths[:, None])).astype(np.int8)
    conv = Conv(Window(Axis(1), Axis(pixels)), Filters(weights[:, None, None], lengths.astype(np.int32)))
    x = np.resize(np.int8([-128, -128, 127]), pixels).repeat(256).reshape(1, pixels, 256)
    check("cortex-m4", "list", conv, x, compiler="clang" if pixels in (1, 8) else None)


@pytest.mark.parametrize("taps", [256, 257, 600])
def test_sums_too_large_to_share_a_word(taps):
    conv = Conv(Window(Axis(1), Axis(8)), Filters(np.full((3, 1, 1, taps), -128, np.int8), np.zeros(3, np.int32)))
    check("cortex-m4", "list", conv, np.full((1, 8, taps), -128, np.int8))


@targets
@examples(15)
@given(layers.pools(), layers.generators, placements)
def test_index_pool(target, layer, rng, placement):
    pool, x = layer
    x = -abs(x) if rng.random() < 0.5 else x
    x[rng.random(x.shape) < 0.3] = -128 if pool.fold == "max" and x.dtype == np.int8 else pool.pad_value
    check(target, "index", pool, x, placement)
