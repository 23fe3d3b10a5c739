"""The check that the example and every project run: one known input, and the reference's answer to it."""

from dataclasses import dataclass

import numpy as np

from nncc_runtime.program import Program
from nncc_runtime.types import FLOAT16, FLOAT32, Array, ceil_div
from nncc_targets.csyntax import array_definition

from .templating import render
from .trial import SPREAD, Trial

_MOST_VALUES = 256
"""Of each output, so that the check costs little flash."""


@dataclass(frozen=True, eq=False)
class _Answer:
    values: Array
    stride: int
    tolerance: float


def self_check(program: Program, name: str, trial: Trial) -> str:
    """C, which is also C++, that defines `static int self_check(void)`."""
    return render(
        "self_check.c",
        name=name,
        NAME=name.upper(),
        program=program,
        spread=SPREAD,
        trial=trial,
        answers=list(map(_answer, trial.outputs or [])),
        array_definition=array_definition,
        float32=FLOAT32,
    ).decode()


def _answer(output: Array) -> _Answer:
    stride = ceil_div(output.size, _MOST_VALUES) | 1
    values = output.reshape(-1)[::stride]
    if output.dtype.kind != "f":
        return _Answer(values, stride, 0)
    share = 4e-3 if output.dtype == FLOAT16 else 1e-3
    return _Answer(values.astype(FLOAT32), stride, share * float(np.abs(output[np.isfinite(output)]).max(initial=0)))
