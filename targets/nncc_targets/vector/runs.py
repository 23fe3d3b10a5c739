"""Kernels that hand runs of neighbouring elements to a family's routine."""

from collections.abc import Callable
from dataclasses import dataclass

from nncc_runtime.expr import Input
from nncc_runtime.layout import coalesce
from nncc_runtime.ops import Pool
from nncc_runtime.types import ceil_div

from ..csyntax import c_type
from ..kernel import Kernel, Site
from ..portable.loops import Nest, each_row, element
from ..portable.pool import can_unroll, each_pixel
from ..target import Target
from ..unit import Unit

GLUE_BYTES = 128


@dataclass(frozen=True)
class Run:
    """A routine over any number of elements, a vector at a time."""

    define: Callable[[Unit], str]
    lanes: int
    vector_cycles: float
    call_cycles: float
    code_bytes: int

    def cycles(self, length: int) -> float:
        return self.call_cycles + ceil_div(length, self.lanes) * self.vector_cycles


def elementwise(name: str, run: Run, site: Site, target: Target) -> list[Kernel]:
    """With a routine `(result, *inputs, count)`."""
    operands = (site.output, *site.inputs)
    if not site.output.layout.size or any(x.ring for x in operands if len(x.layout.shape) == 1):
        return []
    seamless = all(x.layout.is_dense and not x.ring for x in operands)
    rows = coalesce(*(x.layout.slice(0, range(1)) for x in operands))
    length = rows[0].shape[-1]
    if not seamless and any(row.strides[-1] != 1 for row in rows):
        return []

    def emit(unit: Unit) -> str:
        routine = run.define(unit)
        if seamless:
            return f"{routine}({', '.join(x.row('first') for x in operands)}, (last - first) * {length});"
        nest = Nest.over(rows, slice(-1), "i")
        pointers = ", ".join(f"&{element(x, index)}" for x, index in zip(operands, nest.indices))
        return each_row(nest.around(f"{routine}({pointers}, {length});"))

    size = site.output.layout.size
    calls = site.calls if seamless else size // length
    return _kernel(name, emit, calls * run.cycles(size // calls), run, site, target)


def max_pool(run: Run, site: Site, target: Target) -> list[Kernel]:
    """With a routine `(result, taps, count)`, where `taps` has a pointer for each tap."""
    op, x = site.op, site.inputs[0]
    assert isinstance(op, Pool)
    if op.fold != "max" or not isinstance(op.finish, Input) or not can_unroll(op) or x.layout.strides[2] != 1:
        return []
    taps, channels = op.window.taps, x.layout.shape[2]

    def emit(unit: Unit) -> str:
        pointers = f"const {c_type(x.dtype)} *const taps[] = {{{', '.join(f'tap{i}' for i in range(taps))}}};"
        return each_pixel(site, f"{pointers}\n{run.define(unit)}(result, taps, {channels});")

    cycles = site.output.layout.size // channels * (run.cycles(channels) + taps * target.costs.loop / 2)
    return _kernel(op.label, emit, cycles, run, site, target, 20 * taps)


def sum_pixels(run: Run, site: Site, target: Target) -> list[Kernel]:
    """With a routine `(totals, x, count)` that adds to the totals."""
    (x,), out = site.inputs, site.output
    rows, columns, channels = x.layout.shape
    if x.layout.strides[2] != 1 or out.layout.strides != (1,):
        return []

    def emit(unit: Unit) -> str:
        add = f"{run.define(unit)}({out.name}, {x.row('y')} + x * {x.layout.strides[1]}, {channels});"
        clear = f"for (int32_t c = 0; !first && c < {channels}; c++) {out.name}[c] = 0;\n"
        return clear + each_row(f"for (int32_t x = 0; x < {columns}; x++) {add}")

    return _kernel("sum", emit, rows * columns * run.cycles(channels) + channels, run, site, target)


def _kernel(
    name: str, emit: Callable[[Unit], str], cycles: float, run: Run, site: Site, target: Target, extra_bytes: int = 0
) -> list[Kernel]:
    code, stack = GLUE_BYTES + run.code_bytes + extra_bytes, target.frame_bytes + 64 + extra_bytes
    return [Kernel(name, emit, int(cycles + site.calls * target.costs.call), code, stack)]
