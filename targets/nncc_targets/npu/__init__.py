"""Kernels that run on the accelerator's engines. Their C only starts commands, through the driver."""

from nncc_runtime.ops import Conv, Fused, Map, Pool, PredictAndRoute, QuantizedAdd, Routing, Squash, SumPixels, Transfer

from ..kernel import Kernel, Site
from ..target import Target
from .convolution import convolution_kernels
from .engine_kernel import EngineKernel, is_addressable
from .routing import routing_kernels, squash_kernels
from .streaming import elementwise_kernels, pool_kernels

__all__ = ["EngineKernel", "candidates", "kernels"]


def candidates(site: Site, target: Target) -> list[Kernel]:
    """Those on the engines and those on the core. Spills always go through the auxiliary buffer if they can."""
    on_engines: list[Kernel] = [*kernels(site, target)]
    return (
        on_engines
        if on_engines and isinstance(site.op, Transfer | PredictAndRoute)
        else on_engines + target.host.candidates(site)
    )


def kernels(site: Site, target: Target) -> list[EngineKernel]:
    if not is_addressable(site):
        return []
    match site.op:
        case Conv() | Fused():
            return convolution_kernels(site, target)
        case Map() | QuantizedAdd() | Transfer():
            return elementwise_kernels(site, target)
        case Routing() | PredictAndRoute():
            return routing_kernels(site, target)
        case Squash():
            return squash_kernels(site, target)
        case Pool() | SumPixels():
            return pool_kernels(site, target)
    return []
