"""`--weight-format`, and what `auto` makes of the zeros that a file already has."""

import numpy as np
import pytest

import nncc
from support.checks import assert_close, check, run_c, samples_for
from support.nets import Net

FORMATS = ("dense", "list", "columns", "rle", "index")


def pruned_cnn(density):
    net = Net()

    def weights(*shape):
        steps = net.rng.integers(1, 128, shape) * net.rng.choice([-1, 1], shape) * (net.rng.random(shape) < density)
        return net.weights(steps.astype(np.int8), np.full(shape[0], 0.002))

    x = net.dequantize(net.input([1, 16, 8, 8], np.int8), 0.02, -128)
    x = net.requantize(net.Relu(net.Conv(x, weights(32, 16, 3, 3), pads=[1] * 4)), 0.05, -128)
    x = net.requantize(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 0.05, -128)
    return net.model(net.quantize(net.Gemm(net.Flatten(x), weights(24, 512), transB=1), 0.2, 0))


def weighted(compiled):
    return [layer for layer in compiled.report["layers"] if layer["macs"]]


def test_auto_finds_zeros_and_reports_what_it_passed_over():
    model = pruned_cnn(0.1)
    auto, dense = (nncc.compile(model, target="cortex-m4", weight_format=name) for name in ("auto", "dense"))
    for layer, baseline in zip(weighted(auto), weighted(dense), strict=True):
        assert (layer["weight_format"], baseline["weight_format"]) == ("list", "dense")
        assert layer["sparsity"] == pytest.approx(0.9, abs=0.02)
        assert set(layer["passed_over"]) == {"dense", "columns", "rle"}
        assert layer["weight_bytes"] < baseline["weight_bytes"] / 3
    assert check(auto, model).profile.cycles == pytest.approx(auto.report["cycles"], rel=0.1)


def test_auto_weighs_no_sparse_format_for_dense_weights():
    layers = weighted(nncc.compile(pruned_cnn(1), target="cortex-m4"))
    assert [(x["weight_format"], x["sparsity"], x["passed_over"]) for x in layers] == [("dense", 0, {})] * 2


@pytest.mark.parametrize("format", FORMATS)
def test_a_forced_format_serves_every_layer_and_changes_no_result(format):
    model = pruned_cnn(0.3)
    compiled = nncc.compile(model, weight_format=format)
    assert {layer["weight_format"] for layer in weighted(compiled)} == {format.replace("index", "list")}
    samples = samples_for(compiled)
    assert_close(run_c(compiled, samples).outputs, nncc.compile(model).run(samples))


@pytest.mark.parametrize("format", FORMATS[1:])
def test_a_forced_format_serves_a_recurrent_layer(format):
    net = Net()
    weights = (net.normal(1, 32, n) * (net.rng.random((1, 32, n)) < 0.3) for n in (5, 8))
    model = net.model(net.LSTM(net.input([4, 1, 5]), *weights, hidden_size=8))
    compiled = nncc.compile(model, weight_format=format)
    assert {layer["weight_format"] for layer in weighted(compiled)} == {format.replace("index", "list")}
    check(compiled, model)


@pytest.mark.parametrize("format", ["index", "columns"])
def test_zero_activations_are_skipped(format):
    compiled = nncc.compile(pruned_cnn(0.5), target="cortex-m4", weight_format=format)
    zeros, others = (run_c(compiled, {"x0": np.full((1, 1, 16, 8, 8), x, np.int8)}).profile.cycles for x in (-128, 0))
    assert zeros < others / 3


def test_an_unknown_format_is_refused():
    with pytest.raises(nncc.NnccError, match="--weight-format: 'csr' is not one of auto, dense, list"):
        nncc.compile(pruned_cnn(1), weight_format="csr")
