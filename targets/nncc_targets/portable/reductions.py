"""Reductions and running folds."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from nncc_runtime.expr import Expr, Input, apply
from nncc_runtime.ops import Cumulate, Reduce
from nncc_runtime.ops.elementwise import identity
from nncc_runtime.types import ceil_div

from ..csyntax import c_type, linear
from ..kernel import Kernel, Site
from ..target import Target
from ..unit import Unit
from . import scalars
from .loops import Nest, each_row

MOST_UNROLLED_CYCLES = 96
"""Of one trip of the innermost loop, which has to stay within a small instruction cache."""


def folding(fold: str, expr: Expr, inputs: int) -> Expr:
    """One step of a fold. The running value is the input after those of `expr`."""
    return apply(fold, Input(expr.dtype, inputs), expr)


def reduce_kernels(site: Site, target: Target) -> list[Kernel]:
    """The smallest, and the fastest."""
    reduction = _Reduction(site, target)
    plain = [1] * (len(reduction.kept) + 1)
    return [reduction.kernel(plain), reduction.kernel(min([plain, *reduction.tilings()], key=reduction.cycles))]


class _Reduction:
    """Computes a tile of results at once, so that what they share is loaded once, as in a matrix product.

    A tiling gives the tile's size along each kept loop. It is followed by the unrolling of the innermost folded loop.
    """

    def __init__(self, site: Site, target: Target) -> None:
        assert isinstance(site.op, Reduce)
        self.site, self.op, self.target = site, site.op, target
        self.step = folding(self.op.fold, self.op.expr, len(site.inputs))
        layouts, rank = [x.layout for x in site.inputs], len(site.output.layout.shape)
        self.outer = Nest.over([*layouts, site.output.layout], slice(1 if site.band else 0, rank), "i")
        self.inner = Nest.over(layouts, slice(rank, None), "k")
        self.kept = self.outer.counters
        self.work: dict[frozenset[int], float] = defaultdict(float)
        """The cycles of one term, by the kept loops that they vary with. The rest of a tile shares them."""
        for part in self.op.expr.walk():
            steps = [self.outer.strides[index] for index in part.inputs_read]
            loops = frozenset(loop for strides in steps for loop, stride in enumerate(strides) if stride)
            self.work[loops] += scalars.price(part, target.costs)

    def term_cycles(self, tile: Sequence[int]) -> float:
        """Of one term for each result in a tile."""
        shared = sum(cycles * math.prod(tile[loop] for loop in loops) for loops, cycles in self.work.items())
        is_fused = self.op.is_dot_product and self.op.expr.dtype.kind != "f"
        return shared + (0 if is_fused else math.prod(tile) * scalars.price(self.step, self.target.costs))

    def tilings(self) -> list[Sequence[int]]:
        dtype = self.op.expr.dtype
        room = (self.target.tile_registers(dtype.kind != "f") + 1) // 2
        most = room * 4 // max(dtype.itemsize, 4)
        choices = [
            range(1, min(size, 4) + 1) if i >= len(self.kept) - 4 else [1] for i, (_, size) in enumerate(self.kept)
        ]
        length = self.inner.counters[-1][1] if self.inner.counters else 1
        return [
            (*tile, unroll)
            for tile in itertools.product(*choices)
            if math.prod(tile) <= max(most, 1)
            # A tile of integers leaves no register to unroll into.
            for unroll in (range(1, 9) if dtype.kind == "f" or math.prod(tile) == 1 else [1])
            if length % unroll == 0 and unroll * self.term_cycles(tile) <= MOST_UNROLLED_CYCLES
        ]

    def cycles(self, tiling: Sequence[int]) -> int:
        *tile, unroll = tiling
        site, costs, results = self.site, self.target.costs, math.prod(tile)
        tiles = math.prod(ceil_div(size, t) for (_, size), t in zip(self.kept, tile)) * (site.rows if site.band else 1)
        depth = math.prod(size for _, size in self.inner.counters)
        trip = self.term_cycles(tile) + costs.loop / unroll
        finish = results * (scalars.cycles(self.op.finish, costs) + costs.store) + 2 * costs.loop
        return int(tiles * (depth * trip + finish) + site.calls * costs.call)

    def kernel(self, tiling: Sequence[int]) -> Kernel:
        *tile, unroll = tiling
        results = math.prod(tile)
        code = 128 + results * (unroll * scalars.code_bytes(self.step) // 2 + 8 + scalars.code_bytes(self.op.finish))
        stack = self.target.frame_bytes + 16 * results * unroll
        kernel = Kernel("reduce", lambda unit: self._emit(unit, tile, unroll), self.cycles(tiling), code, stack)
        return scalars.calling(kernel, self.step, self.op.finish)

    def _emit(self, unit: Unit, tile: Sequence[int], unroll: int) -> str:
        site, op = self.site, self.op
        places = [self.outer.offsets(corner) for corner in itertools.product(*map(range, tile))]
        totals = [f"total{i}" for i in range(len(places))]
        bases = [x.row("y") if site.band else x.name for x in (*site.inputs, site.output)]
        start = scalars.number(unit, identity(op.fold, op.expr.dtype), op.expr.dtype)

        head = [
            f"const {c_type(site.inputs[i].dtype)} *x{i} = {bases[i]} + ({self.outer.indices[i]});"
            for i in op.expr.inputs_read
        ]
        head += [f"{c_type(op.expr.dtype)} {total} = {start};" for total in totals]
        steps: list[str] = []
        stores: list[str] = []
        for turn, (total, place) in itertools.product(range(unroll), zip(totals, places)):
            ahead = self.inner.offsets([turn])
            sources = [
                f"x{i}[{linear((index, index != '0'), constant=place[i] + ahead[i])}]"
                for i, index in enumerate(self.inner.indices)
            ]
            lines, value = scalars.statements(unit, self.step, [*sources, total], f"v{len(steps)}_")
            steps.append(f"{lines}\n{total} = {value};")
        for total, place in zip(totals, places):
            lines, value = scalars.statements(unit, op.finish, [total], f"f{len(stores)}_")
            unused = "" if op.finish.inputs_read else f"(void){total};"
            at = linear((self.outer.indices[-1], 1), constant=place[-1])
            stores.append(f"{unused}{lines}\n{bases[-1]}[{at}] = {value};")
        body = self.outer.around("\n".join([*head, self.inner.around("\n".join(steps), [unroll]), *stores]), tile)
        return each_row(body) if site.band else body


def cumulate_kernels(site: Site, target: Target) -> list[Kernel]:
    op, (x,), out, costs = site.op, site.inputs, site.output, target.costs
    assert isinstance(op, Cumulate)
    step = folding(op.fold, Input(x.dtype, 0), 1)

    def emit(unit: Unit) -> str:
        outer = Nest.over([x.layout, out.layout], slice(-1), "i")
        inner = Nest.over([x.layout, out.layout], slice(-1, None), "k")
        source, result = (f"{v.name}[{i} + {k}]" for v, i, k in zip((x, out), outer.indices, inner.indices))
        lines, value = scalars.statements(unit, step, [source, "total"])
        start = f"{c_type(x.dtype)} total = {scalars.number(unit, identity(op.fold, x.dtype), x.dtype)};"
        return outer.around(f"{start}\n" + inner.around(f"{lines}\n{result} = total = {value};"))

    cycles = x.layout.size * (scalars.cycles(step, costs) + costs.store + costs.loop) + costs.call
    kernel = Kernel(op.label, emit, int(cycles), 96 + scalars.code_bytes(step), target.frame_bytes)
    return [scalars.calling(kernel, step)]
