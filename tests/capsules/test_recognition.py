"""What is found to be dynamic routing, and what must not be."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import nncc
from nncc_runtime.ops import Loop, Routing
from support.capsules import FEEDBACK, SQUARE, SQUASH, capsule_net
from support.checks import assert_close, labels, run_onnxruntime, samples_for
from support.nets import Net

EXPORTED = sorted((Path(__file__).parents[1] / "exported" / "capsules").glob("*.onnx"))
RATIO = "d# = Add(q#, one) g# = Div(q#, d#) h# = Mul(g#, s#) "


def iterations_found(model):
    """Whatever is found, the result is onnxruntime's."""
    compiled = nncc.compile(model)
    samples = samples_for(compiled, 4)
    assert_close(compiled.run(samples), run_onnxruntime(model, samples), share=1e-5)
    return [node.op.iterations for node in compiled.graph.all_nodes() if isinstance(node.op, Routing)]


@pytest.mark.parametrize("path", EXPORTED, ids=lambda path: path.stem)
def test_exported_networks_are_their_matrices_and_one_layer(path):
    assert iterations_found(onnx.load(path)) == [4 if "einsum" in path.stem else 3]
    _matrices, routing = labels(nncc.compile(path, routing="approximate"))
    assert routing == "routing"


@pytest.mark.parametrize("name", ["looped_torchscript", "while_tf2onnx"])
def test_some_of_those_are_loops(name):
    assert "Loop" in {node.op_type for node in onnx.load(EXPORTED[0].with_stem(name)).graph.node}


@pytest.mark.parametrize("count", [1, 2, 7])
def test_any_number_of_iterations(count):
    assert iterations_found(capsule_net(count)) == [count]


@pytest.mark.parametrize(
    "parts",
    [
        {"squash": SQUARE + RATIO + "e# = Add(q#, eps) n# = Sqrt(e#) v# = Div(h#, n#)"},
        {"squash": SQUARE + RATIO + "n# = Sqrt(q#) e# = Add(eps, n#) v# = Div(h#, e#)"},
        {"squash": SQUARE + RATIO + "n# = Pow(q#, half) e# = Max(eps, n#) v# = Div(h#, e#)"},
        {"squash": "q# = ReduceSumSquare(s#, last) " + RATIO + "n# = ReduceL2(s#, last) v# = Div(h#, n#)"},
        {"squash": "n# = ReduceL2(s#, last) q# = Pow(n#, two) " + RATIO + "e# = Reciprocal(n#) v# = Mul(e#, h#)"},
        {"squash": "z# = Abs(s#) " + SQUASH.replace("Mul(s#, s#)", "Pow(z#, two)")},
        {"squash": SQUARE + RATIO.replace("g#, s#", "g#, e#").join(["e# = LpNormalization(s#) ", "v# = Identity(h#)"])},
        {
            "softmax": "m# = ReduceMax(b#, second) l# = Sub(b#, m#) "
            "k# = Exp(l#) o# = ReduceSum(k#, second) c# = Div(k#, o#)"
        },
        {
            "feedback": 'i# = Squeeze(v#, first) t# = Einsum<equation="jd,ijd->ij">(i#, u) '
            "a# = Unsqueeze(t#, last) b+ = Add(a#, b#)"
        },
    ],
)
def test_spellings(parts):
    """The epsilon is large enough to show if it were put in the wrong place."""
    assert iterations_found(capsule_net(**parts)) == [3]


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"softmax": "c# = Softmax<axis=0>(b#)"}, "not over the outputs|first coefficients"),
        ({"softmax": "c# = Softmax<axis=0>(b#)", "shape": (4, 4, 4)}, "not over the outputs"),
        (
            {"softmax": "k# = Exp(b#) o# = ReduceSum(k#, first) c# = Div(k#, o#)", "shape": (4, 4, 4)},
            "not over the out",
        ),
        ({"softmax": "c# = Sigmoid(b#)", "shape": (6, 2, 4)}, "not come from a softmax"),
        ({"squash": SQUASH.replace("q#, one", "q#, half")}, "has no squash"),
        ({"squash": SQUASH.replace("Mul(s#, s#)", "Abs(s#)")}, "has no squash"),
        ({"squash": SQUASH.replace("p#, last", "p#, second"), "shape": (4, 4, 4)}, "no dynamic routing"),
        (
            {
                "squash": SQUASH.replace("v# =", "z# = Transpose<perm=[0,2,1]>(f#) v# =").replace("s#, f#", "s#, z#"),
                "shape": (4, 4, 4),
            },
            "has no squash",
        ),
        (
            {"squash": [SQUASH, SQUASH.replace("n# = Sqrt(q#)", "e# = Add(q#, eps) n# = Sqrt(e#)"), SQUASH]},
            "differently",
        ),
        ({"feedback": FEEDBACK.replace("Add(b#, a#)", "Identity(a#)")}, "all earlier iterations"),
        ({"feedback": FEEDBACK.replace("Add(b#, a#)", "Sum(b#, a#, a#)")}, "no dynamic routing"),
        ({"feedback": FEEDBACK.replace("Add(", "Sub(")}, "not dot products"),
        ({"feedback": FEEDBACK.replace("u, v#", "u, s#")}, "no dynamic routing"),
        ({"prior": np.arange(3)[:, None] / 2}, "no dynamic routing"),
    ],
)
def test_near_misses_keep_their_meaning_and_cannot_be_approximated(parts, reason):
    model = capsule_net(**parts)
    assert 3 not in iterations_found(model)
    with pytest.raises(nncc.NnccError, match=reason):
        nncc.compile(model, routing="approximate")


def test_a_loop_that_is_a_near_miss_stays_a_loop():
    model = onnx.load(EXPORTED[0].with_stem("while_tf2onnx"))
    (loop,) = (node for node in model.graph.node if node.op_type == "Loop")
    next(node for node in loop.attribute[0].g.node if node.op_type == "Exp").op_type = "Softplus"
    assert not iterations_found(model)
    assert any(isinstance(node.op, Loop) for node in nncc.compile(model).graph.nodes)
    with pytest.raises(nncc.NnccError, match="not come from a softmax"):
        nncc.compile(model, routing="approximate")


@pytest.mark.cases("real/efficient_capsnet")
def test_routing_by_attention_is_left_alone(case):
    with pytest.raises(nncc.NnccError, match="no dynamic routing"):
        nncc.compile(case / "model.onnx", routing="approximate")


def test_a_squash_formula_over_norms_of_two_lengths_is_none():
    net = Net()
    x = net.input([3, 5])
    rows, columns = (net.ReduceSum(net.Mul(x, x), np.array([axis])) for axis in (1, 0))
    assert iterations_found(net.model(net.Div(net.Mul(x, net.Div(rows, net.Add(rows, 1.0))), net.Sqrt(columns)))) == []
