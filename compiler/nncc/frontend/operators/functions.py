"""Operators that are compiled by inlining the function that ONNX defines them as."""

from typing import Any

from ...ir import View
from ..context import Context
from ..registry import operator


@operator("FlexAttention", domain="ai.onnx.preview", raw_types=True)
@operator(
    "AffineGrid",
    "Attention",
    "BlackmanWindow",
    "CausalConvWithState",
    "CenterCropPad",
    "GeGLU",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "LinearAttention",
    "LogCumSumExp",
    "NegativeLogLikelihoodLoss",
    "Pack",
    "RotaryEmbedding",
    "SoftmaxCrossEntropyLoss",
    "SwiGLU",
    "Unpack",
    raw_types=True,
)
def inline(b: Context, *inputs: View | None, **attributes: Any) -> list[View | None]:
    return b.lower_definition(inputs)
