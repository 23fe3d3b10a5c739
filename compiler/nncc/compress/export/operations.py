"""Each primitive as ONNX operators."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from nncc_runtime.expr import Expr, Input, Literal
from nncc_runtime.layout import Layout
from nncc_runtime.ops import (
    Assemble,
    Branch,
    Conv,
    Cumulate,
    Gather,
    Loop,
    Map,
    Pool,
    Reduce,
    Routing,
    Scatter,
    Softmax,
    Squash,
    SumPixels,
    TopK,
)
from nncc_runtime.types import INT32, INT64, Shape, TensorType

from ...errors import UnsupportedError
from ...ir import Graph, Node, Tensor, View
from .capsules import write_routing, write_squash
from .expressions import NoOperatorError, inputs_named, is_plain_quantization, write_expression
from .windows import write_conv, write_pool
from .writer import TO_ONNX, Value, Writer, unrepeated

_REDUCTIONS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def write_graph(w: Writer, graph: Graph, inputs: Mapping[str, View], outputs: Mapping[str, View]) -> onnx.GraphProto:
    w.values |= {x.tensor: Value(name, x.shape) for name, x in inputs.items()}
    for node in graph.nodes:
        w.origin = node.origins[0] if node.origins else ""
        try:
            w.values.update(zip(node.outputs, _write(w, node)))
        except NoOperatorError as error:
            raise UnsupportedError(
                f"the quantised or pruned model cannot be written as ONNX: nncc has no ONNX form for {error} "
                f"(from {', '.join(map(repr, node.origins))}). It compiles, but --save-onnx and verify cannot take it."
            ) from error
    for name, y in outputs.items():
        if name not in inputs:
            w.add_output(w.read(y), name)

    def declared(ports: Mapping[str, View]) -> list[onnx.ValueInfoProto]:
        types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in ports.items()}
        return [helper.make_tensor_value_info(name, types[name], x.shape) for name, x in ports.items()]

    return helper.make_graph(w.nodes, w.name("graph"), declared(inputs), declared(outputs))


def _write(w: Writer, node: Node) -> Sequence[Value]:
    match op := node.op:
        case Conv():
            return [write_conv(w, op, node)]
        case Pool():
            return [write_pool(w, op, node)]
        case Map():
            return _map(w, op.expr, node)
        case Assemble():
            return [_assemble(w, op, node)]
    return [Value(name, y.type.shape) for name, y in zip(_in_stored_order(w, node), node.outputs, strict=True)]


def _in_stored_order(w: Writer, node: Node) -> Sequence[str]:
    x, *others = node.inputs
    match op := node.op:
        case Loop():
            return _loop(w, op, node)
        case Branch():
            return _branch(w, node)
        case Reduce():
            axes = w.integers(range(x.rank - op.axes, x.rank))
            total = w.add(_REDUCTIONS[op.fold], _elementwise(w, op.expr, node.inputs), axes, keepdims=0)
            return [write_expression(w, op.finish, inputs_named(op.finish, [total]))]
        case SumPixels():
            return [w.add("ReduceSum", w.read_image(x, 1), w.integers([0, 2, 3]), keepdims=0)]
        case Softmax():
            return [w.add("Softmax", w.read(x), axis=1)]
        case Squash():
            return [write_squash(w, op.squasher, w.read(x))]
        case Routing():
            return [write_routing(w, op, x)]
        case Cumulate(fold="add"):
            return [w.add("CumSum", w.read(x), w.constant(np.array(-1, INT64)))]
        case Gather():
            return [w.add("GatherElements", w.read(x), w.cast(w.read(others[0]), INT64), axis=op.axis)]
        case Scatter():
            operands = w.read(x), w.cast(w.read(others[0]), INT64), w.read(others[1])
            return [w.add("ScatterElements", *operands, axis=op.axis, reduction=op.fold or "none")]
        case TopK():
            values = w.read(x) if x.dtype.itemsize > 2 or x.dtype.kind == "f" else w.cast(w.read(x), INT32)
            return [w.cast(w.add_many("TopK", [values, w.integers([op.count])], 2, largest=int(op.largest))[1], INT32)]
    raise NoOperatorError(f"{op.label} {op.details()}".strip())


def _map(w: Writer, expr: Expr, node: Node) -> Sequence[Value]:
    """Between two windows it stays in ONNX's order of axes."""
    match is_plain_quantization(expr, "dequantize") and expr.operands:
        case Input(_, index), Literal() as scale, Literal() as zero_point if node.inputs[index].is_whole:
            if node.inputs[index].data is None:
                w.dequantized[node.output] = node.inputs[index].tensor, scale, zero_point
                return []
    for x in node.inputs:
        if x.is_whole and (like := w.value_of(x.tensor)) and like.is_image:
            layouts = [layout for view in node.inputs if (layout := view.layout.reshape(like.stored.shape))]
            if len(layouts) == len(node.inputs):
                views = [View(view.tensor, layout.transpose(TO_ONNX)) for view, layout in zip(node.inputs, layouts)]
                return [Value(_elementwise(w, expr, views), like.shape, is_image=True)]
    if len(node.inputs) == 1 and node.inputs[0].is_whole and (like := w.value_of(node.inputs[0].tensor)):
        return [Value(_elementwise(w, expr, [View(node.inputs[0].tensor, Layout.dense(like.shape))]), like.shape)]
    return [Value(_elementwise(w, expr, node.inputs), node.output.type.shape)]


def _elementwise(w: Writer, expr: Expr, inputs: Sequence[View]) -> str:
    """ONNX broadcasts for itself, so an input is repeated only if nothing else gives the result its shape."""
    views = {
        x: View(inputs[x.index].tensor, unrepeated(inputs[x.index].layout)) for x in expr.walk() if isinstance(x, Input)
    }
    y = write_expression(w, expr, {leaf: w.read(view) for leaf, view in views.items()})
    shape = np.broadcast_shapes(*(view.shape for view in views.values()))
    return y if shape == inputs[0].shape else w.add("Expand", y, w.integers(inputs[0].shape))


def _assemble(w: Writer, op: Assemble, node: Node) -> Value:
    def joined(pieces: list[tuple[Shape, str]], axis: int) -> str:
        """Pieces that fill a tensor lie in a grid."""
        if len(pieces) == 1:
            return pieces[0][1]
        starts = sorted({corner[axis] for corner, _ in pieces})
        slabs = [joined([piece for piece in pieces if piece[0][axis] == start], axis + 1) for start in starts]
        return slabs[0] if len(slabs) == 1 else w.add("Concat", *slabs, axis=axis)

    if op.fill is None:
        return Value(joined(list(zip(op.corners, map(w.read, node.inputs))), 0), op.shape)
    if len(node.inputs) > 1:
        raise NoOperatorError("padding between several pieces")
    (x,), (before,) = node.inputs, op.corners
    pads = w.integers([*before, *(room - start - size for room, start, size in zip(op.shape, before, x.shape))])
    return Value(w.add("Pad", w.read(x), pads, w.constant(np.array(op.fill, x.dtype))), op.shape)


def _loop(w: Writer, op: Loop, node: Node) -> list[str]:
    """As a Scan. It needs a sequence to count its trips by, and has the last value only of a state."""
    (body,) = node.bodies
    operands, scanned = [w.read(x) for x in node.inputs], len(body.inputs)
    sequences, ports = operands[:scanned], [x.view for x in body.inputs]
    if not sequences:
        counter = np.zeros(op.count, INT32)
        sequences, ports = [w.constant(counter)], [Tensor(TensorType(INT32, ())).view]
    nexts = [state.next for state in body.states]
    lasts = {i: nexts.index(y.view) for i, y in enumerate(body.outputs) if not op.stacked[i] and y.view in nexts}
    stacks = [i for i in range(len(body.outputs)) if i not in lasts]
    inputs = {w.name("carried"): state.current.view for state in body.states} | {w.name("element"): x for x in ports}
    outputs = {w.name("next"): y for y in (*nexts, *(body.outputs[i].view for i in stacks))}
    proto = write_graph(w.body(), body, inputs, outputs)
    names = w.add_many("Scan", [*operands[scanned:], *sequences], len(outputs), body=proto, num_scan_inputs=len(ports))
    results = {i: names[state] for i, state in lasts.items()}
    for i, name in zip(stacks, names[len(nexts) :]):
        results[i] = name if op.stacked[i] else w.add("Gather", name, w.constant(np.array(-1, INT64)))
    return [results[i] for i in range(len(body.outputs))]


def _branch(w: Writer, node: Node) -> list[str]:
    condition, *operands = map(w.read, node.inputs)
    arms = []
    for body in node.bodies:
        inputs = [x.view for x in body.inputs]
        inner = w.body()
        inner.values = {x.tensor: Value(name, x.shape) for name, x in zip(operands, inputs)}
        arms.append(write_graph(inner, body, {}, {w.name("result"): y for y in body.results}))
    return w.add_many("If", [condition], len(node.outputs), then_branch=arms[0], else_branch=arms[1])
