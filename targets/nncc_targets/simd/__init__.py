"""Kernels for application processors, in C on the vector types of gcc and clang.

The preprocessor picks the instruction set, so one source and one weight layout serve every machine of a target.
"""

from nncc_runtime.ops import Conv, Map, Pool, QuantizedAdd, SumPixels
from nncc_runtime.types import FLOAT32, INT8

from ..kernel import Kernel, Site
from ..strips import Walk
from ..target import Target
from ..vector import runs
from ..vector.panels import fits_panels
from . import convolution, elementwise
from .vectors import Vectors


def kernels(site: Site, target: Target) -> list[Kernel]:
    vectors, dtype = Vectors.of(target), site.inputs[0].dtype if site.inputs else None
    match site.op:
        case Conv() as op if fits_panels(op):
            return convolution.kernels(Walk(site), target)
        case QuantizedAdd() as op:
            return runs.elementwise("add", elementwise.add(vectors, op), site, target)
        case Map() as op if run := elementwise.arithmetic(vectors, op.expr, len(site.inputs)):
            return runs.elementwise("map", run, site, target)
        case Pool() as op if dtype in (INT8, FLOAT32):
            return runs.max_pool(elementwise.maximum(vectors, op.window.taps, dtype == FLOAT32), site, target)
        case SumPixels() if dtype in (INT8, FLOAT32):
            return runs.sum_pixels(elementwise.accumulate(vectors, dtype == FLOAT32), site, target)
    return []
