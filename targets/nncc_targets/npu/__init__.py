"""Kernels that run on the accelerator's engines. Their C only starts commands, through the driver."""

from nncc_runtime.ops import Conv, Fused, Map, Pool, QuantizedAdd, SumPixels

from ..kernel import Site
from ..target import Target
from .convolution import convolution_kernels
from .engine_kernel import EngineKernel, is_addressable
from .streaming import elementwise_kernels, pool_kernels

__all__ = ["EngineKernel", "kernels"]


def kernels(site: Site, target: Target) -> list[EngineKernel]:
    if not is_addressable(site):
        return []
    match site.op:
        case Conv() | Fused():
            return convolution_kernels(site, target)
        case Map() | QuantizedAdd():
            return elementwise_kernels(site, target)
        case Pool() | SumPixels():
            return pool_kernels(site, target)
    return []
