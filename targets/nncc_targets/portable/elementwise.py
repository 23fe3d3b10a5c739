"""Maps."""

from collections.abc import Sequence
from dataclasses import replace

from nncc_runtime.expr import Expr, Literal
from nncc_runtime.layout import coalesce
from nncc_runtime.ops import Map, QuantizedAdd

from ..csyntax import c_type, linear
from ..kernel import Kernel, Site
from ..target import Target
from ..unit import Unit
from . import scalars
from .loops import Nest, each_row

UNROLL = 4
FEWEST_UNROLLED_ELEMENTS = 64
MOST_UNROLLED_CYCLES = 24
"""An element that takes longer gains little from unrolling."""


def map_kernels(site: Site, target: Target) -> list[Kernel]:
    assert isinstance(site.op, Map)
    return [kernel for expr in scalars.forms(site.op.expr) for kernel in _MapLoop(site, target, expr).kernels()]


class _MapLoop:
    """The innermost loop runs along a row, or through all rows where they follow each other in every operand."""

    def __init__(self, site: Site, target: Target, expr: Expr) -> None:
        self.site, self.target, self.expr = site, target, expr
        self.operands = (*site.inputs, site.output)
        layouts = [x.layout for x in self.operands]
        self.outer, self.length, self.strides = Nest.over(layouts, slice(1, None), "i").split()
        flat = coalesce(*layouts)
        self.is_flat = len(flat[0].shape) == 1 and not any(x.ring for x in self.operands)
        if self.is_flat:
            self.strides = tuple(layout.strides[0] for layout in flat)
        self.element_cycles = scalars.cycles(expr, target.costs) + target.costs.store
        self.run = max(self.length * (site.band or site.rows) if self.is_flat else self.length, 1)
        """The elements that the innermost loop takes before it starts again."""

    def kernels(self) -> list[Kernel]:
        """A plain loop, and maybe an unrolled one."""
        is_long = self.run >= UNROLL and self.site.output.layout.size >= FEWEST_UNROLLED_ELEMENTS
        unrolls = (1, UNROLL) if is_long and self.element_cycles <= MOST_UNROLLED_CYCLES else (1,)
        return [self._kernel(unroll) for unroll in unrolls]

    def _kernel(self, unroll: int) -> Kernel:
        costs, size = self.target.costs, self.site.output.layout.size
        each = self.element_cycles + costs.loop / unroll
        cycles = size * each + self.site.calls * costs.call + size / self.run * 2 * costs.loop
        copies = unroll + 1 if self.length % unroll else unroll
        code = 64 + copies * (scalars.code_bytes(self.expr) + 4)
        stack = self.target.frame_bytes + self._spilled_bytes(unroll)
        kernel = Kernel("map", lambda unit: self._emit(unit, unroll), int(cycles), code, stack)
        return scalars.calling(kernel, self.expr)

    def _spilled_bytes(self, unroll: int) -> int:
        """A loop keeps its constants, and each element's operands. The longer it is, the more else is spilled."""
        steps = list(self.expr.walk())
        constants = len({step for step in steps if isinstance(step, Literal)})
        words = constants + unroll * len(self.operands) + len(steps) // 4
        return max(4, *(step.dtype.itemsize for step in steps)) * max(0, words - self.target.registers)

    def _emit(self, unit: Unit, unroll: int) -> str:
        if self.is_flat:
            start, stop = linear(("first", self.length)), linear(("last", self.length))
            pointers = [x.name for x in self.operands]
        else:
            start, stop = "0", str(self.length)
            rows = (x.row("y") for x in self.operands)
            pointers = [row if at == "0" else f"({row} + ({at}))" for row, at in zip(rows, self.outer.indices)]
        fixed = [i for i in self.expr.inputs_read if not self.strides[i]]
        lines = [f"const {c_type(self.operands[i].dtype)} fixed{i} = *{pointers[i]};" for i in fixed]
        loops = [(start, stop, unroll)]
        if self.length % unroll:
            lines.append(f"const int32_t rest = {stop} - ({stop} - {start}) % {unroll};")
            loops = [(start, "rest", unroll), ("rest", stop, 1)]
        for low, high, step in loops:
            body = self._elements(unit, step, pointers)
            lines.append(f"for (int32_t i = {low}; i < {high}; i += {step}) {{\n{body}\n}}")
        return "\n".join(lines) if self.is_flat else each_row(self.outer.around("\n".join(lines)))

    def _elements(self, unit: Unit, count: int, pointers: Sequence[str]) -> str:
        """Every load comes before the stores, which the C compiler must assume may overlap them."""
        lines, stores = [], []
        for turn in range(count):
            *sources, result = (
                f"{pointer}[{linear(('i', stride), constant=turn * stride)}]"
                for pointer, stride in zip(pointers, self.strides)
            )
            sources = [source if self.strides[i] else f"fixed{i}" for i, source in enumerate(sources)]
            code, value = scalars.statements(unit, self.expr, sources, f"v{turn}_" if count > 1 else "v")
            lines.append(code)
            stores.append(f"{result} = {value};")
        return "\n".join(lines + stores)


def add_kernels(site: Site, target: Target) -> list[Kernel]:
    op = site.op
    assert isinstance(op, QuantizedAdd)
    return map_kernels(replace(site, op=Map(op.expr)), target)
