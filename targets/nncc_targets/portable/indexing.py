"""Gather, scatter and top-k."""

import math

from nncc_runtime.expr import Input
from nncc_runtime.layout import Layout
from nncc_runtime.ops import Gather, Scatter, TopK

from ..csyntax import linear
from ..kernel import Kernel, Operand, Site
from ..target import Target
from ..templating import render
from ..unit import Unit
from . import scalars
from .loops import Nest
from .reductions import folding


class _Indexed:
    """Loops over an operand of indices. The inner ones repeat one index, which is read and checked outside them."""

    def __init__(self, axis: int, target: Operand, indices: Operand, other: Operand) -> None:
        self.indices, self.size = indices, target.layout.shape[axis]
        strides = target.layout.strides
        self.step = strides[axis] if self.size > 1 else 0
        across = Layout(indices.layout.shape, (*strides[:axis], 0, *strides[axis + 1 :]))
        layouts = [across, other.layout, indices.layout]
        split = max((i + 1 for i, stride in enumerate(indices.layout.strides) if stride), default=0)
        self.outer, self.inner = Nest.over(layouts, slice(split), "i"), Nest.over(layouts, slice(split, None), "k")
        at = [[(index, 1) for index in pair if index != "0"] for pair in zip(self.outer.indices, self.inner.indices)]
        self.target = f"{target.name}[{linear(*at[0], ('index', self.step))}]"
        self.other = f"{other.name}[{linear(*at[1])}]"

    def around(self, unit: Unit, body: str) -> str:
        wide = "int32_t" if self.indices.dtype.itemsize < 4 or self.indices.dtype == "int32" else "int64_t"
        index = f"const int32_t index = (int32_t)(given < 0 ? given + {self.size} : given);" if self.step else ""
        return self.outer.around(f"""
            const {wide} given = {self.indices.name}[{self.outer.indices[2]}];
            if (given < -{self.size} || given >= {self.size}) return {unit.macro("ERROR_INDEX")};
            {index}
            {self.inner.around(body)}
        """)

    def cycles(self, target: Target) -> float:
        costs, checks = target.costs, math.prod(size for _, size in self.outer.counters)
        return checks * (costs.load + 6) + self.indices.layout.size * (costs.load + costs.store + costs.loop)


def gather_kernels(site: Site, target: Target) -> list[Kernel]:
    assert isinstance(site.op, Gather)
    x, indices = site.inputs
    loops = _Indexed(site.op.axis, x, indices, site.output)

    def emit(unit: Unit) -> str:
        return loops.around(unit, f"{loops.other} = {loops.target};")

    cycles = int(loops.cycles(target) + target.costs.call)
    return [Kernel("gather", emit, cycles, 192, target.frame_bytes, may_fail=True)]


def scatter_kernels(site: Site, target: Target) -> list[Kernel]:
    op, (x, indices, updates), out, costs = site.op, site.inputs, site.output, target.costs
    assert isinstance(op, Scatter)
    loops = _Indexed(op.axis, out, indices, updates)
    step = folding(op.fold, Input(x.dtype, 0), 1) if op.fold else Input(x.dtype, 0)

    def emit(unit: Unit) -> str:
        whole = Nest.over([out.layout, x.layout], slice(None), "i")
        copy = whole.around(f"{out.name}[{whole.indices[0]}] = {x.name}[{whole.indices[1]}];")
        lines, value = scalars.statements(unit, step, [loops.other, loops.target])
        return f"{copy}\n" + loops.around(unit, f"{lines}\n{loops.target} = {value};")

    cycles = loops.cycles(target) + x.layout.size * (costs.load + costs.store + costs.loop) + costs.call
    kernel = Kernel("scatter", emit, int(cycles), 288 + scalars.code_bytes(step), target.frame_bytes, may_fail=True)
    return [scalars.calling(kernel, step)]


def top_k_kernels(site: Site, target: Target) -> list[Kernel]:
    op, (x,), out, costs = site.op, site.inputs, site.output, target.costs
    assert isinstance(op, TopK)

    def emit(unit: Unit) -> str:
        rows = Nest.over([x.layout, out.layout], slice(-1), "row")
        return rows.around(render("portable", "top_k", op=op, x=x, out=out, rows=rows.indices, unit=unit))

    comparison = 2 * costs.load + costs.loop + 6
    cycles = (x.layout.size + 4 * out.layout.size * math.log2(op.count)) * comparison + costs.call
    return [Kernel(op.label, emit, int(cycles), 192 if op.count == 1 else 640, 2 * target.frame_bytes)]
