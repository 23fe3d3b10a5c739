"""At the edges of what integer arithmetic can hold, a rule either stays exact or does not fire."""

import numpy as np
import pytest
from onnx import TensorProto

import nncc
from support.checks import check, float_layers
from support.nets import Net


@pytest.mark.parametrize("fold", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("weight", [1.0, np.linspace(1, 2, 10, dtype=np.float32)], ids=["plain", "weighted"])
def test_a_reduction_keeps_the_low_bits_of_small_int32(fold, weight):
    net = Net()
    x = net.Cast(net.input([3, 10], np.int32), to=TensorProto.FLOAT)
    model = net.model(getattr(net, fold)(net.Mul(x, weight), [1]))
    check(nncc.compile(model), model, {"x0": net.rng.integers(1, 6, (2, 3, 10), np.int32)})


def test_a_row_with_tiny_weights_is_summed_as_exactly_as_the_others():
    net, scales = Net(), np.float32([[1e-7], [1]])
    x = net.dequantize(net.input([2, 16], np.int8), 0.1, 3)
    model = net.model(net.Div(net.ReduceSum(net.Mul(x, scales), [1]), scales))
    check(nncc.compile(model), model)


@pytest.mark.parametrize("scale", [1.0, 1e-6, -100.0])
def test_a_quotient_of_any_int32_saturates(scale):
    net = Net()
    model = net.model(net.quantize(net.Div(net.DequantizeLinear(net.input([62], np.int32), scale), 2.0), 0.01, 0))
    powers = 2 ** np.arange(31, dtype=np.int32)
    check(nncc.compile(model), model, {"x0": np.concatenate([powers, -powers])[None]})


def test_a_sum_of_pixels_that_is_no_average_saturates():
    net = Net()
    total = net.ReduceSum(net.dequantize(net.input([1, 8, 16, 16], np.int8), 1, -128), [2, 3])
    model = net.model(net.quantize(net.Div(total, 2.0), 0.01, 0))
    compiled = nncc.compile(model)
    assert not float_layers(compiled)
    check(compiled, model)


@pytest.mark.parametrize(
    "pool",
    [
        lambda net, x: net.MaxPool(net.Pad(x, [0, 0, 2, 0, 0, 0, 0, 2], -np.inf), kernel_shape=[2, 2]),
        lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], dilations=[3, 3], pads=[1] * 4),
    ],
    ids=["padded", "dilated"],
)
def test_the_maximum_of_only_padding_is_below_every_step(pool):
    net = Net()
    model = net.model(net.quantize(pool(net, net.dequantize(net.input([1, 2, 2, 2], np.int8), 0.1, -128)), 0.1, 0))
    check(nncc.compile(model), model)


@pytest.mark.parametrize("first", ["ReduceSum", "ReduceMean"])
def test_a_sum_of_sums_keeps_its_low_bits(first):
    net = Net()
    x = net.dequantize(net.input([2, 40, 300], np.int8), 0.1, 0)
    model = net.model(net.ReduceSum(getattr(net, first)(x, [2]), [1]))
    check(nncc.compile(model), model, {"x0": net.rng.integers(-1, 2, (1, 2, 40, 300), np.int8)})


@pytest.mark.parametrize(("length", "weight"), [(70_000, 1.0), (3, np.float32([1, 1e-8, 3e-8]))], ids=["long", "wide"])
def test_a_sum_of_cast_integers_is_not_rounded(length, weight):
    net = Net()
    model = net.model(net.ReduceSum(net.Mul(net.Cast(net.input([1, length], np.int16), to=TensorProto.FLOAT), weight)))
    counts = np.zeros((1, 1, length), np.int16)
    counts[..., 1:3] = 3, 4
    check(nncc.compile(model), model, {"x0": counts})


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.uint16, 0), (np.int16, -32768), (np.uint16, 65533)])
def test_small_16_bit_values_beside_a_far_zero_point_keep_their_precision(dtype, zero_point):
    net = Net(opset=21)
    x = net.dequantize(net.input([1, 64], dtype), 1, zero_point, dtype)
    model = net.model(net.MatMul(x, net.weights(net.rng.integers(0, 128, (64, 4), np.int8), [0.01] * 4, axis=1)))
    check(nncc.compile(model), model, {"x0": (zero_point + net.rng.integers(0, 3, (2, 1, 64))).astype(dtype)})


def test_a_factor_that_would_overflow_the_weights_is_not_folded():
    net = Net()
    model = net.model(net.Mul(net.MatMul(net.input([1, 4]), net.normal(4, 4) * np.float32(1e20)), 1e20))
    check(nncc.compile(model), model, {"x0": net.normal(2, 1, 4) * np.float32(1e-30)})
