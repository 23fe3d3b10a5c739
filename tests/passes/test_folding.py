"""What folds and fuses, what must not, and that either way the result is onnxruntime's."""

import numpy as np
import pytest

import nncc
from support.checks import assert_close, labels, run_onnxruntime, samples_for
from support.nets import Net


def compile_checked(net, *outputs):
    model = net.model(*outputs)
    compiled = nncc.compile(model, optimize="speed")
    samples = samples_for(compiled)
    assert_close(compiled.run(samples), run_onnxruntime(model, samples), steps=1)
    return compiled


def layers_of(net, *outputs):
    return [node.op.label for node in compile_checked(net, *outputs).graph.nodes]


def image(net, channels=4):
    return net.Transpose(net.input([1, 6, 6, channels]), perm=[0, 3, 1, 2])


def channels_last(net, y):
    return net.Transpose(y, perm=[0, 2, 3, 1])


def conv(net, x, channels=4, **attributes):
    return net.Conv(x, net.normal(4, channels, 3, 3), net.normal(4), **attributes)


def batch_norm(net, x):
    return net.BatchNormalization(x, net.normal(4), net.normal(4), net.normal(4), np.abs(net.normal(4)))


def test_padding_bias_batch_norm_and_clamps_fold_into_a_convolution():
    net = Net()
    padded = net.Pad(image(net), np.int64([0, 0, 1, 0, 0, 0, 2, 1]))
    y = net.Clip(net.Relu(batch_norm(net, conv(net, padded, strides=[2, 1]))), -1.0, 6.0)
    compiled = compile_checked(net, channels_last(net, y))
    assert compiled.ir.splitlines()[1] == "%1: float32[4,5,4] = conv(%0) 3x3 stride=2x1 pads=1,0,2,1 clamp=0,6"
    assert {"Pad1", "Conv2", "BatchNormalization3", "Clip5"} <= set(compiled.report["layers"][0]["onnx_nodes"])


@pytest.mark.parametrize(("pads", "value"), [([0, 0, 1, 1, 0, 0, 1, 1], 1.0), ([0, 1, 0, 0, 0, 0, 0, 0], 0.0)])
def test_other_padding_stays(pads, value):
    net = Net()
    padded = net.Pad(image(net), np.int64(pads), value)
    assert layers_of(net, channels_last(net, conv(net, padded, 4 + pads[1]))) == ["pad", "conv"]


def test_batch_norm_does_not_fold_through_an_activation():
    net = Net()
    assert layers_of(net, channels_last(net, batch_norm(net, net.Relu(conv(net, image(net)))))) == ["conv+map"]


def test_a_constant_that_varies_by_pixel_is_no_bias():
    net = Net()
    assert layers_of(net, channels_last(net, net.Add(conv(net, image(net)), net.normal(4, 4)))) == ["conv+add"]


def test_a_result_that_is_read_twice_is_left_whole():
    net = Net()
    y = channels_last(net, conv(net, image(net)))
    assert layers_of(net, y, net.Relu(y)) == ["conv", "max"]


def test_clamps_that_do_not_overlap_keep_their_order():
    net = Net()
    y = channels_last(net, net.Clip(net.Clip(conv(net, image(net)), 0.0, 1.0), 2.0, 3.0))
    compiled = compile_checked(net, y)
    assert (compiled.run(samples_for(compiled))[y] == 2).all()


@pytest.mark.parametrize("batch", [1, 3])
def test_flattening_a_map_reorders_weights_instead_of_data(batch):
    net = Net()
    y = net.Gemm(
        net.Flatten(
            conv(
                net, net.input([batch, 4, 6, 6]) if batch == 1 else net.input([batch, 1, 6, 6]), 4 if batch == 1 else 1
            )
        ),
        net.normal(64, 5),
    )
    assert layers_of(net, y) == ["conv", "dense" if batch == 1 else "pointwise"]


def test_shape_chains_fold():
    net = Net()
    x = net.input([1, 2, 8])
    shape = net.Concat(net.Gather(net.Shape(x), np.int64([0])), np.int64([-1]), axis=0)
    assert layers_of(net, net.MatMul(net.Reshape(x, shape), net.normal(16, 3))) == ["dense"]


def residual_block(net, quantized, pool):
    x = net.Transpose(net.input([1, 7, 7, 4], np.int8 if quantized else np.float32), perm=[0, 3, 1, 2])
    x = net.dequantize(x, 0.02, 1) if quantized else x
    step = (lambda y, scale: net.requantize(y, scale, -3)) if quantized else (lambda y, scale: y)
    weights = net.weights(net.rng.integers(-127, 128, (4, 4, 3, 3)).astype(np.int8), [0.002] * 4)
    y = step(net.Relu(net.Add(x, step(net.Conv(x, weights, pads=[1] * 4), 0.031))), 0.043)
    y = channels_last(net, net.MaxPool(y, **pool))
    return net.quantize(y, 0.043, -3) if quantized else y


@pytest.mark.parametrize("quantized", [False, True])
def test_convolution_residual_activation_and_pool_are_one_layer(quantized):
    net = Net()
    (layer,) = labels(compile_checked(net, residual_block(net, quantized, {"kernel_shape": [2, 2], "strides": [2, 2]})))
    assert layer == ("conv+add+max_pool" if quantized else "conv+map+max_pool")


def test_overlapping_pool_windows_are_not_fused():
    net = Net()
    assert layers_of(net, residual_block(net, True, {"kernel_shape": [3, 3], "strides": [2, 2]})) == [
        "conv+add",
        "max_pool",
    ]
