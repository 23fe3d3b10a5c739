"""Squashing and dynamic routing."""

from dataclasses import dataclass
from typing import Any

from nncc_runtime.expr import Expr, Input, apply
from nncc_runtime.ops import Routing, Squash, routing, squash
from nncc_runtime.ops.squash import BlendSquasher, FormulaSquasher, Squasher, TableSquasher
from nncc_runtime.types import FLOAT32, round_up

from ..kernel import Kernel, Site
from ..target import Costs, Target
from ..templating import render
from ..unit import Unit
from . import scalars

BLOCK = 16
"""The primary capsules that exact routing takes at once, so that an output's vector stays in registers across them."""
UPDATED_SHARE = 0.15
"""A guess for the estimates: how many pairs selective routing updates."""
_POWER = apply("exp", Input(FLOAT32, 0))


@dataclass(frozen=True)
class Lanes:
    """C for arithmetic on one input capsule, with every element written out. A target may do it its own way."""

    unit: Unit
    size: int
    step: int
    wide: str
    """The type of sums."""

    name = "routing"
    cycles = 1.0
    """Relative to these."""

    def slot(self, element: int) -> int:
        """Where `hold` wants an element of an output capsule."""
        return element

    def load(self, pointer: str) -> str:
        """Declarations that the other methods refer to."""
        return "\n".join(f"const {self.wide} u{k} = {pointer}[{k * self.step}];" for k in range(self.size))

    def hold(self, pointer: str) -> str:
        """Declarations of an output capsule, for `dot`."""
        return "\n".join(f"const {self.wide} v{k} = {pointer}[{k}];" for k in range(self.size))

    def dot(self, other: str = "v") -> str:
        return " + ".join(f"u{k} * {other}{k}" for k in range(self.size))

    def add_scaled(self, total: str, element: int, coefficient: str) -> str:
        return f"{total} += {coefficient} * u{element};"


def routing_kernels(site: Site, target: Target, lanes: type[Lanes] = Lanes) -> list[Kernel]:
    op, (x,), costs = site.op, site.inputs, target.costs
    assert isinstance(op, Routing)
    rows, primaries, outputs, size = x.layout.shape
    wide, narrow = ("int32_t", "int16_t") if op.is_integer else ("float", "float")
    pairs, sums = (primaries if op.gate is not None else min(BLOCK, primaries)) * outputs, outputs * size
    arrays = [(wide, "sums", sums), (wide, "logits", pairs), (narrow, "outputs", sums)]
    if op.gate is not None:
        arrays += [(wide, "limits", outputs), (wide, "shares", outputs)]
        arrays += [(narrow, "coefficients", pairs), ("int16_t", "listed", pairs), ("int16_t", "counts", primaries)]
    regions, scratch = [], 0
    for kind, name, count in arrays:
        regions.append((kind, name, scratch))
        scratch += round_up(count * (2 if kind == "int16_t" else 4), 4)

    def emit(unit: Unit) -> str:
        return render(
            "portable",
            "routing",
            op=op,
            x=x,
            out=site.output,
            wide=wide,
            narrow=narrow,
            regions=regions,
            first_coefficient=scalars.number(unit, op.first_coefficient(outputs), site.output.dtype),
            block=min(BLOCK, primaries),
            lanes=lanes(unit, size, x.layout.strides[3], wide),
            squash=_squash_routine(unit, op.squasher, size, op.is_integer),
            softmax=_softmax_routine(unit, op, outputs) if op.iterations > 1 else None,
            threshold_bits=routing.THRESHOLD_BITS,
        )

    walk = lanes.cycles * size * (costs.load + (costs.integer_mac if op.is_integer else 2 * costs.float_op)) + 8
    softmax = 28 if op.is_integer else scalars.cycles(_POWER, costs) + 20
    later = [2 * walk + softmax] * (op.iterations - 1)
    if op.gate is not None:
        later = [UPDATED_SHARE * (3 * walk + 3 * softmax) + 4 + 1.4 * walk * (i == 0) for i in range(len(later))]
    squashes = op.iterations * outputs * _squash_cycles(op.squasher, size, costs)
    cycles = rows * (primaries * outputs * (walk + sum(later)) + squashes) + site.calls * costs.call
    code = (
        700
        + (130 if op.gate is None else 170) * size
        + 70 * min(outputs, 16)
        + _squash_bytes(op.squasher, size)
        + routing.POWERS.nbytes * op.is_integer
    )
    kernel = Kernel(lanes.name, emit, int(cycles), code, 3 * target.frame_bytes + 24 * size, scratch)
    return [kernel if op.is_integer else scalars.calling(kernel, _POWER, *_factors(op.squasher))]


def squash_kernels(site: Site, target: Target) -> list[Kernel]:
    op, (x,) = site.op, site.inputs
    assert isinstance(op, Squash)
    rows, size = x.layout.shape

    def emit(unit: Unit) -> str:
        routine = _squash_routine(unit, op.squasher, size, bool(op.multiplier))
        return render("portable", "squash_rows", op=op, x=x, out=site.output, squash=routine)

    cycles = rows * (_squash_cycles(op.squasher, size, target.costs) + 16 * size) + site.calls * target.costs.call
    kernel = Kernel(
        "squash",
        emit,
        int(cycles),
        100 + 40 * size + _squash_bytes(op.squasher, size),
        2 * target.frame_bytes + 12 * size,
    )
    return [scalars.calling(kernel, *_factors(op.squasher))]


def _squash_routine(unit: Unit, squasher: Squasher, size: int, is_integer: bool) -> str:
    values: dict[str, Any] = {"table": None}
    if isinstance(squasher, FormulaSquasher):
        values["lines"], values["factor"] = scalars.statements(unit, squasher.factor, ["square"], "t")
    elif isinstance(squasher, TableSquasher):
        values = {"table": unit.table("squash_table", squasher.table), "blends": isinstance(squasher, BlendSquasher)}
    body = render(
        "portable", "squash", squasher=squasher, size=size, integer=is_integer, bits=squash, f32=FLOAT32, **values
    )
    parameters = "const int32_t *s, int16_t *v" if is_integer else "const float *s, float *v"
    return unit.routine("squash", parameters, body, qualifier=unit.macro("NOINLINE"))


def _softmax_routine(unit: Unit, op: Routing, outputs: int) -> str:
    values: dict[str, Any]
    if op.is_integer:
        values = {"powers": unit.table("halving", routing.POWERS), "shift": 30 - routing.COEFFICIENT_BITS}
    else:
        values = dict(zip(("lines", "power"), scalars.statements(unit, _POWER, ["distance"])))
    wide = "int32_t" if op.is_integer else "float"
    body = render("portable", "couple", op=op, outputs=outputs, wide=wide, **values)
    parameters = f"const {wide} *logits, {'' if op.gate is None else 'int32_t count, '}{wide} *shares"
    return unit.routine(
        "couple", parameters, body, qualifier=unit.macro("NOINLINE"), comment="A softmax, maybe in place."
    )


def _factors(squasher: Squasher) -> list[Expr]:
    return [squasher.factor] if isinstance(squasher, FormulaSquasher) else []


def _squash_cycles(squasher: Squasher, size: int, costs: Costs) -> float:
    if isinstance(squasher, FormulaSquasher):
        return scalars.cycles(squasher.factor, costs) + size * (2 * costs.loop + 3 * costs.float_op + 4)
    return size * (3 * costs.loop + 28) + (60 if isinstance(squasher, BlendSquasher) else 200)


def _squash_bytes(squasher: Squasher, size: int) -> int:
    table = squasher.table.nbytes if isinstance(squasher, TableSquasher) else 0
    return 240 + 80 * min(size, 16) + table + sum(map(scalars.code_bytes, _factors(squasher)))
