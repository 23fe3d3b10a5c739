"""ONNX's own node tests: which are eligible, which of their inputs decide shapes, and how a result is judged."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from nncc.errors import NnccError
from nncc.frontend.limits import all_nodes
from nncc.frontend.ordering import names_read
from nncc.options import Options

PLAIN_TYPES = {
    getattr(onnx.TensorProto, name)
    for name in "BOOL FLOAT16 FLOAT DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64".split()
}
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


def judge(case, run):
    """The verdict (passed, refused or wrong) and its reason. `run(model, options, inputs)` gives the outputs."""
    graph = case.model.graph
    for given, expected in case.data_sets:
        inputs = {x.name: _array(value) for x, value in zip(graph.input, given)}
        constants = {name: inputs.pop(name) for name in shape_inputs(graph)}
        options = Options(name="net", const=constants, shape={name: x.shape for name, x in inputs.items()})
        try:
            outputs = run(case.model, options, inputs)
        except NnccError as error:
            return "refused", str(error)
        for actual, wanted in zip(outputs, map(_array, expected), strict=True):
            try:
                if wanted.dtype.kind == "f":
                    np.testing.assert_allclose(actual, wanted, case.rtol, case.atol, strict=True)
                else:
                    np.testing.assert_array_equal(actual, wanted, strict=True)
            except AssertionError as error:
                return "wrong", " ".join(str(error).split())
    return "passed", ""


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
