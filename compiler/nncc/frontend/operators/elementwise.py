"""Operators that work on each element by itself."""

from nncc_runtime.expr import apply

from ...ir import View
from ..context import Context
from ..registry import operator


def _binary(name: str, function: str) -> None:
    operator(name)(lambda b, x, y: b.map(lambda x, y: apply(function, x, y), x, y))


for _name in ("Add", "Sub", "Mul", "Div"):
    _binary(_name, _name.lower())


@operator("Relu")
def relu(b: Context, x: View) -> View:
    return b.map(lambda x: apply("max", x, 0), x)


@operator("Clip")
def clip(b: Context, x: View, low: View | None = None, high: View | None = None) -> View:
    x = b.map(lambda x, low: apply("max", x, low), x, low) if low else x
    return b.map(lambda x, high: apply("min", x, high), x, high) if high else x
