"""Writes a function for each layer of a program, and the statements that call them in order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from nncc_runtime.formats import PackedFilters
from nncc_runtime.ops import RowwiseOp, Wait, conv_of
from nncc_runtime.program import Layer, Place, Program, Step
from nncc_targets import Kernel, Unit
from nncc_targets.csyntax import c_string, c_type
from nncc_targets.unit import mentions

from ..planner import Plan, site_of

_LAYER_PARAMETERS = {"arena": "uint8_t *", "external": "uint8_t *", "band": "int32_t "}
"""A layer's function takes those that it uses."""
_MOST_NODES_NAMED = 4


@dataclass(frozen=True)
class Binding:
    """A name that a kernel's statements may use, and its value in one layer."""

    type: str
    name: str
    value: str


def write_steps(unit: Unit, plan: Plan, *, hooks: bool = True) -> str:
    """Statements that run the program, given `uint8_t *arena` and, if it has any, `external`.

    They may return an error. Without `hooks` they leave out the user's macros, which number the outermost layers.
    """
    program = plan.program
    bodies = [kernel.emit(unit) for kernel in plan.kernels]
    bindings = [_bindings(unit, program, layer, body) for layer, body in zip(program.layers, bodies)]
    signatures = [(body, _parameters(names)) for body, names in zip(bodies, bindings)]
    uses = Counter(signatures)

    calls = []
    for index, (layer, kernel) in enumerate(zip(program.layers, plan.kernels)):
        call = _define_layer(unit, layer, kernel, bodies[index], bindings[index], shared=uses[signatures[index]] > 1)
        lines = [f"status = {call};" if kernel.may_fail else f"{call};"]
        if hooks:
            lines = [f"{unit.macro('LAYER_BEGIN')}({index});", *lines, f"{unit.macro('LAYER_END')}({index});"]
        if kernel.may_fail:
            lines.append("if (status) return status;")
        calls.append("\n".join(lines))

    pause = f"\n{unit.macro('YIELD')}();" if hooks else ""
    statements = ["int status;"] if any(kernel.may_fail for kernel in plan.kernels) else []
    for banded, steps in groupby(program.steps, lambda step: _is_in_stream(program, step.layer)):
        if banded:
            statements.append(_interleave(unit, list(steps), calls, pause))
        else:
            statements += [calls[step.layer] + pause for step in steps]
    return "\n".join(statements)


def _is_in_stream(program: Program, layer: int) -> bool:
    """A wait goes with the layer before it."""
    owner = layer - 1 if isinstance(program.layers[layer].op, Wait) else layer
    return program.layers[owner].band > 0


def _interleave(unit: Unit, steps: Sequence[Step], calls: Sequence[str], pause: str) -> str:
    """A loop over a table of steps, each a band's number above a layer's."""
    layers = sorted({step.layer for step in steps})
    bits = (len(layers) - 1).bit_length()
    slots = {layer: slot for slot, layer in enumerate(layers)}
    codes = [step.call << bits | slots[step.layer] for step in steps]
    order = unit.table("order", np.array(codes, np.min_scalar_type(max(codes))))
    cases = "\n".join(f"case {slots[layer]}: {{\n{calls[layer]}\nbreak;\n}}" for layer in layers)
    return f"""
        for (int32_t i = 0; i < {len(codes)}; i++) {{
            const int32_t band = (int32_t)({order}[i] >> {bits});
            switch ({order}[i] & {(1 << bits) - 1}) {{
                {cases}
            }}{pause}
        }}
    """


def _bindings(unit: Unit, program: Program, layer: Layer, body: str) -> list[Binding]:
    def pointer(name: str, place: Place, qualifier: str) -> Binding:
        kind = f"{qualifier}{c_type(place.dtype)} *"
        if place.memory == "constant":
            table = unit.table("constant", program.constants[place.address])
            return Binding(kind, name, f"{table} + {place.layout.offset}")
        return Binding(kind, name, f"({kind})(void *)({place.memory} + {place.address + place.offset_bytes})")

    site = site_of(layer)
    bindings = [
        pointer(x.name, place, "const ") for x, place in zip(site.inputs, layer.inputs) if mentions(body, x.name)
    ]
    bindings += [pointer(x.name, place, "") for x, place in zip(site.outputs, layer.outputs)]
    bindings.append(Binding("void *", "scratch", f"arena + {layer.scratch_address}"))
    if layer.command is not None:
        bindings.append(Binding("uint32_t ", "command", str(layer.command)))
    if (conv := conv_of(layer.op)) and isinstance(conv.filters, PackedFilters):
        for name, array in conv.filters.arrays.items():
            bindings.append(Binding(f"const {c_type(array.dtype)} *", name, unit.table(f"{layer.name}_{name}", array)))
    if layer.band:
        first, rows = f"band * {layer.band}", layer.row_count
        last = f"{first} + {layer.band}"
        if rows % layer.band:
            last = f"band < {rows // layer.band} ? {last} : {rows}"
        bindings += [Binding("int32_t ", "first", first), Binding("int32_t ", "last", last)]
    return [binding for binding in bindings if mentions(body, binding.name)]


def _parameters(bindings: Sequence[Binding]) -> str:
    return ", ".join(binding.type + binding.name for binding in bindings) or "void"


def _define_layer(
    unit: Unit, layer: Layer, kernel: Kernel, body: str, bindings: Sequence[Binding], shared: bool
) -> str:
    """Gives the C that calls it."""
    returns, opaque = "int" if kernel.may_fail else "void", unit.macro("NOINLINE")
    if isinstance(layer.op, RowwiseOp) and not layer.band:
        rows = {"first": 0, "last": layer.row_count}
        if limits := [f"{name} = {value}" for name, value in rows.items() if mentions(body, name)]:
            body = f"const int32_t {', '.join(limits)};\n{body}"
    if kernel.may_fail:
        body += "\nreturn 0;"
    if shared:
        routine = unit.routine(f"{kernel.name}_kernel", _parameters(bindings), body, returns=returns, qualifier=opaque)
        call = f"{routine}({', '.join(binding.value for binding in bindings)});"
        body = f"return {call}" if kernel.may_fail else call
    else:
        body = "".join(f"{b.type}const {b.name} = {b.value};\n" for b in bindings) + body
    arguments = [name for name in _LAYER_PARAMETERS if mentions(body, name)]
    parameters = ", ".join(_LAYER_PARAMETERS[name] + name for name in arguments) or "void"
    body = f"{unit.macro('FENCE')}();\n{body}"
    name = unit.routine(
        layer.name, parameters, body, returns=returns, qualifier=opaque, comment=_describe(layer, kernel)
    )
    return f"{name}({', '.join(arguments)})"


def _describe(layer: Layer, kernel: Kernel) -> str:
    inputs, outputs = (", ".join(str(place.type) for place in places) for places in (layer.inputs, layer.outputs))
    conv = conv_of(layer.op)
    title = f"{layer.op.label} {conv.window}" if conv else layer.op.label
    facts = [f"{title}: {inputs} -> {outputs}"]
    if kernel.format:
        facts.append(f"{kernel.format.family} weights, {kernel.name} kernel")
    facts += [f"from {c_string(node)}" for node in layer.onnx_nodes[:_MOST_NODES_NAMED]]
    return "\n * ".join(facts)
