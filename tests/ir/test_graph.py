from dataclasses import replace

import numpy as np
import pytest

from nncc.ir import Builder, Graph, Tensor, Terminal, format_graph, interpret, verify
from nncc.ir.verifier import InvalidGraphError
from nncc_runtime.types import FLOAT32, INT8, TensorType


@pytest.fixture
def graph():
    x = Tensor(TensorType(FLOAT32, (2, 3))).view
    graph = Graph([Terminal("x", x)])
    b = Builder(graph.nodes)
    doubled = b.map(lambda x, k: x * k, x.transpose([1, 0]), b.constant(np.array(2, FLOAT32)))
    graph.outputs.append(Terminal("y", b.whole(doubled)))
    return graph


def test_a_graph_prints_verifies_and_runs(graph):
    verify(graph)
    assert format_graph(graph).splitlines() == [
        '%0: float32[2,3] = input "x"',
        "%1: float32[2,3] = mul(%0) $0 * 2.0",
        "%2: float32[3,2] = copy(%1[3:1,2:3])",
        'output "y": float32[3,2] = %2',
    ]
    x = np.arange(6, dtype=FLOAT32).reshape(2, 3)
    assert np.array_equal(interpret(graph, [x])[0], 2 * x.T)


def read_outside(graph):
    (x,) = graph.nodes[0].inputs
    graph.nodes[0].inputs = (replace(x, layout=replace(x.layout, offset=1)),)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda graph: graph.nodes.reverse(), "before it is written"),
        (lambda graph: graph.nodes.append(graph.nodes[0]), "writes a tensor again"),
        (lambda graph: setattr(graph.nodes[1].output, "type", TensorType(INT8, (3, 2))), "other types"),
        (lambda graph: setattr(graph.outputs[0], "view", graph.outputs[0].view.transpose([1, 0])), "not a whole"),
        (read_outside, "outside its tensor"),
    ],
)
def test_the_verifier_finds(graph, damage, complaint):
    damage(graph)
    with pytest.raises(InvalidGraphError, match=complaint):
        verify(graph)
