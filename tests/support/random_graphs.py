"""Seeded random graphs, on which the C, the reference and onnxruntime must agree.

A graph grows a layer at a time. onnxruntime runs it after each, which gives the layer's shape and range, and throws
out a layer that does not suit its input.
"""

from dataclasses import dataclass

import numpy as np
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import nncc

from .checks import assert_close, run_c, run_onnxruntime
from .nets import Net

MOST_ELEMENTS = 6000
SAMPLES = 2


@dataclass
class Value:
    """Always float32, with four axes."""

    name: str
    shape: tuple[int, ...]


class RandomGraph:
    def __init__(self, seed):
        self.net = net = Net(seed, opset=21)
        self.rng = net.rng
        self.dtype = self.pick(None, None, np.int8, np.int8, np.uint8)
        #: For each quantised tensor, its name, and the node that dequantises it.
        self.steps = {}
        self.values, self.samples = [], {}
        for _ in range(self.pick(1, 1, 2)):
            shape = self.pick(1, 1, 1, 2), self.pick(1, 3, 4, 8), self.between(1, 20), self.between(1, 14)
            self.samples[name := net.input(shape)] = net.normal(SAMPLES, *shape)
            self.keep(net.Identity(name))
        wanted = len(self.values) + self.between(2, 9)
        while len(self.values) < wanted:
            self.grow()
        self.outputs = list(dict.fromkeys([self.values[-1].name, *(self.pick(*self.values).name for _ in range(2))]))
        del self.outputs[self.between(1, 3) :]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def grow(self):
        x = self.values[-1] if self.rng.random() < 0.7 else self.pick(*self.values)
        layers = [self.conv] * 4 + [self.binary, self.view] * 2 + [self.unary, self.pool, self.dense, self.concat]
        layers += [self.reduce, self.resize, self.pad, self.transposed, self.product, self.softmax]
        layers += [self.recurrent, self.scan, self.branch] * (self.dtype is None)
        nodes, constants = len(self.net.nodes), len(self.net.initializers)
        if not self.keep(self.pick(*layers)(self.net, x)):
            del self.net.nodes[nodes:], self.net.initializers[constants:]

    def keep(self, name):
        try:
            (y,) = run_onnxruntime(self.net.model(name), self.samples).values()
        except (Fail, InvalidArgument, RuntimeException):
            return False
        if not (0 < y[0].size <= MOST_ELEMENTS and 0.05 < np.abs(y).max() < 100):
            return False
        if self.dtype:
            low, high = min(y.min(), 0), max(y.max(), 0)
            scale = (high - low) / 255 * self.pick(1, 1, 0.7)
            scale = self.pick(scale, scale, 2.0 ** np.ceil(np.log2(scale)))
            zero = np.iinfo(self.dtype).min + round(-low / (high - low) * 255)
            steps = self.net.quantize(name, scale, zero, self.dtype)
            name = self.net.dequantize(steps, scale, zero, self.dtype)
            self.steps[steps] = self.net.nodes[-1].name
        self.values.append(Value(name, y.shape[1:]))
        return True

    def weights(self, net, *shape, axis=0):
        """Maybe sparse, with dead filters, and quantised to 8 or 4 bits or asymmetrically."""
        values = self.net.normal(*shape) / np.sqrt(np.prod(shape) / shape[axis], dtype=np.float32)
        values *= self.rng.random(shape) < self.pick(1, 1, 0.5, 0.1)
        np.moveaxis(values, axis, 0)[self.rng.random(shape[axis]) < self.pick(0, 0, 0.3)] = 0
        if not self.dtype and self.rng.random() < 0.8:
            return values
        most, zero, dtype = self.pick((127, 0, np.int8), (127, 0, np.int8), (7, 0, np.int8), (150, 110, np.uint8))
        others = tuple(i for i in range(len(shape)) if i != axis)
        scale = np.maximum(np.abs(values).max(others, keepdims=True), 1e-3) / most
        steps = np.clip(np.rint(values / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        return net.DequantizeLinear(steps, scale.ravel(), np.full(scale.size, zero, dtype), axis=axis)

    def window(self):
        kernel = self.pick([1, 1], [3, 3], [3, 3], [self.between(1, 5), self.between(1, 4)])
        pads = self.pick([0] * 4, [k // 2 for k in kernel] * 2, [self.between(0, k - 1) for k in kernel * 2])
        return {"kernel_shape": kernel, "pads": pads, "strides": self.pick([1, 1], [1, 1], [2, 2], [2, 1], [1, 3])}

    def like(self, x):
        """Another value of the same shape, if there is one."""
        return self.pick(*[y for y in self.values if y.shape == x.shape and y is not x] or [x]).name

    def activation(self, net, y):
        return self.pick(lambda y: y, net.Relu, lambda y: net.Clip(y, -0.5, 1.5))(y)

    def conv(self, net, x):
        channels, window = x.shape[1], self.window()
        groups = self.pick(1, 1, channels, 2 - channels % 2)
        filters = groups * (self.pick(1, 1, 2) if groups == channels > 1 else self.between(1, 12))
        weights = self.weights(net, filters, channels // groups, *window["kernel_shape"])
        dilations = self.pick([1, 1], [1, 1], [1, 1], [2, 2], [3, 1])
        y = net.Conv(x.name, weights, self.net.normal(filters) / 4, group=groups, dilations=dilations, **window)
        return self.activation(net, y)

    def transposed(self, net, x):
        filters, window = self.between(1, 6), self.window()
        weights = self.weights(net, x.shape[1], filters, *window["kernel_shape"], axis=1)
        return self.activation(net, net.ConvTranspose(x.name, weights, self.net.normal(filters) / 4, **window))

    def dense(self, net, x):
        flat = self.pick(list(x.shape), [x.shape[0], 1, 1, int(np.prod(x.shape[1:]))])
        width = self.between(1, 20)
        y = net.MatMul(net.Reshape(x.name, flat), self.weights(net, flat[3], width, axis=1))
        return self.activation(net, net.Add(y, self.net.normal(width)))

    def product(self, net, x):
        return net.MatMul(x.name, net.Transpose(self.like(x), perm=[0, 1, 3, 2]))

    def pool(self, net, x):
        window = self.pick(self.window(), {"kernel_shape": [2, 2], "strides": [2, 2]})
        if any(np.less(x.shape[2:], window["kernel_shape"])) or self.rng.random() < 0.2:
            return net.GlobalAveragePool(x.name)
        if self.rng.random() < 0.5:
            return net.MaxPool(x.name, **window)
        return net.AveragePool(x.name, count_include_pad=self.pick(0, 1), **window)

    def unary(self, net, x):
        return self.pick(net.Relu, net.Sigmoid, net.Tanh, net.HardSwish, net.LeakyRelu, net.Abs, net.Neg)(x.name)

    def binary(self, net, x):
        constant = self.net.normal(*(self.pick(1, size) for size in x.shape))
        other = self.pick(self.like(x), self.like(x), self.pick(*self.values).name, constant)
        return self.activation(net, self.pick(net.Add, net.Add, net.Sub, net.Mul, net.Max, net.PRelu)(x.name, other))

    def view(self, net, x):
        axis, kind = self.between(0, 3), self.between(0, 3)
        size = x.shape[axis]
        if kind == 0:
            return net.Transpose(x.name, perm=self.rng.permutation(4).tolist())
        if kind == 1:
            return net.Reshape(x.name, self.rng.permutation(x.shape))
        if kind == 2:
            return net.Gather(x.name, self.rng.integers(-size, size, self.between(1, 12)), axis=axis)
        start, stop = self.between(-size, size), self.pick(-99, 99, self.between(0, size))
        return net.Slice(x.name, [start], [stop], [axis], [self.pick(1, 1, 2, -1)])

    def concat(self, net, x):
        others = [self.pick(self.like(x), self.pick(*self.values).name) for _ in range(self.pick(1, 1, 2))]
        return net.Concat(*self.rng.permutation([x.name, *others]).tolist(), axis=self.pick(1, 1, 2, 3))

    def pad(self, net, x):
        pads = [self.between(0, min(2, size - 1)) * self.pick(0, 1) for size in x.shape * 2]
        return net.Pad(x.name, pads, mode=self.pick("constant", "constant", "edge", "reflect"))

    def reduce(self, net, x):
        axes = self.pick([2, 3], [self.between(0, 3)])
        return self.pick(net.ReduceMean, net.ReduceSum, net.ReduceMax)(x.name, axes)

    def softmax(self, net, x):
        return net.Softmax(x.name, axis=self.pick(1, 3))

    def resize(self, net, x):
        scales = np.float32([1, 1, self.pick(1, 2, 2), self.pick(0.5, 2, 2, 4)])
        mode = self.pick("half_pixel", "asymmetric")
        return net.Resize(x.name, "", scales, mode=self.pick("nearest", "linear"), coordinate_transformation_mode=mode)

    def recurrent(self, net, x):
        (kind, gates), hidden = self.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), self.between(1, 9)
        direction, count = self.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
        weights = (self.weights(net, count, gates * hidden, width, axis=1) for width in (x.shape[3], hidden))
        sequence = net.Reshape(x.name, [x.shape[0] * x.shape[1], *x.shape[2:]])
        return getattr(net, kind)(sequence, *weights, hidden_size=hidden, direction=direction)

    def inner(self, net, x):
        """Layers for a subgraph. They keep the shape, and may read values from outside."""
        channels = x.shape[1]
        y = net.Conv(x.name, self.weights(net, channels, channels, 3, 3), pads=[1] * 4) if self.pick(0, 1) else x.name
        return net.Tanh(self.pick(net.Add, net.Mul)(y, self.like(x)))

    def scan(self, net, x):
        body = net.subnet()
        state, gain = Value(body.input(x.shape), x.shape), body.input([])
        following = body.Mul(self.inner(body, state), gain)
        graph = body.graph(following, body.Identity(self.pick(state.name, following)))
        last, stack = net.Scan(x.name, net.normal(self.between(1, 4)), outputs=2, body=graph, num_scan_inputs=1)
        return self.pick(last, net.ReduceSum(stack, [0], keepdims=0), net.Gather(stack, np.int64(-1)))

    def branch(self, net, x):
        arms = {name: net.subnet() for name in ("then_branch", "else_branch")}
        first = net.Gather(net.Reshape(self.values[0].name, [-1]), np.int64(0))
        return net.If(net.Less(first, 0.0), **{name: arm.graph(self.inner(arm, x)) for name, arm in arms.items()})

    def check_each_layer(self):
        """Gives the outputs. onnxruntime is fed our integers, since a steep layer magnifies a step into many."""
        ours = nncc.compile(self.net.model(*self.steps, *self.outputs)).run(self.samples)
        outputs = {name: ours.pop(name) for name in self.outputs}
        model, fed = self.net.model(*self.steps), dict(self.samples)
        for node in model.graph.node:
            if node.name in self.steps.values():
                fed[name := f"our_{node.input[0]}"] = ours[node.input[0]]
                declared = Net()
                node.input[0] = declared.input(fed[name].shape[1:], self.dtype, name)
                model.graph.input.extend(declared.inputs)
        assert_close(ours, run_onnxruntime(model, fed), steps=1)
        return outputs


def check_seed(seed, targets=("portable", "cortex-m4")):
    graph = RandomGraph(seed)
    model, samples = graph.net.model(*graph.outputs), graph.samples
    options = {"target": graph.pick(*targets), "optimize": graph.pick("balanced", "speed", "ram", "flash")}
    options["weight_format"] = graph.pick(*["auto"] * 6, "dense", "list", "columns", "rle")
    compiled = nncc.compile(model, **options)
    reference = compiled.run(samples)
    if graph.dtype:
        # With no layer's result on show, some fuse, and may round the other way.
        assert_close(reference, graph.check_each_layer(), share=0.05)
    else:
        assert_close(reference, run_onnxruntime(model, samples))
    assert_close(run_c(compiled, samples).outputs, reference, share=1e-6 if graph.dtype else 1e-4)
