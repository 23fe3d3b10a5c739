"""Runs a graph on many samples at once, a node at a time, so that a layer can be changed before the next one runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nncc_runtime.ops import Branch, Conv, Loop, Map, Op, Pool, Reduce, Routing, Softmax, Squash, Window
from nncc_runtime.types import Array

from ..errors import NnccError
from ..ir import Graph, Node, Tensor, View
from ..progress import stage

CHUNK_ELEMENTS = 1 << 20
"""How many intermediate values are computed at a time."""
MOST_BYTES = 1 << 28
"""For the tensors of one batch."""
LARGEST_FITTED = 1e14
"""Refitting adds up millions of squares of a layer's inputs in float32."""

Watch = Callable[[Tensor, Array], None]
"""Is shown each tensor's values as they are written: in a loop's body, on each trip."""


class Batch:
    """The tensors that are still to be read, each shaped [sample, element]."""

    def __init__(self, graph: Graph, arguments: Sequence[Array], count: int, watch: Watch | None = None) -> None:
        self.count, self.watch = count, watch
        self.values: dict[Tensor, Array] = {}
        self._write(graph.arguments, arguments)
        self._readers = graph.read_counts()

    def read(self, view: View) -> Array:
        if (data := view.data) is not None:
            return np.broadcast_to(data, (self.count, *view.shape))
        return view_of(view, self.values[view.tensor])

    def step(self, node: Node) -> None:
        self._write(node.outputs, self.evaluate(node, self.watch))
        for view in node.inputs:
            self._readers[view.tensor] -= 1
            if not self._readers[view.tensor]:
                self.values.pop(view.tensor, None)

    def evaluate(self, node: Node, watch: Watch | None) -> list[Array]:
        """The results of the next node, which are not kept."""
        op, inputs = node.op, [self.read(view) for view in node.inputs]
        results = [np.empty((self.count, *t.type.shape), t.type.dtype) for t in node.outputs]
        if isinstance(op, Loop):
            (body,) = node.bodies
            sequences, states = inputs[: len(body.inputs)], inputs[len(body.inputs) :]
            for trip in range(op.count):
                values = run(body, [*(x[:, trip] for x in sequences), *states], self.count, watch)
                for result, value, stacked in zip(results, values, op.stacked):
                    result[:, trip if stacked else ...] = value
                states = values[len(results) :]
        elif isinstance(op, Branch):
            for body, taken in zip(node.bodies, (inputs[0][:, 0], ~inputs[0][:, 0])):
                if count := int(taken.sum()):
                    for result, value in zip(results, run(body, [x[taken] for x in inputs[1:]], count, watch)):
                        result[taken] = value
        else:
            largest = max(x[0].size for x in (*inputs, *results))
            for chunk in chunks(self.count, largest * (op.window.taps if isinstance(op, Conv | Pool) else 1)):
                for result, value in zip(results, _evaluate(op, [x[chunk] for x in inputs])):
                    result[chunk] = value.reshape(result[chunk].shape)
        return results

    def _write(self, tensors: Sequence[Tensor], values: Sequence[Array]) -> None:
        for tensor, x in zip(tensors, values, strict=True):
            self.values[tensor] = x.reshape(self.count, tensor.type.size)
            if self.watch:
                self.watch(tensor, self.values[tensor])


def run(graph: Graph, arguments: Sequence[Array], count: int, watch: Watch | None = None) -> list[Array]:
    """The values of `graph.results`."""
    batch = Batch(graph, arguments, count, watch)
    for node in graph.nodes:
        batch.step(node)
    return [batch.read(view) for view in graph.results]


def layer_inputs(graph: Graph, batches: Sequence[Batch], title: str) -> Iterator[tuple[Node, list[Array]]]:
    """Runs the batches side by side, and gives each convolution with what it reads in each. A loop's trips are samples.

    The first batch has already run the layer. The others run it as the caller leaves it.
    """
    with stage(title, sum(isinstance(node.op, Conv) for node in graph.all_nodes())) as advance:
        for node in graph.nodes:
            found = [_convolution_inputs(batch, node) for batch in batches]
            batches[0].step(node)
            for layer, x in found[0].items():
                # Pruning can send samples down another branch, and they then no longer pair up.
                inputs = [seen[layer] if len(seen.get(layer, ())) == len(x) else x for seen in found]
                check_finite(layer, *(bound for x in inputs for bound in (x.min(), x.max())), most=LARGEST_FITTED)
                yield layer, inputs
                advance()
            for batch in batches[1:]:
                batch.step(node)


def _convolution_inputs(batch: Batch, node: Node) -> dict[Node, Array]:
    if isinstance(node.op, Conv):
        return {node: batch.read(node.inputs[0])}
    layers = [inner for body in node.bodies for inner in body.all_nodes() if isinstance(inner.op, Conv)]
    seen: dict[Tensor, list[Array]] = {layer.inputs[0].tensor: [] for layer in layers}
    if layers:
        batch.evaluate(node, lambda tensor, values: seen.get(tensor, []).append(values))
    # In the order of the samples and not of the trips, so that any run of them covers whole sequences.
    joined = {
        tensor: np.concatenate(parts, axis=int(len(set(map(len, parts))) == 1)).reshape(-1, tensor.type.size)
        for tensor, parts in seen.items()
        if parts
    }
    return {layer: view_of(x, joined[x.tensor]) for layer in layers if (x := layer.inputs[0]).tensor in joined}


def check_finite(node: Node, *values: float, most: float = np.inf) -> None:
    if not (np.abs(values) < most).all():
        names = ", ".join(map(repr, node.origins))
        raise NnccError(
            f"--calibration: the samples bring a huge value, a NaN or an infinity to {names}. "
            "Check that they are scaled as the model expects."
        )


def view_of(view: View, flat: Array) -> Array:
    """In each sample of its tensor's elements."""
    strides = flat.strides[0], *(stride * flat.strides[1] for stride in view.layout.strides)
    return np.lib.stride_tricks.as_strided(flat[:, view.layout.offset :], (len(flat), *view.shape), strides)


def chunks(count: int, elements_each: int) -> list[slice]:
    size = max(1, CHUNK_ELEMENTS // max(1, elements_each))
    return [slice(start, start + size) for start in range(0, count, size)]


def patches(conv: Conv, x: Array) -> Array:
    """What each filter multiplies in a batch, as [group, output pixel, weight]."""
    window = _stacked(conv.window, len(x))
    rows = range(window.images * window.rows.outputs)
    read = window.rows_read(rows)
    taps = window.patches(rows, x.reshape(-1, *x.shape[2:])[read.start : read.stop], conv.pad_value)
    grouped = taps.reshape(-1, window.taps, conv.groups, conv.inputs // conv.groups).transpose(2, 0, 1, 3)
    return grouped.reshape(conv.groups, grouped.shape[1], -1)


def _stacked(window: Window, count: int) -> Window:
    return replace(window, images=window.images * count)


def _evaluate(op: Op, inputs: Sequence[Array]) -> Sequence[Array]:
    if isinstance(op, Map | Reduce):
        return op.evaluate(*inputs)
    if isinstance(op, Conv | Pool):
        op = replace(op, window=_stacked(op.window, len(inputs[0])))
    elif not isinstance(op, Softmax | Squash | Routing):
        return [np.stack(column) for column in zip(*(op.evaluate(*sample) for sample in zip(*inputs)))]
    return op.evaluate(*(x.reshape(-1, *x.shape[2:]) for x in inputs))


def live_bytes(graph: Graph) -> int:
    """The most that a batch holds for each sample, if it also keeps what a loop's layers read on every trip."""
    last: dict[Tensor, Node] = {view.tensor: node for node in graph.nodes for view in node.inputs}
    for view in graph.results:
        last.pop(view.tensor, None)
    peak = live = sum(tensor.type.nbytes for tensor in graph.arguments)
    for node in graph.nodes:
        live += sum(tensor.type.nbytes for tensor in node.outputs)
        repeats = node.op.count if isinstance(node.op, Loop) else 1
        peak = max(peak, live + repeats * sum(map(live_bytes, node.bodies)))
        live -= sum(t.type.nbytes for t in {x.tensor for x in node.inputs} if t.data is None and last.get(t) is node)
    return max(1, peak)
