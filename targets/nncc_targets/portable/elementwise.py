"""Maps."""

from collections.abc import Sequence
from dataclasses import replace

from nncc_runtime.expr import Expr, Input
from nncc_runtime.layout import coalesce
from nncc_runtime.ops import Map, QuantizedAdd
from nncc_runtime.types import INT8, INT32

from ..csyntax import c_type, linear
from ..kernel import Kernel, Site
from ..target import Target
from ..unit import Unit
from . import scalars
from .loops import Nest, each_row

UNROLL = 4
MOST_UNROLLED_CYCLES = 24
"""An element that takes longer gains little from unrolling."""


def map_kernels(site: Site, target: Target) -> list[Kernel]:
    assert isinstance(site.op, Map)
    return [kernel for expr in scalars.forms(site.op.expr) for kernel in _loops(site, target, expr)]


def _loops(site: Site, target: Target, expr: Expr) -> list[Kernel]:
    """A plain loop, and maybe an unrolled one."""
    costs, operands = target.costs, (*site.inputs, site.output)
    read = sorted({leaf.index for leaf in expr.walk() if isinstance(leaf, Input)})
    row = Nest.over([x.layout for x in operands], slice(1, None), "i")
    outer, length, strides = row.split()
    flat = coalesce(*(x.layout for x in operands))
    # Where rows follow each other in every operand, one loop runs through all of them.
    is_flat = len(flat[0].shape) == 1 and not any(x.ring for x in operands)
    if is_flat:
        strides = tuple(layout.strides[0] for layout in flat)

    def elements(unit: Unit, count: int, pointers: Sequence[str]) -> str:
        """Every load comes before the stores, which the C compiler must assume may overlap them."""
        lines, stores = [], []
        for turn in range(count):
            *sources, result = (
                f"{pointer}[{linear(('i', stride), constant=turn * stride)}]"
                for pointer, stride in zip(pointers, strides)
            )
            sources = [source if strides[i] else f"fixed{i}" for i, source in enumerate(sources)]
            code, value = scalars.statements(unit, expr, sources, f"v{turn}_" if count > 1 else "v")
            lines.append(code)
            stores.append(f"{result} = {value};")
        return "\n".join(lines + stores)

    def kernel(unroll: int) -> Kernel:
        has_rest = length % unroll > 0

        def emit(unit: Unit) -> str:
            start, stop = (linear(("first", length)), linear(("last", length))) if is_flat else ("0", str(length))
            pointers = [
                x.name if is_flat else x.row("y") if index == "0" else f"({x.row('y')} + ({index}))"
                for x, index in zip(operands, outer.indices)
            ]
            lines = [f"const {c_type(operands[i].dtype)} fixed{i} = *{pointers[i]};" for i in read if not strides[i]]
            if has_rest:
                lines.append(f"const int32_t rest = {stop} - ({stop} - {start}) % {unroll};")
            loops = [(start, "rest", unroll), ("rest", stop, 1)] if has_rest else [(start, stop, unroll)]
            for low, high, step in loops:
                lines.append(
                    f"for (int32_t i = {low}; i < {high}; i += {step}) {{\n{elements(unit, step, pointers)}\n}}"
                )
            return "\n".join(lines) if is_flat else each_row(outer.around("\n".join(lines)))

        size = site.output.layout.size
        cycles = size * (each + costs.loop / unroll) + site.calls * costs.call + size / run * 2 * costs.loop
        code = 64 + (unroll + has_rest) * (scalars.code_bytes(expr) + 4)
        stack = target.frame_bytes + 4 * unroll * len(list(expr.walk()))
        return scalars.calling(Kernel("map", emit, int(cycles), code, stack), expr)

    each = scalars.cycles(expr, costs) + costs.store
    run = max(length * (site.band or site.rows) if is_flat else length, 1)
    is_worth_unrolling = each <= MOST_UNROLLED_CYCLES and run >= UNROLL and site.output.layout.size >= 64
    return [kernel(1), *[kernel(UNROLL)] * is_worth_unrolling]


def add_kernels(site: Site, target: Target) -> list[Kernel]:
    op = site.op
    assert isinstance(op, QuantizedAdd)
    a, b = (Input(INT8, i).cast(INT32) * m for i, m in enumerate(op.multipliers))
    expr = ((a + b + op.offset) >> op.shift).clamp(op.low, op.high).cast(INT8)
    return map_kernels(replace(site, op=Map(expr)), target)
