"""What `balanced` allows in flash."""

import nncc
from nncc.ir import Tally
from support.nets import Net


def test_it_is_counted_before_channels_are_dropped_and_layers_fused():
    net = Net()
    x = net.input([1, 4, 8, 8])
    first, second = net.normal(6, 4, 3, 3), net.normal(4, 6, 3, 3)
    second[:, :2] = 0
    y = net.Add(x, net.Conv(net.Relu(net.Conv(x, first, pads=[1] * 4)), second, pads=[1] * 4))
    compiled = nncc.compile(net.model(net.ReduceSum(net.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]))))
    assert len(compiled.graph.nodes) < 5
    assert compiled.graph.tally == Tally(5, first.nbytes + second.nbytes + 4 * (6 + 4))


def test_a_limit_that_is_out_of_reach_costs_no_speed_for_a_few_bytes():
    net = Net()
    model = net.model(net.Conv(net.input([1, 32, 8, 8]), net.normal(64, 32, 3, 3)))
    balanced, speed, flash = (
        nncc.compile(model, target="cortex-m4", weight_format="list", optimize=goal).report["cycles"]
        for goal in ("balanced", "speed", "flash")
    )
    assert balanced < 1.02 * speed < flash
