"""A uint8 model runs as the int8 model that it equals."""

import numpy as np
import pytest

import nncc
from support.checks import assert_close, labels, run_onnxruntime, samples_for
from support.nets import Net


def branching(dtype, shown=()):
    """Activations, a pool and a concatenation, whose results have several readers."""
    net, shift = Net(), 128 * (dtype == np.uint8)

    def steps(x, zero_point):
        return net.quantize(x, 0.05, zero_point + shift, dtype)

    def real(x, zero_point):
        return net.dequantize(x, 0.05, zero_point + shift, dtype)

    def conv(x, channels):
        return real(
            steps(net.Conv(x, net.weights(net.rng.integers(-99, 99, (4, channels, 1, 1), np.int8), 0.003)), 5), 5
        )

    active = steps(net.LeakyRelu(conv(real(steps(net.input([1, 4, 6, 6]), 0), 0), 4)), -90)
    pooled = net.MaxPool(active, kernel_shape=[3, 3], pads=[1] * 4)
    joined = net.Concat(active, pooled, axis=1)
    y = real(steps(net.Add(conv(real(joined, -90), 8), real(active, -90)), 7), 7)
    return net.model(y, *({"active": active, "pooled": pooled, "joined": joined}[name] for name in shown))


def test_no_layer_only_moves_values_by_128():
    signed, unsigned = (nncc.compile(branching(dtype)) for dtype in (np.int8, np.uint8))
    assert labels(unsigned) == labels(signed)
    np.testing.assert_equal(unsigned.run(samples_for(signed)), signed.run(samples_for(signed)))


@pytest.mark.parametrize("shown", ["active", "pooled", "joined"])
def test_an_output_stays_unsigned(shown):
    model = branching(np.uint8, [shown])
    compiled = nncc.compile(model)
    samples = samples_for(compiled)
    assert_close(compiled.run(samples), run_onnxruntime(model, samples), steps=1, share=0.02)
