"""Checks a compiled model: ONNX against the reference, and the reference against the C, one layer at a time."""

from .checks import verify
from .results import Accuracy, Difference, LayerCheck, Verification

__all__ = ["Accuracy", "Difference", "LayerCheck", "Verification", "verify"]
