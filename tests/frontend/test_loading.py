"""What is read, and what is refused with which words."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nncc
from nncc.errors import NnccError
from support.nets import Net
from support.programs import nncc_command


def refusal(model, **options):
    with pytest.raises(NnccError) as caught:
        nncc.compile(model, **options)
    return str(caught.value)


def adder():
    net = Net()
    return net.model(net.Add(net.input([4]), np.float32([1, 2, 3, 4])))


@pytest.mark.cases("refused/*.onnx")
def test_refused_cases(case):
    message = refusal(case)
    words = json.loads((case.parent / "expect.json").read_text())[case.name]
    assert case.name in message
    assert any(word in message.replace(str(case), "").lower() for word in words)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (adder().SerializeToString()[:40], "truncated"),
        (adder().SerializeToString().replace(b"Add0", b"Ad\xff0"), "corrupt"),
        (b"\x08\x07", "no outputs"),
        (b"\x80\x04\x95", "pickle"),
        (b'\x14\0\0\0\0\0\0\0{"w":', "safetensors"),
        (str(adder()).encode(), "onnx.save"),
    ],
)
def test_files_that_are_no_model(content, words, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    message = refusal(tmp_path / "m.onnx")
    assert "m.onnx" in message and words in message


def test_external_data_comes_only_from_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path, data = folder / "m.onnx", folder / "w.bin"
    onnx.save(adder(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert nncc.compile(path).run(np.zeros(4))["t0_0"].tolist() == [1, 2, 3, 4]
    assert "Pass the model's path" in refusal(onnx.load(path, load_external_data=False))
    data.write_bytes(data.read_bytes()[:5])
    assert "truncated" in refusal(path)
    data.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(path)
    data.rename(tmp_path / "w.bin")
    assert "missing" in refusal(path)
    data.symlink_to(tmp_path / "w.bin")
    assert "outside" in refusal(path)


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_initializers(indices):
    net = Net()
    model = net.model(net.Add(net.input([2, 2]), "w"))
    parts = numpy_helper.from_array(np.float32([5, 6]), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert nncc.compile(model).run(np.zeros((2, 2)))["t0_0"].tolist() == [[0, 5], [6, 0]]


def test_an_initializer_listed_as_an_input_is_a_constant_that_const_overrides():
    model = adder()
    model.graph.input.append(helper.make_tensor_value_info("c0", onnx.TensorProto.FLOAT, [4]))
    assert nncc.compile(model).run(np.zeros(4))["t0_0"].tolist() == [1, 2, 3, 4]
    assert nncc.compile(model, const={"c0": 7}).run(np.zeros(4))["t0_0"].tolist() == [7] * 4


def test_shape_and_const():
    net = Net()
    model = net.model(
        net.Add(net.Add(net.input(["batch", "n"]), net.input(["n"])), net.Cast(net.input([], np.int8), to=1))
    )
    assert "--shape x0=1,N" in refusal(model)
    report = nncc.compile(model, shape={"x0": (2, 3)}, const={"x2": 5}).report
    assert [x["shape"] for x in report["inputs"]] == [[2, 3], [3]]
    assert "no such input" in refusal(model, shape={"y": (1,)})
    assert "does not fit" in refusal(model, shape={"x0": (3,)})
    assert "int8 cannot hold" in refusal(model, shape={"x0": (1, 3)}, const={"x2": 300})
    assert "2 values" in refusal(model, shape={"x0": (1, 3)}, const={"x2": [1, 2]})


def test_every_unsupported_node_is_named_at_once():
    net = Net()
    x = net.input([4])
    net.Unused(x)
    message = refusal(net.model(net.Glitter(net.Relu(net.NonZero(x)), domain="com.example"), net.Relu(x, leak=0.1)))
    assert all(words in message for words in ("'NonZero1'", "com.example.Glitter", "no attribute 'leak'"))
    assert "Unused" not in message


@pytest.mark.parametrize(
    ("opset", "build", "words"),
    [
        (19, lambda net, x: net.Add(x, np.int32(1)), "does not match its other inputs"),
        (19, lambda net, x: net.Add(x, "nowhere"), "nothing computes its input 'nowhere'"),
        (19, lambda net, x: net.Relu(net.Add(x, "t1_0")), "cycle"),
        (19, lambda net, x: net.Reshape(x, net.input([1], np.int64)), "--const"),
        (19, lambda net, x: net.Expand(x, [2**20, 2**20, 4]), "too large"),
        (19, lambda net, x: net.Gather(x, 4), "index 4 is out of range"),
        (19, lambda net, x: net.Cast(x, to=onnx.TensorProto.BFLOAT16), "bfloat16"),
        (19, lambda net, x: net.Gelu(x), "does not exist in opset 19"),
        (6, lambda net, x: net.Add(x, x), "version_converter"),
        (99, lambda net, x: net.Relu(x), "opset 99"),
    ],
)
def test_bad_nodes(opset, build, words):
    net = Net(opset=opset)
    assert words in refusal(net.model(build(net, net.input([4]))))


def test_an_output_must_have_its_declared_type():
    model = adder()
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT8
    assert "declared as int8" in refusal(model)


def with_functions(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 19, "l": 1]> {text}')


def test_local_functions_take_attributes_and_optional_inputs():
    model = with_functions("""
        g (float[2] x) => (float[2] y, float[2] z) { y = l.F <leak = 0.5> (x)  z = l.F (x, x) }
        <domain: "l", opset_import: ["": 19]>
        F <leak: float = 0.25> (x, low) => (y) {
            t = LeakyRelu <alpha: float = @leak> (x)
            y = Identity (t)
        }
    """)
    outputs = nncc.compile(model).run([-4, 1])
    assert (outputs["y"].tolist(), outputs["z"].tolist()) == ([-2, 1], [-1, 1])


@pytest.mark.parametrize(("last", "words"), [("l.F0", "calls itself"), ("Relu", "the limit is 200,000")])
def test_functions_cannot_expand_without_end(last, words):
    calls = [*(f"l.F{i + 1}" for i in range(20)), last]
    bodies = (
        f'<domain: "l", opset_import: ["": 19]> F{i} (x) => (y) {{ t = {f}(x) y = {f}(t) }}'
        for i, f in enumerate(calls)
    )
    assert words in refusal(with_functions("g (float[2] x) => (float[2] y) { y = l.F0(x) }" + "\n".join(bodies)))


def test_quantised_inputs_and_outputs_have_their_scales():
    net = Net()
    real = net.dequantize(net.Flatten(net.input([1, 2, 2], np.int8)), 0.5, 3)
    report = nncc.compile(net.model(net.Transpose(net.quantize(net.Relu(real), 0.25, 9, np.uint8)))).report
    assert [(x["scale"], x["zero_point"]) for x in report["inputs"] + report["outputs"]] == [(0.5, 3), (0.25, 9)]


def test_inspect(models, tmp_path):
    result = nncc_command("inspect", str(models / "fashion_int8.onnx"))
    assert result.exit_code == 0 and "float32[1,1,28,28]" in result.output and "depthwise" in result.output

    net = Net()
    onnx.save(net.model(net.NonZero(net.input([1, "width"]))), tmp_path / "m.onnx")
    result = nncc_command("inspect", str(tmp_path / "m.onnx"))
    assert result.exit_code == 1 and "--shape" in result.output and "'NonZero0'" in result.output


def test_the_manual_lists_the_operators(models):
    """To update it, paste the output of `nncc ops --markdown`."""
    table = nncc_command("ops", "--markdown").output
    assert "Conv, " in table and table in (models.parent / "docs" / "operators.md").read_text(encoding="utf-8")


def test_a_vast_product_of_constants_is_not_worked_out():
    net = Net()
    square = net.Expand(net.normal(1, 2000), np.int64([2000, 2000]))
    message = refusal(net.model(net.Add(net.input([1]), net.MatMul(square, square))))
    assert "MatMul" in message and "8,000,000,000 multiplications" in message
