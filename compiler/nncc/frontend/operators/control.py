"""If, Scan and Loop."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx

from nncc_runtime.ops.base import require
from nncc_runtime.types import BOOL, INT64

from ...errors import UnsupportedError
from ...ir import Graph, View, interpret
from ...ir.control import MOST_FOLDED_TRIPS, ChangingStateError, backwards, branch, close_loop, loop, loop_body
from ..arguments import axis_of, integer
from ..context import Context
from ..interface import declared_inputs, declared_shape
from ..nodes import all_nodes
from ..registry import operator

_MOST_UNROLLED_TRIPS = 256


@operator("If", raw_types=True)
def if_(b: Context, condition: View, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto) -> Sequence[View]:
    """If the condition is known only at run time, both branches must give the same shapes."""
    return branch(b, condition, [lambda b: b.lower_graph(then_branch), lambda b: b.lower_graph(else_branch)])


@operator("Scan", raw_types=True)
def scan(
    b: Context,
    *inputs: View | None,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[View]:
    """Without the `sequence_lens` of opset 8."""
    operands = [x for x in inputs if x]
    carried = len(operands) - num_scan_inputs
    require(0 <= carried < len(operands), f"it cannot scan {num_scan_inputs} of {len(operands)} inputs")

    def step(b: Context, states: list[View], elements: list[View]) -> tuple[list[View], list[View]]:
        results = b.lower_graph(body, [*states, *elements])
        return results[:carried], results[carried:]

    def run(b: Context, operands: list[View]) -> list[View]:
        sequences = []
        for x, axis, reverse in _each(operands[carried:], scan_input_axes, scan_input_directions or directions):
            x = x.transpose(sorted(range(x.rank), key=axis.__ne__))
            sequences.append(backwards(x) if reverse else x)
        results, stacks = loop(b, _length(sequences), operands[:carried], sequences, step)
        for y, axis, reverse in _each(stacks, scan_output_axes, scan_output_directions):
            results.append(
                (backwards(y) if reverse else y).transpose([*range(1, axis + 1), 0, *range(axis + 1, y.rank)])
            )
        return results

    if b.opset > 8:
        return run(b, operands)
    if inputs[0]:
        raise UnsupportedError("its sequence_lens is not supported. Convert the model to a newer opset")
    return loop(b, _length(operands), [], operands, lambda b, _, sample: ([], run(b, sample)))[1]


def _each(views: list[View], axes: Sequence[int], directions: Sequence[int]) -> list[tuple[View, int, int]]:
    require({len(axes), len(directions)} <= {0, len(views)}, f"it needs {len(views)} axes and directions")
    facts = itertools.zip_longest(views, axes, directions)
    return [(x, axis_of(axis or 0, x.rank), reverse or 0) for x, axis, reverse in facts]


def _length(sequences: Sequence[View]) -> int:
    require(len({x.shape[0] for x in sequences}) == 1, "its sequences differ in length")
    return sequences[0].shape[0]


@operator("Loop", raw_types=True)
def loop_(
    b: Context, count: View | None = None, condition: View | None = None, *initial: View, body: onnx.GraphProto
) -> list[View]:
    """The number of trips must be known at compile time. A body whose shapes change from trip to trip is unrolled,
    for up to 256 trips."""
    require(bool(count or condition), "it never ends")
    require(len(declared_inputs(body)) == len(initial) + 2 <= len(body.output) + 1, "its body does not fit its inputs")
    limit = max(0, integer(count, "trip count")) if count else np.iinfo(INT64).max
    if condition and not integer(condition, "condition"):
        limit = 0
    source = _Loop(body, initial, limit, conditional=bool(condition))
    try:
        return source.rolled(b)
    except (UnsupportedError, ChangingStateError):
        # Unrolling one loop inside another would take exponential time.
        if all(node.op_type != "Loop" for node in all_nodes(body.node)) and (results := source.unrolled(b)):
            return results
        raise


@dataclass(frozen=True)
class _Loop:
    body: onnx.GraphProto
    initial: Sequence[View]
    limit: int
    conditional: bool

    @cached_property
    def changing(self) -> list[int]:
        """Exporters carry weights and bounds through a loop too. Those stay what they are outside it."""
        copies = {node.output[0]: node.input[0] for node in self.body.node if node.op_type == "Identity"}

        def original(name: str) -> str:
            for _ in copies:
                name = copies.get(name, name)
            return name

        pairs = zip(self.body.input[2:], self.body.output[1 : 1 + len(self.initial)])
        return [i for i, (before, after) in enumerate(pairs) if original(after.name) != before.name]

    def carried(self, states: Sequence[View]) -> list[View]:
        changed = dict(zip(self.changing, states, strict=True))
        return [changed.get(i, x) for i, x in enumerate(self.initial)]

    def step(self, b: Context, states: list[View], _: Sequence[View] = ()) -> tuple[list[View], list[View]]:
        """The first state counts the trips, and the first output says whether to go on."""
        scalars = zip((states[0], b.full((), True, BOOL)), self.body.input)
        counter, proceed = (b.reshape(x, [1] * len(declared_shape(declared) or ())) for x, declared in scalars)
        again, *results = b.lower_graph(self.body, [counter, proceed, *self.carried(states[1:])])
        nexts = [b.map(lambda trip: trip + 1, states[0]), *(results[i] for i in self.changing)]
        return nexts, [again if self.conditional else proceed, *results[len(self.initial) :]]

    def start(self, b: Context) -> list[View]:
        return [b.full((), 0, INT64), *(self.initial[i] for i in self.changing)]

    def rolled(self, b: Context) -> list[View]:
        states = self.start(b)
        body, operands = loop_body(b, states, [], self.step)
        trips = self.trips(body, body.outputs.pop(len(states)).view, operands)
        finals, stacks = close_loop(b, trips, body, operands, len(states))
        return [*self.carried(finals[1:]), *stacks]

    def trips(self, body: Graph, again: View, operands: Sequence[View]) -> int:
        """Runs the part of the body that the condition depends on."""
        needed = body.needed_by([again])
        kept = [(state, x) for state, x in zip(body.states, operands) if state.current in needed]
        values = [x.data for _, x in kept if x.data is not None]
        if self.limit and len(values) < len(kept):
            raise UnsupportedError(
                "when it ends depends on the model's inputs. Export it with a fixed number of trips, or use --const"
            )
        nodes = [node for node in body.nodes if needed.intersection(node.outputs)]
        test = Graph([], [replace(body.outputs[0], view=again)], [state for state, _ in kept], nodes)
        for trip in range(self.limit):
            proceed, *nexts = interpret(test, values)
            if not proceed.item():
                return trip + 1
            if all(map(np.array_equal, values, nexts)):
                break
            if trip == MOST_FOLDED_TRIPS:
                raise UnsupportedError(f"its condition still holds after {trip:,} trips. Give it only a trip count")
            values = nexts
        return self.limit

    def unrolled(self, b: Context) -> list[View] | None:
        states, rows = self.start(b), []
        for trip in range(1, min(self.limit, _MOST_UNROLLED_TRIPS) + 1):
            states, (again, *outputs) = self.step(b, states)
            rows.append([b.reshape(y, (1, *y.shape)) for y in outputs])
            if again.data is None and trip < self.limit:
                break
            if trip == self.limit or not np.all(again.data):
                return [*self.carried(states[1:]), *(b.concat(column, 0) for column in zip(*rows))]
        return None
