"""What routing computes, exactly and selectively, and that every kernel computes the same."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncc.compress.capsules import blend_squasher, integer_squash
from nncc.passes.quantization import Quantization
from nncc_runtime.ops import Squash
from nncc_runtime.ops.squash import FormulaSquasher
from nncc_runtime.types import INT8
from support import layers
from support.capsules import FACTOR, routing_op
from support.sites import Placement, placements, run_every_kernel


def squash(s):
    square = np.square(s).sum(axis=-1, keepdims=True)
    return s * np.sqrt(square) / (1 + square)


def plain_routing(u, iterations, threshold=-np.inf, squash=squash):
    """One sample, with a stored logit and coefficient for each pair. Gives the outputs and the capsules read."""
    logits, coefficients = np.zeros(u.shape[:2]), np.full(u.shape[:2], 1 / u.shape[1])
    alive, reads = np.ones(u.shape[:2], bool), [logits.size]
    for _ in range(iterations - 1):
        v = squash(np.einsum("ij,ijd->jd", coefficients, u))
        reads.append(alive.sum())
        agreement = np.einsum("ijd,jd->ij", u, v)
        alive &= agreement / np.linalg.norm(u, axis=2) / np.linalg.norm(v, axis=1) > threshold
        logits[alive] += agreement[alive]
        coefficients[alive] = (np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))[alive]
    return squash(np.einsum("ij,ijd->jd", coefficients, u)), reads


@pytest.fixture
def capsules():
    return np.random.default_rng(0).normal(0.05, 0.4, (1, 40, 5, 8)).astype(np.float32)


@pytest.mark.parametrize("iterations", [1, 3, 6])
def test_exact_routing_reads_each_capsule_once_an_iteration(capsules, iterations):
    outputs, passes = routing_op(capsules.shape, iterations).route(capsules)
    np.testing.assert_allclose(outputs[0], plain_routing(capsules[0], iterations)[0], atol=1e-5)
    assert [x.read for x in passes] == [200] * iterations


@pytest.mark.parametrize("threshold", [-0.3, 0, 0.4, 1])
def test_only_similar_capsules_are_updated_and_read_again_but_all_are_summed(capsules, threshold):
    op = routing_op(capsules.shape, 4, threshold)
    outputs, passes = op.route(capsules)
    expected, reads = plain_routing(capsules[0], 4, threshold, lambda s: op.squasher(s.astype(np.float32)))
    np.testing.assert_allclose(outputs[0], expected, atol=1e-5)
    assert [x.read for x in passes] == reads
    assert reads[3] <= reads[2] < reads[1] == 200


@pytest.mark.parametrize("iterations", [1, 3, 6])
def test_integers_follow_floats(capsules, iterations):
    steps = np.rint(capsules * 64).astype(np.int8)
    outputs, _ = routing_op(steps.shape, iterations, scale=1 / 64).route(steps)
    np.testing.assert_allclose(outputs[0] / 2**14, plain_routing(steps[0] / 64, iterations)[0], atol=0.008)


def test_sums_that_could_overflow_stay_float():
    assert routing_op((1, 1152, 10, 16), scale=0.01)
    assert not routing_op((1, 4096, 10, 16), scale=0.01)
    assert routing_op((1, 8, 10, 32), threshold=0.5, scale=0.01)
    assert not routing_op((1, 8, 10, 128), threshold=0.5, scale=0.01)
    assert not routing_op((1, 8, 10, 16), scale=100)


@pytest.mark.parametrize("size", [4, 8, 16, 32])
def test_the_approximate_squash_is_close_at_every_norm(size):
    rng = np.random.default_rng(1)
    s = (rng.normal(size=(2000, size)) * np.geomspace(0.02, 1000, 2000)[:, None]).astype(np.float32)
    errors = np.linalg.norm(blend_squasher(FACTOR, size)(s), axis=1) / np.linalg.norm(squash(s), axis=1) - 1
    assert np.abs(errors).mean() < 0.03
    assert abs(errors.mean()) < 0.005


def test_the_approximate_squash_sees_only_the_l1_and_the_largest_element():
    a, b = blend_squasher(FACTOR, 4)(np.float32([[1, 1, 0, 0], [1, 0.25, 0.25, 0.5]]))
    assert a[0] == b[0]


@given(layers.generators, st.integers(2, 128), st.floats(1e-3, 10), st.integers(-128, 127))
def test_the_integer_squash_is_within_a_step(rng, size, scale, zero):
    op = integer_squash(
        Squash(FormulaSquasher(FACTOR)), Quantization(scale, zero, INT8), Quantization(1 / 127, 0, INT8)
    )
    x = layers.values(rng, (8, size), np.int8)
    assert np.abs(op.evaluate(x)[0] - 127 * squash((x.astype(int) - zero) * scale)).max() < 1


@pytest.mark.parametrize("target", ["portable", "cortex-m4"])
@settings(max_examples=settings.default.max_examples // 8)
@given(
    layers.generators,
    st.tuples(st.integers(1, 2), st.integers(1, 40), st.sampled_from([2, 3, 17]), st.sampled_from([3, 4, 8, 20])),
    st.sampled_from([3, 1, 2, 5]),
    st.sampled_from([None, 0.5, -0.4]),
    st.sampled_from([0.01, 2, None]),
    st.booleans(),
    placements,
)
def test_every_routing_kernel(target, rng, shape, iterations, threshold, scale, extreme, placement):
    x = layers.values(rng, shape, np.int8, extreme) if scale else layers.values(rng, shape, np.float32)
    run_every_kernel(target, routing_op(shape, iterations, threshold, scale), [x], placement)


@pytest.mark.parametrize("target", ["portable", "cortex-m0plus"])
@pytest.mark.parametrize("size", [3, 128])
def test_every_squash_kernel(target, size):
    rng, op = np.random.default_rng(0), Squash(FormulaSquasher(FACTOR))
    x = np.int8([np.full(size, 127), np.full(size, -128), *layers.values(rng, (4, size), np.int8)])
    integer = integer_squash(op, Quantization(1.003 / 256, -128, INT8), Quantization(1 / 200, 0, INT8))
    run_every_kernel(target, integer, [x], Placement(band=2, rings=True))
    run_every_kernel(target, op, [x / np.float32(99)], Placement(channels_first=True))
