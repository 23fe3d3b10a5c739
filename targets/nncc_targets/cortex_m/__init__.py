"""Kernels on the DSP instructions of the Cortex-M4."""

from ..kernel import Kernel, Site
from ..target import Target


def kernels(site: Site, target: Target) -> list[Kernel]:
    return []
