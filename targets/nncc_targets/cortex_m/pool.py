"""Pooling on four int8 channels at a time."""

from nncc_runtime.expr import Input
from nncc_runtime.ops import Pool
from nncc_runtime.types import INT8, ceil_div

from ..kernel import Kernel, Site
from ..portable.pool import MOST_UNROLLED_TAPS, can_unroll, each_pixel
from ..target import Target
from ..templating import render
from ..unit import Unit

MOST_SUMMED = 256
"""int8 values whose sum is sure to fit a halfword."""


def _load_word(unit: Unit) -> str:
    body = "uint32_t word;\n__builtin_memcpy(&word, from, 4);\nreturn word;"
    return unit.routine("load_word", "const int8_t *from", body, returns="uint32_t", qualifier=unit.macro("INLINE"))


def max_kernels(site: Site, target: Target) -> list[Kernel]:
    op, x, out = site.op, site.inputs[0], site.output
    assert isinstance(op, Pool)
    rows, columns, channels = out.layout.shape
    packed = channels >= 4 and x.layout.strides[2] == out.layout.strides[2] == 1
    if (op.fold, op.finish) != ("max", Input(INT8, 0)) or not packed or not can_unroll(op):
        return []

    def emit(unit: Unit) -> str:
        return each_pixel(
            site, render("cortex_m", "max_pool", taps=op.window.taps, channels=channels, load=_load_word(unit))
        )

    pixel = ceil_div(channels, 4) * (5 * op.window.taps + 8) + 2 * op.window.taps + 8
    cycles = rows * columns * pixel + site.calls * target.costs.call
    return [
        Kernel("max_pool", emit, int(cycles), 192 + 28 * op.window.taps, target.frame_bytes + 4 * MOST_UNROLLED_TAPS)
    ]


def sum_kernels(site: Site, target: Target) -> list[Kernel]:
    (x,), out = site.inputs, site.output
    rows, columns, channels = x.layout.shape
    packed = x.dtype == INT8 and channels % 4 == 0 and x.layout.strides[2] == out.layout.strides[0] == 1
    if not packed or (site.band or rows) * columns > MOST_SUMMED:
        return []
    words = next(n for n in (3, 2, 1) if channels % (4 * n) == 0)

    def emit(unit: Unit) -> str:
        return render("cortex_m", "sum_pixels", x=x, out=out, words=words, load=_load_word(unit))

    cycles = (
        x.layout.size * (1 + 1.25 / words)
        + rows * channels * 2 / words
        + site.calls * (5 * channels + target.costs.call)
    )
    return [Kernel("sum", emit, int(cycles), 160 + 80 * words, target.frame_bytes)]
