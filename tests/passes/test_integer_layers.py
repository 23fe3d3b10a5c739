"""Each integer layer is within one step of onnxruntime on the same inputs, with no bias in its rounding."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import nncc
from support import layers
from support.checks import assert_close, float_layers, labels, run_onnxruntime, samples_for
from support.nets import Net

pytestmark = pytest.mark.filterwarnings("error")
seeds = st.integers(0, 2**32)
scales = st.floats(-12, 3).map(lambda exponent: float(np.float32(2**exponent)))
ratios = st.floats(-3, 3).map(lambda exponent: 2**exponent)
activations = st.sampled_from([None, "Relu", "Clip"])


@st.composite
def zero_points(draw):
    value = draw(layers.int8s)
    return draw(st.sampled_from([(value, np.int8), (value, np.int8), (value + 128, np.uint8)]))


def quantized_input(net, shape, scale, zero_point):
    return net.dequantize(net.input(shape, zero_point[1]), scale, *zero_point)


def activate(net, y, activation, scale):
    return (
        net.Relu(y)
        if activation == "Relu"
        else net.Clip(y, float(-20.3 * scale), float(50.6 * scale))
        if activation
        else y
    )


def compare(net, y, count=3):
    """Gives the layers, and the differences in steps."""
    model = net.model(y)
    compiled = nncc.compile(model)
    assert "float" not in compiled.ir
    samples = samples_for(compiled, count)
    got, want = compiled.run(samples), run_onnxruntime(model, samples)
    assert_close(got, want, steps=1)
    return labels(compiled), got[y].astype(int) - want[y]


def window_attributes(rows, columns):
    return {
        "kernel_shape": [rows.kernel, columns.kernel],
        "strides": [rows.stride, columns.stride],
        "dilations": [rows.dilation, columns.dilation],
        "pads": [rows.before, columns.before, rows.after, columns.after],
    }


def weights_and_bias(net, shape, x_scale, per_channel, axis=0):
    """Also gives a scale for the result that leaves most of it unsaturated."""
    count, taps = shape[axis], np.prod(shape) // shape[axis]
    scale = net.rng.uniform(0.002, 0.02, count if per_channel else ()).astype(np.float32)
    weights = net.weights(net.rng.integers(-128, 128, shape).astype(np.int8), scale, axis)
    bias = net.weights(net.rng.integers(-20_000, 20_000, count).astype(np.int32), scale * np.float32(x_scale))
    return weights, bias, x_scale * np.sqrt(taps) * 2


@given(
    seeds,
    layers.windows,
    st.tuples(*[st.integers(1, 6)] * 3),
    scales,
    ratios,
    zero_points(),
    zero_points(),
    st.booleans(),
    activations,
)
def test_convolution(seed, window, sizes, scale, ratio, x_zero, y_zero, per_channel, activation):
    net, (groups, channels, filters), rows, columns = Net(seed), sizes, window.rows, window.columns
    x = quantized_input(net, [window.images, groups * channels, rows.size, columns.size], scale, x_zero)
    w, bias, y_scale = weights_and_bias(
        net, (groups * filters, channels, rows.kernel, columns.kernel), scale, per_channel
    )
    y = activate(
        net, net.Conv(x, w, bias, group=groups, **window_attributes(rows, columns)), activation, y_scale * ratio
    )
    compare(net, net.quantize(y, y_scale * ratio, *y_zero))


@given(
    seeds,
    st.tuples(st.integers(1, 4), st.integers(1, 300), st.integers(1, 40)),
    scales,
    st.floats(-14, 8),
    zero_points(),
    zero_points(),
    st.booleans(),
    activations,
)
def test_dense(seed, sizes, scale, exponent, x_zero, y_zero, per_channel, activation):
    net, (rows, depth, width) = Net(seed), sizes
    x = quantized_input(net, [rows, depth], scale, x_zero)
    w, bias, y_scale = weights_and_bias(net, (depth, width), scale, per_channel, axis=1)
    y = net.Gemm(x, w, bias) if seed % 2 else net.Add(net.MatMul(x, w), bias)
    compare(net, net.quantize(activate(net, y, activation, y_scale), y_scale * 2**exponent, *y_zero))


@settings(max_examples=60)
@given(st.sampled_from(["Add", "Sub"]), scales, ratios, ratios, st.tuples(*[zero_points()] * 3), activations)
def test_add(operator, scale, a_ratio, b_ratio, zeros, activation):
    net = Net()
    a, b = (quantized_input(net, [3, 200], scale * ratio, zero) for ratio, zero in zip((a_ratio, b_ratio), zeros))
    compare(net, net.quantize(activate(net, getattr(net, operator)(a, b), activation, scale), scale, *zeros[2]))


@given(
    st.sampled_from(["MaxPool", "AveragePool"]),
    layers.axes(),
    layers.axes(),
    scales,
    st.just(1) | ratios,
    zero_points(),
    zero_points(),
    st.booleans(),
)
def test_pool(operator, rows, columns, scale, ratio, x_zero, y_zero, count_padding):
    assume(all(max(axis.before, axis.after) < axis.kernel and axis.size >= axis.dilation for axis in (rows, columns)))
    net = Net()
    x = quantized_input(net, [1, 3, rows.size, columns.size], scale, x_zero)
    counting = {"count_include_pad": int(count_padding)} if operator == "AveragePool" else {}
    y = getattr(net, operator)(x, **window_attributes(rows, columns), **counting)
    compare(net, net.quantize(y, scale * ratio, *y_zero))


@settings(max_examples=30)
@given(st.integers(1, 20), st.integers(2, 20), scales, ratios, zero_points(), zero_points())
def test_global_average(rows, columns, scale, ratio, x_zero, y_zero):
    net = Net()
    y = net.GlobalAveragePool(quantized_input(net, [1, 5, rows, columns], scale, x_zero))
    compare(net, net.quantize(y, scale * ratio, *y_zero))


@settings(max_examples=40)
@given(st.integers(2, 2000), scales, st.floats(-12, -6), zero_points(), zero_points())
def test_softmax(length, scale, exponent, x_zero, y_zero):
    net = Net()
    y = net.Softmax(quantized_input(net, [2, length], scale, x_zero))
    assert "softmax" in compare(net, net.quantize(y, 2**exponent, *y_zero))[0]


def test_a_chain_of_activations_is_one_exact_table():
    net = Net()
    x = quantized_input(net, [256], 0.05, (3, np.int8))
    swish = net.Mul(x, net.requantize(net.Sigmoid(x), 1 / 256, -128))
    found, errors = compare(net, net.quantize(swish, 0.03, -100))
    assert len(found) == 1 and not errors.any()


def halves_of_an_add(net, x):
    return net.Add(x, quantized_input(net, [1, 16, 20, 20], 0.125, (5, np.int8))), 0.25


def halves_of_an_average(net, x):
    return net.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]), 0.125


def convolution(net, x):
    w, bias, scale = weights_and_bias(net, (8, 16, 3, 3), 0.125, True)
    return net.Conv(x, w, bias), scale


@pytest.mark.parametrize("layer", [halves_of_an_add, halves_of_an_average, convolution])
def test_rounding_has_no_bias(layer):
    net = Net()
    y, scale = layer(net, quantized_input(net, [1, 16, 20, 20], 0.125, (-7, np.int8)))
    errors = compare(net, net.quantize(y, scale, 2), count=8)[1]
    assert np.abs(errors).mean() < 0.001


def test_a_vanishing_scale_under_a_huge_bias():
    net = Net()
    x = quantized_input(net, [1, 8], 0.03, (-128, np.int8))
    scale = np.float32([3e-13, 1e-9, 2.37e-8, 1e-3])
    weights = net.weights(net.rng.integers(-127, 128, (8, 4)).astype(np.int8), scale, 1)
    bias = net.weights(np.int32([2**30, -(2**30), 2**30, 100]), scale * np.float32(0.03))
    assert not compare(net, net.quantize(net.Gemm(x, weights, bias), 0.02, 0), count=50)[1].any()


def test_filters_with_a_zero_or_negative_scale_stay_integer():
    net = Net()
    weights = net.weights(net.rng.integers(-127, 128, (3, 3, 2, 2), np.int8), [-0.01, 0, 0.02])
    y = net.Conv(net.dequantize(net.input([1, 3, 5, 5], np.int8), 0.05, 3), weights, net.normal(3))
    model = net.model(net.quantize(y, 0.2, -5))
    compiled = nncc.compile(model)
    assert not float_layers(compiled)
    assert_close(compiled.run(samples := samples_for(compiled)), run_onnxruntime(model, samples), steps=1)
