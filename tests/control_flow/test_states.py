"""With --state, one-step calls equal onnxruntime when it is fed its own state back."""

import numpy as np
import onnx
import pytest

import nncc
from nncc.errors import NnccError
from support.checks import assert_close, run_c, run_onnxruntime
from support.nets import Net


def check_streaming(model, samples, state, share=1e-4, **options):
    shapes = {x["name"]: x for x in nncc.compile(model, **options).report["inputs"]}
    fed = {name: np.zeros([1, *shapes[name]["shape"]], shapes[name]["dtype"]) for name in state}
    constants = {name: np.array([value]) for name, value in options.get("const", {}).items()}
    runs = []
    for step in zip(*samples.values()):
        runs.append(run_onnxruntime(model, {name: x[None] for name, x in zip(samples, step)} | fed | constants))
        fed = {source: runs[-1][result] for source, result in state.items()}
    want = {name: np.concatenate([run[name] for run in runs]) for name in runs[0] if name not in state.values()}

    compiled = nncc.compile(model, state=state, **options)
    assert [x["name"] for x in compiled.report["inputs"]] == list(samples)
    assert_close(compiled.run(samples), want, share=share)
    assert_close(run_c(compiled, samples).outputs, want, share=share)
    compiled.reset()
    assert_close(compiled.run(samples), want, share=share)


def gru():
    net = Net()
    x, h = net.input([1, 1, 6], name="x"), net.input([1, 1, 10], name="h")
    y, last = net.GRU(x, net.normal(1, 30, 6), net.normal(1, 30, 10) / 3, "", "", h, outputs=2, hidden_size=10)
    return net.model(y, last), last


@pytest.mark.parametrize("target", ["portable", "cortex-m4"])
def test_a_gru_streams(target):
    model, last = gru()
    check_streaming(model, {"x": Net().normal(8, 1, 1, 6)}, {"h": last}, target=target)


def test_a_delay_line_gives_its_old_state_as_an_output():
    net = Net()
    x, near, far = (net.input([3], name=name) for name in ("x", "near", "far"))
    delayed, to_near, to_far = map(net.Identity, (far, x, near))
    check_streaming(net.model(delayed, to_near, to_far), {"x": net.normal(5, 3)}, {near: to_near, far: to_far})


@pytest.mark.cases("real/silero_vad", "real/dtln1_lstm")
def test_published_models_stream(case):
    model = onnx.load(case / "model.onnx")
    signal, memory = (x.name for x in model.graph.input[:2])
    fixed = {"shape": {"input": [1, 576], "state": [2, 1, 128]}, "const": {"sr": 16000}} if "vad" in case.name else {}
    samples = np.concatenate([np.load(case / "inputs.npz")[signal]] * 4)
    check_streaming(model, {signal: samples}, {memory: model.graph.output[1].name}, 5e-4, **fixed)


@pytest.mark.parametrize(
    ("state", "complaint"),
    [
        ({"hidden": "t0_1"}, "no input 'hidden'.*'x', 'h'"),
        ({"h": "last"}, "no output 'last'"),
        ({"h": "t0_0"}, r"the input is float32\[1,1,10\], but the output is float32\[1,1,1,10\]"),
    ],
)
def test_a_wrong_pair_is_refused(state, complaint):
    with pytest.raises(NnccError, match=f"--state.*{complaint}"):
        nncc.compile(gru()[0], state=state)
