"""The quantised add."""

from functools import cache

from nncc_runtime.layout import coalesce
from nncc_runtime.ops import QuantizedAdd

from ..kernel import Kernel, Site
from ..portable.loops import Nest, each_row, element
from ..target import Target
from ..unit import Unit
from .assembly import REGISTERS, Assembly, saved_registers
from .epilogue import store_int8
from .scheduling import Block

RESULT, A, B, COUNT, *FACTORS, OFFSET = REGISTERS[:7]
UNROLL = 8


def _elements(a: Assembly, op: QuantizedAdd, count: int, steps: tuple[int, int]) -> None:
    block = Block()
    for i in range(count):
        total = block.compute("mla {}, {}, {}, {}", block.load("ldrsb", A, i * steps[0]), FACTORS[0], OFFSET)
        block.do("mla {0}, {1}, {2}, {0}", total, block.load("ldrsb", B, i * steps[1]), FACTORS[1])
        store_int8(block, total, op.shift, op.low, op.high, RESULT, i)
    block.write(a, REGISTERS[7:])
    for pointer, step in zip((RESULT, A, B), (1, *steps)):
        a.add(pointer, count * step)
    a(f"subs {COUNT}, {COUNT}, #{count}")


@cache
def _routine(op: QuantizedAdd, steps: tuple[int, int], length: int) -> Assembly:
    """`(result, a, b, count)`, where `count` is a multiple of `length`."""
    a, unroll = Assembly(), max(n for n in range(1, UNROLL + 1) if length % n == 0)
    with a.function():
        for register, value in zip((*FACTORS, OFFSET), (*op.multipliers, op.offset)):
            a.constant(register, value)
        with a.loop(length // unroll):
            _elements(a, op, unroll, steps)
    return a


def kernels(site: Site, target: Target) -> list[Kernel]:
    op, operands = site.op, (site.output, *site.inputs)
    assert isinstance(op, QuantizedAdd)
    flat = len(site.output.layout.shape) == 1
    if flat and site.band:
        return []
    rows = coalesce(*(x.layout if flat else x.layout.slice(0, range(1)) for x in operands))
    length, (step, *steps) = rows[0].shape[-1], (layout.strides[-1] for layout in rows)
    if step != 1 or not set(steps) <= {0, 1}:
        return []
    routine = _routine(op, (steps[0], steps[1]), length)

    def emit(unit: Unit) -> str:
        name = routine.define(unit, "add", ("int8_t *result", "const int8_t *a", "const int8_t *b", "int32_t count"))
        if flat:
            return f"{name}({', '.join(x.name for x in operands)}, {length});"
        nest = Nest.over(rows, slice(-1), "i")
        pointers = ", ".join(f"&{element(x, index)}" for x, index in zip(operands, nest.indices))
        return each_row(nest.around(f"{name}({pointers}, {length});"))

    cycles = site.output.layout.size // length * (routine.cycles + 12) + site.calls * target.costs.call
    stack = target.frame_bytes + 4 * len(saved_registers(REGISTERS))
    return [Kernel("add", emit, int(cycles), 96 + routine.size, stack)]
