import numpy as np
import pytest

import nncc
from support.checks import assert_close, labels, run_onnxruntime, samples_for
from support.nets import Net


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize(
    ("window", "pools"),
    [
        ({"kernel_shape": [5, 5], "pads": [2] * 4}, 2),
        ({"kernel_shape": [3, 7], "strides": [2, 3], "pads": [2, 3, 0, 1], "ceil_mode": 1}, 2),
        ({"kernel_shape": [5, 4], "dilations": [2, 2], "pads": [1] * 4}, 2),
        ({"kernel_shape": [9, 11]}, 2),
        ({"kernel_shape": [4, 4]}, 1),
    ],
)
def test_a_large_max_pool_runs_along_each_axis_in_turn(window, pools, dtype):
    net = Net()
    model = net.model(net.MaxPool(net.input([2, 3, 9, 11], dtype), **window))
    compiled = nncc.compile(model)
    samples = samples_for(compiled)
    assert labels(compiled).count("max_pool") == pools
    assert_close(compiled.run(samples), run_onnxruntime(model, samples), share=0)
