"""The targets: for each family of cores, its descriptions and the C kernels that it adds."""

from .kernel import Kernel, Operand, Site
from .target import Target, built_in_targets, read_target
from .unit import Unit

__all__ = ["Kernel", "Operand", "Site", "Target", "Unit", "built_in_targets", "read_target"]
