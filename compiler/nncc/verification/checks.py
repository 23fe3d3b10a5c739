"""Runs every comparison, and names the first thing that differs."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import onnx

from nncc_runtime.data import DataError, Spec, as_samples, labelled_samples, random_samples, read_labelled
from nncc_runtime.ops import Transfer
from nncc_runtime.reference import Reference
from nncc_runtime.types import Array, TensorType

from .. import progress, runners
from ..api import Compiled, Model, compile
from ..errors import NnccError
from ..frontend import load_model
from ..frontend.interface import bind_inputs, declared_inputs
from ..frontend.protos import element_type
from ..options import Data, Options
from .against_c import compare_with_c
from .against_onnx import Layers, Sample
from .oracle import Oracle
from .results import Accuracy, Difference, LayerCheck, Tally, Verification, worst

Where = Literal["reference", "host", "emulator"]


def verify(
    model: Model, *, data: "Data | None" = None, on: Where | None = None, samples: int = 4, **settings: Any
) -> Verification:
    """Compiles as `compile` does, and checks the result. A mismatch is in the result, and raises nothing.

    Layers are compared on the first `samples` of `data`, or on seeded random ones, and accuracy is taken on all of
    `data`. The C runs `on` the emulator if the target has a core, and else on the host; "reference" leaves it out.
    """
    if on not in (None, *get_args(Where)):
        raise NnccError(f"--on: {on!r} is not one of {', '.join(get_args(Where))}.")
    if not isinstance(samples, Integral) or samples < 1:
        raise NnccError(f"--samples: {samples!r} is no number of samples. Give at least 1.")
    compiled = compile(model, **settings)
    given = model if isinstance(model, onnx.ModelProto) else load_model(Path(model))
    on = on or ("emulator" if compiled.report["core"] else "host")
    try:
        inputs, labels = _read(data, _given_inputs(compiled, given), samples)
        return _verify(compiled, given, inputs, labels, on, samples)
    except DataError as error:
        raise NnccError(f"--data: {error}") from error
    except IndexError as error:
        raise NnccError(f"the inputs lead to an index out of range ({error}). Give others with --data.") from error


def _given_inputs(compiled: Compiled, given: onnx.ModelProto) -> list[Spec]:
    """Data is read as the given model takes it, which is in floats where --int8-io gives the C integers."""
    dtypes = {x.name: element_type(x.type.tensor_type.elem_type) for x in declared_inputs(given.graph)}
    return [
        x.spec if x.place.dtype == dtypes[x.name] else Spec(x.name, TensorType(dtypes[x.name], x.place.type.shape))
        for x in compiled.plan.program.inputs
    ]


def _read(data: "Data | None", specs: Sequence[Spec], count: int) -> tuple[dict[str, Array], Array | None]:
    if data is None:
        return random_samples(specs, count), None
    return read_labelled(Path(data), specs) if isinstance(data, str | os.PathLike) else labelled_samples(data, specs)


def _verify(
    compiled: Compiled, given: onnx.ModelProto, given_inputs: Sample, labels: Array | None, on: Where, count: int
) -> Verification:
    program = compiled.plan.program
    total = min(map(len, given_inputs.values()), default=1)
    count = min(count, total)
    inputs = as_samples(given_inputs, program.input_specs)
    given_samples, samples = (
        [{name: x[i, ...] for name, x in arrays.items()} for i in range(count if labels is None else total)]
        for arrays in (given_inputs, inputs)
    )

    before = _run_all(_with_hidden_inputs(given, compiled.options), given_samples, "Running the ONNX model")
    after = _run_all(Reference(program).machine.run, samples, "Running the reference")
    comparable = [{y.name: _like(b[y.name], a[y.name], y.spec) for y in program.outputs} for a, b in zip(after, before)]
    accuracy = None if labels is None else _accuracy(before, comparable, labels, program.outputs[0].name)

    layers = Layers(compiled)
    values, unplanned = layers.compare(samples[:count])
    owners = layers.owners([() if isinstance(x.op, Transfer) else x.onnx_nodes for x in program.layers])
    by_layer = defaultdict(list)
    for name, difference in values.items():
        by_layer[owners[name]].append(difference)

    c_layers: dict[int, Difference] = {}
    c_outputs: dict[str, Difference] = {}
    if on != "reference":
        first = {name: x[:count] for name, x in inputs.items()}
        with tempfile.TemporaryDirectory(prefix="nncc-") as scratch:
            c_layers, c_outputs = compare_with_c(compiled, first, getattr(runners, f"run_on_{on}"), Path(scratch))

    def findings() -> Iterator[tuple[str, Difference]]:
        for name, difference in values.items():
            where = f"layer {program.layers[owners[name]].name}" if program.layers else "the model"
            yield f"{where} differs from the ONNX model in {name!r}", difference
        for name, difference in _differences(after[:count], unplanned).items():
            yield f"fusing and placing the layers changed the output {name!r}", difference
        for index, difference in c_layers.items():
            yield f"the C of layer {program.layers[index].name} differs from the reference", difference
        for name, difference in c_outputs.items():
            yield f"the C differs from the reference in the output {name!r}", difference

    mismatches = (
        f"{what} by {x.largest_error:.3g}, where {x.allowed_error:.3g} is allowed"
        for what, x in findings()
        if not x.passed
    )
    checks = tuple(
        LayerCheck(layer.name, layer.onnx_nodes, worst(by_layer[index]), c_layers.get(index))
        for index, layer in enumerate(program.layers)
    )
    return Verification(on, count, checks, _differences(comparable, before), accuracy, next(mismatches, None))


def _with_hidden_inputs(model: onnx.ModelProto, options: Options) -> Callable[[Sample], Sample]:
    """Gives the ONNX model what --const and --state took out of its interface."""
    oracle, feedback = Oracle(model), options.state
    hidden = {
        name: np.zeros(x.shape, x.dtype) if x.data is None else x.data
        for name, x in bind_inputs(model.graph, options).items()
        if name in options.const or name in feedback
    }

    def run(sample: Sample) -> Sample:
        outputs = oracle.run({**sample, **hidden})
        hidden.update((name, outputs[source].reshape(hidden[name].shape)) for name, source in feedback.items())
        return outputs

    return run


def _run_all(run: Callable[[Sample], Sample], samples: Sequence[Sample], description: str) -> list[Sample]:
    outputs = []
    with progress.stage(description, len(samples)) as advance:
        for sample in samples:
            outputs.append(run(sample))
            advance()
    return outputs


def _like(declared: Array, result: Array, spec: Spec) -> Array:
    """Dequantises what --int8-io made integers of."""
    if result.dtype == declared.dtype or spec.scale is None:
        return result
    return np.asarray((result.astype(declared.dtype) - spec.zero_point) * spec.scale)


def _differences(got: Sequence[Sample], expected: Sequence[Sample]) -> dict[str, Difference]:
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    for ours, theirs in zip(got, expected):
        for name, y in ours.items():
            tallies[name].add(y, theirs[name])
    return {name: tally.difference for name, tally in tallies.items()}


def _accuracy(before: Sequence[Sample], after: Sequence[Sample], labels: Array, output: str) -> Accuracy:
    """Labels are class numbers or one-hot rows. An output of one number is a class, or the probability of class 1."""

    def top1(outputs: Sequence[Sample]) -> float:
        scores = np.stack([sample[output] for sample in outputs])
        one_hot = labels.ndim > 1 and labels.size == scores.size and labels.shape[-1] == scores.shape[-1] > 1
        wanted = (labels.argmax(axis=-1) if one_hot else labels).reshape(-1)
        fits = labels.dtype.kind in "biuf" and labels.shape[:1] == scores.shape[:1] and wanted.size
        if not fits or scores.size % wanted.size or not np.array_equal(wanted, np.rint(wanted)):
            raise DataError(
                f"y is {labels.dtype} {list(labels.shape)}, but must hold a class number for each of the "
                f"{len(scores)} samples. Correct it, or leave it out."
            )
        scores = scores.reshape(wanted.size, -1)
        return float(np.mean((scores.argmax(axis=1) if scores.shape[1] > 1 else np.rint(scores[:, 0])) == wanted))

    return Accuracy(len(before), top1(before), top1(after))
