"""Kernels on Helium, the vector extension of the Cortex-M55, as generated assembly."""

from nncc_runtime.ops import Conv, Pool, QuantizedAdd, SumPixels
from nncc_runtime.types import FLOAT32, INT8

from ..kernel import Kernel, Site
from ..strips import Walk
from ..target import Target
from ..vector import runs
from ..vector.panels import fits_panels
from . import convolution, elementwise


def kernels(site: Site, target: Target) -> list[Kernel]:
    dtype = site.inputs[0].dtype if site.inputs else None
    match site.op:
        case Conv() as op if fits_panels(op):
            return convolution.kernels(Walk(site), target)
        case QuantizedAdd() as op:
            return runs.elementwise("add", elementwise.add(op), site, target)
        case Pool() as op if dtype == INT8 and 1 < op.window.taps <= elementwise.MOST_TAPS:
            return runs.max_pool(elementwise.maximum(op.window.taps), site, target)
        case SumPixels() if dtype in (INT8, FLOAT32):
            return runs.sum_pixels(elementwise.accumulate(dtype == FLOAT32), site, target)
    return []
