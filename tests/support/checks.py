"""Compares a compiled model with onnxruntime, and its C with its reference."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from nncc.runners import run_on_emulator, run_on_host
from nncc_runtime.data import random_samples
from nncc_runtime.expr import Expr

SANITIZERS = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def samples_for(compiled, count=2):
    return random_samples(compiled.plan.program.input_specs, count)


def run_onnxruntime(model, samples):
    """With its optimisations off, so that it computes what the file says. Arrays have a leading axis of samples."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    count = min(map(len, samples.values()))
    runs = [session.run(None, {name: x[i, ...] for name, x in samples.items()}) for i in range(count)]
    return {output.name: np.stack(column) for output, column in zip(session.get_outputs(), zip(*runs))}


def run_c(compiled, samples, **build):
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(folder)
        return run_folder(Path(folder), compiled.report["core"], samples, **build)


def run_folder(folder, core, samples, **build):
    """On the emulated core, or with none on this machine under the sanitizers."""
    if core:
        return run_on_emulator(folder, samples, **build)
    return run_on_host(folder, samples, **{"flags": SANITIZERS, **build})


def assert_close(got, want, steps=0, share=1e-4):
    """Integers within `steps`, and floats within a share of the largest value."""
    assert list(got) == list(want)
    for name, expected in want.items():
        assert (got[name].dtype, got[name].shape) == (expected.dtype, expected.shape), name
        largest = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
        tolerance = share * largest if expected.dtype.kind == "f" else steps
        np.testing.assert_allclose(got[name].astype(np.float64), expected, rtol=0, atol=tolerance, err_msg=name)


def check(compiled, model, samples=None, steps=1, **build):
    """The reference is close to onnxruntime, and the C equals the reference. Gives the run of the C."""
    samples = samples or samples_for(compiled)
    reference = compiled.run(samples)
    assert_close(reference, run_onnxruntime(model, samples), steps)
    run = run_c(compiled, samples, **build)
    assert_close(run.outputs, reference)
    return run


def labels(compiled):
    return [layer["op"] for layer in compiled.report["layers"]]


def float_layers(compiled):
    """The labels of those with a float in any operand, or in the middle of any expression."""

    def has_float(node):
        ops = getattr(node.op, "parts", [node.op])
        exprs = [value for op in ops for value in vars(op).values() if isinstance(value, Expr)]
        return any(x.dtype.kind == "f" for x in (*node.inputs, *(part for expr in exprs for part in expr.walk())))

    return [node.op.label for node in compiled.graph.all_nodes() if has_float(node)]
