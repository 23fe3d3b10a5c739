"""Every engine gives the bits that each operation defines, on any hardware that can be built."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nncc_runtime.expr import Input, Lookup, where
from nncc_runtime.ops import Axis, Fused, Map, Pool, SumPixels, Window
from nncc_runtime.types import FLOAT32, INT8, INT16, INT32, INT64, UINT8, TensorType
from npu import rig
from support import layers

SMALL = {
    "pes": 6,
    "streams": 3,
    "operand_bytes": 64,
    "operand_ports": 4,
    "accumulator_bytes": 400,
    "weight_bytes": 1500,
    "auxiliary_bytes": 100,
    "list_length": 5,
    "feature_port": 3,
    "weight_port": 8,
}
SWITCHED_OFF = dict.fromkeys(("zero_skipping", "row_balancing", "column_order", "local_prefetch"), False)
settings_of_runs = st.builds(
    lambda hardware, placement: hardware | placement,
    st.sampled_from([{}, SMALL, SWITCHED_OFF, {"pes": 8, "streams": 1, "operand_ports": 1}]),
    st.fixed_dictionaries(
        {"band": st.integers(0, 3), "channels_first": st.booleans(), "far": st.sampled_from([(), (), (0,), (0, 1, 2)])}
    ),
)
convolutions = layers.convolutions(most_channels=9) | layers.convolutions(depthwise=True, most_channels=3)


@st.composite
def pruned(draw, layers_of=convolutions):
    conv, x = draw(layers_of)
    assume(conv.filters.weights.dtype == INT8)
    rng, weights = draw(layers.generators), conv.filters.weights
    weights = weights * (rng.random(weights.shape) < draw(st.sampled_from([1, 0.5, 0.05, 0])))
    x = np.where(rng.random(x.shape) < draw(st.sampled_from([0, 0.5, 1])), np.int8(conv.pad_value), x)
    return replace(conv, filters=replace(conv.filters, weights=weights)), x


@pytest.mark.parametrize("way", rig.WAYS, ids="-".join)
@settings(max_examples=50)
@given(pruned(), settings_of_runs)
def test_convolutions(way, layer, how):
    assume(rig.run(*layer, way=way, **how))


@settings(max_examples=80)
@given(st.sampled_from(rig.WAYS), pruned(), settings_of_runs, layers.quantized_adds(), st.data())
def test_fused_adds_and_pools(way, layer, how, add, data):
    conv, x = layer
    kind = conv.result_type(TensorType(x.dtype, x.shape))
    assume(kind.dtype == INT8 and conv.window.images == 1)
    sizes = (data.draw(st.integers(1, min(3, size))) for size in kind.shape[:2])
    window = Window(*(Axis(size, kernel, kernel) for size, kernel in zip(kind.shape, sizes)))
    average = Pool(window, "add", (Input(INT32, 0) >> 4).cast(INT8))
    pool = data.draw(st.sampled_from([None, Pool(window, "max", Input(INT8, 0)), average]))
    residual = layers.values(np.random.default_rng(0), kind.shape, np.int8)
    assume(rig.run(Fused(conv, add, pool), x, residual, way=way, **how))


@given(layers.pools(), settings_of_runs, st.sampled_from([0, 0.7]))
def test_pools(layer, how, share):
    pool, x = layer
    assume(x.dtype == INT8)
    x[np.random.default_rng(0).random(x.shape) < share] = -128
    assume(rig.run(pool, x, **how))


@settings(max_examples=20)
@given(st.tuples(*[st.integers(1, 9)] * 3), settings_of_runs)
def test_sums_of_pixels_unsigned_pools_and_copies(shape, how):
    x = rig.sparse(shape, 0.6, zero=-128)
    assert rig.run(SumPixels(), x, **how)
    assert rig.run(
        Pool(Window(Axis(shape[0], 2, before=1), Axis(shape[1])), "max", Input(UINT8, 0)), x.view(UINT8), **how
    )
    assert rig.run(Map(Input(INT32, 0)), x.astype(INT32) << 20, **how)


@settings(max_examples=20)
@given(layers.generators, settings_of_runs)
def test_programs_of_the_output_circuit(rng, how):
    a, b = Input(INT8, 0), Input(INT16, 1)
    table = Lookup(INT16, tuple(rng.integers(-30000, 30000, 256).tolist()), a)
    wide = (table.cast(INT64) * b.cast(INT64) * (3 << 33)) >> 40
    expr = where(b < 0, -wide, abs(wide) | 5).clamp(-99999, 99999).cast(INT32)
    assert rig.run(Map(expr), layers.values(rng, (5, 3, 7), np.int8), layers.values(rng, (5, 3, 7), np.int16), **how)


def test_floats_and_division_stay_on_the_host():
    x = np.ones((2, 2), np.int32)
    assert not rig.run(Map(Input(INT32, 0) / 3), x)
    assert not rig.run(Map((Input(INT32, 0).cast(FLOAT32) * 0.5).cast(INT32)), x)
