"""ONNX's own node tests: which are eligible, which of their inputs decide shapes, and how a result is judged."""

import contextlib
import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import nncc
from nncc.errors import NnccError, UnsupportedError
from nncc.frontend.nodes import all_nodes
from nncc.frontend.ordering import names_read

from .checks import run_c, run_onnxruntime

PLAIN_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?efdbhiqBHIQ"}
"""bool, float16 to float64, and the integers of 8 to 64 bits."""
SHAPED_BY_VALUES = {"Compress", "ImageDecoder", "NonMaxSuppression", "NonZero", "Unique"}
RANDOM = {"Bernoulli", "RandomUniformLike"}

SHAPE_INPUTS = {
    "AffineGrid": [1],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "DFT": [1, 2],
    "Dropout": [1, 2],
    "Loop": [0, 1],
    "MaxUnpool": [2],
    "MelWeightMatrix": range(5),
    "Pad": [1, 3],
    "Range": range(3),
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
    "STFT": [1, 3],
    **dict.fromkeys(["BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"], (0,)),
    **dict.fromkeys(["CumProd", "CumSum", "Expand", "OneHot", "Reshape", "Split", "Squeeze", "Tile"], (1,)),
    **dict.fromkeys(["TopK", "Unpack", "Unsqueeze", "Upsample"], (1,)),
}
"""By operator, the positions of the inputs that give sizes, axes, trip counts or the training mode."""


@cache
def all_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def is_eligible(case):
    """Whether it has static shapes and plain numeric tensors, and no randomness or training."""
    graph = case.model.graph
    nodes = list(all_nodes(graph.node))
    return (
        all(x.type.tensor_type.elem_type in PLAIN_TYPES for x in (*graph.input, *graph.output))
        and not any(node.op_type in SHAPED_BY_VALUES | RANDOM or "training" in node.domain for node in nodes)
        and "training" not in case.name
    )


def shape_inputs(graph):
    """The inputs of the model whose values reach an input that decides a shape."""
    deciding = set()
    for node in reversed(list(all_nodes(graph.node))):
        positions = [1] if node.op_type.startswith("Reduce") else SHAPE_INPUTS.get(node.op_type, [])
        deciding.update(name for i, name in enumerate(node.input) if i in positions)
        if deciding.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            deciding.update(node.input[:1] if node.op_type == "CastLike" else names_read(node))
    return deciding & {x.name for x in graph.input}


def run_reference(model, options, inputs):
    return [list(nncc.compile(model, **options).run(inputs).values())]


def run_compiled(model, options, inputs, **build):
    """The outputs of the C, and those of the reference."""
    compiled = nncc.compile(model, **options)
    outputs = run_c(compiled, {name: x[None] for name, x in inputs.items()}, **build).outputs
    return [[y[0, ...] for y in outputs.values()], list(compiled.run(inputs).values())]


def judge(case, run=run_compiled):
    """A verdict and its reason. `run(model, options, inputs)` gives one or more lists of outputs, all of which count.

    The verdict is "passed", "refused", "wrong", or "disputed" where the outputs miss the test's but equal those of
    onnxruntime, or of ONNX's own evaluator in float64.
    """
    graph = case.model.graph
    for given, expected in case.data_sets:
        inputs = {x.name: as_array(value) for x, value in zip(graph.input, given)}
        constants = {name: inputs[name] for name in shape_inputs(graph)}
        variables = {name: x for name, x in inputs.items() if name not in constants}
        options = {"const": constants, "shape": {name: x.shape for name, x in variables.items()}}
        try:
            runs = run(case.model, options, variables)
        except UnsupportedError as error:
            return "refused", str(error)
        except NnccError as error:
            return "wrong", str(error)
        if difference := _difference(case, runs, [*map(as_array, expected)]):
            return "disputed" if _is_backed(case, inputs, runs) else "wrong", difference
    return "passed", ""


def _difference(case, runs, expected):
    """By the test's own tolerances."""
    try:
        for outputs in runs:
            for actual, wanted in zip(outputs, expected, strict=True):
                if wanted.dtype.kind == "f":
                    np.testing.assert_allclose(actual, wanted, case.rtol, case.atol, strict=True)
                else:
                    np.testing.assert_array_equal(actual, wanted, strict=True)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def _by_onnxruntime(model, inputs):
    return [y[0, ...] for y in run_onnxruntime(model, {name: x[None] for name, x in inputs.items()}).values()]


def _in_float64(model, inputs):
    wide = {name: x.astype(np.float64) if x.dtype.kind == "f" else x for name, x in inputs.items()}
    types = [onnx.helper.tensor_dtype_to_np_dtype(y.type.tensor_type.elem_type) for y in model.graph.output]
    return [y.astype(dtype) for y, dtype in zip(ReferenceEvaluator(model).run(None, wide), types)]


def _is_backed(case, inputs, runs):
    for oracle in (_by_onnxruntime, _in_float64):
        # An oracle may not know the operator, and their errors share no other base class.
        with contextlib.suppress(Exception):
            if not _difference(case, runs, oracle(case.model, inputs)):
                return True
    return False


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
