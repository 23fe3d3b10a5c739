"""The C backend: one header and one source file."""

from nncc_runtime.types import FLOAT32, UINT32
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
        "float32": FLOAT32,
    }
    steps = indent(write_steps(unit, plan), 1)
    if program.image is not None and any(layer.command for part in plan.walk() for layer in part.program.layers):
        unit.table(IMAGE, program.image.view(UINT32))
    return {f"{name}.h": render("model.h", **values), f"{name}.c": render("model.c", unit=unit, steps=steps, **values)}
