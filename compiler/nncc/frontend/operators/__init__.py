"""The ONNX operators, by kind. Importing a module registers its operators."""

from . import convolution, elementwise, matrices, normalization, pooling, quantization, shapes

__all__ = ["convolution", "elementwise", "matrices", "normalization", "pooling", "quantization", "shapes"]
