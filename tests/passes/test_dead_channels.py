"""Dead channels go, and no bit of the result changes."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nncc import Options, passes
from nncc.frontend import lower
from nncc.ir import interpret, verify
from nncc_runtime.ops import Conv
from support.nets import Net

CHANNELS = 8
channel_sets = st.lists(st.integers(0, CHANNELS - 1), max_size=CHANNELS)


def convolution(net, x, shape, silent=(), ignored=(), bias=None, **attributes):
    weights = net.rng.integers(-127, 128, shape).astype(np.int8)
    weights[list(silent)] = weights[:, list(ignored)] = 0
    bias = net.rng.integers(-9000, 9000, shape[0]) if bias is None else np.full(shape[0], bias)
    y = net.Conv(
        x,
        net.weights(weights, [0.004] * shape[0]),
        net.weights(bias.astype(np.int32), [0.0002] * shape[0]),
        **attributes,
    )
    return net.requantize(net.Relu(y), 0.05, -128)


def narrowed(seed, silent=(), ignored=(), middle=(), pads=0, bias=None):
    """The first layer's channels after the pass."""
    net = Net(seed)
    y = convolution(
        net, net.dequantize(net.input([1, 3, 8, 8], np.int8), 0.05, 0), (CHANNELS, 3, 1, 1), silent, bias=bias
    )
    for kind in middle:
        if kind == "depthwise":
            y = convolution(net, y, (CHANNELS, 1, 3, 3), ignored[:1], group=CHANNELS, pads=[1] * 4)
        else:
            y = net.Tanh(y) if kind == "Tanh" else getattr(net, kind)(y, kernel_shape=[2, 2], pads=[1, 0, 0, 1])
            y = net.requantize(y, 0.05, -128)
    graph = lower(net.model(convolution(net, y, (4, CHANNELS, 3, 3), ignored=ignored, pads=[pads] * 4)), Options())
    passes.PASSES["integers"](graph)

    x = net.rng.choice(np.int8([-128, -5, 60, 127]), (1, 3, 8, 8))
    (before,) = interpret(graph, [x])
    passes.PASSES["dead channels"](graph)
    verify(graph)
    assert np.array_equal(interpret(graph, [x])[0], before)
    return next(node.op.outputs for node in graph.nodes if isinstance(node.op, Conv))


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    channel_sets,
    channel_sets,
    st.lists(st.sampled_from(["depthwise", "MaxPool", "AveragePool", "Tanh"]), max_size=2),
    st.integers(0, 1),
)
def test_results_are_unchanged(seed, silent, ignored, middle, pads):
    assert narrowed(seed, silent, ignored, middle, pads) <= max(1, CHANNELS - len(set(ignored)))


def test_a_constant_channel_folds_into_the_next_bias():
    assert narrowed(0, silent=[1, 2, 5], bias=5000) == 5


def test_padding_keeps_a_constant_channel_unless_it_is_zero():
    assert narrowed(0, silent=[1, 2, 5], pads=1, bias=5000) == 8
    assert narrowed(0, silent=[1, 2, 5], pads=1, bias=-5) == 5


def test_an_unread_channel_goes_from_the_layers_between():
    assert narrowed(0, ignored=[0, 7], middle=["depthwise", "MaxPool"]) == 6
