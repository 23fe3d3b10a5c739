"""Writes out the trips of a loop."""

from nncc_runtime.ops import Loop

from ...ir import Node, Tensor, View
from ...ir.control import element
from ..rewriting import Rewriter


def unrolled(r: Rewriter, node: Node) -> list[View]:
    assert isinstance(node.op, Loop)
    (body,) = node.bodies
    sequences, states = node.inputs[: len(body.inputs)], list(node.inputs[len(body.inputs) :])
    values: dict[Tensor, View] = {}

    def read(view: View) -> View:
        if (source := values.get(view.tensor)) is None:
            return view
        return r.through_or_copy(view, source if source.data is None else r.constant(source.data))

    trips = []
    for trip in range(node.op.count):
        values.update(zip(body.arguments, [*(element(r, x, trip) for x in sequences), *states]))
        for inner in body.nodes:
            values.update(zip(inner.outputs, r.add_many(inner.op, *map(read, inner.inputs))))
        trips.append([read(y.view) for y in body.outputs])
        states = [read(state.next) for state in body.states]
    return [
        r.concat([r.reshape(y, (1, *y.shape)) for y in results], 0) if stacked else results[-1]
        for results, stacked in zip(zip(*trips), node.op.stacked)
    ]
