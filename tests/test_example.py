"""The README's example, through the Python API and through the commands."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import nncc
from support.checks import assert_close, run_c, run_onnxruntime
from support.programs import nncc_output


@pytest.fixture(scope="module")
def data(models):
    return dict(np.load(models / "fashion_samples.npz"))


@pytest.mark.parametrize("target", ["portable", "cortex-m4"])
@pytest.mark.parametrize(("file", "share"), [("fashion.onnx", 1e-4), ("fashion_int8.onnx", 0.1)])
def test_it_classifies_as_onnxruntime_does(models, data, file, share, target):
    compiled = nncc.compile(models / file, target=target)
    reference = compiled.run(data["x"])
    assert_close(reference, run_onnxruntime(onnx.load(models / file), {"x": data["x"]}), share=share)
    (scores,) = reference.values()
    assert np.mean(scores.argmax(-1).ravel() == data["y"]) > 0.85
    exact = "int8" in file
    assert_close(
        run_c(compiled, {"x": data["x"][:3]}).outputs,
        {n: y[:3] for n, y in reference.items()},
        share=0 if exact else 1e-4,
    )


def test_one_sample_in_gives_one_sample_out(models, data):
    (scores,) = nncc.compile(onnx.load(models / "fashion.onnx")).run({"x": data["x"][0]}).values()
    assert scores.shape == (1, 10)


def test_the_commands_agree_wherever_they_run(models, tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    summary = nncc_output("compile", models / "fashion_int8.onnx", "--dump-ir")
    assert all(
        word in summary for word in ("= depthwise(", "flash", "RAM", "largest layers", "nncc run fashion_int8_c")
    )
    np.savez("few.npz", x=data["x"][:2])
    printed = {
        on: nncc_output("run", "fashion_int8_c", "few.npz", "--on", on, "-o", f"{on}.npz")
        for on in ("reference", "host", "emulator")
    }
    for on in printed:
        assert_close(dict(np.load(f"{on}.npz")), dict(np.load("reference.npz")), share=0)
    report = json.loads((tmp_path / "fashion_int8_c" / "report.json").read_text())
    assert all(layer["name"] in printed["emulator"] for layer in report["layers"])


def test_the_reference_needs_only_numpy(models, tmp_path, data):
    compiled = nncc.compile(models / "fashion_int8.onnx", name="net")
    compiled.save(tmp_path / "out")
    script = """if True:
        import runpy, sys
        sys.modules.update(dict.fromkeys(["nncc", "nncc_runtime", "nncc_targets", "onnx"]))
        sys.argv = sys.argv[1:]
        runpy.run_path(sys.argv[0], run_name="__main__")
    """
    arguments = [tmp_path / "out" / "net_reference.py", models / "fashion_samples.npz", "-o", "y.npz"]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    assert_close(dict(np.load(tmp_path / "y.npz")), compiled.run(data["x"]), share=0)
