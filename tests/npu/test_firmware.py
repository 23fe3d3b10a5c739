"""Whole models give the portable target's bits on the model and through the emulated firmware."""

import re

import numpy as np
import pytest

import nncc
from nncc_runtime.npu.device import Device, Register
from npu import rig
from support.checks import assert_close, run_c, samples_for
from support.nets import Net
from support.programs import tool

STRICT = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")


def check_firmware(model, samples=None, options=None, **hardware):
    run = rig.compile_and_run(model, samples, options, **hardware)
    emulated = run_c(run.compiled, run.samples, flags=("-O2", *STRICT))
    assert_close(emulated.outputs, run.outputs, share=0)
    counters = emulated.accelerator.counters()
    assert counters["multiplies"] == run.multiplies
    assert counters["cycles"] == pytest.approx(emulated.profile.cycles, abs=1)
    assert emulated.profile.stack_bytes <= run.compiled.report["stack_bytes"]
    return run


def engines(run):
    layers = run.compiled.report["layers"]
    return {inner["runs_on"] for layer in layers for inner in layer.get("layers", [layer]) if inner["macs"]}


def lstm(hidden=128):
    net = Net()
    w, r = (net.normal(1, 4 * hidden, size) / size**0.5 for size in (24, hidden))
    _, last = net.LSTM(net.input([6, 1, 24]), w, r, hidden_size=hidden, outputs=2)
    calibration = {"x0": net.normal(8, 6, 1, 24)}
    return net.model(last), {"quantize": "int8", "calibration": calibration, "prune": 0.9}


@pytest.mark.parametrize("allocator", ["auto", "double-ended"])
def test_the_example_with_and_without_spills(models, allocator):
    model, options = models / "fashion_int8.onnx", {"allocator": allocator}
    roomy = check_firmware(model, options=options)
    assert {"dense", "index"} & engines(roomy)
    assert roomy.external_write_bytes == 0
    assert check_firmware(model, options=options, feature_bytes=tight(model, options)).external_write_bytes > 0


def tight(model, options):
    """A feature buffer that no plan fits without spilling."""
    with pytest.raises(nncc.NnccError) as refusal:
        nncc.compile(model, target="npu", ram=1, **options)
    least = int(re.search(r"least that fits is (\d+)", str(refusal.value))[1])
    arena = nncc.compile(model, target="npu", ram=least, **options).report["arena_bytes"]
    return max(16, arena * 15 // 16)


def test_a_pruned_lstm_stays_in_the_weight_buffer_and_runs_on_the_matrix_engine():
    model, options = lstm()
    run = check_firmware(model, options=options)
    assert engines(run) == {"matrix"}
    (loop,) = (layer for layer in run.compiled.report["layers"] if "layers" in layer)
    assert {layer["runs_on"] for layer in loop["layers"] if layer["op"] == "map"} == {"matrix"}
    assert run.external_read_bytes < 1.1 * len(run.program.image)


@pytest.mark.parametrize(("format", "engine"), [("list", "index"), ("columns", "matrix"), ("rle", "dense")])
def test_a_forced_format_picks_its_engine(format, engine):
    run = rig.compile_and_run(rig.chain(16, 16, 16), options={"weight_format": format, "prune": 0.8})
    assert {(layer["weight_format"], layer["runs_on"]) for layer in run.compiled.report["layers"]} == {(format, engine)}


def test_a_convolution_leaves_behind_what_the_output_circuit_cannot_do():
    net = Net()
    x = net.dequantize(net.input([1, 16, 8, 9], np.int8), 0.02, -128)
    y = net.requantize(net.Conv(x, net.weights(rig.sparse((16, 16, 3, 3), 1), [1e-4] * 16), pads=[1] * 4), 0.05, 0)
    y = net.MaxPool(net.requantize(net.Div(y, net.Add(x, 1.0)), 0.05, 0), kernel_shape=[2, 3], strides=[2, 2])
    model = net.model(net.quantize(y, 0.05, 0))
    assert any(layer["op"].startswith("conv+") for layer in nncc.compile(model).report["layers"])
    assert "cpu" not in engines(rig.compile_and_run(model))


def test_verify_follows_spills():
    options = {"target": rig.target(feature_bytes=6144), "allocator": "double-ended"}
    assert nncc.verify(rig.chain(8, 32, 12), samples=1, **options).passed


def test_a_float_model_runs_on_the_host(models):
    tool("arm-none-eabi-gcc")  # Under -pedantic, clang holds a long routine of assembly to be too long a string.
    compiled = nncc.compile(models / "fashion.onnx", target="npu")
    samples = samples_for(compiled, 1)
    assert_close(run_c(compiled, samples, flags=("-O2", *STRICT)).outputs, compiled.run(samples))
    assert {layer["runs_on"] for layer in compiled.report["layers"]} == {"cpu"}
    assert compiled.counters["cycles"] == pytest.approx(compiled.report["cycles"], rel=0.01)


@pytest.mark.parametrize(("register", "status"), [(Register.STATUS, 2), (Register.ID, 3)])
def test_the_driver_gives_up_on_a_device_that_does_not_answer(monkeypatch, register, status):
    read = Device.read
    monkeypatch.setattr(Device, "read", lambda device, offset: 0 if offset == register else read(device, offset))
    compiled = nncc.compile(rig.chain(4, 4), target="npu")
    with pytest.raises(nncc.NnccError, match=f"returned status {status}"):
        run_c(compiled, samples_for(compiled, 1), flags=("-Os", "-DMODEL_NPU_TIMEOUT=50", *STRICT))


def test_an_arena_outside_the_feature_buffer_is_right_but_slow(monkeypatch):
    run = rig.compile_and_run(rig.chain(8, 16, 8))
    start = Device.__init__
    elsewhere = rig.target(feature_address=4096).hardware
    monkeypatch.setattr(Device, "__init__", lambda device, _, bus: start(device, elsewhere, bus))
    emulated = run_c(run.compiled, run.samples, flags=("-O0", *STRICT))
    assert_close(emulated.outputs, run.outputs)
    assert emulated.profile.cycles > run.cycles


def samples_of(case):
    return {name: x[:2] for name, x in np.load(case / "inputs.npz").items()}


def options_of(case):
    return {"quantize": "int8", "calibration": case.parent / "calibration.npz"} if "fashion" in case.name else {}


@pytest.mark.cases("tiny/*_int8", "layers/*", "fashion/fashion_cnn*", "fashion/fashion_lstm*")
def test_cases(case):
    model, samples, options = case / "model.onnx", samples_of(case), options_of(case)
    assert engines(check_firmware(model, samples, options)) - {"cpu"}
    for allocator in ("auto", "double-ended"):
        options["allocator"] = allocator
        assert check_firmware(model, samples, options, feature_bytes=tight(model, options)).program.external_bytes > 0
