import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import nncc
from nncc import backends, passes
from nncc.verification.results import Tally
from nncc_runtime.ops import Conv
from support.nets import Net, int8_model, small_model
from support.programs import nncc_command


def with_faulty_pass(monkeypatch, before):
    """Moves the zero point of the second convolution by two steps."""
    right = passes.PASSES[before]

    def faulty(graph):
        node = [node for node in graph.nodes if isinstance(node.op, Conv)][1]
        node.op = replace(node.op, zero_point=node.op.zero_point + 2)
        right(graph)

    monkeypatch.setitem(passes.PASSES, before, faulty)


def test_the_figures_follow_their_definitions():
    difference = Tally().add(np.float32([3, 0]), np.float32([3, 4])).difference
    assert (difference.largest_error, difference.cosine) == (4, pytest.approx(0.6))
    assert difference.snr_db == pytest.approx(10 * np.log10(25 / 16))


@pytest.mark.parametrize(
    ("got", "expected", "passed"),
    [
        (np.int8([-128]), np.int8([-127]), True),
        (np.int8([-128]), np.int8([127]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), True),
        (np.float32([np.nan, 1]), np.float32([0, 1]), False),
        (np.float32([0, 1]), np.float32([np.inf, 1]), False),
        (np.float32([1, 1]), np.float32([1]), False),
    ],
)
def test_what_counts_as_agreeing(got, expected, passed):
    assert Tally(steps=1).add(got, expected).difference.passed == passed


@pytest.mark.parametrize("target", ["portable", "cortex-m4", "npu"])
def test_a_right_model_passes_with_every_layer_compared(target):
    result = nncc.verify(int8_model(), target=target, samples=2)
    assert result.passed
    assert result.on == ("host" if target == "portable" else "emulator")
    assert all(layer.c.largest_error == 0 for layer in result.layers)
    assert sum(layer.onnx is not None for layer in result.layers) >= 2


@pytest.mark.parametrize(
    "options", [{"optimize": "ram"}, {"ram": 3500, "external_ram": 1 << 20}], ids=["rows", "spills"]
)
def test_the_c_is_followed_through_line_buffers_and_spills(models, options):
    result = nncc.verify(models / "fashion_int8.onnx", samples=2, **options)
    assert result.passed
    assert {layer.c.largest_error for layer in result.layers} == {0}


def test_drift_is_no_mismatch():
    """ONNX rounds halves to even and nncc up, and the next layer makes many steps of that one."""
    net = Net()
    x = net.dequantize(net.input([1, 64], np.int8), 1, 0)
    x = net.requantize(net.MatMul(x, net.weights(np.eye(64, dtype=np.int8), [1] * 64, axis=1)), 2, 0)
    y = net.MatMul(x, net.weights(net.rng.integers(-1, 2, (64, 32), np.int8), [1] * 32, axis=1))
    data = net.rng.integers(-9, 9, (4, 64), np.int8)
    result = nncc.verify(net.model(net.quantize(y, 1, 0)), data=data, on="reference")
    assert result.passed
    assert max(x.largest_error for x in result.outputs.values()) > 4


def test_a_layer_that_differs_from_onnx_is_named(monkeypatch, tmp_path):
    with_faulty_pass(monkeypatch, before="simplify")
    onnx.save(int8_model(), tmp_path / "net.onnx")
    result = nncc_command("verify", tmp_path / "net.onnx", "--on", "reference", "--json")
    wrong = [x for x in json.loads(result.stdout)["layers"] if x["onnx"] and x["onnx"]["largest_error"] > 1]
    assert (result.exit_code, len(wrong)) == (1, 1)
    assert "Conv6" in wrong[0]["onnx_nodes"]
    assert f"layer {wrong[0]['name']} differs from the ONNX model" in result.stderr


def test_a_fault_in_a_later_stage_shows_in_the_output(monkeypatch):
    with_faulty_pass(monkeypatch, before="fuse")
    assert "fusing and placing the layers changed" in nncc.verify(int8_model(), on="reference").mismatch


@pytest.mark.parametrize("target", ["portable", "cortex-m4"])
def test_only_the_layer_whose_c_differs_is_named(monkeypatch, target):
    right = backends.c_files

    def with_other_first_weights(plan, *arguments):
        other = nncc.compile(small_model(seed=1), target=target).plan
        program = replace(plan.program, layers=(other.program.layers[0], *plan.program.layers[1:]))
        return right(replace(plan, program=program, kernels=(other.kernels[0], *plan.kernels[1:])), *arguments)

    monkeypatch.setattr(backends, "c_files", with_other_first_weights)
    result = nncc.verify(small_model(), target=target)
    assert [layer.c.passed for layer in result.layers] == [False, True, True]
    assert f"the C of layer {result.layers[0].name} differs" in result.mismatch


def test_constants_and_state_reach_the_onnx_model():
    net = Net()
    x, total, gain = (net.input([1, 3], name=name) for name in ("x", "total", "gain"))
    summed = net.Add(total, net.Mul(x, gain))
    result = nncc.verify(net.model(net.Tanh(summed), summed), const={"gain": 0.25}, state={"total": summed})
    assert result.passed
    assert [x.snr_db > 100 for x in result.outputs.values()] == [True]


def test_accuracy_is_shown_before_and_after(models):
    data = dict(np.load(models / "fashion_samples.npz"))
    lossless = nncc.verify(models / "fashion.onnx", data=data, on="reference", samples=1).accuracy
    assert lossless.before == lossless.after > 0.85
    one_hot = data | {"y": np.eye(10)[data["y"]]}
    options = {"quantize": "int8", "calibration": models / "fashion_calibration.npz", "int8_io": True, "prune": 0.9}
    lossy = nncc.verify(models / "fashion.onnx", data=one_hot, on="reference", samples=1, **options)
    assert lossy.passed
    assert lossless.before == lossy.accuracy.before > lossy.accuracy.after


def test_a_quantised_loop_may_drift_but_its_c_may_not():
    net = Net()
    x, gain = net.input([12, 1, 8]), net.input([1], name="gain")
    states = net.GRU(net.Mul(x, gain), net.normal(1, 48, 8), net.normal(1, 48, 16), hidden_size=16)
    model, data = net.model(net.MatMul(states, net.normal(16, 4))), {x: net.normal(8, 12, 1, 8)}
    result = nncc.verify(model, data=data, quantize="int8", calibration=data, const={"gain": 2})
    assert result.passed, result.mismatch
    assert [x.onnx.allowed_error for x in result.layers if x.onnx].count(np.inf) == 1


def test_labels_must_fit():
    with pytest.raises(nncc.NnccError, match="each of the 3 samples"):
        nncc.verify(small_model(), data={"x": np.zeros((3, 4)), "y": np.zeros(2)}, on="reference")


@pytest.mark.cases("tiny/*", "real/*", "edges/*", "layers/*")
def test_no_false_alarm(case):
    flags = json.loads((case / "case.json").read_bytes()).get("flags", [])
    result = nncc_command("verify", case / "model.onnx", *flags, "--data", case / "inputs.npz", "--on", "reference")
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("op", ["AveragePool", "MaxPool", "Conv"])
def test_same_padding_of_a_dilated_window_is_judged_by_the_definition(op):
    net = Net()
    weights = [net.normal(1, 1, 2)] if op == "Conv" else []
    y = getattr(net, op)(net.input([1, 1, 7]), *weights, kernel_shape=[2], dilations=[2], auto_pad="SAME_LOWER")
    assert nncc.compile(net.model(y)).report["outputs"][0]["shape"] == [1, 1, 7]
    assert nncc.verify(net.model(y), on="reference").passed
