"""A permutation of channels between grouped convolutions moves no data."""

import numpy as np
import pytest

import nncc
from nncc_targets import built_in_targets
from support.capsules import model_of
from support.checks import assert_close, labels, run_c, run_onnxruntime, samples_for

SHUFFLE = "s = Reshape(a, split) t = Transpose<perm=[0,2,1,3,4]>(s) b = Reshape(t, whole)"
ANY = "b = Gather<axis=1>(a, order)"
ACTIVATED = "h = HardSwish(a) " + SHUFFLE.replace("(a,", "(h,")
DEPTHWISE = " c = Conv<group=12, pads=[1,1,1,1]>(b, depthwise)"


def network(between, groups=(3, 2), rows=5):
    rng, last = np.random.default_rng(0), "c" if DEPTHWISE in between else "b"
    return model_of(
        f"(float[1, 6, {rows}, 5] x) => (float[1, 6, {rows - 2}, 3] y)",
        f"z = Conv<group={groups[0]}>(x, first, bias) a = Relu(z) {between} "
        f"y = Conv<group={groups[1]}>({last}, second)",
        first=rng.normal(size=(12, 6 // groups[0], 1, 1)),
        bias=rng.normal(size=12),
        depthwise=rng.normal(size=(12, 1, 3, 3)),
        second=rng.normal(size=(6, 12 // groups[1], 3, 3)),
        split=[1, 3, 4, rows, 5],
        whole=[1, 12, rows, 5],
        order=rng.permutation(12),
    )


def check_only_convolutions(compiled):
    """Between the first and the last. The model's own input and output have their channels first."""
    layers = labels(compiled)
    convolutions = [i for i, label in enumerate(layers) if label.startswith(("conv", "pointwise", "depthwise"))]
    assert convolutions == list(range(convolutions[0], convolutions[-1] + 1)), layers
    assert not {"gather", "concat"} & set(layers)


@pytest.mark.parametrize("groups", [(3, 2), (3, 3), (1, 3), (2, 1), (2, 6)])
@pytest.mark.parametrize("between", [SHUFFLE, ANY, ACTIVATED, SHUFFLE + DEPTHWISE, ANY + DEPTHWISE])
def test_any_permutation(between, groups):
    model = network(between, groups)
    compiled = nncc.compile(model)
    check_only_convolutions(compiled)
    samples = samples_for(compiled)
    assert_close(compiled.run(samples), run_onnxruntime(model, samples))


@pytest.mark.parametrize("between", [SHUFFLE, ANY], ids=["shuffle", "any"])
@pytest.mark.parametrize("target", built_in_targets())
def test_in_integers_on_every_target(between, target):
    model = network(between)
    samples = samples_for(nncc.compile(model), 16)
    compiled = nncc.compile(model, target=target, quantize="int8", calibration=samples)
    check_only_convolutions(compiled)
    assert_close(compiled.run(samples), run_onnxruntime(model, samples), share=0.03)
    if target in ("portable", "cortex-m4", "npu"):
        assert_close(run_c(compiled, samples).outputs, compiled.run(samples), share=0)


def test_the_layers_are_pipelined_across_the_shuffle():
    model = network(SHUFFLE, rows=200)
    samples = samples_for(nncc.compile(model))
    compiled = nncc.compile(model, target="npu", optimize="ram", quantize="int8", int8_io=True, calibration=samples)
    convolutions = [x for x in compiled.report["layers"] if x["macs"]]
    assert len(convolutions) == 3
    assert all(x["rows_per_call"] and x["runs_on"] != "cpu" for x in convolutions)
    assert compiled.report["arena_bytes"] < 200 * 5 * (6 + 12)


def test_a_permutation_of_pixels_is_no_shuffle():
    model = network(SHUFFLE.replace("0,2,1,3,4", "0,2,1,4,3"))
    compiled = nncc.compile(model)
    samples = samples_for(compiled)
    assert_close(compiled.run(samples), run_onnxruntime(model, samples))
