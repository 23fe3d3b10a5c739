"""Squashing and routing in floats, written out as ONNX operators."""

import numpy as np

from nncc_runtime.ops import Routing, squash
from nncc_runtime.ops.routing import THRESHOLD_BITS
from nncc_runtime.ops.squash import BlendSquasher, FormulaSquasher, Squasher
from nncc_runtime.types import FLOAT32, INT64

from ...ir import View
from .expressions import inputs_named, write_expression
from .writer import Writer

_OCTAVES = 25
"""Up to a norm of 2**31 units."""


def write_squash(w: Writer, squasher: Squasher, s: str) -> str:
    if isinstance(squasher, FormulaSquasher):
        return w.add("Mul", s, write_expression(w, squasher.factor, inputs_named(squasher.factor, [_dot(w, s, s)])))
    assert isinstance(squasher, BlendSquasher)
    sizes, last = w.add("Abs", s), w.integers([-1])
    terms = (
        w.add("Mul", w.add(fold, sizes, last), w.constant(weight))
        for fold, weight in zip(("ReduceSum", "ReduceMax"), squasher.float_weights)
    )
    starts = np.left_shift(*squash.table_steps(_OCTAVES))
    passed = w.add("GreaterOrEqual", w.add("Add", *terms), w.constant(starts[1:].astype(FLOAT32)))
    step = w.add("ReduceSum", w.cast(passed, INT64), last)
    return w.add("Mul", s, w.add("Gather", w.constant(squasher.float_factors(starts)), step))


def write_routing(w: Writer, op: Routing, x: View) -> str:
    """Exact routing is written as it usually is, so that it is recognised again."""
    u, primaries = w.read(x), w.integers([1])

    def number(value: float) -> str:
        return w.constant(np.array(value, FLOAT32))

    def forward(coefficients: str) -> str:
        return write_squash(w, op.squasher, w.add("ReduceSum", w.add("Mul", coefficients, u), primaries))

    logits = zero = number(0)
    coefficients = number(op.first_coefficient(x.shape[2]))
    active = None
    for _ in range(1, op.iterations):
        outputs = forward(coefficients)
        agreements = _dot(w, u, outputs)
        if op.gate is None:
            logits = w.add("Add", logits, agreements)
            coefficients = w.add("Softmax", logits, axis=2)
            continue
        limits = w.add("Mul", _dot(w, outputs, outputs), number(op.gate / (1 << THRESHOLD_BITS)))
        above = w.add(
            "Greater", w.add("Mul", agreements, w.add("Abs", agreements)), w.add("Mul", _dot(w, u, u), limits)
        )
        active = w.add("And", active, above) if active else above
        logits = w.add("Add", logits, w.add("Where", active, agreements, zero))
        coefficients = w.add("Where", active, w.add("Softmax", logits, axis=2), coefficients)
    return w.add("Squeeze", forward(coefficients), primaries)


def _dot(w: Writer, a: str, b: str) -> str:
    return w.add("ReduceSum", w.add("Mul", a, b), w.integers([-1]))
