"""Builds loops and branches. Their bodies are written as if they could see every view around them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from nncc_runtime.ops import Branch, Loop
from nncc_runtime.types import TensorType

from ..errors import UnsupportedError
from .builder import Builder
from .graph import Graph, State, Tensor, Terminal, View

MOST_TRIPS = 2**31 - 1
MOST_FOLDED_TRIPS = 10_000
"""Of a loop that runs at compile time."""

B = TypeVar("B", bound=Builder)
Step = Callable[[B, list[View], list[View]], tuple[Sequence[View], Sequence[View]]]
"""From a builder, the states and an element of each sequence, to the next states and this trip's outputs."""


class ChangingStateError(ValueError):
    pass


def loop(
    b: B, count: int, initial: Sequence[View], sequences: Sequence[View], step: Step[B]
) -> tuple[list[View], list[View]]:
    """The last states, and each output of `step` stacked along a new axis 0. One trip needs no loop."""
    if count == 1:
        finals, outputs = step(b, list(initial), [element(b, x, 0) for x in sequences])
        return list(finals), [b.reshape(y, (1, *y.shape)) for y in outputs]
    body, operands = loop_body(b, initial, sequences, step)
    return close_loop(b, count, body, operands, len(initial))


def loop_body(b: B, initial: Sequence[View], sequences: Sequence[View], step: Step[B]) -> tuple[Graph, list[View]]:
    """A body whose outputs are the next states and then those of `step`, and the operands of its loop."""
    body = Graph([Terminal(f"x{i}", Tensor(TensorType(x.dtype, x.shape[1:])).view) for i, x in enumerate(sequences)])
    inner, states = b.into(body.nodes), [Tensor(x.type) for x in initial]
    nexts, outputs = step(inner, [state.view for state in states], [x.view for x in body.inputs])
    for state, value in zip(states, nexts, strict=True):
        if value.type != state.type:
            raise ChangingStateError(f"its body turns a carried {state.type} into {value.type}")
    stored = {y: inner.whole(y) for y in dict.fromkeys([*nexts, *outputs])}
    body.outputs = [Terminal(f"y{i}", stored[y]) for i, y in enumerate([*nexts, *outputs])]
    body.states = [State(f"s{i}", state, stored[value]) for i, (state, value) in enumerate(zip(states, nexts))]
    # What the body reads from around it is a state that never changes, so that it is copied in only once.
    captured = _capture(body, _free_tensors(body))
    body.states += [State(f"outer{i}", tensor, tensor.view) for i, tensor in enumerate(captured.values())]
    return body, [*sequences, *initial, *(tensor.view for tensor in captured)]


def close_loop(
    b: Builder, count: int, body: Graph, operands: Sequence[View], carried: int
) -> tuple[list[View], list[View]]:
    """Finishes what `loop_body` began. `carried` is the number of its initial values."""
    if count == 0:
        stacks = [b.full((0, *y.view.shape), 0, y.view.dtype) for y in body.outputs[carried:]]
        return list(operands[len(body.inputs) :][:carried]), stacks
    most = MOST_FOLDED_TRIPS if all(x.data is not None for x in operands) else MOST_TRIPS
    if count > most:
        raise UnsupportedError(f"it makes {count:,} trips, and the limit is {most:,}. Export it with fewer")
    results = b.add_many(Loop((body,), count, tuple(i >= carried for i in range(len(body.outputs)))), *operands)
    return list(results[:carried]), list(results[carried:])


def branch(b: B, condition: View, arms: Sequence[Callable[[B], Sequence[View]]]) -> Sequence[View]:
    """The results of the first arm if `condition` holds, else of the second. If that is known, only one is built."""
    condition = b.reshape(condition, (1,))
    if condition.data is not None:
        return arms[0 if condition.data.item() else 1](b)
    bodies = Graph(), Graph()
    for body, arm in zip(bodies, arms, strict=True):
        inner = b.into(body.nodes)
        body.outputs = [Terminal(f"y{i}", inner.whole(y)) for i, y in enumerate(arm(inner))]
    free = list(dict.fromkeys(tensor for body in bodies for tensor in _free_tensors(body)))
    for body in bodies:
        body.inputs = [Terminal(f"x{i}", tensor.view) for i, tensor in enumerate(_capture(body, free).values())]
    return b.add_many(Branch(bodies), condition, *(tensor.view for tensor in free))


def element(b: Builder, sequence: View, index: int) -> View:
    return b.reshape(sequence.slice(0, range(index, index + 1)), sequence.shape[1:])


def backwards(sequence: View) -> View:
    return sequence.slice(0, range(sequence.shape[0])[::-1])


def _free_tensors(body: Graph) -> list[Tensor]:
    own = {*body.arguments, *(tensor for node in body.nodes for tensor in node.outputs)}
    read = [*(x for node in body.nodes for x in node.inputs), *body.results]
    return list(dict.fromkeys(x.tensor for x in read if x.tensor.data is None and x.tensor not in own))


def _capture(body: Graph, outer: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Has the body read a tensor of its own in place of each outer one."""
    own = {tensor: Tensor(tensor.type) for tensor in outer}

    def local(view: View) -> View:
        return replace(view, tensor=own.get(view.tensor, view.tensor))

    for node in body.nodes:
        node.inputs = tuple(map(local, node.inputs))
    for terminal in body.outputs:
        terminal.view = local(terminal.view)
    for state in body.states:
        state.next = local(state.next)
    return own
