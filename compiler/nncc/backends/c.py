"""The C backend: one header and one source file."""

from nncc_runtime.program import Program
from nncc_runtime.types import FLOAT32, UINT32, round_up
from nncc_targets import Target, Unit
from nncc_targets.csyntax import indent
from nncc_targets.npu.engine_kernel import IMAGE

from ..planner import Plan
from .c_steps import write_steps
from .templating import render


def c_files(plan: Plan, name: str, target: Target, model_hash: str) -> dict[str, bytes]:
    unit, program = Unit(name), plan.program
    values = {
        "name": name,
        "NAME": name.upper(),
        "program": program,
        "target": target,
        "model_hash": model_hash,
        "alignment": alignment(program),
        "arena_bytes": arena_size(program),
        "float32": FLOAT32,
    }
    steps = indent(write_steps(unit, plan), 1)
    if program.image is not None and any(layer.command for part in plan.walk() for layer in part.program.layers):
        unit.table(IMAGE, program.image.view(UINT32))
    return {f"{name}.h": render("model.h", **values), f"{name}.c": render("model.c", unit=unit, steps=steps, **values)}


def alignment(program: Program) -> int:
    places = [place for layer in program.layers for place in (*layer.inputs, *layer.outputs)]
    places += [port.place for port in (*program.inputs, *program.outputs)]
    return max([4, *(place.dtype.itemsize for place in places if place.memory != "constant")])


def arena_size(program: Program) -> int:
    """Of the arena's C type. With external memory, it also holds a pointer to that, in 8 bytes."""
    if program.external_bytes:
        return round_up(program.arena_bytes, 8) + 8
    return round_up(max(1, program.arena_bytes), alignment(program))
