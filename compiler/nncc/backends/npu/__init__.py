"""Fits a plan to the accelerator's buffers, and joins the commands of its layers into one image."""

from .budget import plan_in_feature_buffer
from .capsules import with_matrices_in_routing
from .linker import Linker
from .unfusing import with_offloadable_layers

__all__ = ["Linker", "plan_in_feature_buffer", "with_matrices_in_routing", "with_offloadable_layers"]
