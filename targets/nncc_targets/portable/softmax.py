"""Softmax."""

from nncc_runtime.expr import Expr, Input, apply
from nncc_runtime.ops import QuantizedSoftmax
from nncc_runtime.types import FLOAT32

from ..kernel import Kernel, Site
from ..target import Target
from ..templating import render
from ..unit import Unit
from . import scalars


def float_kernels(site: Site, target: Target) -> list[Kernel]:
    power = apply("exp", Input(FLOAT32, 0) - Input(FLOAT32, 1))
    return [_float_kernel(site, target, form) for form in scalars.forms(power)]


def _float_kernel(site: Site, target: Target, power: Expr) -> Kernel:
    costs = target.costs

    def emit(unit: Unit) -> str:
        lines, value = scalars.statements(unit, power, [f"x[i * {site.inputs[0].layout.strides[1]}]", "top"])
        return render("portable", "softmax", x=site.inputs[0], out=site.output, lines=lines, power=value)

    cycles = site.output.layout.size * (scalars.cycles(power, costs) + 3 * costs.loop + 12)
    code = 160 + scalars.code_bytes(power)
    kernel = Kernel("softmax", emit, int(cycles + site.calls * costs.call), code, target.frame_bytes)
    return scalars.calling(kernel, power)


def integer_kernels(site: Site, target: Target) -> list[Kernel]:
    op, costs = site.op, target.costs
    assert isinstance(op, QuantizedSoftmax)

    def emit(unit: Unit) -> str:
        powers = unit.table("powers", op.powers)
        return render("portable", "quantized_softmax", op=op, x=site.inputs[0], out=site.output, powers=powers)

    cycles = site.output.layout.size * (3 * costs.loop + costs.divide + 20) + site.calls * costs.call
    return [Kernel("softmax", emit, int(cycles), 240 + op.powers.nbytes, target.frame_bytes)]
