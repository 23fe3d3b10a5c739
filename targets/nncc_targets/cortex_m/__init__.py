"""Kernels on the DSP instructions of the Cortex-M4, M7 and M33."""

from dataclasses import replace

from nncc_runtime.ops import Conv, Filters, Pool, QuantizedAdd, Routing, SumPixels

from ..kernel import Kernel, Site
from ..strips import Walk
from ..target import Target
from . import add, capsules, depthwise, float_depthwise, float_matrix, matrix, pool, skipping, sparse, winograd


def kernels(site: Site, target: Target) -> list[Kernel]:
    match site.op:
        case Conv(is_integer=False, is_depthwise=False) if target.float_registers:
            walk = Walk(site)
            return float_matrix.kernels(walk, target) + sparse.kernels(walk, target)
        case Conv(is_integer=False) if target.float_registers:
            return float_depthwise.kernels(Walk(site), target)
        case Conv(is_integer=True, is_depthwise=True, filters=Filters(shift=None)):
            return depthwise.kernels(Walk(site), target)
        case Conv(is_integer=True, filters=Filters(shift=None)):
            walk = Walk(site)
            families = matrix, winograd, skipping, sparse
            return [kernel for family in families for kernel in family.kernels(walk, target)]
        case Conv(is_integer=True, filters=Filters(unshifted=Filters() as filters)) as op:
            walk = Walk(replace(site, op=replace(op, filters=filters)))
            return (depthwise.kernels if op.is_depthwise else matrix.kernels)(walk, target)
        case QuantizedAdd():
            return add.kernels(site, target)
        case Pool():
            return pool.max_kernels(site, target)
        case Routing():
            return capsules.kernels(site, target)
        case SumPixels():
            return pool.sum_kernels(site, target)
    return []
