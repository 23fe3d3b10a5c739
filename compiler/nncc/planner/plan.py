"""What planning gives the backends."""

from dataclasses import dataclass

from nncc_runtime.program import Layer, Program
from nncc_targets import Kernel, Site


@dataclass(frozen=True)
class Plan:
    program: Program
    kernels: tuple[Kernel, ...]
    """The one chosen for each of the program's layers."""
    lower_bound_bytes: int
    """The most bytes of the arena that are live at once."""
    stack_bytes: int
    flash_bytes: int
    """An estimate."""


def site_of(layer: Layer) -> Site:
    inputs, outputs = ([(p.dtype, p.layout, p.ring) for p in places] for places in (layer.inputs, layer.outputs))
    return Site.of(layer.op, inputs, outputs, layer.band)
