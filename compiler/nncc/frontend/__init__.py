"""Reads an ONNX model and lowers it to the IR."""

from .loading import load_model
from .lowering import lower
from .registry import operator_table

__all__ = ["load_model", "lower", "operator_table"]
