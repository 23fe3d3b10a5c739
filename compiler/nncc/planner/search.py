"""Plans a graph layer by layer, with whole tensors."""

from dataclasses import replace

from nncc.ir import Builder, Graph, Node, Tensor, View
from nncc.options import Options
from nncc_runtime.expr import Input
from nncc_runtime.formats import with_packed_filters
from nncc_runtime.ops import Map
from nncc_runtime.program import Layer, Place, Port, Program, Step
from nncc_runtime.types import round_up
from nncc_targets import Site, Target

from .packing import Buffer, lower_bound, pack
from .plan import Plan


def plan(graph: Graph, target: Target, options: Options) -> Plan:
    nodes = list(graph.nodes)
    currents = {state.current for state in graph.states}
    builder = Builder(nodes)
    nexts = [builder.copy(s.next) if s.next.tensor in currents else builder.whole(s.next) for s in graph.states]
    for state, value in zip(graph.states, nexts):
        nodes.append(Node(Map(Input(value.dtype, 0)), (builder.reshape(value, [value.layout.size]),), (state.current,)))

    def outputs(node: Node) -> list[View]:
        return [builder.reshape(t.view, [t.type.size]) if t in currents else t.view for t in node.outputs]

    kernels = []
    lives = {tensor: [0, 1] for tensor in graph.arguments}
    for step, node in enumerate(nodes, 1):
        reads, writes = ([(x.dtype, x.layout, 0) for x in views] for views in (node.inputs, outputs(node)))
        kernels.append(min(target.candidates(Site.of(node.op, reads, writes)), key=lambda kernel: kernel.cycles))
        for tensor in [*(x.tensor for x in node.inputs if x.tensor.data is None), *node.outputs]:
            lives.setdefault(tensor, [step, step])[1] = step + 1
    for tensor in [*currents, *(x.view.tensor for x in graph.outputs)]:
        lives[tensor][1] = len(nodes) + 2
    buffers = [Buffer(t.type.nbytes, start, end, max(4, t.type.dtype.itemsize)) for t, (start, end) in lives.items()]
    buffers += [Buffer(kernel.scratch_bytes, step, step + 1, 8) for step, kernel in enumerate(kernels, 1)]
    offsets = pack(buffers)
    addresses = dict(zip(lives, offsets))
    constants: dict[Tensor, int] = {}

    def place(view: View) -> Place:
        if view.tensor.data is None:
            return Place("arena", addresses[view.tensor], view.dtype, view.layout)
        return Place("constant", constants.setdefault(view.tensor, len(constants)), view.dtype, view.layout)

    layers = []
    for i, (node, kernel) in enumerate(zip(nodes, kernels)):
        op = with_packed_filters(node.op, kernel.format)
        name = f"{op.label.replace('+', '_')}_{i}"
        layer = Layer(name, node.origins, op, tuple(map(place, node.inputs)), tuple(map(place, outputs(node))))
        layers.append(replace(layer, scratch_address=offsets[len(lives) + i], scratch_bytes=kernel.scratch_bytes))
    program = Program(
        tuple(Port(x.name, place(x.view), x.scale, x.zero_point) for x in graph.inputs),
        tuple(Port(x.name, place(x.view), x.scale, x.zero_point) for x in graph.outputs),
        tuple(place(state.current.view) for state in graph.states),
        tuple(layers),
        tuple(map(Step, range(len(layers)))),
        tuple(t.data for t in constants if t.data is not None),
        round_up(max([1, *(offset + buffer.size for offset, buffer in zip(offsets, buffers))]), 8),
    )
    shared = {key: size for kernel in kernels for key, size in kernel.shared_code.items()}
    flash = sum(k.code_bytes + k.weight_bytes for k in kernels) + sum(shared.values())
    flash += sum(data.nbytes for data in program.constants)
    stack = max((kernel.stack_bytes for kernel in kernels), default=0) + target.frame_bytes
    return Plan(program, tuple(kernels), lower_bound(buffers), stack, flash)
