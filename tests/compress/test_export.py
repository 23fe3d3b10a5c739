import json

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nncc
from nncc.compress.export import export
from nncc.errors import NnccError
from nncc.ir import Builder, Graph, Tensor, Terminal, View
from nncc_runtime.layout import Layout
from nncc_runtime.types import FLOAT32, TensorType
from support.checks import assert_close, run_onnxruntime
from support.compression import dense, draws, error
from support.nets import Net


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(1, 4), st.sampled_from([-12, -3, -1, 0, 1, 2, 3, 4, 12, 24])), min_size=1, max_size=3
    ),
    st.integers(0, 5),
)
def test_any_view_reads_the_same_elements(axes, extra):
    layout = Layout(*zip(*axes))
    layout = Layout(layout.shape, layout.strides, extra - layout.span.start)
    x = Tensor(TensorType(FLOAT32, (240,)))
    graph = Graph([Terminal("x", x.view)])
    graph.outputs = [Terminal("y", Builder(graph.nodes).copy(View(x, layout)))]
    values = np.arange(240, dtype=np.float32)
    assert np.array_equal(run_onnxruntime(export(graph, {}), {"x": values[None]})["y"][0], layout.on(values))


def image(net, x):
    return net.Reshape(x, np.array([1, 2, 3, 4]))


TAILS = {
    "argmax": lambda net, x: net.ArgMax(x, axis=1),
    "top k": lambda net, x: net.TopK(x, np.array([3]), outputs=2)[0],
    "cumulative sum": lambda net, x: net.CumSum(x, np.array(1), reverse=1),
    "scatter": lambda net, x: net.ScatterElements(x, np.array([[1, 1, 5]]), net.normal(1, 3), axis=1, reduction="add"),
    "functions": lambda net, x: net.Softplus(net.Elu(net.Erf(net.Mod(x, 0.7, fmod=1)))),
    "logic": lambda net, x: net.Where(net.And(net.Less(x, 1.0), net.Not(net.Less(x, 0.0))), x, net.Floor(x)),
    "product": lambda net, x: net.MatMul(net.Transpose(x), net.LogSoftmax(x)),
    "pad": lambda net, x: net.Pad(x, np.array([1, 2, 0, 3]), 0.5),
    "wide pool": lambda net, x: net.MaxPool(
        net.Pad(image(net, x), np.array([0, 0, 3, 0] * 2), -np.inf), kernel_shape=[4, 1]
    ),
    "p pool": lambda net, x: net.LpPool(image(net, x), kernel_shape=[2, 2]),
    "rounded pool": lambda net, x: net.AveragePool(image(net, x), kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    "transposed": lambda net, x: net.ConvTranspose(image(net, x), net.normal(2, 3, 3, 3), strides=[2, 2]),
    "resize": lambda net, x: net.Resize(image(net, x), "", np.float32([1, 1, 2, 1.5]), mode="linear"),
    "per axis": lambda net, x: net.DequantizeLinear(net.QuantizeLinear(x, abs(net.normal(24))), net.normal(24)),
}


@pytest.mark.parametrize("tail", TAILS)
def test_what_is_not_pruned_computes_as_it_did(tail):
    net = Net()
    model = net.model(TAILS[tail](net, dense(net, net.input([1, 8]), 8, 24)))
    saved, samples = nncc.compile(model, prune=0).model, draws(model, 3)
    onnx.checker.check_model(saved, full_check=True)
    assert_close(run_onnxruntime(saved, samples), run_onnxruntime(model, samples))


def test_saving_a_model_that_did_not_change_is_refused(fashion, tmp_path):
    with pytest.raises(NnccError, match="Add --quantize int8, --prune"):
        nncc.compile(fashion[0]).save_onnx(tmp_path / "copy.onnx")


@pytest.mark.cases("real/*", "tiny/*", "fashion/fashion_*")
def test_published_models_are_quantised_and_saved(case):
    from nncc.cli.compile import compile_command

    flags = json.loads((case / "case.json").read_text()).get("flags", [])
    options = compile_command.make_context("compile", [str(case), *flags]).params
    options = {key: options[key] for key in ("shape", "const")}
    samples = dict(np.load(case / "inputs.npz"))
    compiled = nncc.compile(case / "model.onnx", quantize="int8", calibration=samples, **options)
    onnx.checker.check_model(compiled.model, full_check=True)
    first = {port["name"]: samples[port["name"]][:2] for port in compiled.report["inputs"]}
    results = compiled.run(first)
    assert error(nncc.compile(compiled.model, quantize="int8").run(first), results) < 1e-4
    assert nncc.verify(compiled.model, data=first, on="reference", samples=1).passed
    # Layers that are each within a step still drift apart, by as much as quantising moved the result.
    noise = error(results, {name: y[:2] for name, y in np.load(case / "expected.npz").items()})
    assert error(run_onnxruntime(compiled.model, first), results) < max(0.25, noise)
