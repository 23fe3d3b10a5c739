"""Small capsule networks in ONNX, with parts that can be swapped, and routing operations to go with them."""

import numpy as np
from onnx import numpy_helper, parser

import nncc
from nncc.compress.capsules import integer_routing, selective
from nncc_runtime.expr import Input, apply
from nncc_runtime.ops import Routing
from nncc_runtime.ops.squash import FormulaSquasher
from nncc_runtime.types import FLOAT32

FACTOR = apply("sqrt", Input(FLOAT32, 0)) / (Input(FLOAT32, 0) + 1)
SQUARE = "p# = Mul(s#, s#) q# = ReduceSum(p#, last) "
SQUASH = SQUARE + "n# = Sqrt(q#) d# = Add(q#, one) f# = Div(n#, d#) v# = Mul(s#, f#)"
SOFTMAX = "c# = Softmax<axis=1>(b#)"
FEEDBACK = "t# = Mul(u, v#) a# = ReduceSum(t#, last) b+ = Add(b#, a#)"


def model_of(signature, body, **constants):
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> net {signature} {{ {body} }}')
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def capsule_net(iterations=3, squash=SQUASH, softmax=SOFTMAX, feedback=FEEDBACK, shape=(6, 3, 4), prior=0.0):
    """In the parts, # is the iteration's number and + the next one's. They may be lists, with one for each."""
    (n, m, d), rng = shape, np.random.default_rng(0)
    body = "column = Reshape(x, columns) votes = MatMul(w, column) u = Squeeze(votes, last) "
    for i in range(iterations):
        parts = [softmax, "r# = Mul(c#, u) s# = ReduceSum(r#, first)", squash, feedback if i < iterations - 1 else ""]
        text = " ".join(part if isinstance(part, str) else part[i] for part in parts)
        body += text.replace("#", str(i)).replace("+", str(i + 1)) + " "
    numbers = {"one": 1.0, "two": 2.0, "half": 0.5, "eps": 0.003, "first": [0], "second": [1], "last": [-1]}
    return model_of(
        f"(float[{n}, 4] x) => (float[1, {m}, {d}] y)",
        body + f"y = Identity(v{iterations - 1})",
        w=rng.normal(0, 1.5 / n**0.5, (n, m, d, 4)),
        b0=np.zeros((n, m, 1)) + prior,
        columns=[n, 1, 4, 1],
        **numbers,
    )


def routing_op(shape, iterations=3, threshold=None, scale=None):
    """In integers if the input capsules have a scale."""
    op = Routing(FormulaSquasher(FACTOR), iterations)
    op = op if threshold is None else selective(op, shape[-1], threshold)
    return op if scale is None else integer_routing(op, scale, shape)


def compile_example(models, **options):
    calibration = np.load(models / "fashion_calibration.npz")["x"]
    return nncc.compile(models / "fashion_capsules.onnx", quantize="int8", calibration=calibration, **options)


def example_samples(models, count):
    return {"x": np.load(models / "fashion_samples.npz")["x"][:count]}
