"""Transfers to and from external memory, through two macros that the user may point at a DMA engine."""

from nncc_runtime.layout import Layout, coalesce

from ..kernel import Kernel, Site
from ..target import Target
from ..unit import Unit
from .loops import Nest, each_row

COPY_CYCLES = 24
"""Of starting one copy."""
MEMCPY = {"memcpy": 400}


def transfer_kernels(site: Site, target: Target) -> list[Kernel]:
    operands = (site.output, *site.inputs)
    rows = coalesce(*(Layout(x.layout.shape[1:], x.layout.strides[1:]) for x in operands))
    # The last axis of a row is one copy if it has no gaps on either side.
    run = rows[0].shape[-1] if all(row.strides[-1] == 1 for row in rows) else 1
    runs = [row.slice(len(row.shape) - 1, range(1)) if run > 1 else row for row in rows]
    seamless = all(x.layout.is_dense and x.ring % (site.band or 1) == 0 for x in operands)
    size = site.output.dtype.itemsize

    def emit(unit: Unit) -> str:
        unit.headers.add("string.h")
        start = unit.macro("COPY_START")
        if seamless:
            to, source = (x.row("first") for x in operands)
            return f"{start}({to}, {source}, (size_t)(last - first) * {rows[0].size * size});"
        nest = Nest.over(runs, slice(None), "i")
        to, source = (f"{x.row('y')} + ({index})" for x, index in zip(operands, nest.indices))
        return each_row(nest.around(f"{start}({to}, {source}, {run * size});"))

    copies = site.calls if seamless else site.rows * runs[0].size
    cycles = (
        site.output.type.nbytes * target.costs.external_byte + copies * COPY_CYCLES + site.calls * target.costs.call
    )
    return [Kernel("copy", emit, int(cycles), 112, target.frame_bytes, shared_code=MEMCPY)]


def wait_kernels(site: Site, target: Target) -> list[Kernel]:
    """Its time is counted with the transfers'."""
    return [Kernel("wait", lambda unit: f"{unit.macro('COPY_WAIT')}();", 0, 0, 0)]
