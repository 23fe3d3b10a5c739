"""Kernels on the DSP instructions of the Cortex-M4, M7 and M33."""

from nncc_runtime.ops import Conv, Pool, QuantizedAdd, SumPixels

from ..kernel import Kernel, Site
from ..strips import Walk
from ..target import Target
from . import add, depthwise, matrix, pool


def kernels(site: Site, target: Target) -> list[Kernel]:
    match site.op:
        case Conv() as op if op.is_integer and op.filters.shift is None:
            return (depthwise.kernels if op.is_depthwise else matrix.kernels)(Walk(site), target)
        case QuantizedAdd():
            return add.kernels(site, target)
        case Pool():
            return pool.max_kernels(site, target)
        case SumPixels():
            return pool.sum_kernels(site, target)
    return []
