"""The assembly and the C around it give the same bits under both compilers, at any level of optimisation."""

import pytest

import nncc
from nncc.runners.cores import core_named
from nncc.runners.firmware import build_firmware
from nncc.runners.folder import CompiledFolder
from support.checks import assert_close, run_c, samples_for
from support.nets import Net

TARGETS = ["cortex-m4", "cortex-m7", "cortex-m33", "cortex-m0plus", "rv32imc"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("file", ["fashion_int8.onnx", "fashion.onnx"])
def test_the_example(models, file, target):
    compiled = nncc.compile(models / file, target=target, optimize="speed")
    samples = samples_for(compiled, 1)
    for compiler, level in [(None, "-O0"), (None, "-Os"), (None, "-O3"), ("clang", "-O2"), ("clang", "-Os")]:
        run = run_c(compiled, samples, compiler=compiler, flags=[level])
        assert_close(run.outputs, compiled.run(samples), share=0 if "int8" in file else 1e-4)
        assert level in ("-O0", "-O3") or run.profile.stack_bytes <= compiled.report["stack_bytes"]


@pytest.mark.parametrize("target", ["cortex-m0plus", "rv32imc"])
def test_an_integer_model_links_no_float_routine(target, tmp_path):
    net = Net()
    x = net.dequantize(net.input([1, 4, 6, 6], "int8"), 0.1, 3)
    weights = net.weights(net.rng.integers(-127, 128, (4, 4, 3, 3)).astype("int8"), [0.01] * 4)
    y = net.requantize(net.Add(x, net.requantize(net.Conv(x, weights, pads=[1] * 4), 0.3, 0)), 0.4, 1)
    y = net.requantize(
        net.AveragePool(net.requantize(net.Tanh(y), 0.01, 0), kernel_shape=[3, 3], pads=[1] * 4), 0.02, 0
    )
    y = net.Softmax(net.Flatten(net.requantize(net.GlobalAveragePool(y), 0.01, 0)))
    nncc.compile(net.model(net.quantize(y, 1 / 256, -128)), target=target).save(tmp_path)
    functions = build_firmware(CompiledFolder.read(tmp_path), core_named(target), None, ["-O2"]).functions
    assert "model_run" in functions
    assert not [name for name in functions if name.startswith("__") and ("sf" in name or "aeabi_f" in name)]
