"""Cycles and flash of each weight format from 0 to 98% sparsity, on the emulated Cortex-M4.

python benchmarks/sparsity.py [--float] [--plot docs/sparsity.svg]
python benchmarks/sparsity.py --cases DIR

Fails if integer outputs differ between formats, or if `auto` is over 3% slower than a format that is no larger.
"""

import math
import sys
from pathlib import Path

import numpy as np
from common import argument_parser

import nncc
from support.checks import assert_close, run_c, samples_for
from support.nets import Net

LAYERS = {
    "3x3 convolution, 14x14, 32 to 32": (14, 3, 32, 32),
    "pointwise, 12x12, 64 to 64": (12, 1, 64, 64),
    "dense, 512 to 256": (1, 1, 512, 256),
}
SPARSITIES = (0, 30, 50, 60, 70, 80, 90, 95, 98)
COLOURS = {"dense": "#0072b2", "list": "#d55e00", "columns": "#009e73", "rle": "#cc79a7", "auto": "#000000"}
SLACK = 1.03


def model(size, kernel, inputs, outputs, sparsity, integer):
    """One layer, with its channels last, and with random weights of which a random share are zero."""
    net, shape = Net(), (outputs, inputs, kernel, kernel)
    kept = net.rng.permutation(math.prod(shape)).reshape(shape) >= math.prod(shape) * sparsity / 100
    x = net.input([1, size, size, inputs], np.int8 if integer else np.float32)
    if integer:
        steps = net.rng.integers(1, 128, shape) * net.rng.choice([-1, 1], shape) * kept
        x, weights = net.dequantize(x, 0.02, 3), net.weights(steps.astype(np.int8), np.full(outputs, 0.001))
    else:
        weights = net.normal(*shape) * kept
    y = net.Conv(net.Transpose(x, perm=[0, 3, 1, 2]), weights, pads=[kernel // 2] * 4)
    y = net.Transpose(y, perm=[0, 2, 3, 1])
    return net.model(net.quantize(y, 0.05, -5) if integer else y)


def measure(onnx_model):
    """The profile of each format, whose outputs all agree."""
    runs = {}
    for format in COLOURS:
        compiled = nncc.compile(onnx_model, target="cortex-m4", weight_format=format)
        runs[format] = run_c(compiled, samples_for(compiled, 1))
        assert_close(runs[format].outputs, runs["dense"].outputs)
    return {format: run.profile for format, run in runs.items()}


def panel(title, series, left, top):
    """Each format's values as a share of the dense format's, on a logarithmic axis."""
    width, height, octaves = 230, 150, range(-4, 3)

    def y(share):
        return round((octaves[-1] - math.log2(share)) / (len(octaves) - 1) * height, 1)

    parts = [f'<g transform="translate({left} {top})"><text y="-10" font-weight="bold">{title}</text>']
    for share in (2.0**octave for octave in octaves):
        label = f"{share:g}" if share >= 1 else f"1/{1 / share:g}"
        parts.append(f'<path d="M0 {y(share)}H{width}" stroke="#ddd"/>')
        parts.append(f'<text x="-5" y="{y(share) + 4}" text-anchor="end">{label}</text>')
    parts += [
        f'<text x="{width * n / 100}" y="{height + 15}" text-anchor="middle">{n}%</text>' for n in range(0, 101, 25)
    ]
    parts.append(f'<svg width="{width}" height="{height}" fill="none" stroke-width="2">')
    for format, values in series.items():
        points = " ".join(f"{width * n / 100},{y(a / b)}" for n, a, b in zip(SPARSITIES, values, series["dense"]))
        dashes = ' stroke-dasharray="3 3"' if format == "auto" else ""
        parts.append(f'<polyline points="{points}" stroke="{COLOURS[format]}"{dashes}/>')
    return [*parts, "</svg></g>"]


def plot(results):
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="900" height="450" font-family="sans-serif" font-size="11">'
    ]
    parts.append('<rect width="100%" height="100%" fill="white"/>')
    for column, (layer, sweep) in enumerate(results.items()):
        for row, (title, field) in enumerate((("Cycles", "cycles"), ("Flash", "flash_bytes"))):
            series = {format: [getattr(point[format], field) for point in sweep] for format in COLOURS}
            parts += panel(f"{title}: {layer}", series, 45 + 290 * column, 30 + 205 * row)
    keys = "".join(
        f'<tspan dx="14" fill="{colour}" font-weight="bold">{name}</tspan>' for name, colour in COLOURS.items()
    )
    parts.append(
        f'<text x="45" y="435">As a share of the dense format, against the share of zero weights:{keys}</text>'
    )
    return "\n".join([*parts, "</svg>\n"])


def compare_pruned_models(folder):
    """Models that were pruned to 90% with retraining, quantised here."""
    for name in ("fashion_cnn_sparse90", "fashion_lstm_sparse90"):
        with np.load(folder / name / "inputs.npz") as inputs:
            samples = {key: values[:2] for key, values in inputs.items()}
        settings = {"target": "cortex-m4", "quantize": "int8", "calibration": folder / "calibration.npz"}
        for format, goal in (("auto", "balanced"), ("dense", "balanced"), ("dense", "speed")):
            compiled = nncc.compile(folder / name / "model.onnx", weight_format=format, optimize=goal, **settings)
            profile = run_c(compiled, samples).profile
            print(f"{name:22} {format:6} {goal:9} {profile.cycles:10,} cycles {profile.flash_bytes:8,} bytes of flash")


def main():
    parser = argument_parser(__doc__, cases="measure the pruned models of this folder instead")
    parser.add_argument("--float", action="store_true", help="float32 layers instead of int8")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()
    if arguments.cases:
        return compare_pruned_models(arguments.cases / "fashion")

    results, worst = {}, 0
    for layer, shape in LAYERS.items():
        print(f"\n{layer}: cycles / flash\nzeros", *(f"{format:>18}" for format in COLOURS), " auto/best")
        for sparsity in SPARSITIES:
            point = measure(model(*shape, sparsity, not arguments.float))
            results.setdefault(layer, []).append(point)
            auto = point["auto"]
            ratio = auto.cycles / min(x.cycles for x in point.values() if x.flash_bytes <= auto.flash_bytes)
            worst = max(worst, ratio)
            print(f"{sparsity:4}%", *(f"{x.cycles:10}/{x.flash_bytes:<7}" for x in point.values()), f"{ratio:6.3f}")
    if arguments.plot:
        arguments.plot.write_text(plot(results), encoding="utf-8")
    print(f"\nAt worst, auto takes {worst:.3f} times the cycles of the best format that is no larger.")
    sys.exit(int(worst > SLACK))


if __name__ == "__main__":
    main()
