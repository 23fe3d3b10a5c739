"""A fused layer is the kernels of its parts, one after the other on the same rows."""

import math
from dataclasses import replace

from nncc_runtime.layout import Layout
from nncc_runtime.ops import Fused
from nncc_runtime.types import round_up

from ..csyntax import c_type
from ..kernel import Kernel, Operand, Site, shared_code_of
from ..target import Target
from ..unit import Unit

NARROW_MAP_ROWS = 8
"""Pooled rows to compute together where a row is a single pixel, which is too little work for a tile."""


def kernels(site: Site, target: Target) -> list[Kernel]:
    op = site.op
    assert isinstance(op, Fused)
    x, *others = site.inputs
    mapped, band, pooled_band = site.output, site.band, 0
    if op.pool:
        result = op.conv.result_type(x.type)
        pooled_band = min(math.gcd(site.band, NARROW_MAP_ROWS), site.rows) if result.shape[1] == 1 else 1
        band = pooled_band * op.pool.window.rows.kernel
        mapped = Operand("unpooled", result.dtype, Layout.dense(result.shape), band)

    def fastest(part: Site) -> Kernel:
        return min(target.candidates(part), key=lambda kernel: kernel.cycles)

    after = [fastest(Site(op.elementwise, (mapped, *others), (mapped,), band))] if op.elementwise else []
    pools = [fastest(Site(op.pool, (mapped,), site.outputs, pooled_band))] if op.pool else []
    unpooled_bytes = round_up(mapped.layout.slice(0, range(band)).size * mapped.dtype.itemsize, 4) if op.pool else 0

    def join(conv: Kernel) -> Kernel:
        def emit(unit: Unit) -> str:
            rows = "\n".join(f"{{\n{part.emit(unit)}\n}}" for part in (conv, *after))
            if not op.pool:
                return rows
            height, pointer = op.pool.window.rows.kernel, f"{c_type(mapped.dtype)} *"
            return f"""
                {pointer}const unpooled = ({pointer})scratch + {conv.scratch_bytes // mapped.dtype.itemsize};
                for (int32_t start = first; start < last; start += {pooled_band}) {{
                    const int32_t stop = start + {pooled_band} < last ? start + {pooled_band} : last;
                    {{
                        const int32_t first = start * {height}, last = stop * {height};
                        {rows}
                    }}
                    const int32_t first = start, last = stop;
                    {pools[0].emit(unit)}
                }}
            """

        parts = [conv, *after, *pools]
        return replace(
            conv,
            emit=emit,
            cycles=sum(part.cycles for part in parts),
            code_bytes=sum(part.code_bytes for part in parts),
            stack_bytes=max(part.stack_bytes for part in parts) + 32,
            scratch_bytes=conv.scratch_bytes + unpooled_bytes,
            shared_code=shared_code_of(parts),
        )

    # Rows below the last window are never computed, which changes the length of the last line.
    computed = replace(mapped, layout=mapped.layout.slice(0, op.conv_rows(range(site.rows))))
    return [join(kernel) for kernel in target.candidates(Site(op.conv, (x,), (computed,), band))]
