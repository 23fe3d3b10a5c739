"""Kernels in ISO C99. Every target has them, and every operation has one."""

from collections.abc import Callable

from nncc_runtime import ops

from ..kernel import Kernel, Site
from ..target import Target
from . import (
    assemble,
    capsules,
    control,
    convolution,
    elementwise,
    fused,
    indexing,
    pool,
    reductions,
    softmax,
    transfer,
)

_KERNELS: dict[type[ops.Op], Callable[[Site, Target], list[Kernel]]] = {
    ops.Assemble: assemble.kernels,
    ops.Branch: control.branch_kernels,
    ops.Conv: convolution.kernels,
    ops.Cumulate: reductions.cumulate_kernels,
    ops.Fused: fused.kernels,
    ops.Gather: indexing.gather_kernels,
    ops.Loop: control.loop_kernels,
    ops.Map: elementwise.map_kernels,
    ops.Pool: pool.kernels,
    ops.QuantizedAdd: elementwise.add_kernels,
    ops.QuantizedSoftmax: softmax.integer_kernels,
    ops.Reduce: reductions.reduce_kernels,
    ops.Routing: capsules.routing_kernels,
    ops.Scatter: indexing.scatter_kernels,
    ops.Softmax: softmax.float_kernels,
    ops.Squash: capsules.squash_kernels,
    ops.SumPixels: pool.sum_kernels,
    ops.TopK: indexing.top_k_kernels,
    ops.Transfer: transfer.transfer_kernels,
    ops.Wait: transfer.wait_kernels,
}


def kernels(site: Site, target: Target) -> list[Kernel]:
    return _KERNELS[type(site.op)](site, target)
