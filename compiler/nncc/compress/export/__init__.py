"""Writes a quantised or pruned graph as standard ONNX, in the QDQ form."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnx import helper

from nncc_runtime.data import DataError, check_destination

from ...errors import NnccError
from ...ir import Graph, View
from ...ir.history import History
from ...version import __version__
from .operations import write_graph
from .writer import Writer

OPSET = 21
"""The first with 16-bit quantisation."""
IR_VERSION = 10


def export(graph: Graph, feedback: Mapping[str, str]) -> onnx.ModelProto:
    """A state is an input and an output again, under the names that `feedback` pairs.

    From then on, the graph's history knows its tensors by their names in this model.
    """
    inputs = [x.name for x in graph.inputs] + [state.name for state in graph.states]
    outputs = [y.name for y in graph.outputs] + [feedback[state.name] for state in graph.states]
    arguments = [x.view for x in graph.inputs] + [state.current.view for state in graph.states]
    writer = Writer({*inputs, *outputs}, [])
    proto = write_graph(writer, graph, dict(zip(inputs, arguments)), dict(zip(outputs, graph.results)))
    proto.initializer.extend(writer.initializers)
    named = {value.name: View(tensor, value.window) for tensor, value in writer.values.items()}
    graph.history = History(named | dict(zip(inputs, arguments)) | dict(zip(outputs, graph.results)))
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(
        proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name="nncc", producer_version=__version__
    )


def write_model(path: Path, model: onnx.ModelProto, source: Path | None) -> None:
    """All of it or none of it, and never over the model that it was made from."""
    try:
        check_destination("--save-onnx", path, ".onnx", source)
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".nncc-", dir=path.parent) as staging:
            staged = Path(staging, "model.onnx")
            staged.write_bytes(model.SerializeToString(deterministic=True))
            staged.replace(path)
    except DataError as error:
        raise NnccError(str(error)) from error
    except OSError as error:
        raise NnccError(f"--save-onnx: cannot write {path}: {error.strerror}. Choose another place.") from error
