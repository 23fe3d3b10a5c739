"""The Cortex-M kernel that passes over zero activations, from no zeros to nothing else."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nncc_runtime.ops import Axis, Conv, Filters, Window
from support import layers
from support.layers import examples
from support.sites import Placement, run_every_kernel


def offered(conv, x, placement=Placement()):  # noqa: B008
    kernels = run_every_kernel("cortex-m4", conv, [x], placement, lambda k: k.name in ("skipping", "smlad"))
    return any(kernel.name == "skipping" for kernel in kernels)


@examples(15)
@given(
    layers.generators,
    st.integers(5, 140),
    st.integers(1, 20),
    st.booleans(),
    layers.clamps,
    st.builds(Placement, st.integers(0, 3), st.booleans(), st.booleans(), st.sampled_from([0, 1])),
)
def test_any_share_of_zeros(rng, channels, filters, extreme, clamp, placement):
    weights = layers.values(rng, (filters, 1, 1, channels), np.int8, extreme).clip(-127)
    bias, multiplier = rng.integers(-(2**16), 2**16, filters, np.int32), rng.integers(2**18, 2**22, filters, np.int32)
    conv = Conv(
        Window(Axis(6), Axis(4)), Filters(weights, bias, multiplier), 1, -128, int(rng.integers(-128, 128)), *clamp
    )
    x = layers.values(rng, (6, 4, channels), np.int8, extreme).clip(-127)
    x[rng.random(x.shape) < np.linspace(0, 1, 24).reshape(6, 4, 1)] = -128
    assert offered(conv, x, placement)


@pytest.mark.parametrize(
    ("bias", "second", "fits"), [(511, 127, True), (-511, -127, True), (512, 127, False), (0, -128, False)]
)
def test_sums_at_the_edge_of_their_field(bias, second, fits):
    """127 * 128 * 516 is 2**23 - 512. The second filter of a pair may have any bias."""
    weights = np.int8([-127, second, 127, -127]).repeat(516).reshape(4, 1, 1, 516)
    filters = Filters(weights, np.int32([bias, 2**30, bias, -(2**30)]), np.int32([50_000, 400, 50_000, 400]))
    x = np.int8([-128, 127]).repeat(516).reshape(2, 1, 516)
    assert offered(Conv(Window(Axis(2), Axis(1)), filters, 1, -128), x) == fits
