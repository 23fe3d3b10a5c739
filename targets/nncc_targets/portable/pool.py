"""Pooling."""

from typing import Any

from nncc_runtime.expr import Expr, Input
from nncc_runtime.ops import Axis, Pool
from nncc_runtime.ops.elementwise import identity
from nncc_runtime.types import DType

from ..csyntax import c_type, linear
from ..kernel import Kernel, Site
from ..target import Target
from ..templating import render
from ..unit import Unit
from . import scalars
from .reductions import folding

MOST_UNROLLED_TAPS = 16


def can_unroll(op: Pool) -> bool:
    """Whether every tap can be read with no test. For a maximum, one in the padding reads the nearest edge instead."""

    def harmless(axis: Axis) -> bool:
        return not axis.is_padded or (
            op.fold == "max" and axis.dilation == 1 and max(axis.before, axis.overhang) < axis.kernel
        )

    return op.window.taps <= MOST_UNROLLED_TAPS and harmless(op.window.rows) and harmless(op.window.columns)


def each_pixel(site: Site, body: str) -> str:
    """Loops whose body sees `result` and, if the pool can be unrolled, a pointer `tapN` for each tap."""
    assert isinstance(site.op, Pool)
    values = {"x": site.inputs[0], "out": site.output, "window": site.op.window, "unrolled": can_unroll(site.op)}
    return render("portable", "pool_pixels", body=body, **values)


def _step(op: Pool, dtype: DType) -> Expr:
    return folding(op.fold, Input(dtype, 0).cast(op.folded_dtype(dtype)), 1)


def statements(unit: Unit, site: Site) -> dict[str, Any]:
    """C that starts a `total`, folds a tap into it, and finishes it as the result at `y`, `x` and `c`."""
    op, (x, *others) = site.op, site.inputs
    assert isinstance(op, Pool)
    dtype, step = op.folded_dtype(x.dtype), _step(op, x.dtype)

    def fold(tap: str) -> str:
        lines, value = scalars.statements(unit, step, [tap, "total"])
        return f"{{\n{lines}\ntotal = {value};\n}}"

    extras = [f"{o.row('y')}[{linear(('x', o.layout.strides[1]), ('c', o.layout.strides[2]))}]" for o in others]
    finish, result = scalars.statements(unit, op.finish, ["total", *extras], "f")
    start = f"{c_type(dtype)} total = {scalars.number(unit, identity(op.fold, dtype), dtype)};"
    return {"start": start, "fold": fold, "finish": finish, "result": result}


def kernels(site: Site, target: Target) -> list[Kernel]:
    op, costs = site.op, target.costs
    assert isinstance(op, Pool)
    x, step = site.inputs[0], _step(op, site.inputs[0].dtype)

    def emit(unit: Unit) -> str:
        values = statements(unit, site) | {"unrolled": can_unroll(op)}
        return each_pixel(site, render("portable", "pool", op=op, x=x, out=site.output, **values))

    tap = scalars.cycles(step, costs) + (0 if can_unroll(op) else 2 * costs.loop)
    each = op.window.taps * tap + scalars.cycles(op.finish, costs) + costs.store + costs.loop
    code = 160 + scalars.code_bytes(op.finish) + (28 * op.window.taps if can_unroll(op) else 128)
    cycles = site.output.layout.size * each + site.calls * costs.call
    stack = target.frame_bytes + 4 * MOST_UNROLLED_TAPS * can_unroll(op)
    return [scalars.calling(Kernel(op.label, emit, int(cycles), code, stack), step, op.finish)]


def sum_kernels(site: Site, target: Target) -> list[Kernel]:
    (x,), costs = site.inputs, target.costs
    rows, _, channels = x.layout.shape
    lanes = next(n for n in (4, 3, 2, 1) if channels % n == 0)
    cycles = x.layout.size * (costs.load + 1 + costs.loop / lanes) + rows * channels * 4 + site.calls * costs.call

    def emit(unit: Unit) -> str:
        return render("portable", "sum_pixels", x=x, out=site.output, lanes=lanes)

    return [Kernel("sum", emit, int(cycles), 200, target.frame_bytes)]
