"""The check that the example and every project run: one known input, and the reference's answer to it."""

from dataclasses import dataclass

import numpy as np

from nncc_runtime.machine import Machine
from nncc_runtime.program import Program
from nncc_runtime.types import FLOAT16, FLOAT32, Array, TensorType, ceil_div
from nncc_targets.csyntax import array_definition

from .templating import render

_MOST_VALUES = 256
"""Of each output, so that the check costs little flash."""
_SPREAD = 2654435761


@dataclass(frozen=True, eq=False)
class _Answer:
    values: Array
    stride: int
    tolerance: float


def self_check(program: Program, name: str) -> str:
    """C, which is also C++, that defines `static int self_check(void)`."""
    inputs = {port.name: _known_input(port.place.type) for port in program.inputs}
    try:
        outputs = list(Machine(program).run({key: values for key, (_, values) in inputs.items()}).values())
    except IndexError:
        outputs = []
    return render(
        "self_check.c",
        name=name,
        NAME=name.upper(),
        program=program,
        spread=_SPREAD,
        formulas=[formula for formula, _ in inputs.values()],
        answers=list(map(_answer, outputs)),
        array_definition=array_definition,
        float32=FLOAT32,
    ).decode()


def _known_input(kind: TensorType) -> tuple[str, Array]:
    """C for an element, given `noise(i)`, and the same elements as an array. Wide integers may be indices."""
    noise = (np.arange(1, kind.size + 1, dtype=np.uint32) * np.uint32(_SPREAD) >> 24).astype(np.int32)
    if kind.dtype == FLOAT16:
        formula, values = "0x3000 + 8 * noise(i)", (0x3000 + 8 * noise).astype(np.uint16).view(FLOAT16)
    elif kind.dtype.kind == "f":
        formula, values = "(float)noise(i) / 256", noise / 256
    elif kind.dtype.name in ("int8", "uint8"):
        formula, values = ("noise(i) - 128", noise - 128) if kind.dtype.kind == "i" else ("noise(i)", noise)
    else:
        formula, values = "noise(i) / 128", noise // 128
    return formula, values.astype(kind.dtype).reshape(kind.shape)


def _answer(output: Array) -> _Answer:
    stride = ceil_div(output.size, _MOST_VALUES) | 1
    values = output.reshape(-1)[::stride]
    if output.dtype.kind != "f":
        return _Answer(values, stride, 0)
    share = 4e-3 if output.dtype == FLOAT16 else 1e-3
    return _Answer(values.astype(FLOAT32), stride, share * float(np.abs(output[np.isfinite(output)]).max(initial=0)))
