"""The Cortex-M's Winograd kernels equal the convolution that they stand for."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nncc_runtime.ops import Axis, Conv, Filters, Window
from support import layers
from support.layers import examples
from support.sites import Placement, run_every_kernel


def tiles_checked(conv, x, placement, **build):
    """The portable kernels run too, so that there is always one."""
    kernels = run_every_kernel("cortex-m4", conv, [x], placement, lambda k: k.name != "smlad", "dense", **build)
    return [kernel.format.tile for kernel in kernels if kernel.name == "winograd"]


three_taps = st.builds(Axis, st.integers(6, 13), st.just(3), before=st.integers(0, 2), after=st.integers(0, 1))


@pytest.mark.parametrize("stride", [1, 2])
@examples(12)
@given(
    layers.generators,
    three_taps,
    three_taps,
    st.tuples(st.integers(8, 40), st.integers(8, 11)),
    st.booleans(),
    layers.clamps,
    st.sampled_from([0, 0, 2, 4]),
    st.booleans(),
)
def test_any_window(stride, rng, rows, columns, sizes, extreme, clamp, band, rings):
    channels, filters = sizes
    window = Window(*(replace(axis, size=axis.size * stride, stride=stride) for axis in (rows, columns)))
    weights = layers.values(rng, (filters, 3, 3, channels), np.int8, extreme)
    scaled = Filters(
        weights, rng.integers(-(2**16), 2**16, filters, np.int32), rng.integers(2**18, 2**21, filters, np.int32)
    )
    conv = Conv(window, scaled, 1, *rng.integers(-128, 128, 2).tolist(), *clamp)
    x = layers.pixels(rng, window, channels, np.int8, extreme)
    band = 4 if band and stride == 2 else band  # The only tiles at that stride are four rows tall.
    assert tiles_checked(conv, x, Placement(band, rings))


@pytest.mark.parametrize(("excess", "compiler"), [(0, None), (0, "clang"), (1, None)])
@pytest.mark.parametrize(
    ("stride", "channels", "limit", "signs"),
    [(1, 204, 2**25, [1, -1, -1, 1, 1, 1]), (2, 124, 2**29, [1, 1, -1, -1, -1, -1, 1, 1])],
)
def test_largest_values(stride, channels, limit, signs, excess, compiler):
    """The signs give the transformed input its greatest magnitude. Tiles of 4x4 need sums under `limit`."""
    axis = Axis(7 * stride + 3, 3, stride)
    signs = np.resize(signs, axis.size)
    x = np.where(np.outer(signs, signs) > 0, 127, -128).astype(np.int8)[:, :, None].repeat(channels, 2)
    x = np.vstack([x, ~x, np.full_like(x, -128)])
    weights = np.resize(np.int8([-128, 127]), (8, 1, 1, 1)) * np.ones((3, 3, channels), np.int8)
    bias = np.int32([limit - 1 + excess - 9 * channels * 128 * 128] + [0] * 7)
    filters = Filters(weights, bias, np.int32([2**38 // limit] + [15_000] * 7))
    conv = Conv(Window(replace(axis, size=len(x)), axis), filters)
    assert (4 in tiles_checked(conv, x, Placement(), compiler=compiler)) == (not excess)
