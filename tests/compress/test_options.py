import json

import numpy as np
import onnx
import pytest

import nncc
from nncc.errors import NnccError
from support.compression import draws, small_cnn
from support.nets import Net
from support.programs import nncc_command

GOOD = np.ones((4, 3, 8, 8), np.float32)


def spoiled(value):
    samples = GOOD.astype(np.float64)
    samples[2, 1, 0, 0] = value
    return samples


@pytest.mark.parametrize("lossy", [{"quantize": "int8"}, {"prune": 0.5}])
@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x0": GOOD[:, :2]}, r"input 'x0'.*\[4, 2, 8, 8\]"),
        ({"x0": spoiled(np.nan)}, "sample 2 of input 'x0' holds a NaN"),
        ({"x0": spoiled(1e300)}, "sample 2 of input 'x0' holds .* infinity"),
        ({"x0": GOOD[:0]}, "samples"),
        ({"first": GOOD, "second": GOOD}, "no array for"),
        (None, "cannot read"),
    ],
)
def test_bad_calibration_data_is_refused_with_the_cause(tmp_path, lossy, arrays, cause):
    if arrays:
        np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(NnccError, match=f"--calibration: .*data.npz.*{cause}|--calibration: {cause} .*data.npz"):
        nncc.compile(small_cnn(), calibration=tmp_path / "data.npz", **lossy)


@pytest.mark.parametrize("lossy", [{"quantize": "int8"}, {"prune": 0.5}])
def test_a_nan_inside_the_model_names_the_layer(lossy):
    net = Net()
    model = net.model(net.MatMul(net.Log(net.input([1, 4])), net.normal(4, 4)))
    with pytest.raises(NnccError, match=r"NaN or an infinity to 'MatMul1'"):
        nncc.compile(model, calibration=draws(model), **lossy)
    broken = net.model(net.MatMul("x0", np.full((4, 4), np.inf, np.float32)))
    with pytest.raises(NnccError, match="weights of 'MatMul2' hold a NaN or an infinity"):
        nncc.compile(broken, calibration=draws(model), **lossy)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"quantize": "int8"}, "--calibration FILE.npz"),
        ({"quantize": "int4"}, "not one of int8"),
        ({"int8_io": True}, "Add --quantize"),
        ({"calibration": GOOD}, "does nothing by itself"),
        *(
            ({"prune": text}, "--prune: .* is not a share")
            for text in (1, 80, -0.1, "nan", "4:2", "0:4", "0x4:0.5", "")
        ),
    ],
)
def test_options_that_make_no_sense_are_refused(options, cause):
    with pytest.raises(NnccError, match=cause):
        nncc.compile(small_cnn(), **options)


@pytest.mark.parametrize(("how", "cause"), [(0.5, "no convolution"), ("channels:0.5", "no layer's channels can go")])
def test_a_model_with_nothing_to_prune_is_refused(how, cause):
    net = Net()
    with pytest.raises(NnccError, match=cause):
        nncc.compile(net.model(net.Relu(net.input([4]))), prune=how)


def test_plain_integer_products_are_refused_by_name():
    net = Net()
    model = net.model(net.MatMulInteger(net.input([1, 4], np.uint8), np.ones((4, 4), np.int8), np.uint8(3)))
    with pytest.raises(NnccError, match="--prune: 'MatMulInteger0'"):
        nncc.compile(model, prune=0.5)


def test_the_command_says_what_it_did_and_saves_the_model(fashion, tmp_path):
    model, calibration, *_ = fashion
    saved, folder = tmp_path / "small.onnx", tmp_path / "out"
    result = nncc_command(
        "compile", model, "-o", folder, "--quantize", "int8", "--calibration", calibration, "--save-onnx", saved
    )
    (name,) = json.loads((folder / "report.json").read_text())["compression"]["float_layers"]
    assert "softmax" in name.lower()
    assert f"stayed float: '{name}'" in result.stdout
    assert "accuracy is unchecked" in result.stdout
    assert result.stderr == ""
    assert saved.stat().st_size < model.stat().st_size / 1.5
    assert {"QuantizeLinear", "DequantizeLinear", "Conv"} <= {node.op_type for node in onnx.load(saved).graph.node}


def test_the_given_model_is_never_overwritten(tmp_path):
    model = tmp_path / "model.onnx"
    onnx.save(small_cnn(), model)
    (tmp_path / "link.onnx").symlink_to(model)
    before = model.read_bytes()
    for given, saved in (("model", "model"), ("link", "model"), ("model", "link")):
        paths = tmp_path / f"{given}.onnx", "--save-onnx", tmp_path / f"{saved}.onnx", "-o", tmp_path / "out"
        result = nncc_command("compile", *paths, "--prune", "0.5")
        assert (result.exit_code, "which this command also uses" in result.stderr) == (1, True)
    assert model.read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.onnx", "model.onnx"]


def test_samples_whose_squares_overflow_are_refused_for_pruning():
    model = small_cnn()
    with pytest.raises(nncc.NnccError, match="huge value"):
        nncc.compile(model, prune=0.5, calibration=draws(model)["x0"] * np.float32(1e19))
