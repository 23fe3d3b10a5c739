"""Activation functions."""

import math

from nncc_runtime.expr import Expr, apply, where
from nncc_runtime.types import FLOAT64

from ...ir import View
from ...ir.builder import Formula
from ..arguments import one_of
from ..context import Context
from ..registry import operator
from .elementwise import exp, expm1, log1p, register_formulas, scalar


def _hard_sigmoid(x: Expr, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    return (x * alpha + beta).clamp(0, 1)


def _elu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return where(x < 0, expm1(x) * alpha, x)


def _softplus(x: Expr) -> Expr:
    return apply("max", x, 0) + log1p(exp(-abs(x)))


def _gelu(x: Expr, *, approximate: str = "none") -> Expr:
    one_of(approximate, ("none", "tanh"), "approximation")
    if approximate == "none":
        return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)
    return x * 0.5 * (apply("tanh", (x * x * x * 0.044715 + x) * math.sqrt(2 / math.pi)) + 1)


def _shrink(x: Expr, *, bias: float = 0.0, lambd: float = 0.5) -> Expr:
    real = x if x.dtype.kind == "f" else x.cast(FLOAT64)
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).cast(x.dtype)


ACTIVATIONS: dict[str, Formula] = {
    "Celu": lambda x, *, alpha=1.0: where(x < 0, expm1(x / alpha) * alpha, x),
    "Elu": _elu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6),
    "LeakyRelu": lambda x, *, alpha=0.01: where(x < 0, x * alpha, x),
    "Mish": lambda x: x * apply("tanh", _softplus(x)),
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
    "Relu": lambda x: apply("max", x, 0),
    "Selu": lambda x, *, alpha=1.6732632423543772, gamma=1.0507009873554805: _elu(x, alpha=alpha) * gamma,
    "Shrink": _shrink,
    "Sigmoid": scalar("sigmoid"),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (abs(x) + 1),
    "Swish": lambda x, *, alpha=1.0: x * apply("sigmoid", x if alpha == 1 else x * alpha),
    "ThresholdedRelu": lambda x, *, alpha=1.0: where(x > alpha, x, 0),
}
register_formulas(ACTIVATIONS)


@operator("Clip")
def clip(b: Context, x: View, min: View | float | None = None, max: View | float | None = None) -> View:
    for function, bound in (("max", min), ("min", max)):
        if bound is not None:
            limit = b.reshape(bound, ()) if isinstance(bound, View) else b.full((), bound, x.dtype)
            x = b.map(scalar(function), x, limit)
    return x
