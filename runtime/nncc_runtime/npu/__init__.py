"""A model of the sparse int8 accelerator, which executes an image from its bytes and counts what that takes."""

from .hardware import Hardware, HardwareError

__all__ = ["Hardware", "HardwareError"]
