"""If, Scan and Loop against onnxruntime."""

import numpy as np
import pytest

import nncc
from nncc.errors import NnccError
from support.checks import check, labels
from support.nets import Net


def test_a_branch_on_an_input_runs_either_side():
    net = Net()
    x = net.input([2, 6])
    chosen, otherwise = net.subnet(), net.subnet()
    arms = {
        "then_branch": chosen.graph(chosen.MatMul(x, net.normal(6, 6)), chosen.Identity(x)),
        "else_branch": otherwise.graph(otherwise.Tanh(x), otherwise.Identity(net.normal(2, 6))),
    }
    model = net.model(*net.If(net.input([], bool), outputs=2, **arms))
    compiled = nncc.compile(model)
    assert labels(compiled) == ["branch"]
    check(compiled, model, {"x0": net.normal(2, 2, 6), "x1": np.array([True, False])})


def test_a_known_condition_leaves_the_other_branch_unread():
    net = Net()
    x = net.input([4])
    chosen, otherwise = net.subnet(), net.subnet()
    arms = {"then_branch": chosen.graph(chosen.Abs(x)), "else_branch": otherwise.graph(otherwise.NonZero(x))}
    model = net.model(net.If(net.input([], bool, "flag"), **arms))
    assert labels(nncc.compile(model, const={"flag": True})) == ["abs"]
    with pytest.raises(NnccError, match="NonZero"):
        nncc.compile(model)


@pytest.mark.parametrize(("axis", "reverse"), [(0, 0), (1, 1), (-1, 0)])
def test_scan_takes_any_axis_and_direction(axis, reverse):
    net = Net()
    x, gain = net.input([3, 3, 3]), net.input([3])
    body = net.subnet()
    a, b, element = (body.input([3, 3]) for _ in range(3))
    # The states swap, so neither may be overwritten before the other is read.
    graph = body.graph(body.Identity(b), body.Add(body.Mul(a, gain), element), body.Transpose(a))
    attributes = {"scan_input_axes": [axis], "scan_input_directions": [reverse], "scan_output_axes": [-1 - axis]}
    starts = net.normal(3, 3), net.input([3, 3])
    outputs = net.Scan(*starts, x, outputs=3, body=graph, num_scan_inputs=1, scan_output_directions=[1], **attributes)
    model = net.model(*outputs)
    check(nncc.compile(model), model)


def counting(net, step, count="", stop=None, shape=(4,)):
    """A Loop over one carried value, which also stacks its sum."""
    body = net.subnet()
    trip, proceed, value = body.input([], np.int64), body.input([], bool), body.input(shape)
    again = stop(body, trip, value) if stop else body.Identity(proceed)
    graph = body.graph(again, step(body, trip, value), body.ReduceSum(value, keepdims=0))
    return net.model(*net.Loop(count, np.array(True), net.input([4]), outputs=2, body=graph))


def test_a_loop_indexes_a_tensor_from_outside_by_its_trip():
    net = Net()
    rows = net.input([5, 4])
    model = counting(net, lambda body, trip, value: body.Add(value, body.Gather(rows, trip)), np.int64(5))
    compiled = nncc.compile(model, target="cortex-m4")
    (loop,) = compiled.report["layers"]
    assert loop["repeats"] == 5
    assert "float32[5,4]" not in [x for layer in loop["layers"] for x in layer["outputs"]], "no trip copies the rows"
    check(compiled, model)


def test_a_budget_reaches_inside_a_loop():
    net = Net()
    body = net.subnet()
    wide = body.Relu(body.Conv(body.input([1, 2, 24, 24]), net.normal(16, 2, 3, 3)))
    graph = body.graph(body.Conv(wide, net.normal(1, 16, 3, 3)))
    model = net.model(net.Scan(net.input([2, 1, 2, 24, 24]), body=graph, num_scan_inputs=1))
    report = nncc.compile(model, optimize="ram").report
    budget = report["arena_bytes"] + report["stack_bytes"]
    assert nncc.compile(model, optimize="speed", ram=budget).report["arena_bytes"] < 16 * 22 * 22 * 4


def test_a_condition_on_the_counter_gives_the_trip_count():
    model = counting(Net(), lambda body, _, value: body.Sin(value), stop=lambda b, trip, _: b.Less(trip, np.int64(6)))
    compiled = nncc.compile(model)
    assert compiled.report["outputs"][1]["shape"] == [7]
    check(compiled, model)


def test_a_value_that_grows_is_unrolled():
    model = counting(Net(), lambda body, _, value: body.Concat(value, value, axis=0), np.int64(3), shape=[None])
    check(nncc.compile(model), model)


def test_an_index_out_of_range_inside_a_loop_is_an_error():
    net = Net()
    rows = net.input([2, 4])
    model = counting(net, lambda body, trip, value: body.Add(value, body.Gather(rows, trip)), np.int64(3))
    compiled = nncc.compile(model)
    assert compiled.plan.kernels[0].may_fail
    with pytest.raises((IndexError, NnccError), match="out of range"):
        compiled.run({"x0": net.normal(2, 4), "x1": net.normal(4)})


@pytest.mark.parametrize(
    ("stop", "complaint"),
    [
        (lambda body, _, value: body.Less(body.ReduceSum(value, keepdims=0), 9.0), "depends on the model's inputs"),
        (None, "trips, and the limit"),
    ],
)
def test_a_loop_with_no_known_end_is_refused(stop, complaint):
    with pytest.raises(NnccError, match=f"Loop.*{complaint}"):
        nncc.compile(counting(Net(), lambda body, _, value: body.Abs(value), stop=stop))


def test_a_scan_may_read_none_of_its_inputs():
    net = Net()
    x, body = net.input([3, 2]), net.subnet()
    body.input([2])
    model = net.model(net.Add(net.Scan(x, body=body.graph(body.Identity(net.normal(2))), num_scan_inputs=1), x))
    check(nncc.compile(model), model)
