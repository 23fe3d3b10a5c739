"""LSTM, GRU and RNN against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nncc
from support.checks import assert_close, check, labels, run_onnxruntime, samples_for
from support.nets import Net

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(kind, steps=4, batch=2, width=3, hidden=5, lengths=None, peepholes=False, **attributes):
    net = Net()
    count, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * hidden
    x = net.input([steps, batch, width])
    states = [net.input([count, batch, hidden]) for _ in range(1 + (kind == "LSTM"))]
    weights = [net.normal(count, *shape) / 2 for shape in ((rows, width), (rows, hidden), (2 * rows,))]
    extra = [net.normal(count, 3 * hidden)] * peepholes
    lengths = "" if lengths is None else np.int32(lengths)
    layer = getattr(net, kind)
    return net, layer(x, *weights, lengths, *states, *extra, outputs=1 + len(states), hidden_size=hidden, **attributes)


@settings(max_examples=60)
@given(st.data())
def test_every_attribute_means_what_it_does_in_onnxruntime(data):
    kind = data.draw(st.sampled_from(list(GATES)))
    steps, batch = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 3))
    direction = data.draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    flag = st.integers(0, 1)
    choices = {"clip": st.just(0.7), "lengths": st.lists(st.integers(0, steps), min_size=batch, max_size=batch)}
    choices |= {"LSTM": {"input_forget": flag, "peepholes": flag}, "GRU": {"linear_before_reset": flag}, "RNN": {}}[
        kind
    ]
    attributes = data.draw(st.fixed_dictionaries({}, optional=choices))
    if data.draw(flag):
        names = {"RNN": ["Relu"], "GRU": ["HardSigmoid", "Softsign"], "LSTM": ["HardSigmoid", "Tanh", "ScaledTanh"]}
        attributes["activations"] = names[kind] * (1 + (direction == "bidirectional"))
        attributes |= {"activation_alpha": [0.3, 0.4, 0.5, 0.6], "activation_beta": [0.4, 0.5, 0.6, 0.7]}
    net, outputs = recurrent(kind, steps, batch, direction=direction, **attributes)
    model = net.model(*outputs)
    compiled = nncc.compile(model)
    samples = samples_for(compiled)
    assert_close(compiled.run(samples), run_onnxruntime(model, samples))


@pytest.mark.parametrize(("kind", "target"), [("LSTM", "portable"), ("GRU", "cortex-m4")])
def test_the_c_runs_both_directions_of_uneven_sequences(kind, target):
    net, outputs = recurrent(kind, direction="bidirectional", lengths=[4, 2])
    model = net.model(*outputs)
    check(nncc.compile(model, target=target), model)


def test_an_lstm_is_one_dense_layer_in_a_loop_and_the_report_counts_it():
    net, (y, _, _) = recurrent("LSTM", steps=50, batch=1, width=8, hidden=16)
    report = nncc.compile(net.model(y)).report
    (loop,) = report["layers"]
    assert [layer["macs"] for layer in loop["layers"] if layer["macs"]] == [64 * 24]
    assert report["macs"] == 50 * 64 * 24
    assert report["weight_bytes"] == 4 * (64 * 24 + 64)
    assert report["cycles"] > 50 * sum(layer["cycles"] for layer in loop["layers"])


def test_one_step_needs_no_loop():
    net, outputs = recurrent("LSTM", steps=1)
    assert "loop" not in labels(nncc.compile(net.model(*outputs)))


def test_steps_that_nothing_reads_are_not_kept():
    net, (y, _) = recurrent("GRU", steps=100, batch=1, width=1, hidden=16)
    model = net.model(net.Relu(net.Gather(y, np.int64(-1))))
    compiled = nncc.compile(model)
    assert compiled.report["arena_bytes"] < 100 * 16 * 4 / 4
    check(compiled, model)
