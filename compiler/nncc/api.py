"""The Python API, and the order of the compiler's stages."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import ArrayLike

from nncc_runtime.data import DataError
from nncc_runtime.npu.system import System
from nncc_runtime.reference import Reference
from nncc_runtime.types import Array
from nncc_targets import Target, built_in_targets, read_target

from . import backends, passes, progress
from .backends.folder import MANIFEST, write_folder
from .backends.names import checked_name, name_for
from .backends.report import Report, build_report, count_weights
from .compress import compress, describe
from .compress.export import export, write_model
from .errors import NnccError
from .frontend import load_model, lower
from .ir import Graph, format_graph, verify
from .nesting import plan_nested
from .options import Options
from .planner import Plan

Model = str | os.PathLike[str] | onnx.ModelProto


@dataclass(frozen=True)
class Compiled:
    """A compiled model. Nothing is written until `save`."""

    report: Report
    graph: Graph
    plan: Plan
    target: Target
    options: Options
    given: onnx.ModelProto
    path: Path | None
    """Of the given model, if it came from a file."""
    compressed: Graph | None
    """The graph as quantising or pruning left it."""

    @cached_property
    def model(self) -> onnx.ModelProto:
        """What the C computes: the given model, after any lossy option."""
        return export(self.compressed, self.options.state) if self.compressed else self.given

    @property
    def ir(self) -> str:
        """The optimised IR, as text."""
        return format_graph(self.graph)

    def run(self, inputs: Mapping[str, ArrayLike] | ArrayLike) -> dict[str, Array]:
        """Runs the Python reference: see `Reference.run`. A model's state lasts from call to call."""
        try:
            return self._reference.run(inputs)
        except DataError as error:
            raise NnccError(str(error)) from error

    @property
    def counters(self) -> dict[str, Any]:
        """The accelerator's means per inference over the runs so far, in all and under `layers`."""
        if not isinstance(machine := self._reference.machine, System):
            raise NnccError(f"The target {self.target.name} has no accelerator to count on. Compile for npu.")
        return machine.recorder.counters()

    def reset(self) -> None:
        """Forgets the model's state."""
        self._reference.reset()

    def save(self, folder: str | os.PathLike[str]) -> None:
        with progress.stage("Writing the C and the reference"):
            with _about(self.path):
                files = self._files()
            write_folder(Path(folder), files)

    def save_onnx(self, path: str | os.PathLike[str]) -> None:
        """Writes the quantised or pruned model, in the QDQ form."""
        if not self.compressed:
            raise NnccError(
                "--save-onnx would only copy the model. Add --quantize int8, --prune or --routing approximate."
            )
        write_model(Path(path), self.model, self.path)

    def _files(self) -> dict[str, bytes]:
        name = self.report["name"]
        files = backends.c_files(self.plan, name, self.target, self.report["model_sha256"])
        trial = backends.try_out(self.plan)
        files |= backends.project_files(self.plan, trial, self.report, files, self.options.project)
        files |= backends.python_files(self.plan, name)
        files |= backends.html_files(self.plan, trial, self.report, self.options)
        files[MANIFEST] = (json.dumps(self.report | {"files": [*files, MANIFEST]}, indent=2) + "\n").encode()
        return files

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self.plan.program)


def compile(model: Model, **settings: Any) -> Compiled:
    """Compiles an ONNX file or model. The keywords are the fields of `Options`. Bad input raises `NnccError`."""
    if not isinstance(model, str | os.PathLike | onnx.ModelProto):
        raise NnccError(f"Give the path of an .onnx file or an onnx.ModelProto, not a {type(model).__name__}.")
    options = Options.from_keywords(settings)
    target = find_target(options.target)
    if options.weight_format != "auto":
        target = replace(target, weight_format=options.weight_format)
    path = None if isinstance(model, onnx.ModelProto) else Path(model)
    name = checked_name(options.name) if options.name is not None else name_for(path.stem if path else "model")
    proto = model if isinstance(model, onnx.ModelProto) else load_model(Path(model))
    model_hash = hashlib.sha256(proto.SerializeToString(deterministic=True)).hexdigest()
    with _about(path), progress.stage("Compiling"):
        graph = lower(proto, options)
        verify(graph)
        original_weights = count_weights(graph)
        compressed, found = compress(graph, options)
        passes.optimize(graph)
        planned = plan_nested(graph, target, options)
    report = build_report(planned, name, target, model_hash, original_weights) | describe(graph, options, found)
    return Compiled(report, graph, planned, target, options, proto, path, compressed)


def find_target(name: str | os.PathLike[str] | Target) -> Target:
    """A built-in target, or a user's .toml file."""
    if isinstance(name, Target):
        return name
    if name in built_in_targets():
        return built_in_targets()[str(name)]
    if Path(name).suffix.lower() != ".toml":
        choices = ", ".join(built_in_targets())
        raise NnccError(f"--target: there is no target {str(name)!r}. Choose one of {choices}, or give a .toml file.")
    try:
        return read_target(Path(name))
    except OSError as error:
        raise NnccError(f"--target: cannot read {name}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise NnccError(f"--target: {name} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from error
    except ValueError as error:
        raise NnccError(f"--target: {name}: {error}") from error


@contextmanager
def _about(path: Path | None) -> Iterator[None]:
    """Names the file in any error."""
    try:
        yield
    except NnccError as error:
        error.args = (f"{path}: {error}",) if path else error.args
        raise
    except MemoryError as error:
        raise NnccError(
            f"{path or 'The model'} is too large for this machine's memory. Free some, or use smaller shapes."
        ) from error
