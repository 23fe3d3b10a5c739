"""Files that PyTorch, tf2onnx and onnxruntime's quantiser really write. The scripts beside this one export them."""

from pathlib import Path

import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import nncc
from support.checks import assert_close, check, float_layers, run_c, run_onnxruntime, samples_for

MODELS = Path(__file__).parent / "models"
STATIC = {
    "qdq": {"per_channel": True},
    "qdq asymmetric": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "qdq int16": {"activation_type": QuantType.QInt16},
    "qdq int4": {"weight_type": QuantType.QInt4, "per_channel": True},
    # Seven bits, since onnxruntime's sums of uint8 by int8 products saturate on some x86 cores.
    "qoperator": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8, "reduce_range": True},
}


@pytest.mark.parametrize("name", sorted(path.stem for path in MODELS.glob("*.onnx")))
def test_float_models(name):
    model = onnx.load(MODELS / f"{name}.onnx")
    check(nncc.compile(model), model, flags=["-O0"])


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.feeds = (dict(zip(samples, values)) for values in zip(*samples.values()))

    def get_next(self):
        return next(self.feeds, None)


def quantized(name, form, folder):
    source, result = MODELS / f"{name}.onnx", folder / "quantized.onnx"
    # The quantiser writes files beside a model that it is given by its path.
    if form == "dynamic":
        quantization.quantize_dynamic(onnx.load(source), result, weight_type=QuantType.QUInt8)
    else:
        calibration = Calibration(samples_for(nncc.compile(source), 8))
        quantization.quantize_static(onnx.load(source), result, calibration, **STATIC[form])
    return onnx.load(result)


@pytest.mark.parametrize(
    ("name", "form", "floats"),
    [
        # Only the model's own input and output are converted.
        ("mobilenet_torchscript", "qdq", 2),
        ("mobilenet_tf2onnx", "qoperator", 2),
        ("unet_dynamo", "qdq asymmetric", 2),
        ("unet_tf2onnx", "qdq int4", 2),
        ("mobilenet_dynamo", "qdq int16", None),
        ("transformer_tf2onnx", "qdq", None),
        ("transformer_torchscript", "dynamic", None),
        ("denoiser_dynamo", "qoperator", None),
        ("tagger_tf2onnx", "dynamic", None),
    ],
)
def test_quantized_models(name, form, floats, tmp_path):
    model = quantized(name, form, tmp_path)
    compiled = nncc.compile(model)
    samples = samples_for(compiled, 4)
    reference = compiled.run(samples)
    # A layer that is one step off may move the output by a few steps of its 255.
    assert_close(reference, run_onnxruntime(model, samples), share=1e-3 if "int16" in form else 0.02)
    assert_close(run_c(compiled, samples, flags=["-O0"]).outputs, reference)
    assert floats in (None, len(float_layers(compiled)))
