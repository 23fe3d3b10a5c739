"""Concatenation and padding, where they need a copy."""

from nncc_runtime.layout import Layout
from nncc_runtime.ops import Assemble

from ..csyntax import linear
from ..kernel import Kernel, Site
from ..target import Target
from ..unit import Unit
from . import scalars
from .loops import Nest


def kernels(site: Site, target: Target) -> list[Kernel]:
    op, out, costs = site.op, site.output, target.costs
    assert isinstance(op, Assemble)

    def emit(unit: Unit) -> str:
        loops = []
        if op.fill is not None:
            nest = Nest.over([out.layout], slice(None), "i")
            loops.append(nest.around(f"{out.name}[{nest.indices[0]}] = {scalars.number(unit, op.fill, out.dtype)};"))
        for piece, corner in zip(site.inputs, op.corners):
            nest = Nest.over([Layout(piece.layout.shape, out.layout.strides), piece.layout], slice(None), "i")
            at = linear((nest.indices[0], 1), constant=sum(i * s for i, s in zip(corner, out.layout.strides)))
            loops.append(nest.around(f"{out.name}[{at}] = {piece.name}[{nest.indices[1]}];"))
        return "\n".join(loops)

    elements = sum(x.layout.size for x in site.inputs) + out.layout.size * (op.fill is not None)
    cycles = elements * (costs.load + costs.store + costs.loop) + costs.call
    return [Kernel(op.label, emit, int(cycles), 96 * (1 + len(site.inputs)), target.frame_bytes)]
