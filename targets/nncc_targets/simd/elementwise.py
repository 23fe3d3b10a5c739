"""Routines over runs of elements."""

from typing import Any

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal
from nncc_runtime.ops import QuantizedAdd
from nncc_runtime.types import FLOAT32

from ..unit import Unit
from ..vector.runs import Run
from .vectors import Vectors

MOST_TERMS = 12
_FLOAT_OPERATIONS = {
    **{
        name: f"(vec_words)((vec_floats){{}} {sign} (vec_floats){{}})"
        for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"))
    },
    "max": "vec_max_floats({}, {})",
    "min": "vec_min_floats({}, {})",
}


def _run(vectors: Vectors, name: str, parameters: str, lanes: int, cycles: float, **facts: Any) -> Run:
    def define(unit: Unit) -> str:
        return unit.routine(name, f"{parameters}, int32_t count", vectors.render(unit, name, **facts))

    return Run(define, lanes, cycles, 3, 192 + int(24 * cycles))


def add(vectors: Vectors, op: QuantizedAdd) -> Run:
    return _run(vectors, "add", "int8_t *result, const int8_t *a, const int8_t *b", vectors.lanes, 4, op=op)


def arithmetic(vectors: Vectors, expr: Expr, inputs: int) -> Run | None:
    """A short float expression of the four operations and clamps; None for any other."""
    terms = list(dict.fromkeys(expr.walk()))
    if len(terms) > MOST_TERMS or not all(map(_is_arithmetic, terms)):
        return None
    if {term.index for term in terms if isinstance(term, Input)} != set(range(inputs)):
        return None
    parameters = ", ".join(["float *result", *(f"const float *in{i}" for i in range(inputs))])
    values = [_value(term, terms) for term in terms]
    return _run(vectors, "arithmetic", parameters, vectors.lanes, len(terms) / 2, inputs=inputs, values=values)


def _is_arithmetic(term: Expr) -> bool:
    if not isinstance(term, Apply):
        return isinstance(term, Input | Literal) and term.dtype == FLOAT32
    # The vector forms of these pass on only their first operand's NaN.
    clamps = term.function not in ("max", "min") or isinstance(term.operands[1], Literal)
    return term.function in _FLOAT_OPERATIONS and term.dtype == FLOAT32 and clamps


def _value(term: Expr, terms: list[Expr]) -> str:
    """Term `k` is in the variable `vk`. One statement each keeps a compiler from fusing their roundings."""
    if isinstance(term, Input):
        return f"x{term.index}"
    if isinstance(term, Literal):
        return f"vec_splat({int(np.float32(term.value).view(np.uint32)):#x}u)"
    assert isinstance(term, Apply)
    return _FLOAT_OPERATIONS[term.function].format(*(f"v{terms.index(x)}" for x in term.operands))


def maximum(vectors: Vectors, taps: int, floats: bool) -> Run:
    kind, lanes = ("float", 4) if floats else ("int8_t", 16)
    return _run(vectors, "maximum", f"{kind} *result, const {kind} *const *taps", lanes, taps, kind=kind, taps=taps)


def accumulate(vectors: Vectors, floats: bool) -> Run:
    parameters = "float *totals, const float *x" if floats else "int32_t *totals, const int8_t *x"
    return _run(vectors, "accumulate", parameters, vectors.lanes, 2, floats=floats)
