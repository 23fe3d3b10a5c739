"""Random branching graphs of int8 maps, written straight in the IR, and a way to hold a plan to their meaning."""

import numpy as np

from nncc.ir import Builder, Graph, State, Tensor, Terminal, interpret, verify
from nncc_runtime.expr import Input
from nncc_runtime.machine import Machine
from nncc_runtime.ops import Axis, Conv, Filters, Fused, Pool, QuantizedAdd, SumPixels, Window
from nncc_runtime.types import INT8, TensorType

ADD = QuantizedAdd((3, 2), 2, 2, -128, 127)


class Maps:
    """Builds a graph from views shaped [rows, columns, channels]."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.graph = Graph()
        self.builder = Builder(self.graph.nodes)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def input(self, *shape):
        view = Tensor(TensorType(INT8, shape)).view
        self.graph.inputs.append(Terminal(f"x{len(self.graph.inputs)}", view))
        return view

    def finish(self, *views):
        self.graph.outputs += [Terminal(f"y{i}", self.builder.whole(view)) for i, view in enumerate(views)]
        verify(self.graph)
        return self.graph

    def window(self, x, kernel, stride=1, dilation=1, padded=True):
        reach = (kernel - 1) * dilation
        pads = (reach // 2, reach - reach // 2) if padded or min(x.shape[:2]) <= reach else (0, 0)
        return Window(*(Axis(size, kernel, stride, dilation, *pads) for size in x.shape[:2]))

    def conv_op(self, x, filters, kernel=3, depthwise=False, **window):
        groups = x.shape[2] if depthwise else 1
        filters = groups if depthwise else filters
        weights = self.rng.integers(-127, 128, (filters, kernel, kernel, x.shape[2] // groups), np.int8)
        multiplier = np.full(filters, 2**32 / (80 * weights[0].size ** 0.5), np.int32)
        bias = self.rng.integers(-99, 99, filters, np.int32)
        return Conv(self.window(x, kernel, **window), Filters(weights, bias, multiplier), groups, pad_value=3)

    def conv(self, x, *arguments, **keywords):
        return self.builder.add(self.conv_op(x, *arguments, **keywords), x)

    def grow(self, maps):
        """A new map, from one of the last few and sometimes from others of its size."""
        pick, builder, x = self.pick, self.builder, self.pick(*maps[-3:], maps[-1], maps[-1])
        rows, _, channels = x.shape
        twin = pick(*(y for y in maps if y.shape == x.shape))
        window = {"stride": pick(1, 1, 1, 2), "dilation": pick(1, 1, 2), "padded": pick(True, True, False)}
        match pick("conv", "conv", "conv", "add", "fused", "pool", "map", "concat", "pad", "view", "scale"):
            case "conv":
                return self.conv(x, pick(2, 3, 8, channels), pick(1, 1, 2, 3, 3, 5), pick(False, False, True), **window)
            case "add":
                return builder.add(ADD, x, twin)
            case "fused":
                pool = Pool(self.window(x, 2, 2, padded=False), "max", Input(INT8, 0)) if min(x.shape[:2]) > 1 else None
                return builder.add(Fused(self.conv_op(x, channels, pick(1, 3)), ADD, pick(None, pool)), x, twin)
            case "pool":
                return builder.add(Pool(self.window(x, pick(2, 3), pick(1, 2)), "max", Input(INT8, 0)), x)
            case "map":
                return builder.map(lambda a, b: a.clamp(-50, 90) + b, x, twin)
            case "concat":
                axis = pick(0, 1, 2, 2, 2)
                fits = [y for y in maps if np.array_equal(np.delete(y.shape, axis), np.delete(x.shape, axis))]
                return builder.concat([pick(*fits), x, pick(*fits)][: pick(2, 3)], axis)
            case "pad":
                return builder.pad(x, [pick(0, 0, 2) for _ in range(3)], [pick(0, 0, 1) for _ in range(3)], -7)
            case "view":
                half, flipped = x.slice(2, range(channels // 2, channels)), x.slice(0, range(rows)[::-1])
                return pick(half, flipped, x.slice(0, range(rows // 3, rows)), x.transpose((1, 0, 2)))
            case _:
                return builder.map(lambda a, total: a + total.cast(INT8), x, builder.add(SumPixels(), x))


def random_graph(seed, nodes):
    maps = Maps(seed)
    pick, shape = maps.pick, (maps.pick(3, 8, 13, 24), maps.pick(1, 4, 9), maps.pick(1, 3, 8))
    views = [maps.input(*shape) for _ in range(pick(1, 1, 2))]
    if pick(False, False, True):
        views.append(maps.input(shape[2], *shape[:2]).transpose((1, 2, 0)))
    states = [Tensor(TensorType(INT8, shape)) for _ in range(pick(0, 0, 0, 1, 2))]
    views += [state.view for state in states]
    for _ in range(nodes):
        view = maps.grow(views)
        views.append(view if view.layout.size < 8000 else views[-1])
    for i, state in enumerate(states):
        maps.graph.states.append(State(f"s{i}", state, pick(*(x for x in views if x.shape == shape))))
    return maps.finish(views[-1], *(pick(*views) for _ in range(pick(0, 0, 1, 2))))


def runs_of(graph, count=2):
    """Inputs for some runs in a row, and the outputs that the unplanned graph gives. Both have an axis of runs."""
    rng = np.random.default_rng(0)
    inputs = {x.name: rng.integers(-128, 128, (count, *x.view.shape), np.int8) for x in graph.inputs}
    states, runs = [np.zeros(state.current.type.shape, np.int8) for state in graph.states], []
    for run in range(count):
        results = interpret(graph, [*(x[run] for x in inputs.values()), *states])
        runs.append(results[: len(graph.outputs)])
        states = [x.copy() for x in results[len(graph.outputs) :]]
    return inputs, {x.name: np.stack(column) for x, column in zip(graph.outputs, zip(*runs))}


def assert_keeps_meaning(graph, plan):
    inputs, expected = runs_of(graph)
    np.testing.assert_equal(Machine(plan.program).run_samples(inputs), expected)
