"""Operators against onnxruntime, over random attributes and with constant weights, which ONNX's own tests lack."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import helper

import nncc
from nncc.errors import NnccError
from support.checks import assert_close, check, labels, run_c, run_onnxruntime, samples_for
from support.nets import Net


def agrees(net, *outputs, share=1e-5):
    """On the reference only, which is quick."""
    model = net.model(*outputs)
    compiled = nncc.compile(model)
    samples = samples_for(compiled)
    assert_close(compiled.run(samples), run_onnxruntime(model, samples), share=share)
    return compiled


def integers(data, low, high, count):
    return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))


@given(st.data(), st.sampled_from(["Conv", "ConvTranspose"]), st.integers(1, 3), st.integers(1, 2), st.booleans())
def test_convolutions(data, op, rank, group, constant):
    kernel, strides, dilations = (integers(data, 1, high, rank) for high in (4, 3, 3))
    extents = (np.array(kernel) - 1) * dilations + 1
    sizes, window = integers(data, 1, 4, rank), {"strides": strides, "dilations": dilations, "group": group}
    if max(dilations) == 1 and data.draw(st.booleans()):
        assume(op == "Conv" or (extents >= strides).all())
        window["auto_pad"] = data.draw(st.sampled_from(["SAME_UPPER", "SAME_LOWER"]))
    else:
        window["pads"] = pads = integers(data, 0, 3, 2 * rank)
        if op == "Conv":
            sizes = np.maximum(sizes + extents - pads[:rank] - pads[rank:], 1).tolist()
        else:
            assume(((np.array(sizes) - 1) * strides + extents > np.add(pads[:rank], pads[rank:])).all())
            window["output_padding"] = [data.draw(st.integers(0, stride - 1)) for stride in strides]
    net = Net()
    x = net.input([data.draw(st.integers(1, 2)), 2 * group, *sizes])
    shape = [3 * group, 2, *kernel] if op == "Conv" else [2 * group, 3, *kernel]
    agrees(
        net, getattr(net, op)(x, net.normal(*shape) if constant else net.input(shape), net.normal(3 * group), **window)
    )


def test_a_transposed_convolution_multiplies_no_inserted_zeros():
    net = Net()
    y = net.ConvTranspose(
        net.input([1, 4, 8, 8]),
        net.normal(4, 5, 3, 3),
        net.normal(5),
        strides=[2, 2],
        pads=[1] * 4,
        output_padding=[1, 1],
    )
    compiled = agrees(net, net.Conv(net.Relu(y), net.normal(1, 5, 1, 1)))
    assert compiled.report["macs"] == 8 * 8 * 4 * 5 * 9 + 16 * 16 * 5
    assert "reduce" not in labels(compiled)


@given(st.data(), st.sampled_from(["MaxPool", "AveragePool", "LpPool"]), st.integers(1, 3), st.booleans())
def test_pools(data, op, rank, ceil_mode):
    kernel, dilations = integers(data, 1, 3, rank), integers(data, 1, 2, rank)
    pads = [data.draw(st.integers(0, size - 1)) for size in kernel * 2]
    window = {"kernel_shape": kernel, "dilations": dilations, "pads": pads, "strides": integers(data, 1, 3, rank)}
    if op == "AveragePool":
        window["count_include_pad"] = data.draw(st.integers(0, 1))
    net = Net()
    x = net.input([2, 2, *integers(data, 5, 8, rank)])
    outputs = getattr(net, op)(x, outputs=1 + (op == "MaxPool"), ceil_mode=int(ceil_mode), **window)
    agrees(net, *np.atleast_1d(outputs).tolist())


@given(
    st.data(),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
)
def test_resize(data, mode, transformation, rounding):
    net = Net()
    x = net.input([1, 2, *integers(data, 4, 7, 2)])
    scales = np.float32([1, 1, *(data.draw(st.sampled_from([0.25, 0.5, 1, 1.5, 2, 4])) for _ in range(2))])
    agrees(
        net, net.Resize(x, "", scales, mode=mode, coordinate_transformation_mode=transformation, nearest_mode=rounding)
    )


@pytest.mark.parametrize("transformation", ["half_pixel", "asymmetric", "align_corners", "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_the_nearest_input_is_onnxruntimes_where_the_scale_is_inexact(transformation, rounding):
    net = Net()
    x = net.input([1, 2, 19, 14])
    targets = [[np.float32([1, 1, scale, scale])] for scale in (0.3, 0.7, 1.1, 1.2, 2.4)]
    targets += [["", np.int64([1, 2, size, size])] for size in (4, 18, 34, 46)]
    sampling = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    agrees(net, *(net.Resize(x, "", *target, **sampling) for target in targets))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
def test_a_pool_with_auto_pad_rounds_up(op, auto_pad):
    net = Net()
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "auto_pad": auto_pad, "ceil_mode": 1}
    agrees(net, getattr(net, op)(net.input([1, 2, 6, 7]), **window))


@pytest.mark.parametrize("columns", [1, 2, 5])
def test_a_batch_of_quantised_matrices_has_scales_for_each(columns):
    net = Net()
    weights = net.rng.integers(-9, 9, (2, 3, columns), np.int8)
    scales = np.float32(2.0 ** -np.arange(2 * columns)).reshape(2, 1, columns)
    zeros = net.rng.integers(-3, 3, scales.shape, np.int8)
    x = net.input([2, 4, 3], np.int8)
    model = net.model(net.QLinearMatMul(x, 0.1, np.int8(2), weights, scales, zeros, 0.7, np.int8(-1)))
    check(nncc.compile(model), model)


@given(st.data(), st.integers(1, 3))
def test_einsum(data, count):
    sizes = dict(zip("abcd", integers(data, 1, 4, 4)))
    terms = ["".join(data.draw(st.lists(st.sampled_from("abcd"), min_size=1, max_size=3))) for _ in range(count)]
    result = "".join(data.draw(st.lists(st.sampled_from(sorted(set("".join(terms)))), unique=True)))
    net, variable = Net(), data.draw(st.integers(0, count - 1))
    arrays = [net.normal(*(sizes[label] for label in term)) for term in terms]
    operands = [net.input(x.shape) if i == variable or data.draw(st.booleans()) else x for i, x in enumerate(arrays)]
    equation = f"{','.join(terms)}->{result}"
    inputs = {
        operand: x for operand, x in zip([o if isinstance(o, str) else None for o in operands], arrays) if operand
    }
    (got,) = nncc.compile(net.model(net.Einsum(*operands, equation=equation))).run(inputs).values()
    np.testing.assert_allclose(got, np.einsum(equation, *arrays), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("x", "w"), [((5, 3), (3, 4)), ((3,), (2, 3, 4)), ((2, 1, 5, 3), (6, 3, 4)), ((6, 5, 3), (6, 3, 4))]
)
@pytest.mark.parametrize("constant", [0, 1])
def test_a_product_with_a_constant_is_a_convolution(x, w, constant):
    net = Net()
    y = net.MatMul(*(net.normal(*shape) if i == constant else net.input(shape) for i, shape in enumerate([x, w])))
    assert {"dense", "pointwise", "conv"} & set(labels(agrees(net, y)))


@settings(max_examples=6)
@given(st.data(), st.sampled_from([np.float32, np.float64, np.int32]))
def test_tiled_products_in_c(data, dtype):
    batch, rows, depth, columns = integers(data, 1, 11, 4)
    net = Net()
    x, w = net.input([batch, rows, depth], dtype), net.input([batch, columns, depth], dtype)
    model = net.model(
        net.MatMul(x, net.Transpose(w, perm=[0, 2, 1])), net.ReduceMax(x, [1]), net.Mul(x, net.ReduceMin(x, [2]))
    )
    compiled = nncc.compile(model, optimize="speed")
    check(compiled, model, {name: (x % 100).astype(dtype) for name, x in samples_for(compiled).items()}, steps=0)


@given(st.data(), st.integers(0, 2))
def test_constant_indices(data, axis):
    net = Net()
    x = net.input([3, 3, 3])
    indices = np.array(integers(data, -3, 2, 6)).reshape(data.draw(st.sampled_from([(6,), (2, 3), (3, 2)])))
    start, stop = sorted(integers(data, 0, 2, 2))
    box = np.moveaxis(np.mgrid[start : stop + 1, 1 : data.draw(st.integers(2, 3))], 0, -1)
    places = box[::-1] if data.draw(st.booleans()) else box
    bounds = [[value] for value in (*integers(data, -5, 5, 2), axis, data.draw(st.sampled_from([-2, -1, 1, 2])))]
    padded = net.Pad(x, integers(data, 0, 2, 6), mode=data.draw(st.sampled_from(["reflect", "edge", "wrap"])))
    scattered = net.ScatterND(x, places, net.input([*box.shape[:2], 3]))
    agrees(
        net,
        net.Gather(x, indices, axis=axis),
        net.GatherND(x, indices.reshape(-1, 2)),
        scattered,
        net.Slice(x, *bounds),
        padded,
    )


def test_the_c_gathers_along_an_axis_that_only_repeats():
    net = Net()
    model = net.model(net.Gather(net.Expand(net.input([1, 3]), [4, 3]), net.input([2], np.int64)))
    check(nncc.compile(model), model, {"x0": net.normal(1, 1, 3), "x1": np.int64([[3, -4]])})


@pytest.mark.parametrize("op", ["Gather", "GatherND", "ScatterND"])
@pytest.mark.parametrize("index", [3, -4, 2**32])
def test_an_index_out_of_range_is_an_error(op, index):
    net = Net()
    operands = [net.input([3, 3]), net.input([1, 2], np.int64), *[np.float32([1])] * (op == "ScatterND")]
    compiled = nncc.compile(net.model(getattr(net, op)(*operands)))
    samples = {"x0": np.zeros((1, 3, 3), np.float32), "x1": np.array([[[0, index]]])}
    with pytest.raises(NnccError, match="out of range"):
        compiled.run(samples)
    if index == 2**32:
        with pytest.raises(NnccError, match="status 1 "):
            run_c(compiled, samples)


def test_top_k_in_c_keeps_ties_in_order():
    net = Net()
    x = net.Floor(net.input([3, 40, 2]))
    model = net.model(
        *(y for k in (1, 7, 40) for largest in (0, 1) for y in net.TopK(x, [k], axis=1, largest=largest, outputs=2))
    )
    check(nncc.compile(model), model, steps=0)


OLDER_FORMS = {
    "clip": (7, lambda net, x: net.Clip(x, min=-0.25)),
    "pad": (7, lambda net, x: net.Pad(x, pads=[0, 1, -1, 0, 0, 2, 0, 1], value=2.0)),
    "slice": (9, lambda net, x: net.Slice(x, starts=[1], ends=[-1], axes=[2])),
    "softmax": (11, lambda net, x: net.Softmax(x)),
    "log softmax": (11, lambda net, x: net.LogSoftmax(x, axis=2)),
    "hardmax": (11, lambda net, x: net.Hardmax(x)),
    "reduce": (11, lambda net, x: net.ReduceSum(x, axes=[-1, 1], keepdims=0)),
    "squeeze": (11, lambda net, x: net.Unsqueeze(net.Squeeze(x, axes=[0]), axes=[3, 1])),
    "split": (11, lambda net, x: net.Split(x, split=[1, 3], axis=1, outputs=2)[1]),
    "top k": (9, lambda net, x: net.TopK(x, k=2, outputs=2)[1]),
    "upsample": (7, lambda net, x: net.Upsample(x, scales=[1.0, 1.0, 2.0, 1.5], mode="linear")),
    "resize up": (10, lambda net, x: net.Resize(x, np.float32([1, 1, 2, 1.5]))),
    "resize down": (10, lambda net, x: net.Resize(x, np.float32([1, 1, 0.6, 0.5]))),
    "batch norm": (7, lambda net, x: net.BatchNormalization(x, *np.abs(net.normal(4, 4, 5, 6)), spatial=0)),
    "group norm": (21, lambda net, x: net.GroupNormalization(x, *net.normal(2, 4), num_groups=2)),
    "dft": (17, lambda net, x: net.DFT(net.Reshape(x, [1, 120, 1]), onesided=1)),
}


@pytest.mark.parametrize(("opset", "build"), OLDER_FORMS.values(), ids=OLDER_FORMS)
def test_each_opset_has_its_own_meaning(opset, build):
    net = Net(opset=opset)
    agrees(net, build(net, net.input([1, 4, 5, 6])), share=1e-4)


def test_a_float16_model_computes_in_float32():
    net = Net()
    y = net.input([1, 2, 6, 6], np.float16)
    for _ in range(2):
        y = net.Relu(net.Conv(y, net.normal(2, 2, 3, 3).astype(np.float16)))
    assert [op for op in labels(agrees(net, y, share=2e-3)) if op != "conv"] == ["cast", "cast"]


def test_a_scikit_learn_pipeline():
    net, ml = Net(), {"domain": "ai.onnx.ml"}
    x = net.Imputer(net.input([5, 4]), imputed_value_floats=[1.0, 2.0, 3.0, 4.0], replaced_value_float=np.nan, **ml)
    x = net.Scaler(x, offset=net.normal(4).tolist(), scale=net.normal(4).tolist(), **ml)
    scores = net.Softmax(net.MatMul(net.Normalizer(x, norm="L2", **ml), net.normal(4, 3)))
    label = net.ArrayFeatureExtractor(np.int32([7, 8, 9]), net.ArgMax(scores, axis=1), **ml)
    linear = {"coefficients": net.normal(12).tolist(), "intercepts": net.normal(3).tolist(), **ml}
    classes = net.LinearClassifier(x, classlabels_ints=[4, 5, 6], post_transform="SOFTMAX", outputs=2, **linear)
    others = (
        net.LinearRegressor(x, targets=3, **linear),
        net.Normalizer(x, **ml),
        net.OneHotEncoder(classes[0], cats_int64s=[6, 4], **ml),
    )
    model = net.model(scores, label, *classes, *others)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    samples = {"x0": np.where(np.eye(5, 4), np.nan, net.normal(2, 5, 4))}
    check(nncc.compile(model), model, samples, steps=0)
