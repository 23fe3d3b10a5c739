"""Runs ONNX models in onnxruntime, with its optimisations off, so that it computes what the file says."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import onnx

from nncc_runtime.types import Array

from ..errors import NnccError


class Oracle:
    def __init__(self, model: onnx.ModelProto) -> None:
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
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with _refusals():
            results = self._session.run(None, {name: np.array(x, order="C") for name, x in inputs.items()})
        return {output.name: np.asarray(y) for output, y in zip(self._session.get_outputs(), results)}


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


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its exceptions share no other base.
        raise NnccError(
            f"onnxruntime cannot run the model, so there is nothing to compare with: {error}\n"
            "Upgrade onnxruntime, or give inputs that the model accepts with --data."
        ) from error
