import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nncc
from nncc.compress import regression
from support.checks import labels, run_onnxruntime
from support.compression import check_saved, conv, dense, draws, error, loss, small_cnn, weights
from support.nets import Net


def pruned(model, how, refit=True):
    return nncc.compile(model, prune=how, calibration=draws(model, 256) if refit else None)


def one_layer(matrix):
    net = Net()
    return net.model(net.MatMul(net.input([1, len(matrix)]), matrix))


@settings(max_examples=25)
@given(st.integers(2, 40), st.integers(2, 12), st.integers(0, 95), st.integers(0, 100), st.booleans())
def test_the_share_is_met_and_zeros_stay(inputs, outputs, percent, empty, refit):
    rng = np.random.default_rng(inputs)
    matrix = rng.standard_normal((inputs, outputs), np.float32) * (rng.random((inputs, outputs)) >= empty / 100)
    (result,) = weights(pruned(one_layer(matrix), percent / 100, refit))
    assert np.count_nonzero(result) == min(np.count_nonzero(matrix), max(1, matrix.size * (100 - percent) // 100))
    assert not result[:, 0, 0].T[matrix == 0].any()


def test_without_data_the_smallest_go_and_the_report_says_so():
    matrix = Net().normal(16, 8)
    compiled = pruned(one_layer(matrix), 0.75, refit=False)
    assert np.array_equal(
        weights(compiled)[0][:, 0, 0].T, np.where(abs(matrix) > np.quantile(abs(matrix), 0.75), matrix, 0)
    )
    assert "magnitude" in compiled.report["compression"]["accuracy"]
    assert "accuracy is unchecked" in compiled.report["compression"]["accuracy"]


@pytest.mark.parametrize("widest", [2048, 6])
def test_refitting_moves_a_weight_onto_an_input_that_says_the_same(monkeypatch, widest):
    monkeypatch.setattr(regression, "WIDEST", widest)
    model = one_layer(Net().normal(16, 4))
    samples = {"x0": np.repeat(draws(model, 256)["x0"][..., :8], 2, axis=2) + np.arange(16, dtype=np.float32)}
    compiled = nncc.compile(model, prune=0.5, calibration=samples)
    exact = run_onnxruntime(model, samples)
    assert error(compiled.run(samples), exact) < error(pruned(model, 0.5, refit=False).run(samples), exact) / 5


def test_a_layer_that_hardly_reaches_the_result_gives_up_the_most():
    net = Net()
    x = net.input([1, 32])
    model = net.model(net.Add(net.Tanh(dense(net, x, 32, 16)), net.Mul(net.Tanh(dense(net, x, 32, 16)), 0.02)))
    needed, faint = sorted(np.mean(w == 0) for w in weights(pruned(model, 0.5)))
    assert needed < 0.15 < 0.85 < faint


def test_the_example_model_survives_with_data_and_not_without(fashion):
    model, calibration, x, y = fashion

    def accuracy(**options):
        return np.mean(nncc.compile(model, **options).run(x)["y"][:, 0].argmax(axis=1) == y)

    refitted = accuracy(prune=0.5, quantize="int8", calibration=calibration)
    assert refitted >= accuracy() - 0.03
    assert refitted >= accuracy(prune=0.5) + 0.05


@pytest.mark.parametrize("refit", [False, True])
def test_n_of_every_m_channels_stay(refit):
    net = Net()
    model = net.model(conv(net, conv(net, net.input([1, 11, 4, 4]), 11, 11, group=11), 11, 6))
    depthwise, full = weights(pruned(model, "2:4", refit))
    assert depthwise.all()
    assert (np.add.reduceat(full != 0, [0, 4, 8], axis=3) == 2).all()


@pytest.mark.parametrize("refit", [False, True])
def test_blocks_go_whole(refit):
    (result,) = weights(pruned(one_layer(Net().normal(32, 8)), "2x4:0.75", refit))
    counts = (result != 0).reshape(4, 2, 8, 4).sum(axis=(1, 3))
    assert sorted(counts.flat) == [0] * 24 + [8] * 8


def test_channels_leave_the_model():
    model = small_cnn()
    refitted, plain = pruned(model, "channels:0.25"), pruned(model, "channels:0.25", refit=False)
    for compiled in (refitted, plain):
        assert sum(len(w) for w in weights(compiled)[:-1]) == (12 + 16 + 24) * 3 // 4
        assert all(w.all() for w in weights(compiled))
    assert loss(refitted, model) < loss(plain, model)


def test_all_readers_of_a_channel_lose_it_together():
    net = Net()
    x = net.Relu(conv(net, net.input([1, 3, 5, 5]), 3, 8))
    model = net.model(conv(net, x, 8, 2), conv(net, conv(net, x, 8, 8, group=8), 8, 2, 1))
    assert sorted(w.size for w in weights(pruned(model, "channels:0.5"))) == [2 * 4, 4 * 9, 2 * 9 * 4, 4 * 9 * 3]


@pytest.mark.parametrize("refit", [False, True])
def test_an_int8_model_stays_int8(models, fashion, refit):
    model, (_, calibration, x, _) = onnx.load(models / "fashion_int8.onnx"), fashion
    plain, compiled = nncc.compile(model), nncc.compile(model, prune=0.3, calibration=calibration if refit else None)
    assert labels(compiled) == labels(plain)
    assert {w.dtype.name for w in weights(compiled)} == {"int8"}
    assert 0.3 <= compiled.report["sparsity"] < 0.35
    if refit:
        assert error(compiled.run(x), plain.run(x)) < 0.1
    assert labels(check_saved(compiled, {"x": x[:2]})) == labels(plain)
