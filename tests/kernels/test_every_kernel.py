"""Every kernel of the scalar and DSP targets equals its operation's NumPy meaning, however its operands lie."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nncc.passes.fixed_point import integer_softmax
from nncc.passes.quantization import Quantization
from nncc_runtime.expr import Input
from nncc_runtime.ops import Axis, Conv, Filters, Fused, Pool, Softmax, SumPixels, Window
from nncc_runtime.types import INT8, TensorType
from support import layers
from support.layers import examples
from support.sites import Placement, placements, run_every_kernel

pytestmark = pytest.mark.parametrize("target", ["portable", "cortex-m4", "cortex-m0plus", "rv32imc"])


def check(target, op, inputs, placement=Placement(), **build):  # noqa: B008
    """The sparse formats have tests of their own."""
    return run_every_kernel(
        target, op, inputs, placement, lambda k: not k.format or k.format.family == "dense", **build
    )


@examples(25)
@given(layers.convolutions(), placements)
def test_integer_convolution(target, layer, placement):
    check(target, layer[0], [layer[1]], placement)


@examples(20)
@given(layers.convolutions(depthwise=True), placements)
def test_integer_depthwise(target, layer, placement):
    check(target, layer[0], [layer[1]], placement)


@examples(12)
@given(layers.convolutions(windows=layers.dense_windows, most_channels=700, most_filters=30), placements)
def test_integer_dense(target, layer, placement):
    check(target, layer[0], [layer[1]], placement)


@examples(15)
@given(st.booleans().flatmap(lambda depthwise: layers.convolutions(np.float32, depthwise)), placements)
def test_float_convolution(target, layer, placement):
    check(target, layer[0], [layer[1]], placement)


@examples(20)
@given(layers.pools(), placements)
def test_pool(target, layer, placement):
    check(target, layer[0], [layer[1]], placement)


@examples(8)
@given(
    layers.generators,
    st.tuples(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 3, 8, 12, 20])),
    st.booleans(),
    placements,
)
def test_sum_pixels(target, rng, shape, lowest, placement):
    check(
        target,
        SumPixels(),
        [np.full(shape, -128, np.int8) if lowest else layers.values(rng, shape, np.int8)],
        placement,
    )


@examples(10)
@given(layers.quantized_adds(), layers.generators, st.lists(st.integers(1, 20), min_size=2, max_size=3), placements)
def test_quantized_add(target, op, rng, shape, placement):
    check(target, op, [layers.values(rng, shape, np.int8) for _ in range(2)], placement)


@examples(5)
@given(layers.generators, st.tuples(st.integers(1, 4), st.integers(1, 300)), st.floats(0.001, 2), placements)
def test_softmax(target, rng, shape, scale, placement):
    op = integer_softmax(Quantization(scale, 0, INT8), Quantization(1 / 256, -128, INT8), shape[1])
    check(target, op, [layers.values(rng, shape, np.int8)], placement)
    check(target, Softmax(), [layers.values(rng, shape, np.float32) * 10], placement)


@examples(15)
@given(
    layers.convolutions(most_channels=6),
    st.none() | layers.quantized_adds(),
    st.integers(1, 3),
    layers.generators,
    placements,
)
def test_fused(target, layer, add, size, rng, placement):
    conv, x = layer
    result = conv.result_type(TensorType(x.dtype, x.shape))
    add = add if result.dtype == INT8 else None
    rows, columns = (Axis(n, min(n, size), min(n, size)) for n in result.shape[:2])
    pool = Pool(Window(rows, columns), "max", Input(result.dtype, 0)) if size > 1 or not add else None
    check(target, Fused(conv, add, pool), [x, *[layers.values(rng, result.shape, np.int8)] * bool(add)], placement)


@pytest.mark.parametrize("taps", [511, 512, 513, 516, 517, 2100])
def test_sums_at_the_edge_of_sharing_a_register(target, taps):
    """127 * 128 * 516 is just under 2**23."""
    weights = np.resize(np.int8([-127, 127, 127, -127]), (taps, 4)).T.reshape(4, 1, 1, taps)
    conv = Conv(Window(Axis(3), Axis(1)), Filters(weights, np.zeros(4, np.int32)))
    x = np.int8([-128, 127, -128]).repeat(taps).reshape(3, 1, taps)
    check(target, conv, [x])
    check(target, replace(conv, filters=replace(conv.filters, multiplier=np.full(4, 50_000, np.int32))), [x])


@pytest.mark.parametrize("rows", [Axis(1), Axis(1, 3, before=1, after=1), Axis(1, 9, before=4, after=4)])
def test_a_batch_through_a_line_buffer_of_one_row(target, rows):
    """The row's number then decides nothing, and the C must still build with no warning."""
    rng, window = np.random.default_rng(0), Window(rows, Axis(4, 2), images=2)
    conv = Conv(window, Filters(layers.values(rng, (2, rows.kernel, 2, 4), np.int8), np.zeros(2, np.int32)))
    for op in (conv, Pool(window, "max", Input(INT8, 0))):
        check(target, op, [layers.pixels(rng, window, 4, np.int8)], Placement(band=1, rings=True))
