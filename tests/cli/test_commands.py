import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import onnx
import pytest

from nncc.cli import main
from support.nets import small_model
from support.programs import nncc_command, run


@pytest.fixture
def model(tmp_path):
    onnx.save(small_model(), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def test_help_loads_nothing_slow():
    script = "import sys; from nncc.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    assert {"numpy", "onnx", "rich", "jinja2", "networkx"}.isdisjoint(run(sys.executable, "-c", script).split())


@pytest.mark.parametrize("command", ["compile", "inspect", "run", "verify"])
def test_help_gives_examples(command):
    assert f"  nncc {command} " in main.commands[command].help


def test_json_is_all_that_is_printed(model, tmp_path):
    def result(*arguments):
        return json.loads(nncc_command(*arguments, "--json").stdout, parse_constant=pytest.fail)

    compiled = result("compile", model, "-o", tmp_path / "out")
    assert compiled["macs"] == result("inspect", model)["macs"] == 42
    (scores,) = result("run", compiled["folder"])["outputs"].values()
    assert sum(scores[0][0]) == pytest.approx(1)
    assert result("verify", model, "--on", "reference")["passed"] is True
    assert "cortex-m4" in [target["name"] for target in result("targets")]


def test_progress_shows_only_on_a_terminal(model, tmp_path):
    command = [sys.executable, "-m", "nncc", "compile", model, "-o", tmp_path / "out"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""

    screen, terminal = pty.openpty()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"Compiling" in shown
