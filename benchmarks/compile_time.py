"""How compile time and memory grow: with the weights (ResNet-50), and with the nodes.

python benchmarks/compile_time.py [--cases DIR]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from common import argument_parser, case_models

from support.nets import Net


def measure(*command):
    """The seconds of processor time, and the peak MiB, of a command with its children."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compile_file(path, folder):
    return measure(sys.executable, "-m", "nncc", "compile", path, "-o", folder, "--name", "net")


def resnet50():
    """With random weights."""
    net = Net()

    def conv(x, inputs, outputs, size, stride=1):
        weights = net.normal(outputs, inputs, size, size) / np.float32(size * inputs**0.5)
        y = net.Conv(x, weights, strides=[stride] * 2, pads=[size // 2] * 4)
        ones = np.ones(outputs, np.float32)
        return net.BatchNormalization(y, ones, net.normal(outputs) / 10, net.normal(outputs) / 10, ones)

    x = net.Relu(conv(net.input([1, 3, 224, 224]), 3, 64, 7, 2))
    x, channels = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = net.Relu(conv(net.Relu(conv(x, channels, width, 1)), width, width, 3, stride))
            shortcut = x if block else conv(x, channels, 4 * width, 1, stride)
            x, channels = net.Relu(net.Add(conv(y, width, 4 * width, 1), shortcut)), 4 * width
    features = net.Flatten(net.GlobalAveragePool(x))
    return net.model(net.Gemm(features, net.normal(1000, 2048) / 45, net.normal(1000), transB=1))


def residual_blocks(nodes):
    net = Net()
    x = net.input([1, 8, 8, 8])
    while len(net.nodes) < nodes:
        y = net.Relu(net.Conv(x, net.normal(8, 8, 3, 3) / 20, pads=[1] * 4))
        x = net.Tanh(net.Add(x, y))
    return net.model(x)


def elementwise_chain(nodes):
    net = Net()
    x = net.input([1, 32])
    while len(net.nodes) < nodes:
        x = net.Tanh(net.Add(x, net.normal(32)))
    return net.model(x)


def parallel_branches(nodes):
    net = Net()
    x = net.input([1, 16])
    return net.model(net.Concat(*(net.Relu(net.MatMul(x, net.normal(16, 4))) for _ in range(nodes // 2)), axis=1))


def main():
    parser = argument_parser(__doc__, cases="also time each model in this folder's tiny/")
    parser.add_argument("--nodes", type=int, default=400, help="the smaller graph's size")
    arguments = parser.parse_args()

    def show(label, seconds, mebibytes, note=""):
        print(f"{label:40}{seconds:8.2f} s{mebibytes:8.0f} MiB  {note}", flush=True)

    show("nncc --help", *measure(sys.executable, "-m", "nncc", "--help"))
    with tempfile.TemporaryDirectory() as scratch:
        path, folder = Path(scratch, "model.onnx"), Path(scratch, "out")
        for name, model in case_models(arguments.cases, "tiny/*").items():
            show(name, *compile_file(model, folder))

        for build in (residual_blocks, elementwise_chain, parallel_branches):
            first = None
            for nodes in (arguments.nodes, 10 * arguments.nodes):
                onnx.save(build(nodes), path)
                seconds, mebibytes = compile_file(path, folder)
                growth = f"x {seconds / first:.1f}" if first else ""
                show(f"{build.__name__}, {nodes:,} nodes", seconds, mebibytes, growth)
                first = seconds

        onnx.save(resnet50(), path)
        show("ResNet-50", *compile_file(path, folder))
        show("ResNet-50, cc -O2", *measure("cc", "-std=c99", "-O2", "-c", folder / "net.c", "-o", folder / "net.o"))


if __name__ == "__main__":
    main()
