"""Each quantised form is within a step of onnxruntime, runs in integers where it can, and keeps its weights small."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nncc
from nncc_runtime.ops import conv_of
from support.checks import assert_close, check, float_layers, run_onnxruntime, samples_for
from support.layers import windows
from support.nets import Net

MS = {"domain": "com.microsoft"}


def steps(net, *shape, dtype=np.int8):
    limits = ml_dtypes.iinfo(dtype)
    return net.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def resize(mode, factor, **attributes):
    return lambda net, x, _: net.Resize(x, "", np.float32([1, 1, factor, factor]), mode=mode, **attributes)


LAYERS = {
    "mul": lambda net, x, y: net.Mul(x, y),
    "mul by a row": lambda net, x, y: net.Mul(x, net.Slice(y, [0], [1], [2])),
    "add a row": lambda net, x, y: net.Add(x, net.Slice(y, [0], [1], [2])),
    "add a quantised constant": lambda net, x, _: net.Add(x, net.weights(steps(net, 6, 6), 0.011)),
    "sub from a float constant": lambda net, x, _: net.Sub(net.normal(4, 1, 1), x),
    "batch norm": lambda net, x, _: net.BatchNormalization(x, *net.normal(3, 4), np.abs(net.normal(4)) + 1),
    "prelu": lambda net, x, _: net.PRelu(x, net.weights(steps(net, 4, 1, 1), 0.004)),
    "max": lambda net, x, y: net.Max(x, y),
    "sum of three": lambda net, x, y: net.Relu(net.Sum(x, y, net.Transpose(x, perm=[0, 1, 3, 2]))),
    "matmul": lambda net, x, y: net.Mul(net.MatMul(x, net.Transpose(y, perm=[0, 1, 3, 2])), 0.25),
    "mean": lambda net, x, _: net.ReduceMean(x, [1]),
    "reduce max": lambda net, x, _: net.ReduceMax(x, [3]),
    "gather": lambda net, x, _: net.Gather(x, [5, 0, 3, 3, 1, 4, 0, 2, 5, 1, 1, 4], axis=3),
    "concat": lambda net, x, y: net.Concat(x, y, axis=1),
    "reflect": lambda net, x, _: net.Pad(x, [0, 0, 1, 2, 0, 0, 2, 1], mode="reflect"),
    "depth to space": lambda net, x, _: net.DepthToSpace(x, blocksize=2),
    "nearest": resize("nearest", 1.5),
    "bilinear": resize("linear", 2),
    "bilinear to the corners": resize("linear", 2, coordinate_transformation_mode="align_corners"),
    "conv transpose": lambda net, x, _: net.ConvTranspose(
        x, net.weights(steps(net, 4, 3, 3, 3), [0.002, 0.003, 0.001], axis=1), net.normal(3), strides=[2, 2]
    ),
}


def between_quantizers(layer, dtype=np.int8, scales=(0.021, 0.017, 0.033), zeros=(3, -9, 5)):
    net = Net(opset=21)
    limits = np.iinfo(dtype)
    scales = [scale * 256 / (limits.max - limits.min + 1) for scale in scales]
    zeros = [zero + (limits.max + limits.min + 1) // 2 for zero in zeros]
    x, y = (net.dequantize(net.input([1, 4, 6, 6], dtype), *facts, dtype) for facts in zip(scales[:2], zeros))
    return net.model(net.quantize(LAYERS[layer](net, x, y), scales[2], zeros[2], dtype))


@pytest.mark.parametrize("layer", LAYERS)
def test_an_8_bit_layer_has_no_float_and_no_bias(layer):
    for dtype in (np.int8, np.uint8):
        model = between_quantizers(layer, dtype)
        compiled = nncc.compile(model)
        assert not float_layers(compiled), compiled.ir
        samples = samples_for(compiled, 20)
        (got,), (want,) = compiled.run(samples).values(), run_onnxruntime(model, samples).values()
        errors = got.astype(int) - want
        assert np.abs(errors).max() <= 1
        assert abs(errors.mean()) < 0.01


@pytest.mark.parametrize("layer", ["prelu", "matmul", "bilinear to the corners"])
def test_the_c_gives_the_same_bits(layer):
    model = between_quantizers(layer)
    check(nncc.compile(model), model)


@settings(max_examples=80)
@given(
    st.sampled_from(list(LAYERS)),
    st.sampled_from([np.int8, np.uint8, np.int16, np.uint16]),
    st.tuples(*[st.floats(-14, 2).map(lambda power: 2**power)] * 3),
    st.tuples(*[st.integers(-128, 127)] * 3),
)
def test_any_scales_stay_within_a_step(layer, dtype, scales, zeros):
    # Floats themselves cannot resolve a 16-bit step that is much finer than the input's.
    scales = (*scales[:2], max(*scales, 0.01)) if np.dtype(dtype).itemsize > 1 else scales
    model = between_quantizers(layer, dtype, scales, zeros)
    compiled = nncc.compile(model)
    samples = samples_for(compiled)
    assert_close(compiled.run(samples), run_onnxruntime(model, samples), steps=1)


@settings(max_examples=25)
@given(windows, st.sampled_from([np.int16, np.uint16]), st.integers(-(2**15), 2**15 - 1), st.sampled_from([1, 2, 4]))
def test_a_16_bit_convolution_runs_in_integers(window, dtype, zero, groups):
    net, axes = Net(opset=21), (window.rows, window.columns)
    zero += 2**15 * (dtype == np.uint16)
    x = net.dequantize(net.input([window.images, 4, *(axis.size for axis in axes)], dtype), 1e-4, zero, dtype)
    weights = net.weights(steps(net, 4, 4 // groups, *(axis.kernel for axis in axes)), [0.001, 0.002, 0.003, 0.001])
    pads = [axis.before for axis in axes] + [axis.after for axis in axes]
    moves = {"strides": [axis.stride for axis in axes], "dilations": [axis.dilation for axis in axes]}
    y = net.Conv(x, weights, net.normal(4), group=groups, pads=pads, **moves)
    model = net.model(net.quantize(net.Relu(y), 3e-4, zero, dtype))
    compiled = nncc.compile(model)
    assert not float_layers(compiled), compiled.ir
    samples = samples_for(compiled)
    assert_close(compiled.run(samples), run_onnxruntime(model, samples), steps=1)


def test_a_float_bias_may_be_finer_than_the_sums():
    net = Net()
    x = net.dequantize(net.input([8, 1], np.int8), 0.125, 0)
    y = net.Gemm(x, net.weights(np.int8([[1, -2]]), [0.08, 0.06], axis=1), np.float32([0.0152, -0.0111]))
    model = net.model(net.quantize(y, 0.0008, 0))
    compiled = nncc.compile(model)
    assert not float_layers(compiled)
    check(compiled, model, {"x0": np.arange(-4, 4, dtype=np.int8).reshape(1, 8, 1)})


def weight_forms(net, depth, width):
    """Each form of a [depth, width] matrix, and the bits a weight that it may take, scales included."""

    def dequantized(dtype, scales, asymmetric, **attributes):
        zero = steps(net, *scales, dtype=dtype) if asymmetric else np.zeros(scales, dtype)
        scale = net.rng.uniform(0.5, 1, scales).astype(np.float32) / ml_dtypes.iinfo(dtype).max / 8
        return lambda: net.DequantizeLinear(steps(net, depth, width, dtype=dtype), scale, zero, **attributes)

    return {
        "int8": (dequantized(np.int8, [width], False, axis=1), 9),
        "asymmetric uint8": (dequantized(np.uint8, [width], True, axis=1), 9.5),
        "int8 along the sum": (dequantized(np.int8, [depth], True, axis=0), 9.5),
        "int4": (dequantized(ml_dtypes.int4, [width], False, axis=1), 5),
        "blocked int4": (dequantized(ml_dtypes.int4, [depth // 32, width], False, axis=0, block_size=32), 5.5),
        "blocked uint4": (dequantized(ml_dtypes.uint4, [depth // 32, width], True, axis=0, block_size=32), 5.5),
    }


@pytest.mark.parametrize("quantized_input", [False, True])
@pytest.mark.parametrize("form", weight_forms(Net(), 32, 1))
def test_weights_stay_small(form, quantized_input):
    net, depth, width = Net(opset=21), 128, 48
    weights, bits = weight_forms(net, depth, width)[form]
    x = net.input([2, depth])
    y = net.MatMul(net.requantize(x, 0.03, 7) if quantized_input else x, weights())
    model = net.model(net.quantize(y, 0.02, -3) if quantized_input else y)
    compiled = nncc.compile(model, optimize="flash")
    assert compiled.report["weight_bytes"] * 8 <= bits * depth * width + 64 * width
    check(compiled, model)


def test_an_embedding_stays_small():
    net = Net()
    table = net.weights(steps(net, 200, 16), net.rng.uniform(0.01, 0.02, 200))
    model = net.model(net.Gather(table, net.input([5], np.int64)))
    compiled = nncc.compile(model)
    assert compiled.report["weight_bytes"] == 200 * (16 + 4)
    check(compiled, model, {"x0": net.rng.integers(-200, 200, (2, 5))})


@pytest.mark.parametrize("zero_points", [False, True])
def test_matmul_n_bits(zero_points):
    net = Net()
    packed, scales = steps(net, 24, 3, 8, dtype=np.uint8), np.abs(net.normal(24 * 3))
    extra = [steps(net, 24 * 2, dtype=np.uint8)] * zero_points
    model = net.model(net.MatMulNBits(net.input([3, 48]), packed, scales, *extra, K=48, N=24, block_size=16, **MS))
    compiled = nncc.compile(model)
    assert compiled.report["weight_bytes"] < packed.nbytes + scales.nbytes + 100
    check(compiled, model)


U8 = (0.02, np.uint8(120))
OUT = (0.03, np.uint8(131))
W8 = (0.002, np.int8(0))
OPERATORS = {
    "QLinearAdd": lambda net, x: net.QLinearAdd(x, *U8, steps(net, 6, dtype=np.uint8), *OUT, *OUT, **MS),
    "QLinearMul": lambda net, x: net.QLinearMul(x, *U8, net.Transpose(x, perm=[0, 1, 3, 2]), *U8, *OUT, **MS),
    "QLinearSigmoid": lambda net, x: net.QLinearSigmoid(x, *U8, 1 / 256, np.uint8(0), **MS),
    "QLinearLeakyRelu": lambda net, x: net.QLinearLeakyRelu(x, *U8, *OUT, alpha=0.2, **MS),
    "QLinearAveragePool": lambda net, x: net.QLinearAveragePool(x, *U8, *OUT, kernel_shape=[2, 3], **MS),
    "QLinearGlobalAveragePool": lambda net, x: net.QLinearGlobalAveragePool(x, *U8, *OUT, channels_last=1, **MS),
    "QLinearConcat": lambda net, x: net.QLinearConcat(*OUT, x, *U8, x, *OUT, axis=-1, **MS),
    "QLinearSoftmax": lambda net, x: net.QLinearSoftmax(x, *U8, 1 / 256, np.uint8(0), axis=-1, opset=13, **MS),
    "QLinearWhere": lambda net, x: net.QLinearWhere(net.normal(6) > 0, x, *U8, x, *OUT, *OUT, **MS),
    "QGemm": lambda net, x: net.QGemm(
        net.Flatten(x, axis=2), *U8, steps(net, 5, 36), *W8, np.int32([900] * 5), *OUT, transB=1, alpha=0.5, **MS
    ),
    "QLinearMatMul": lambda net, x: net.QLinearMatMul(x, *U8, steps(net, 6, 7), *W8, *OUT),
    "QLinearConv": lambda net, x: net.QLinearConv(
        x, *U8, steps(net, 5, 4, 3, 3, dtype=np.uint8), 0.001, np.uint8(100), *OUT, np.int32([-700] * 5), pads=[1] * 4
    ),
    "ConvInteger": lambda net, x: net.ConvInteger(
        x, steps(net, 6, 2, 3, 3, dtype=np.uint8), np.uint8(9), np.uint8(140), pads=[1, 0, 2, 1], group=2
    ),
    "MatMulInteger": lambda net, x: net.MatMulInteger(x, steps(net, 6, 7, dtype=np.uint8), np.uint8(9), np.uint8(99)),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_on_integers(name):
    net = Net()
    model = net.model(OPERATORS[name](net, net.input([1, 4, 6, 6], np.uint8)))
    compiled = nncc.compile(model)
    assert not float_layers(compiled), compiled.ir
    # On x86 without VNNI onnxruntime saturates pairs of uint8 by int8 products, which small inputs avoid.
    samples = {"x0": samples_for(compiled, 4)["x0"] // (2 if "Gemm" in name or name == "QLinearMatMul" else 1)}
    assert_close(compiled.run(samples), run_onnxruntime(model, samples), steps=int("Integer" not in name))


def test_dynamic_quantization_multiplies_in_integers():
    net = Net()
    x, scale, zero = net.DynamicQuantizeLinear(net.input([1, 3, 7, 7]), outputs=3)
    sums = net.ConvInteger(x, steps(net, 4, 3, 3, 3, dtype=np.uint8), zero, np.uint8(128), pads=[1] * 4)
    y = net.Flatten(net.Mul(net.Cast(sums, to=1), scale))
    model = net.model(net.DynamicQuantizeMatMul(y, steps(net, 196, 5) // 2, np.abs(net.normal(5)), **MS))
    compiled = nncc.compile(model, target="cortex-m4")
    assert [node.op.is_integer for node in compiled.graph.nodes if hasattr(node.op, "filters")] == [True, True]
    check(compiled, model)


def test_a_dynamically_quantized_lstm_multiplies_in_integers():
    net = Net()
    w, r = (steps(net, 2, width, 24, dtype=np.uint8) for width in (5, 6))
    parameters = [net.rng.uniform(0.002, 0.004, (2, 24)).astype(np.float32), np.full((2, 24), 128, np.uint8)] * 2
    operands = net.input([4, 1, 5]), w, r, net.normal(2, 48), "", "", "", "", *parameters
    model = net.model(*net.DynamicQuantizeLSTM(*operands, outputs=3, hidden_size=6, direction="bidirectional", **MS))
    compiled = nncc.compile(model)
    assert [conv.is_integer for node in compiled.graph.all_nodes() if (conv := conv_of(node.op))] == [True] * 4
    check(compiled, model)
