"""Loops and branches: they copy operands into the arena of a body, which is their scratch, and results out of it."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from nncc_runtime.layout import Layout
from nncc_runtime.ops import Branch, Control, Loop
from nncc_runtime.program import Place
from nncc_runtime.subprogram import Subprogram

from ..csyntax import c_type, linear
from ..kernel import Kernel, Operand, Site, shared_code_of
from ..target import Target
from ..unit import Unit
from .loops import Nest

_SCRATCH_ALIGNMENT = 4
_COPY_CODE_BYTES = 64


@dataclass(frozen=True, eq=False)
class CompiledBody(Subprogram):
    steps: Kernel
    """All of its layers as one kernel, whose statements see `uint8_t *arena`."""
    alignment: int


@dataclass(frozen=True)
class _Copy:
    """Between an operand, or one element of a sequence, and a dense place in the body's arena."""

    operand: Operand
    place: Place
    _: KW_ONLY
    inwards: bool
    each_trip: bool = False

    def __str__(self) -> str:
        layout, place = self.operand.layout, self.place
        if not layout.size:
            return ""
        outside = Layout(layout.shape[1:], layout.strides[1:]) if self.each_trip else layout
        nest = Nest.over([outside, Layout.dense(outside.shape)], slice(None), "i")
        at = linear(("trip", layout.strides[0] if self.each_trip else 0), (nest.indices[0], 1))
        outer = f"{self.operand.name}[{at}]"
        inner = f"(({c_type(place.dtype)} *)(void *)(body + {place.address + place.offset_bytes}))[{nest.indices[1]}]"
        return nest.around(f"{inner} = {outer};" if self.inwards else f"{outer} = {inner};")


def loop_kernels(site: Site, target: Target) -> list[Kernel]:
    op = site.op
    assert isinstance(op, Loop)
    (body,) = _bodies(op)
    program = body.program
    reads = [_Copy(x, port.place, inwards=True, each_trip=True) for x, port in zip(site.inputs, program.inputs)]
    starts = [_Copy(x, place, inwards=True) for x, place in zip(site.inputs[len(reads) :], program.states)]
    writes = [
        _Copy(y, port.place, inwards=False, each_trip=stack)
        for y, port, stack in zip(site.outputs, program.outputs, op.stacked)
    ]

    def statements(unit: Unit) -> str:
        trip = _lines([*reads, _call(unit, body), *(copy for copy in writes if copy.each_trip)])
        trip += f"\n{unit.macro('YIELD')}();"
        repeated = f"for (int32_t trip = 0; trip < {op.count}; trip++) {{\n{trip}\n}}"
        return _lines([*starts, repeated, *(copy for copy in writes if not copy.each_trip)])

    return [_kernel(site, target, statements)]


def branch_kernels(site: Site, target: Target) -> list[Kernel]:
    op, (condition, *operands) = site.op, site.inputs
    assert isinstance(op, Branch)

    def arm(unit: Unit, body: CompiledBody) -> str:
        reads = (_Copy(x, port.place, inwards=True) for x, port in zip(operands, body.program.inputs))
        writes = (_Copy(y, port.place, inwards=False) for y, port in zip(site.outputs, body.program.outputs))
        return _lines([*reads, _call(unit, body), *writes])

    def statements(unit: Unit) -> str:
        chosen, otherwise = (arm(unit, body) for body in _bodies(op))
        return f"if ({condition.name}[0]) {{\n{chosen}\n}} else {{\n{otherwise}\n}}"

    return [_kernel(site, target, statements)]


def _bodies(op: Control) -> list[CompiledBody]:
    return [body for body in op.bodies if isinstance(body, CompiledBody)]


def _lines(statements: Sequence[object]) -> str:
    return "\n".join(map(str, statements))


def _call(unit: Unit, body: CompiledBody) -> str:
    steps = f"(void)arena;\n{body.steps.emit(unit)}\n{unit.macro('FENCE')}();"
    if not body.steps.may_fail:
        return f"{unit.routine('body', 'uint8_t *arena', steps)}(body);"
    routine = unit.routine("body", "uint8_t *arena", f"{steps}\nreturn 0;", returns="int")
    return f"const int status = {routine}(body);\nif (status) return status;"


def _kernel(site: Site, target: Target, statements: Callable[[Unit], str]) -> Kernel:
    op, costs = site.op, target.costs
    assert isinstance(op, Control)
    bodies = _bodies(op)
    steps, operands = [body.steps for body in bodies], (*site.inputs, *site.outputs)
    alignment = max(body.alignment for body in bodies)
    slack = max(0, alignment - _SCRATCH_ALIGNMENT)

    def emit(unit: Unit) -> str:
        gap = f" + (0u - (uintptr_t)scratch) % {alignment}" if slack else ""
        return f"uint8_t *const body = (uint8_t *)scratch{gap};\n{statements(unit)}"

    copying = sum(x.layout.size for x in operands) * (costs.load + costs.store + costs.loop)
    return replace(
        steps[0],
        name=op.label,
        emit=emit,
        cycles=int(op.repeats * (max(body.cycles for body in steps) + costs.loop) + copying + costs.call),
        code_bytes=sum(body.code_bytes + _COPY_CODE_BYTES * (1 + len(operands)) for body in steps),
        stack_bytes=max(body.stack_bytes for body in steps) + target.frame_bytes,
        scratch_bytes=max(body.scratch_bytes for body in steps) + slack,
        weight_bytes=sum(body.weight_bytes for body in steps),
        shared_code=shared_code_of(steps),
        may_fail=any(body.may_fail for body in steps),
    )
