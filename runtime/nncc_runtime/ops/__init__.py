"""The primitives that every model is lowered to, each with its one NumPy meaning."""

from .assemble import Assemble
from .base import Op, RowwiseOp
from .control import Branch, Control, Loop
from .conv import Conv, Filters
from .elementwise import Cumulate, Elementwise, Map, QuantizedAdd, Reduce
from .fused import Fused, conv_of
from .indexing import Gather, Scatter, TopK
from .pool import Pool, SumPixels
from .routing import PredictAndRoute, Routing
from .softmax import QuantizedSoftmax, Softmax
from .squash import Squash
from .transfer import Transfer, Wait
from .window import Axis, Window

__all__ = [
    "Assemble",
    "Axis",
    "Branch",
    "Control",
    "Conv",
    "Cumulate",
    "Elementwise",
    "Filters",
    "Fused",
    "Gather",
    "Loop",
    "Map",
    "Op",
    "Pool",
    "PredictAndRoute",
    "QuantizedAdd",
    "QuantizedSoftmax",
    "Reduce",
    "Routing",
    "RowwiseOp",
    "Scatter",
    "Softmax",
    "Squash",
    "SumPixels",
    "TopK",
    "Transfer",
    "Wait",
    "Window",
    "conv_of",
]
