"""Writes a placed schedule down as a program."""

from dataclasses import replace

from nncc.ir import Tensor, Terminal, View
from nncc_runtime.formats import with_packed_filters
from nncc_runtime.ops import Op, Wait
from nncc_runtime.program import Layer, Place, Port, Program, Step
from nncc_targets import Kernel

from .placement import Placement
from .plan import Plan, site_of
from .selection import Catalogue, flash_of, stack_of
from .streams import WAIT


def assemble(placement: Placement, catalogue: Catalogue) -> Plan:
    target = catalogue.target
    workload, choices = placement.workload, placement.choices
    constants: dict[Tensor, int] = {}
    numbers: dict[Tensor, int] = {}
    layers: list[Layer] = []
    kernels: list[Kernel] = []
    steps: list[Step] = []

    def place(view: View, stage: int | None = None) -> Place:
        tensor = view.tensor
        if tensor.data is not None:
            return Place("constant", constants.setdefault(tensor, len(constants)), view.dtype, view.layout)
        ring = 0 if stage is None else choices[stage].stage.rings.get(tensor, 0)
        number = numbers.setdefault(tensor, len(numbers))
        return Place(*placement.address(tensor, stage), view.dtype, view.layout, ring, number)

    def port(terminal: Terminal) -> Port:
        return Port(terminal.name, place(terminal.view), terminal.scale, terminal.zero_point)

    def name(op: Op) -> str:
        return f"{op.label.replace('+', '_')}_{len(layers)}"

    inputs = tuple(map(port, workload.graph.inputs))
    for index, choice in enumerate(choices):
        first, calls = len(layers), placement.stream(index).calls
        for task, band, kernel in zip(choice.stage.tasks, choice.stage.bands, choice.kernels):
            reads, writes = (tuple(place(view, index) for view in views) for views in (task.inputs, task.outputs))
            op, scratch = with_packed_filters(task.op, kernel.format), placement.scratch_address(index)
            layers.append(Layer(name(op), task.origins, op, reads, writes, scratch, kernel.scratch_bytes, band))
            kernels.append(catalogue.own(kernel, site_of(replace(layers[-1], op=task.op))))
        steps += [Step(len(layers)) if call == WAIT else Step(first + call[0], call[1]) for call in calls]
        if WAIT in calls:
            layers.append(Layer(name(Wait()), (), Wait(), (), ()))
            kernels.append(target.candidates(site_of(layers[-1]))[0])

    program = Program(
        inputs,
        tuple(map(port, workload.graph.outputs)),
        tuple(place(state.current.view) for state in workload.graph.states),
        tuple(layers),
        tuple(steps),
        tuple(tensor.data for tensor in constants if tensor.data is not None),
        placement.size("arena"),
        placement.size("external"),
        tuple(place(tensor.view) for tensor in workload.next_states),
        placement.alignment,
    )
    moved = sum(choice.stage.moved_bytes for choice in choices)
    stack, flash = stack_of(choices, target), flash_of(choices)
    return Plan(program, tuple(kernels), placement.lower_bound_bytes, stack, flash, moved_bytes=moved)
