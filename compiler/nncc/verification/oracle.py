"""Runs ONNX models in onnxruntime, with its optimisations off, so that it computes what the file says."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from nncc_runtime.types import Array

from ..errors import NnccError
from ..frontend.nodes import all_nodes


class Oracle:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._outputs = [y.name for y in model.graph.output]
        departs = any(map(_pads_a_dilated_window, all_nodes(model.graph.node)))
        self._session = _evaluator(model) if departs else _session(model)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with _refusals():
            results = self._session.run(None, {name: np.array(x, order="C") for name, x in inputs.items()})
        return {name: np.asarray(y) for name, y in zip(self._outputs, results)}


class CutOracle:
    """Computes each of some values from the given ones before it, so that no error carries over into the next."""

    def __init__(self, model: onnx.ModelProto, values: Mapping[str, Array]) -> None:
        cut = onnx.ModelProto()
        cut.CopyFrom(model)
        graph = cut.graph
        del graph.value_info[:], graph.output[:]
        self._names: dict[str, str] = {}
        for node in graph.node:
            for index, name in enumerate(node.output):
                if name in values:
                    node.output[index] = f"nncc:cut:{len(self._names)}"
                    self._names[node.output[index]] = name
                    kind = onnx.helper.np_dtype_to_tensor_dtype(values[name].dtype)
                    graph.input.append(onnx.helper.make_tensor_value_info(name, kind, values[name].shape))
                    graph.output.add(name=node.output[index])
        self._inputs = [x.name for x in graph.input if x.name in values]
        self._oracle = Oracle(cut) if self._names else None

    def run(self, values: Mapping[str, Array]) -> dict[str, Array]:
        results = self._oracle.run({name: values[name] for name in self._inputs}) if self._oracle else {}
        return {self._names[name]: y for name, y in results.items()}


def _pads_a_dilated_window(node: onnx.NodeProto) -> bool:
    """For SAME padding, onnxruntime leaves a pool's dilation out, against ONNX's definition, and refuses a Conv's."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if not {"auto_pad", "dilations"} <= attributes.keys():
        return False
    return attributes["auto_pad"].s.startswith(b"SAME") and max(attributes["dilations"].ints, default=1) > 1


def _evaluator(model: onnx.ModelProto) -> Any:
    from onnx.reference import ReferenceEvaluator

    with _refusals():
        return ReferenceEvaluator(model)


def _session(model: onnx.ModelProto) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise NnccError(
            "Verifying needs onnxruntime. Install nncc-onnx with its `verify` extra: "
            'in a checkout, pip install ".[verify]".'
        ) from error
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    with _refusals():
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its exceptions share no other base.
        raise NnccError(
            f"onnxruntime cannot run the model, so there is nothing to compare with: {error}\n"
            "Upgrade onnxruntime, or give inputs that the model accepts with --data."
        ) from error
