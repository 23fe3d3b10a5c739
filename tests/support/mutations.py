"""Seeded damage to valid models. Each mutant must be refused with a message, or compile to C that runs cleanly."""

import random
import tempfile
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import Message

import nncc
from nncc.errors import NnccError
from nncc.frontend.nodes import all_nodes
from nncc.frontend.registry import OPERATORS

from .checks import run_c, samples_for
from .node_cases import all_cases, as_array, is_eligible, shape_inputs

INTEGERS = [0, 0, 1, 1, -1, -1, 2, 2, -2, 3, 4, 5, 7, 64, -100, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 2.5, 1e-40, 1e30, -1e30, float("inf"), float("nan")]
MOST_RUN_CYCLES = 10**8


def originals():
    """By operator, so that each is drawn alike: ONNX's node tests, with some of their inputs as initializers."""
    groups = {}
    for case in filter(is_eligible, all_cases()):
        nodes = case.model.graph.node
        groups.setdefault(nodes[0].op_type if len(nodes) == 1 else len(nodes) % 8, []).append(case)
    return list(groups.values())


def mutant(seed, groups, files):
    """The bytes of a model file."""
    rng = random.Random(seed)
    model = onnx.load(rng.choice(files)) if rng.random() < 0.2 else _with_constants(rng, rng.choice(rng.choice(groups)))
    if rng.random() < 0.15:
        content = bytearray(model.SerializeToString())
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(min(len(content), 4000))] = rng.randrange(256)
        return bytes(content[: rng.randrange(len(content))] if rng.random() < 0.1 else content)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        rng.choice([_change_field, _change_field, _change_shape, _change_values, _change_node])(rng, model)
    return model.SerializeToString()


def try_mutant(content, build=True):
    """Whether it compiled. Anything but a refusal or a clean run raises."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "mutant.onnx").write_bytes(content)
        try:
            compiled = nncc.compile(path)
        except NnccError as error:
            assert "mutant.onnx" in str(error)
            return False
    report = compiled.report
    if build and max(report["cycles"], 16 * report["arena_bytes"], 64 * report["flash_bytes"]) < MOST_RUN_CYCLES:
        try:
            run_c(compiled, samples_for(compiled, 1))
        except NnccError as error:
            assert "returned status 1 " in str(error), error
    return True


def _with_constants(rng, case):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    fixed = shape_inputs(model.graph)
    for declared, value in zip(model.graph.input, case.data_sets[0][0]):
        if declared.name in fixed or (declared.name != model.graph.input[0].name and rng.random() < 0.5):
            model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), declared.name))
    return model


def _fields(message):
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                yield from _fields(part)
        yield message, field, value


def _change_field(rng, model):
    """Drops, repeats or replaces any value in the file. Attributes are the likeliest."""
    attributes = [attribute for node in all_nodes(model.graph.node) for attribute in node.attribute]
    root = rng.choice(attributes) if attributes and rng.random() < 0.6 else model
    fields = [x for x in _fields(root) if root is model or x[1].name not in ("name", "type")] or list(_fields(model))
    message, field, value = rng.choice(fields)
    is_single = isinstance(value, Message | str | bytes | int | float)
    old = value if is_single else value[at := rng.randrange(len(value))]
    if isinstance(old, Message) or rng.random() < 0.15:
        if is_single:
            message.ClearField(field.name)
        else:
            rng.choice([lambda: value.pop(at), lambda: value.append(old)])()
        return
    choices = {
        int: INTEGERS,
        float: REALS,
        str: ["", "x", "*/\n"],
        bytes: [b"", old[:-1], b"\xff"] if type(old) is bytes else [],
    }
    new = rng.choice(choices[type(old)])
    try:
        if is_single:
            setattr(message, field.name, new)
        else:
            value[at] = new
    except ValueError:
        message.ClearField(field.name)


def _change_shape(rng, model):
    for declared in rng.sample(list(model.graph.input), min(len(model.graph.input), 1)):
        tensor = declared.type.tensor_type
        action = rng.random()
        if action < 0.15:
            tensor.elem_type = rng.randrange(24)
        elif action < 0.3 or not tensor.shape.dim:
            tensor.shape.dim.add(dim_value=rng.randint(1, 3))
        elif action < 0.45:
            tensor.shape.dim.pop()
        else:
            rng.choice(tensor.shape.dim).dim_value = rng.choice(INTEGERS)


def _change_values(rng, model):
    for tensor in rng.sample(list(model.graph.initializer), min(len(model.graph.initializer), 1)):
        try:
            values = onnx.numpy_helper.to_array(tensor).copy()
        except (ValueError, TypeError, KeyError):
            return
        if values.size:
            with np.errstate(all="ignore"):
                new = np.array(rng.choice(REALS if values.dtype.kind == "f" else INTEGERS)).astype(values.dtype)
            values.flat[rng.randrange(values.size)] = new
        values = rng.choice([values, values, values, values.reshape(-1)[1:], values[None]])
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))


def _change_node(rng, model):
    nodes = list(all_nodes(model.graph.node))
    for node in rng.sample(nodes, min(len(nodes), 1)):
        action = rng.random()
        if action < 0.4:
            node.domain, node.op_type = rng.choice(sorted(OPERATORS))
        elif action < 0.8 and node.input:
            names = [name for other in nodes for name in (*other.input, *other.output)]
            node.input[rng.randrange(len(node.input))] = rng.choice(["", *names])
        else:
            for entry in model.opset_import:
                entry.version = rng.randint(5, 30)
