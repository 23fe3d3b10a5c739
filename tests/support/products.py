"""Small models for tests of what surrounds the compiler, and ways to run programs on them."""

import shutil
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

from nncc.cli import main

from .nets import Net

STRICT = ("-Wall", "-Wextra", "-Werror")


def small_model(seed=0):
    net = Net(seed)
    return net.model(
        net.Softmax(net.MatMul(net.Relu(net.MatMul(net.input([1, 4]), net.normal(4, 6))), net.normal(6, 3)))
    )


def int8_model():
    """Two convolutions, from int8 to int8."""
    net = Net()
    x = net.dequantize(net.input([1, 4, 8, 8], np.int8), 0.05, 3)
    for scale in (0.1, 0.2):
        weights = net.weights(net.rng.integers(-127, 128, (4, 4, 3, 3), np.int8), [0.003] * 4)
        steps = net.quantize(net.Conv(x, weights, pads=[1] * 4), scale, -5)
        x = net.dequantize(steps, scale, -5)
    return net.model(steps)


def nncc_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def tool(*names):
    """The path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


def run(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
