"""Whole capsule networks: the options, the tools, and the accelerator's routing core."""

from dataclasses import replace

import numpy as np
import pytest

import nncc
from nncc_targets import built_in_targets
from support.capsules import capsule_net, compile_example, example_samples
from support.checks import assert_close, labels, run_c, run_onnxruntime, samples_for

PAIRS = 72 * 10
MODES = ["exact", "approximate"]


def npu_with(**changes):
    npu = built_in_targets()["npu"]
    return replace(npu, hardware=replace(npu.hardware, **changes))


def counters(models, target="npu", **options):
    compiled = compile_example(models, target=target, **options)
    compiled.run(example_samples(models, 2))
    return compiled.counters


@pytest.mark.parametrize("routing", MODES)
def test_the_quantised_example_is_right_and_the_same_on_every_target(models, routing):
    samples, results = example_samples(models, 2), []
    for target in ("npu", "cortex-m4", "portable"):
        compiled = compile_example(models, target=target, routing=routing)
        results.append(run_c(compiled, samples).outputs)
        assert_close(results[-1], compiled.run(samples), share=1e-6)
        assert_close(results[-1], results[0], share=1e-6)
    assert not {"copy", "concat"} & set(labels(compiled))
    data = np.load(models / "fashion_samples.npz")
    floats, integers = (
        x.run(data["x"])["y"].argmax(axis=2) for x in (nncc.compile(models / "fashion_capsules.onnx"), compiled)
    )
    assert np.mean(floats == integers) >= 0.97


@pytest.mark.parametrize("quantize", [None, "int8"])
@pytest.mark.parametrize("routing", MODES)
def test_verify_and_the_saved_model(routing, quantize):
    model = capsule_net(4, shape=(12, 3, 4))
    samples = samples_for(nncc.compile(model), 32)
    options = {"routing": routing, "quantize": quantize, "calibration": samples if quantize else None}
    options["routing_threshold"] = 0.2 if routing == "approximate" else None
    assert nncc.verify(model, **options).mismatch is None
    compiled = nncc.compile(model, **options)
    saved, ours = run_onnxruntime(compiled.model, samples)["y"], compiled.run(samples)["y"]
    assert np.median(np.abs(saved - ours)) < (0.002 if quantize else 1e-6)
    assert ("routing" in labels(nncc.compile(compiled.model))) or routing == "approximate"


def test_calibration_chooses_the_highest_threshold_that_keeps_the_predictions():
    model = capsule_net(shape=(30, 4, 4))
    samples = samples_for(nncc.compile(model), 300)

    def facts(threshold):
        compiled = nncc.compile(model, calibration=samples, routing="approximate", routing_threshold=threshold)
        return compiled.report["compression"]["routing"][0]

    chosen = facts(None)
    limit = facts(-1)["changed_predictions"] + 0.01
    assert chosen["changed_predictions"] <= limit < facts(chosen["threshold"] + 0.1)["changed_predictions"]
    assert chosen["read_share"] < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"routing": "fast"}, "not one of exact, approximate"),
        ({"routing_threshold": 0.5}, "Add --routing approximate"),
        *(({"routing": "approximate", "routing_threshold": x}, "from -1 to 1") for x in (1.5, np.nan, "high")),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(nncc.NnccError, match=message):
        nncc.compile(capsule_net(), **options)


def test_the_routing_core_keeps_the_input_capsules_in_its_own_memory(models):
    compiled = compile_example(models, target="npu")
    compiled.run(example_samples(models, 1))
    assert [x["op"] for x in compiled.report["layers"] if x["runs_on"] == "routing"] == ["squash", "routing"]
    (layer,) = (x for x in compiled.counters["layers"] if x["capsule_reads"])
    assert (layer["feature_read_bytes"], layer["feature_write_bytes"]) == (72 * 8, 10 * 8 * 2)
    assert layer["multiplies"] == layer["weight_read_bytes"] == layer["weight_write_bytes"] == 0
    assert layer["routing_multiplies"] >= PAIRS * 64
    assert (layer["capsule_reads"], layer["skipped_updates"]) == (3 * PAIRS, 0)


def test_skipping_saves_reads_and_cycles(models):
    exact, skipping = counters(models), counters(models, routing="approximate", routing_threshold=0.8)
    assert 2 * PAIRS < skipping["capsule_reads"] <= 0.75 * exact["capsule_reads"]
    assert skipping["skipped_updates"] >= 2 * (3 * PAIRS - skipping["capsule_reads"])
    assert exact["routing_iteration_cycles"] >= 1.25 * skipping["routing_iteration_cycles"]


def test_the_routing_core_loads_while_the_convolution_core_works(models):
    ahead, waiting = counters(models), counters(models, npu_with(weight_prefetch=False))
    assert ahead["routing_early_bytes"] > 0 == waiting["routing_early_bytes"]
    assert ahead["cycles"] <= waiting["cycles"] - ahead["routing_early_bytes"]
    assert ahead["external_read_bytes"] == waiting["external_read_bytes"]


@pytest.mark.parametrize("memory", ["routing_input_bytes", "routing_weight_bytes"])
def test_what_the_routing_core_cannot_hold_runs_on_the_host(models, memory):
    compiled, samples = compile_example(models, target=npu_with(**{memory: 4096})), example_samples(models, 1)
    assert [x["runs_on"] for x in compiled.report["layers"] if x["op"] == "routing"] == ["cpu"]
    assert_close(compiled.run(samples), compile_example(models).run(samples), share=0)


@pytest.mark.parametrize("name", ["looped_torchscript", "einsum_dynamo", "tiled_tf2onnx", "matmul_dynamo"])
def test_exported_networks_on_the_routing_core(models, name):
    path = models.parent / "tests" / "exported" / "capsules" / f"{name}.onnx"
    floats = nncc.compile(path)
    samples = samples_for(floats, 16)
    compiled = nncc.compile(path, target="npu", quantize="int8", calibration=samples)
    assert "routing" in [x["runs_on"] for x in compiled.report["layers"]]
    assert_close(compiled.run(samples), floats.run(samples), share=0.15)
