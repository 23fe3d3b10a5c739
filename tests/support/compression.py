"""Small float models to quantise and prune, and checks of what comes out."""

import numpy as np
import onnx

import nncc
from nncc_runtime.ops import conv_of

from .checks import run_onnxruntime
from .nets import Net


def draws(model, count=64, seed=1):
    rng = np.random.default_rng(seed)
    shapes = {x.name: [axis.dim_value for axis in x.type.tensor_type.shape.dim] for x in model.graph.input}
    return {name: rng.standard_normal((count, *shape)).astype(np.float32) for name, shape in shapes.items()}


def quantized(model, **options):
    return nncc.compile(model, **{"quantize": "int8", "calibration": draws(model), **options})


def error(got, want):
    """The worst output's root-mean-square error, as a share of its own root mean square."""
    return max(np.linalg.norm(got[name].astype(float) - y) / (np.linalg.norm(y) or 1) for name, y in want.items())


def loss(compiled, model, count=8):
    samples = draws(model, count, seed=2)
    return error(compiled.run(samples), run_onnxruntime(model, samples))


def weights(compiled):
    return [conv.filters.weights for node in compiled.graph.all_nodes() if (conv := conv_of(node.op))]


def check_saved(compiled, samples, tolerance=0.03):
    """It is valid, onnxruntime computes much the same from it, and nncc the very same, with the same operations."""
    onnx.checker.check_model(compiled.model, full_check=True)
    assert {node.domain for node in compiled.model.graph.node} == {""}
    results = compiled.run(samples)
    assert error(run_onnxruntime(compiled.model, samples), results) <= tolerance
    again = nncc.compile(compiled.model, quantize=compiled.options.quantize)
    assert [w.dtype for w in weights(again)] == [w.dtype for w in weights(compiled)]
    assert error(again.run(samples), results) <= 1e-5
    return again


def conv(net, x, inputs, outputs, kernel=3, group=1, **attributes):
    filters = net.normal(outputs, inputs // group, kernel, kernel) / np.float32(kernel * (inputs / group) ** 0.5)
    return net.Conv(x, filters, net.normal(outputs) / 4, group=group, **{"pads": [kernel // 2] * 4, **attributes})


def dense(net, x, inputs, outputs):
    return net.Gemm(x, net.normal(inputs, outputs) / np.float32(inputs**0.5), net.normal(outputs) / 4)


def small_cnn(seed=0):
    net = Net(seed)
    x = net.Relu(conv(net, net.input([1, 3, 8, 8]), 3, 12))
    x = net.MaxPool(net.Relu(conv(net, x, 12, 16)), kernel_shape=[2, 2], strides=[2, 2])
    return net.model(dense(net, net.Relu(dense(net, net.Flatten(x), 256, 24)), 24, 5))


def recurrent(op, steps=12, gain=1, **attributes):
    """`gain` shrinks the input's weights, for an input that is as many times larger than the state."""
    net, width, hidden = Net(), 6, 10
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    count = 1 + (attributes.get("direction") == "bidirectional")
    w, r, bias = (
        net.normal(count, rows, width) / 3 / gain,
        net.normal(count, rows, hidden) / 5,
        net.normal(count, 2 * rows) / 4,
    )
    return net.model(getattr(net, op)(net.input([steps, 1, width]), w, r, bias, hidden_size=hidden, **attributes))
