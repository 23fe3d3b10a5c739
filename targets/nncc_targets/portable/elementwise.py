"""Maps and reductions."""

from dataclasses import replace

from nncc_runtime.expr import Expr, Input, apply
from nncc_runtime.ops import Map, QuantizedAdd, Reduce
from nncc_runtime.ops.elementwise import identity
from nncc_runtime.types import INT8, INT32

from ..csyntax import c_type
from ..kernel import Kernel, Site
from ..target import Target
from ..unit import Unit
from . import scalars
from .loops import Nest, each_row, element


def map_kernels(site: Site, target: Target) -> list[Kernel]:
    assert isinstance(site.op, Map)
    expr, costs = site.op.expr, target.costs
    operands = (*site.inputs, site.output)

    def emit(unit: Unit) -> str:
        nest = Nest.over([x.layout for x in operands], slice(1, None), "i")
        *sources, result = map(element, operands, nest.indices)
        lines, value = scalars.statements(unit, expr, sources)
        return each_row(nest.around(f"{lines}\n{result} = {value};"))

    each = scalars.cycles(expr, costs) + costs.store + costs.loop
    cycles = site.output.layout.size * each + site.calls * costs.call
    return [Kernel("map", emit, int(cycles), 64 + scalars.code_bytes(expr), target.frame_bytes)]


def add_kernels(site: Site, target: Target) -> list[Kernel]:
    op = site.op
    assert isinstance(op, QuantizedAdd)
    a, b = (Input(INT8, i).cast(INT32) * m for i, m in enumerate(op.multipliers))
    expr = ((a + b + op.offset) >> op.shift).clamp(op.low, op.high).cast(INT8)
    return map_kernels(replace(site, op=Map(expr)), target)


def folding(fold: str, expr: Expr, inputs: int) -> Expr:
    """One step of a fold. The running value is the input after those of `expr`."""
    return apply(fold, Input(expr.dtype, inputs), expr)


def reduce_kernels(site: Site, target: Target) -> list[Kernel]:
    op, costs = site.op, target.costs
    assert isinstance(op, Reduce)
    step = folding(op.fold, op.expr, len(site.inputs))

    def emit(unit: Unit) -> str:
        layouts, kept = [x.layout for x in site.inputs], len(site.output.layout.shape)
        outer = Nest.over([*layouts, site.output.layout], slice(1, kept), "i")
        inner = Nest.over(layouts, slice(kept, None), "k")
        lines, value = scalars.statements(
            unit, step, [*map(element, site.inputs, outer.indices, inner.indices), "total"]
        )
        finish, result = scalars.statements(unit, op.finish, ["total"], "f")
        start = scalars.number(unit, identity(op.fold, op.expr.dtype), op.expr.dtype)
        body = inner.around(f"{lines}\ntotal = {value};")
        store = f"{element(site.output, outer.indices[-1])} = {result};"
        return each_row(outer.around(f"{c_type(op.expr.dtype)} total = {start};\n{body}\n{finish}\n{store}"))

    cycles = site.inputs[0].layout.size * (scalars.cycles(op.expr, costs) + 1 + costs.loop) + site.calls * costs.call
    cycles += site.output.layout.size * (scalars.cycles(op.finish, costs) + costs.store + costs.loop)
    code = 96 + scalars.code_bytes(step) + scalars.code_bytes(op.finish)
    return [Kernel("reduce", emit, int(cycles), code, target.frame_bytes)]
