"""One run of the reference on a known input: the example checks against it, and the report shows its counters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nncc_runtime.machine import Machine
from nncc_runtime.npu.system import System
from nncc_runtime.ops import Control
from nncc_runtime.types import FLOAT16, Array, TensorType

from ..planner import Plan

SPREAD = 2654435761
"""Element `i` is made of the top byte of `(i + 1) * SPREAD`, so that the input takes no flash."""

# Past these, the run would take longer than the rest of the compile.
_MOST_CYCLES = 50_000_000_000
_MOST_STEPS = 200_000
_MOST_BYTES = 1 << 28
_MOST_COUNTED_CYCLES = 20_000_000


@dataclass(frozen=True)
class Trial:
    formulas: list[str]
    """For each input, C for its element `i`, given the byte `noise(i)`."""
    outputs: list[Array] | None = None
    """None if the model is too large to try, or stops at an index that is out of range."""
    stops: bool = False
    counters: dict[str, Any] | None = None
    """The accelerator's."""


def try_out(plan: Plan) -> Trial:
    program, cycles = plan.program, sum(kernel.cycles for kernel in plan.kernels)
    formulas = [_known_input(TensorType(port.place.dtype, ()))[0] for port in program.inputs]
    if (
        cycles > _MOST_CYCLES
        or _steps(plan) > _MOST_STEPS
        or program.arena_bytes + program.external_bytes > _MOST_BYTES
    ):
        return Trial(formulas)
    machine = System(program) if program.hardware and cycles <= _MOST_COUNTED_CYCLES else Machine(program)
    try:
        outputs = machine.run({port.name: _known_input(port.place.type)[1] for port in program.inputs})
    except IndexError:
        return Trial(formulas, stops=True)
    counters = machine.recorder.counters() if isinstance(machine, System) else None
    return Trial(formulas, list(outputs.values()), counters=counters)


def _steps(plan: Plan) -> int:
    return len(plan.program.steps) + sum(
        op.repeats * max(map(_steps, bodies))
        for index, bodies in plan.bodies.items()
        if isinstance(op := plan.program.layers[index].op, Control)
    )


def _known_input(kind: TensorType) -> tuple[str, Array]:
    """C for an element, and the same elements as an array. Wide integers may be indices, so they are 0 or 1."""
    noise = (np.arange(1, kind.size + 1, dtype=np.uint32) * np.uint32(SPREAD) >> 24).astype(np.int32)
    if kind.dtype == FLOAT16:
        formula, values = "0x3000 + 8 * noise(i)", (0x3000 + 8 * noise).astype(np.uint16).view(FLOAT16)
    elif kind.dtype.kind == "f":
        formula, values = "noise(i) / 256.0f", noise / 256
    elif kind.dtype.name in ("int8", "uint8"):
        formula, values = ("noise(i) - 128", noise - 128) if kind.dtype.kind == "i" else ("noise(i)", noise)
    else:
        formula, values = "noise(i) / 128", noise // 128
    return formula, values.astype(kind.dtype).reshape(kind.shape)
