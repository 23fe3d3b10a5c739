"""The Helium, AVX and NEON kernels equal their operations' NumPy meaning, with every instruction set and compiler."""

import platform
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from nncc_runtime.expr import Input
from nncc_runtime.ops import Axis, Conv, Filters, Map, Pool, SumPixels, Window
from nncc_runtime.types import FLOAT32
from support import layers
from support.checks import SANITIZERS
from support.sites import Placement, placements, run_every_kernel

LEVELS = ("-O0", "-O2", "-Os")
X86_SUBSETS = ["-mno-avx512vnni", "-mno-avx512f", "-mno-avx512f -mno-avxvnni", "-mno-avx", "-U__SSE2__ -mno-avx"]
BUILDS = {
    "cortex-m55": [{"compiler": compiler, "flags": [level]} for compiler in ("gcc", "clang") for level in LEVELS],
    "host": [{"flags": [level]} for level in LEVELS]
    + [{"flags": SANITIZERS}, {"compiler": "clang-19", "flags": ["-O2"]}]
    + [{"flags": ["-O1", *flags.split()]} for flags in X86_SUBSETS if platform.machine() == "x86_64"],
    "aarch64": [{"flags": flags} for flags in (["-O2"], ["-O0"], ["-Os", "-march=armv8-a"])],
}
PROGRAMS = {"cortex-m55": ["qemu-system-arm", "arm-none-eabi-gcc"], "host": ["clang-19"], "aarch64": ["qemu-aarch64"]}
PLAIN = Placement()


@pytest.fixture(scope="module", params=BUILDS)
def target(request):
    if missing := [program for program in PROGRAMS[request.param] if not shutil.which(program)]:
        pytest.skip(f"needs {missing}")
    return request.param


def check(target, op, inputs, placement=PLAIN, build=0):
    """Gives the names of the kernels. `build` picks one of the target's builds."""
    how = BUILDS[target][build % len(BUILDS[target])]

    def keep(kernel):
        return not kernel.format or kernel.name in ("helium", "simd")

    return [kernel.name for kernel in run_every_kernel(target, op, inputs, placement, keep, **how)]


def examples(count):
    """Each is a build, which makes shrinking too slow."""
    return settings(max_examples=count * settings.default.max_examples // 100, phases=[Phase.generate])


def on_vectors(layer):
    conv = layer[0]
    return conv.filters.weights.dtype != np.int16 and not (conv.is_depthwise and conv.result_dtype == np.int32)


builds = st.sampled_from(range(30))
CONVOLUTIONS = {
    "int8": layers.convolutions(most_channels=40, most_filters=40),
    "int8 depthwise": layers.convolutions(depthwise=True, most_channels=70),
    "int8 dense": layers.convolutions(windows=layers.dense_windows, most_channels=700, most_filters=150),
    "float": layers.convolutions(np.float32, most_filters=40),
    "float depthwise": layers.convolutions(np.float32, depthwise=True, most_channels=70),
}


@pytest.mark.parametrize("kind", CONVOLUTIONS)
@examples(4)
@given(data=st.data(), placement=placements, build=builds)
def test_convolution(target, kind, data, placement, build):
    conv, x = data.draw(CONVOLUTIONS[kind].filter(on_vectors))
    assert check(target, conv, [x], placement, build)


def test_extreme_sums_in_every_build(target):
    """Products of -128 and 127 overflow 16 bits in pairs, as PMADDUBSW would add them."""
    weights = np.resize(np.int8([-128, 127, -127]), (21, 1, 1, 1)) * np.ones((1, 1, 277), np.int8)
    filters = Filters(weights, np.arange(21, dtype=np.int32) << 16, np.full(21, 100_000, np.int32))
    x = np.int8([-128, 127, -1]).repeat(277).reshape(3, 1, 277)
    for build in range(len(BUILDS[target])):
        check(target, Conv(Window(Axis(3), Axis(1)), filters, zero_point=-3), [x], build=build)


@pytest.mark.parametrize("pair", [(-128, -127), (-128, -128)])
def test_depthwise_pairs_at_the_edge_of_a_halfword(target, pair):
    weights = np.resize(np.int8(pair), (9, 2, 1, 1))
    filters = Filters(weights, np.zeros(9, np.int32), np.full(9, 2**32 // 300, np.int32))
    conv = Conv(Window(Axis(6, 2), Axis(1)), filters, groups=9)
    check(target, conv, [np.int8([-128, -128, 127, 127, -128, -128]).repeat(9).reshape(6, 1, 9)])


def test_a_clamp_keeps_nan(target):
    conv = Conv(Window(Axis(3), Axis(1)), Filters(np.ones((5, 1, 1, 1), np.float32), np.zeros(5, np.float32)))
    check(target, replace(conv, low=0.0, high=6.0), [np.float32([np.nan, -2, 7]).reshape(3, 1, 1)])


@examples(3)
@given(
    layers.quantized_adds(), layers.generators, st.lists(st.integers(1, 40), min_size=2, max_size=3), placements, builds
)
def test_quantized_add(target, op, rng, shape, placement, build):
    check(target, op, [layers.values(rng, shape, np.int8) for _ in range(2)], placement, build)


@examples(3)
@given(layers.generators, layers.windows, st.integers(2, 40), st.sampled_from("bf"), placements, builds)
def test_max_pool(target, rng, window, channels, code, placement, build):
    x = layers.pixels(rng, window, channels, np.dtype(code))
    check(target, Pool(window, "max", Input(x.dtype, 0)), [x], placement, build)


@examples(3)
@given(
    layers.generators, st.tuples(*map(st.integers, (1, 1, 2), (5, 5, 40))), st.sampled_from("bf"), placements, builds
)
def test_sum_pixels(target, rng, shape, code, placement, build):
    check(target, SumPixels(), [layers.values(rng, shape, np.dtype(code))], placement, build)


@pytest.mark.parametrize("target", ["host", "aarch64"], indirect=True)
def test_float_arithmetic(target):
    a, b = Input(FLOAT32, 0), Input(FLOAT32, 1)
    inputs = list(np.random.default_rng(0).standard_normal((2, 3, 37), np.float32))
    inputs[0][0, 0] = np.nan
    assert len(check(target, Map(((a + b) * a / 3 - b).clamp(0, 1)), inputs, Placement(2, rings=True), 1)) > 1
