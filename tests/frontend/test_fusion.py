"""What the passes make of the maps and reductions that operators are lowered to."""

import numpy as np
import pytest

import nncc
from support.checks import assert_close, check, labels, run_c, samples_for
from support.nets import Net


def compiled_and_checked(net, y):
    model = net.model(y)
    compiled = nncc.compile(model)
    check(compiled, model)
    return compiled


def test_a_product_of_quantised_activations_is_one_integer_layer():
    net = Net()
    a, b = (
        net.dequantize(net.input([5, 9], np.int8), 0.03, 6),
        net.dequantize(net.input([9, 7], np.uint8), 0.02, 99, np.uint8),
    )
    compiled = compiled_and_checked(net, net.quantize(net.MatMul(a, b), 0.2, 1))
    (node,) = compiled.graph.nodes
    assert (node.op.expr.dtype, node.output.type.dtype) == (np.int32, np.int8)


@pytest.mark.parametrize(("is_output", "expected"), [(False, ["reduce"]), (True, ["reduce", "sqrt"])])
def test_a_map_becomes_the_finish_of_a_reduction_that_nothing_else_reads(is_output, expected):
    net = Net()
    total = net.ReduceSumSquare(net.input([4, 6]), [1])
    assert labels(nncc.compile(net.model(net.Sqrt(total), *[total] * is_output))) == expected


def test_a_transposed_convolution_takes_in_its_activation_and_stays_in_integers():
    net = Net()
    x = net.dequantize(net.input([1, 3, 4, 4], np.int8), 0.05, -7)
    w = net.weights(net.rng.integers(-127, 128, (3, 2, 3, 3), np.int8), [0.01, 0.02], axis=1)
    compiled = compiled_and_checked(net, net.quantize(net.Relu(net.ConvTranspose(x, w, strides=[2, 2])), 0.2, -20))
    assert {node.output.type.dtype.name for node in compiled.graph.nodes} == {"int8"}


def test_a_layer_with_a_float_result_multiplies_integers_after_any_quantiser():
    net = Net()
    x = net.requantize(net.Tanh(net.input([1, 16])), 0.01, 0)
    compiled = compiled_and_checked(
        net, net.MatMul(x, net.weights(net.rng.integers(-127, 128, (16, 4), np.int8), 0.01))
    )
    assert [node.op.is_integer for node in compiled.graph.nodes if node.op.label == "dense"] == [True]


def test_bilinear_upsampling_needs_no_table_of_indices():
    net = Net()
    y = net.Resize(net.input([1, 2, 5, 6]), "", np.float32([1, 1, 4, 2]), mode="linear")
    assert "gather" not in labels(compiled_and_checked(net, y))


def test_a_long_chain_of_reused_values_does_not_grow_exponentially():
    net = Net()
    x = net.input([8])
    for _ in range(60):
        x = net.Mul(x, net.Sigmoid(x))
    assert 2 < len(nncc.compile(net.model(x)).graph.nodes) < 30


def test_c_and_the_reference_round_alike_through_an_attention_block():
    net = Net(opset=20)
    x = net.LayerNormalization(net.input([9, 40]), net.normal(40))
    scores = net.Softmax(net.MatMul(net.Tanh(x), net.Transpose(x)))
    compiled = nncc.compile(net.model(net.Gelu(net.MatMul(scores, x))))
    samples = samples_for(compiled)
    assert_close(run_c(compiled, samples).outputs, compiled.run(samples), share=0)
