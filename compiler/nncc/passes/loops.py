"""Drops what a loop or a branch computes, keeps or is handed for nothing."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from nncc_runtime.layout import Layout
from nncc_runtime.ops import Branch, Loop
from nncc_runtime.types import INT8

from ..ir import Builder, Graph, Node, Tensor, Terminal, View
from .rewriting import remove_unread


def trim_bodies(graph: Graph) -> None:
    remove_unread(graph)
    readers: defaultdict[Tensor, list[Node | None]] = defaultdict(list)
    for view in graph.results:
        readers[view.tensor].append(None)
    for node in reversed(graph.nodes):
        if node.bodies:
            _keep_outputs(node, [bool(readers[tensor]) for tensor in node.outputs])
            if isinstance(node.op, Loop):
                for index, tensor in enumerate(node.outputs):
                    _keep_last_only(node, index, readers[tensor])
            _drop_unread_operands(node)
        for view in node.inputs:
            readers[view.tensor].append(node)
    remove_unread(graph)


def _keep_outputs(node: Node, wanted: list[bool]) -> None:
    node.outputs = tuple(tensor for tensor, keep in zip(node.outputs, wanted) if keep)
    for body in node.bodies:
        body.outputs = [terminal for terminal, keep in zip(body.outputs, wanted) if keep]
    if isinstance(node.op, Loop):
        node.op = replace(node.op, stacked=tuple(stack for stack, keep in zip(node.op.stacked, wanted) if keep))


def _keep_last_only(node: Node, index: int, readers: list[Node | None]) -> None:
    """A classifier reads only the last step of a sequence, so the others need no memory."""
    op, stack = node.op, node.outputs[index]
    assert isinstance(op, Loop)
    last = Tensor(node.bodies[0].outputs[index].view.type)
    skipped = stack.type.size - last.type.size
    if not op.stacked[index] or not all(
        reader and all(x.layout.span.start >= skipped for x in reader.inputs if x.tensor is stack) for reader in readers
    ):
        return
    for reader in filter(None, readers):
        reader.inputs = tuple(
            View(last, Layout(x.shape, x.layout.strides, x.layout.offset - skipped)) if x.tensor is stack else x
            for x in reader.inputs
        )
    node.outputs = (*node.outputs[:index], last, *node.outputs[index + 1 :])
    node.op = replace(op, stacked=(*op.stacked[:index], False, *op.stacked[index + 1 :]))


def _drop_unread_operands(node: Node) -> None:
    uses = [(body.arguments, body.needed_by([y.view for y in body.outputs])) for body in node.bodies]
    wanted = [any(arguments[i] in needed for arguments, needed in uses) for i in range(len(uses[0][0]))]
    if isinstance(node.op, Loop) and not any(wanted):
        # It repeats constants. Every node has an input, so it keeps one that is itself a constant.
        (body,), zeros = node.bodies, Builder.constant(np.zeros(1, INT8))
        body.inputs, body.states = [Terminal("x0", Tensor(zeros.type).view)], []
        node.inputs = (zeros.broadcast((node.op.count, 1)),)
        remove_unread(body)
        return
    for body in node.bodies:
        body.states = [state for state, keep in zip(body.states, wanted[len(body.inputs) :]) if keep]
        body.inputs = [terminal for terminal, keep in zip(body.inputs, wanted) if keep]
        remove_unread(body)
    condition = [True] if isinstance(node.op, Branch) else []
    node.inputs = tuple(view for view, keep in zip(node.inputs, condition + wanted, strict=True) if keep)
