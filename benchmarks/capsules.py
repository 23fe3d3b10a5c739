"""The figures and the plot of docs/capsules.md. Without --cases, they are of the example model on its 100 samples.

python benchmarks/capsules.py [--cases DIR] [--plot FILE.svg]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import nncc
from nncc.backends.plots import Dot, scatter_plots
from nncc.compress.batches import view_of
from nncc.compress.calibration import Calibration
from nncc.compress.capsules import blend_squasher
from nncc.runners import run_on_emulator, run_on_host
from nncc_runtime.expr import Input, apply
from nncc_runtime.ops import Routing
from nncc_runtime.ops.squash import BLEND_BITS, FormulaSquasher
from nncc_runtime.types import FLOAT32

MODELS = Path(__file__).parent.parent / "models"
FACTOR = apply("sqrt", Input(FLOAT32, 0)) / (Input(FLOAT32, 0) + 1)
TIMED_SAMPLES = 16


def table(*titles):
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def squash_errors():
    """Directions with k equal elements hold the blend's least ratio to the norm, and its own slope the greatest."""
    table("Size", "L1 weight", "L∞ weight", "Norm: mean", "Norm: worst", "Length: mean", "Length: worst")
    rng, count = np.random.default_rng(1), 100_000
    for size in (4, 8, 16, 32):
        squasher = blend_squasher(FACTOR, size)
        l1, linf = np.ldexp([squasher.l1, squasher.linf], -BLEND_BITS)
        extremes = np.vstack([np.tri(size), l1 + linf * np.eye(size)[0]]).repeat(2000, axis=0)
        directions = np.abs(np.vstack([rng.normal(size=(count, size)), extremes]))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        norms = np.abs(l1 * directions.sum(axis=1) + linf * directions.max(axis=1) - 1)
        s = (directions * 10 ** rng.uniform(-1, 1, (len(directions), 1))).astype(FLOAT32)
        lengths = np.linalg.norm(squasher(s) - FormulaSquasher(FACTOR)(s), axis=1)
        errors = f"{norms[:count].mean():.1%}", f"{norms.max():.1%}", f"{lengths[:count].mean():.3f}"
        row(size, f"{l1:.3f}", f"{linf:.3f}", *errors, f"{lengths.max():.3f}")


def run(compiled, images):
    """The predictions, the routing operation and its input capsules."""
    node = next(node for node in compiled.graph.nodes if isinstance(node.op, Routing))
    (x,), seen = node.inputs, []
    (scores,) = Calibration([images]).run(compiled.graph, lambda tensor, y: tensor is x.tensor and seen.append(y))
    return scores.reshape(len(images), -1).argmax(axis=1), node.op, view_of(x, seen[0])[:, 0]


def read_share(op, capsules):
    return sum(x.read for part in np.array_split(capsules, 20) for x in op.route(part)[1]) / (
        op.iterations * capsules[..., 0].size
    )


def on_cores(model, calibration, images, labels):
    table("Routing", "Top-1", "Capsules read", "Cortex-M4 cycles", "Routing core cycles", "Arena on the Cortex-M4")
    for routing in ("exact", "approximate"):
        results, cycles = [], {}
        for target in ("portable", "npu", "cortex-m4"):
            compiled = nncc.compile(model, target=target, quantize="int8", calibration=calibration, routing=routing)
            samples = {compiled.report["inputs"][0]["name"]: images[:TIMED_SAMPLES]}
            with tempfile.TemporaryDirectory() as folder:
                compiled.save(folder)
                done = (run_on_host if target == "portable" else run_on_emulator)(Path(folder), samples)
            results += [*done.outputs.values(), *compiled.run(samples).values()]
            if target == "npu":
                cycles[target] = compiled.counters["routing_iteration_cycles"]
            elif done.profile:
                cycles[target] = done.profile.layers[
                    [x["op"] for x in compiled.report["layers"]].index("routing")
                ].cycles
        np.testing.assert_allclose(results, np.broadcast_to(results[0], np.shape(results)), atol=1e-6)
        predictions, op, capsules = run(compiled, images)
        chosen = "".join(f", threshold {x['threshold']}" for x in compiled.report["compression"]["routing"])
        figures = (f"{x:,.0f}" for x in (cycles["cortex-m4"], cycles["npu"], compiled.report["arena_bytes"]))
        row(routing + chosen, f"{np.mean(predictions == labels):.2%}", f"{read_share(op, capsules):.1%}", *figures)


def plot(model, calibration, images, labels):
    plots = {"Top-1, %": [], "Input capsules read, % of exact routing": []}
    for threshold in np.arange(11) / 10:
        options = {"quantize": "int8", "routing": "approximate", "routing_threshold": threshold}
        predictions, op, capsules = run(nncc.compile(model, calibration=calibration, **options), images)
        for dots, share in zip(plots.values(), (np.mean(predictions == labels), read_share(op, capsules))):
            dots.append(Dot(threshold, 100 * share, "--quantize int8 --routing approximate", f"{share:.2%}"))
    return scatter_plots("Threshold", plots, from_zero=False)


def policies(model, images, labels, threshold=0.7):
    """Ways to skip, in floats and with the exact squash."""
    exact, op, u = run(nncc.compile(model), images)
    table("Skipped", "Skipped sum is added", "Top-1", "Predictions changed", "Capsules read")
    for whole, early in ((False, True), (True, True), (False, False)):
        coefficients = np.full(u.shape[:3], 1 / u.shape[2], FLOAT32)
        logits, active, reads = 0 * coefficients, coefficients > 0, [1]
        for _ in range(1, op.iterations):
            v = op.squasher(np.einsum("bij,bijd->bjd", coefficients * (active | early), u))
            agreements = np.einsum("bijd,bjd->bij", u, v)
            similar = agreements > threshold * np.linalg.norm(u, axis=3) * np.linalg.norm(v, axis=2)[:, None]
            reads.append(active.mean())
            active &= similar.any(axis=2, keepdims=True) if whole else similar
            logits += agreements * active
            coefficients = np.where(active, np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True), coefficients)
        predictions = np.linalg.norm(np.einsum("bij,bijd->bjd", coefficients, u), axis=2).argmax(axis=1)
        shares = (f"{np.mean(x):.2%}" for x in (predictions == labels, predictions != exact, reads))
        row(
            "Whole primary capsules" if whole else "Pairs",
            "Before each squash" if early else "Only at the end",
            *shares,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    files = (MODELS / name for name in ("fashion_capsules.onnx", "fashion_calibration.npz", "fashion_samples.npz"))
    if arguments.cases:
        files = (arguments.cases / "fashion" / x for x in ("fashion_capsnet/model.onnx", "calibration.npz", "eval.npz"))
    model, calibration, labelled = files
    data = np.load(labelled)
    images, labels = data["x"].reshape(-1, 1, 1, 28, 28), data["y"]
    squash_errors()
    on_cores(model, calibration, images, labels)
    policies(model, images, labels)
    if arguments.plot:
        arguments.plot.write_bytes(plot(model, calibration, images, labels))


if __name__ == "__main__":
    main()
