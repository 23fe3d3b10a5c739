"""No result replaces a file that its command uses, or a file of another kind."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import nncc
from support.nets import small_model
from support.programs import nncc_command


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_model(), "net.onnx")
    nncc.compile("net.onnx", target="npu").save("out")
    np.savez("x.npz", x=np.ones((2, 1, 4), np.float32))
    Path("link.npz").hardlink_to("x.npz")
    Path("x.csv").write_text("1,2,3,4\n")
    Path("logo.svg").write_text("<svg/>")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "run out x.npz -o x.npz",
        "run out x.npz -o link.npz",
        "run out -o net.onnx",
        "run out x.npz --trace x.npz",
        "run out --counters out/report.json",
        "run out --counters new.json --trace new.json",
        "compile net.onnx --prune 0.5 --calibration x.npz --save-onnx x.npz",
        "explore net.onnx --data x.csv -o x.csv",
        "explore net.onnx -o logo.csv",
    ],
)
def test_commands_refuse(command):
    before, result = contents(), nncc_command(*command.split())
    assert (result.exit_code, "hoose another name" in result.stderr) == (1, True)
    assert contents() == before


@pytest.mark.parametrize("options", ["-o x.npz", "-o net.onnx", "--counters out/report.json"])
def test_the_reference_refuses(options):
    before = contents()
    command = [sys.executable, "-B", "out/net_reference.py", "x.npz", *options.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, "would replace" in result.stderr) == (1, True)
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "run out x.npz -o y.npz --counters counters.json --trace out/trace.json",
        "compile net.onnx --prune 0.5 --save-onnx small.onnx",
        "explore net.onnx --set pes=16",
    ],
)
def test_a_command_replaces_its_earlier_results(command):
    assert [nncc_command(*command.split()).exit_code for _ in range(2)] == [0, 0]
