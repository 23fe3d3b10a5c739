import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nncc
from support.checks import assert_close, run_c, run_onnxruntime
from support.compression import check_saved, draws, error, loss, quantized, recurrent, weights
from support.nets import Net

CELLS = [
    ("LSTM", {}),
    ("LSTM", {"direction": "bidirectional", "clip": 2.0}),
    ("LSTM", {"activations": ["HardSigmoid", "Tanh", "Tanh"]}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1, "direction": "reverse"}),
    ("RNN", {}),
]


def bodies(compiled):
    return list(compiled.graph.walk())[1:]


@pytest.mark.parametrize(("op", "attributes"), CELLS)
def test_no_float_is_left_in_the_loop(op, attributes):
    model = recurrent(op, **attributes)
    compiled = quantized(model)
    assert {x.dtype.kind for body in bodies(compiled) for node in body.nodes for x in node.inputs} == {"i"}
    states = {"LSTM": ["int8", "int16"], "GRU": ["int16"], "RNN": ["int8"]}[op]
    assert [state.current.type.dtype.name for state in bodies(compiled)[0].states] == states
    assert loss(compiled, model) < 0.03
    check_saved(compiled, draws(model, 2))


@pytest.mark.parametrize(("op", "target"), [("LSTM", "cortex-m4"), ("GRU", "portable")])
def test_the_c_gives_the_same_bits(op, target):
    model = recurrent(op)
    compiled, samples = quantized(model, target=target), {"x0": draws(model, 2)["x0"] * 3}
    assert_close(run_c(compiled, samples).outputs, compiled.run(samples), share=0)


def test_an_input_far_larger_than_the_state_costs_the_state_no_precision():
    model = recurrent("LSTM", gain=200)
    samples = {"x0": draws(model)["x0"] * 200 + 100}
    assert error(quantized(model, calibration=samples).run(samples), run_onnxruntime(model, samples)) < 0.03


def test_large_input_weights_cost_those_of_the_state_no_precision():
    model = recurrent("LSTM", gain=1 / 40)
    steady = np.float32([1, 0, 0, 0, 0, 0]) * (draws(model)["x0"] > 2)
    compiled, samples = quantized(model, calibration=steady), {"x0": steady[:16]}
    assert [w.shape[3] for w in weights(compiled)] == [6, 10]
    assert compiled.report["compression"]["float_layers"] == []
    assert error(compiled.run(samples), run_onnxruntime(model, samples)) < 0.05
    assert len(weights(quantized(recurrent("LSTM")))) == 1


def test_a_streaming_lstm_is_calibrated_on_its_own_states():
    net = Net()
    x, h, c = net.input([1, 1, 6]), net.input([1, 1, 8], name="h"), net.input([1, 1, 8], name="c")
    y, *nexts = net.LSTM(x, net.normal(1, 32, 6) / 3, net.normal(1, 32, 8) / 4, "", "", h, c, hidden_size=8, outputs=3)
    model = net.model(y, *nexts)
    options = {"state": dict(zip("hc", nexts)), "calibration": draws(model, 200)["x0"]}
    compiled, stream = quantized(model, **options), draws(model, 50, seed=3)["x0"]
    assert compiled.report["compression"]["float_layers"] == []
    assert [state.current.type.dtype.name for state in compiled.graph.states] == ["int8", "int16"]
    assert error(compiled.run(stream), nncc.compile(model, state=options["state"]).run(stream)) < 0.04
    assert nncc.verify(model, on="reference", quantize="int8", **options).passed


def test_pruning_reaches_into_the_loop():
    model = recurrent("LSTM")
    refitted, plain = quantized(model, prune=0.5), nncc.compile(model, prune=0.5)
    assert min(refitted.report["sparsity"], plain.report["sparsity"]) >= 0.5
    assert loss(refitted, model) < loss(plain, model)


OPERATIONS = {
    "Add": lambda net, a, b: net.Add(a, b),
    "Sub": lambda net, a, b: net.Sub(0.7, net.Sub(a, b)),
    "Mul": lambda net, a, b: net.Mul(a, b),
    "Max": lambda net, a, b: net.Max(a, net.Neg(b)),
    "Scale": lambda net, a, b: net.Mul(net.Div(a, 3.0), net.normal(64)),
    "Sigmoid": lambda net, a, b: net.Mul(net.Sigmoid(a), b),
    "Tanh": lambda net, a, b: net.Tanh(net.Add(a, b)),
}


@settings(max_examples=50)
@given(st.lists(st.sampled_from(sorted(OPERATIONS)), min_size=1, max_size=3), st.floats(-12, -6), st.floats(-7, -4))
def test_fixed_point_maps_are_within_a_step_of_onnxruntime(names, first, second):
    net = Net(opset=21)
    a, b = (
        net.dequantize(net.input([64], np.int16), 2**first, 0, np.int16),
        net.dequantize(net.input([64], np.int8), 2**second, 5),
    )
    for name in names:
        a = OPERATIONS[name](net, a, b)
    samples = {
        "x0": net.rng.integers(-(2**15), 2**15, (4, 64), np.int16),
        "x1": net.rng.integers(-128, 128, (4, 64), np.int8),
    }
    largest = np.abs(run_onnxruntime(net.model(a), samples)[a]).max()
    model = net.model(net.quantize(a, max(largest, 0.5) / 150, -3))
    compiled = nncc.compile(model, quantize="int8")
    assert compiled.report["compression"]["float_layers"] == []
    assert_close(compiled.run(samples), run_onnxruntime(model, samples), steps=1)


@pytest.mark.parametrize(("op", "inside", "beyond"), [("Sigmoid", 2**-13, 4e-4), ("Tanh", 2**-12, 8e-4)])
def test_the_table_is_as_exact_as_documented(op, inside, beyond):
    net, steps = Net(opset=21), np.arange(-(2**15), 2**15, dtype=np.int16)
    y = getattr(net, op)(net.dequantize(net.input([2**16], np.int16), 2**-11, 0, np.int16))
    (got,) = nncc.compile(net.model(net.quantize(y, 2**-15, 0, np.int16)), quantize="int8").run(steps).values()
    x = steps / 2**11
    errors = np.abs(got / 2**15 - (np.tanh(x) if op == "Tanh" else 1 / (1 + np.exp(-x))))
    assert errors[np.abs(x) < (4 if op == "Tanh" else 8)].max() <= inside
    assert errors.max() <= beyond
