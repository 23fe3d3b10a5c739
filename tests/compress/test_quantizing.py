import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nncc
from nncc.compress.ranges import Spread
from nncc_runtime.ops import conv_of
from support.checks import assert_close, labels, run_c, run_onnxruntime
from support.compression import check_saved, conv, dense, draws, error, loss, quantized, small_cnn, weights
from support.nets import Net


def test_the_example_model_keeps_its_answers_in_integers(fashion):
    model, calibration, x, y = fashion
    compiled = nncc.compile(model, quantize="int8", calibration=calibration, int8_io=True)
    assert compiled.report["compression"]["float_layers"] == []
    assert compiled.report["inputs"] == [
        {"name": "x", "dtype": "int8", "shape": [1, 1, 28, 28], "scale": pytest.approx(1 / 255), "zero_point": -128}
    ]
    assert compiled.report["outputs"][0]["dtype"] == "int8"
    assert all(w.dtype == np.int8 and w.min() >= -127 for w in weights(compiled))
    answers, exact = (c.run(x)["y"][:, 0].argmax(axis=1) for c in (compiled, nncc.compile(model)))
    assert np.mean(answers == exact) >= 0.98
    assert np.mean(answers == y) >= np.mean(exact == y) - 0.01


def test_the_interface_keeps_its_types_and_the_c_equals_the_reference():
    model = small_cnn()
    compiled, samples = quantized(model), draws(model, 2)
    assert [port["dtype"] for port in compiled.report["inputs"] + compiled.report["outputs"]] == ["float32"] * 2
    assert labels(compiled) == ["quantize", "conv", "conv+max_pool", "dense", "dense", "dequantize"]
    assert loss(compiled, model) < 0.03
    assert_close(run_c(compiled, samples).outputs, compiled.run(samples), share=0)


def test_a_relu_clamps_for_free():
    convs = [conv for node in quantized(small_cnn()).graph.nodes if (conv := conv_of(node.op))]
    assert [(conv.zero_point, conv.low) for conv in convs[:-1]] == [(-128, -128)] * 3


def test_the_same_data_gives_the_same_bytes():
    first, second = (quantized(small_cnn(), prune=0.6).model.SerializeToString() for _ in range(2))
    assert first == second


def test_the_report_names_what_stayed_float_and_nothing_else():
    net = Net()
    x = net.LayerNormalization(dense(net, net.input([1, 16]), 16, 16), net.normal(16))
    compiled = quantized(net.model(net.Softmax(dense(net, x, 16, 4))))
    assert compiled.report["compression"]["float_layers"] == ["LayerNormalization1", "Softmax3"]


def test_filters_of_very_different_sizes_each_get_a_scale():
    net = Net()
    sizes = np.logspace(-4, 0, 8, dtype=np.float32)
    sums = net.MatMul(net.input([1, 32]), net.normal(32, 8) * sizes)
    (steps,) = weights(quantized(net.model(sums)))
    assert (np.abs(steps).max(axis=(1, 2, 3)) == 127).all()


def test_the_bias_undoes_the_mean_error_of_rounded_weights():
    # Beside one large weight, each of the others rounds to zero.
    net, matrix = Net(), np.full((256, 1), 0.003, np.float32)
    matrix[0] = 1
    model = net.model(net.MatMul(net.input([1, 256]), matrix))
    samples = {"x0": draws(model)["x0"] / 4 + 1}
    (got,), (want,) = (
        quantized(model, calibration=samples).run(samples).values(),
        run_onnxruntime(model, samples).values(),
    )
    assert abs(np.mean(got - want)) < 0.01 < 255 * 0.003


def test_empty_filters_huge_biases_and_dead_tensors_stay_integer():
    net = Net()
    matrix = net.normal(8, 4) * np.float32([0, 1e-20, 1, 0])
    x = net.input([1, 8])
    alive = net.Gemm(x, matrix, np.float32([0, 5, 0, -7]))
    dead = dense(net, net.Relu(net.Gemm(x, net.normal(8, 4), np.full(4, -1e3, np.float32))), 4, 2)
    model = net.model(alive, dead)
    compiled = quantized(model)
    assert compiled.report["compression"]["float_layers"] == []
    assert loss(compiled, model) < 0.03


def test_a_rare_outlier_is_clipped_where_that_lessens_the_error():
    values = np.random.default_rng(0).laplace(size=(1000, 1000)).astype(np.float32)
    values[0, 0] = 30
    spread = Spread(1000)
    for part in np.split(values[::-1], 4):
        spread.add(part)

    def squared_error(scale, zero_point):
        return np.mean((values - (np.clip(np.rint(values / scale) + zero_point, -128, 127) - zero_point) * scale) ** 2)

    chosen, widest = spread.narrow(), np.ptp(values) / 255
    assert (
        squared_error(chosen.scale, chosen.zero_point)
        < squared_error(widest, round(-128 - values.min() / widest)) / 1.2
    )


def test_an_int8_model_is_left_as_it_is(models, fashion):
    _, calibration, x, _ = fashion
    model = models / "fashion_int8.onnx"
    plain, again = nncc.compile(model), nncc.compile(model, quantize="int8")
    assert_close(again.run(x[:4]), plain.run(x[:4]), share=0)
    bare = nncc.compile(model, quantize="int8", int8_io=True, calibration=calibration)
    assert labels(bare) == labels(plain)[1:-1]
    assert np.array_equal(bare.run(x[:4])["y"] + 128.0, np.rint(plain.run(x[:4])["y"] * 255))


BLOCKS = {
    "conv": lambda net, x: net.Relu(conv(net, x, 4, 4)),
    "grouped": lambda net, x: conv(net, x, 4, 4, group=2, dilations=[2, 2], pads=[2] * 4),
    "depthwise": lambda net, x: net.Clip(conv(net, x, 4, 4, group=4), 0.0, 6.0),
    "residual": lambda net, x: net.Relu(net.Add(x, conv(net, x, 4, 4, 1))),
    "swish": lambda net, x: net.HardSwish(conv(net, x, 4, 4, 1)),
    "excite": lambda net, x: net.Mul(x, net.Sigmoid(conv(net, net.GlobalAveragePool(x), 4, 4, 1))),
    "concat": lambda net, x: net.Concat(conv(net, x, 4, 1, 1), net.Relu(conv(net, x, 4, 3)), axis=1),
    "max": lambda net, x: net.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "average": lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "padded average": lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
    "leaky": lambda net, x: net.PRelu(x, net.normal(4, 1, 1) / 4),
    "transpose": lambda net, x: net.Transpose(x, perm=[0, 1, 3, 2]),
}


@settings(max_examples=40)
@given(st.lists(st.sampled_from(sorted(BLOCKS)), min_size=1, max_size=3), st.integers(1, 2), st.booleans())
def test_any_stack_of_blocks_is_integer_close_and_saved_faithfully(blocks, images, pruned):
    net = Net()
    x = conv(net, net.input([images, 2, 5, 6]), 2, 4)
    for block in blocks:
        x = BLOCKS[block](net, x)
    model = net.model(conv(net, x, 4, 3, 1))
    compiled = quantized(model, prune=0.1 if pruned else None)
    assert compiled.report["compression"]["float_layers"] == []
    seen = draws(model, 8)
    assert error(compiled.run(seen), run_onnxruntime(model, seen)) < 0.1
    check_saved(compiled, draws(model, 2))


def test_a_branch_that_no_sample_takes_stays_float():
    net, arms = Net(), []
    x = net.input([1, 8])
    for _ in range(2):
        y = dense(net, x, 8, 4)
        arms.append(net.model(y).graph)
        del arms[-1].input[:], arms[-1].initializer[:], arms[-1].node[:-1]
    net.nodes.clear()
    net.nodes += [None] * 2
    y = net.If(net.Less(net.ReduceMax(x, keepdims=0), 100.0), then_branch=arms[0], else_branch=arms[1])
    del net.nodes[:2]
    model = net.model(y)
    compiled = quantized(model, prune=0.25)
    assert [w.dtype for w in weights(compiled)] == [np.int8, np.float32]
    assert "Gemm1" in compiled.report["compression"]["float_layers"]
    samples = {"x0": draws(model, 2)["x0"] * np.float32([1, 1000])[:, None, None]}
    assert error(run_onnxruntime(compiled.model, samples), compiled.run(samples)) < 0.01


@pytest.mark.parametrize("hidden", [-100.0, -1e9, -np.inf])
@pytest.mark.parametrize("form", ["Add", "Where"])
def test_a_mask_before_a_softmax_does_not_swamp_the_logits(form, hidden):
    net, shown = Net(), np.array([True, True, False, True])
    x = dense(net, net.input([2, 5]), 5, 4)
    masked = net.Add(x, np.float32(np.where(shown, 0, hidden))) if form == "Add" else net.Where(shown, x, hidden)
    model = net.model(dense(net, net.Softmax(masked), 4, 3))
    assert loss(quantized(model), model) < 0.02


MASK = np.float32([0, 0, -1e9, 0])
HUGE_OPERANDS = {
    "sigmoid": lambda net, x: net.Sigmoid(net.Add(x, MASK)),
    "log_softmax": lambda net, x: net.Exp(net.LogSoftmax(net.Add(x, MASK))),
    "gate": lambda net, x: net.Relu(net.Add(net.Mul(x, net.Sigmoid(x)), MASK)),
    "clip": lambda net, x: net.Clip(net.Mul(x, net.Tanh(x)), -1e9, 1e9),
}


@pytest.mark.parametrize("form", HUGE_OPERANDS)
def test_a_huge_operand_does_not_swamp_an_activation(form):
    net = Net()
    model = net.model(dense(net, HUGE_OPERANDS[form](net, dense(net, net.input([2, 5]), 5, 4)), 4, 3))
    assert loss(quantized(model), model) < 0.04


def test_a_mask_before_a_pool_does_not_swamp_the_map():
    net = Net()
    masked = net.Add(conv(net, net.input([1, 2, 4, 4]), 2, 4), MASK)
    model = net.model(conv(net, net.MaxPool(masked, kernel_shape=[2, 2]), 4, 3))
    assert loss(quantized(model), model) < 0.04
