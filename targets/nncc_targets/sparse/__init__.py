"""Convolutions in ISO C99 that compute straight from sparse weights."""

from nncc_runtime.ops import Conv, Pool

from ..kernel import Kernel, Site
from ..strips import Walk
from ..target import Target
from . import index, tiles


def kernels(site: Site, target: Target) -> list[Kernel]:
    match site.op:
        case Conv() if target.weight_format == "index":
            return index.convolution_kernels(Walk(site), target)
        case Pool() if target.weight_format == "index":
            return index.pool_kernels(site, target)
        case Conv():
            return tiles.kernels(Walk(site), target)
    return []
