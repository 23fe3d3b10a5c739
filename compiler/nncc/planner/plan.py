"""What planning gives the backends."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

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
    moved_bytes: int = field(default=0, kw_only=True)
    """To and from external memory, in one run."""
    bodies: Mapping[int, tuple["Plan", ...]] = field(default_factory=dict, kw_only=True)
    """The plans inside each loop or branch, by its place among the layers."""

    @property
    def cycles(self) -> int:
        return sum(kernel.cycles for kernel in self.kernels)

    @property
    def weight_bytes(self) -> int:
        return sum(kernel.weight_bytes for kernel in self.kernels) + sum(x.nbytes for x in self.program.constants)

    def walk(self) -> Iterator["Plan"]:
        """This plan, then that of every body inside it."""
        yield self
        for bodies in self.bodies.values():
            for body in bodies:
                yield from body.walk()


def site_of(layer: Layer) -> Site:
    inputs, outputs = ([(p.dtype, p.layout, p.ring) for p in places] for places in (layer.inputs, layer.outputs))
    return Site.of(layer.op, inputs, outputs, layer.band)
