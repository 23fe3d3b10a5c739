"""Builds small ONNX models with seeded weights."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    """`net.Relu(x)` adds a node and gives its output's name. Inputs that are not names become initializers."""

    def __init__(self, seed=0, opset=19, prefix=""):
        self.rng = np.random.default_rng(seed)
        self.opset = opset
        self.prefix = prefix
        self.subnets = 0
        self.inputs, self.nodes, self.initializers = [], [], []

    def input(self, shape, dtype=np.float32, name=None):
        name = name or f"{self.prefix}x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def constant(self, value):
        value = np.float32(value) if type(value) is float else value
        self.initializers.append(numpy_helper.from_array(np.asarray(value), f"{self.prefix}c{len(self.initializers)}"))
        return self.initializers[-1].name

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            results = [f"{self.prefix}t{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(helper.make_node(op, names, results, f"{self.prefix}{op}{len(self.nodes)}", **attributes))
            return results[0] if outputs == 1 else results

        return add

    def quantize(self, x, scale, zero_point, dtype=np.int8):
        return self.QuantizeLinear(x, float(scale), dtype(zero_point))

    def dequantize(self, x, scale, zero_point, dtype=np.int8):
        return self.DequantizeLinear(x, float(scale), dtype(zero_point))

    def requantize(self, x, scale, zero_point, dtype=np.int8):
        return self.dequantize(self.quantize(x, scale, zero_point, dtype), scale, zero_point, dtype)

    def weights(self, steps, scale, axis=0):
        """Integer weights or biases, with a scale for each index of `axis`."""
        return self.DequantizeLinear(steps, np.asarray(scale, np.float32), axis=axis)

    def subnet(self):
        """For a subgraph, which may use the names of this net."""
        self.subnets += 1
        return Net(self.rng, self.opset, f"{self.prefix}g{self.subnets}_")

    def graph(self, *outputs):
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, "net", self.inputs, declared, self.initializers)

    def model(self, *outputs):
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in self.nodes} - {""})]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)


def small_model(seed=0):
    net = Net(seed)
    return net.model(
        net.Softmax(net.MatMul(net.Relu(net.MatMul(net.input([1, 4]), net.normal(4, 6))), net.normal(6, 3)))
    )


def int8_model():
    """Two convolutions, from int8 to int8."""
    net = Net()
    x = net.dequantize(net.input([1, 4, 8, 8], np.int8), 0.05, 3)
    for scale in (0.1, 0.2):
        weights = net.weights(net.rng.integers(-127, 128, (4, 4, 3, 3), np.int8), [0.003] * 4)
        steps = net.quantize(net.Conv(x, weights, pads=[1] * 4), scale, -5)
        x = net.dequantize(steps, scale, -5)
    return net.model(steps)
