"""The sparse formats give back what they were given, in the documented bytes."""

import io
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncc_runtime import records
from nncc_runtime.formats import Columns, Lists, PackedFilters, RunLengthCode, RunLengths
from nncc_runtime.formats.columns import balance
from nncc_runtime.formats.lists import feature_bias
from nncc_runtime.ops import Axis, Conv, Filters, Window

quick = settings(max_examples=100, deadline=None, derandomize=True)


def filters_of(weights, dtype=np.int8):
    weights = np.asarray(weights, dtype)
    weights = weights[:, None, None, :] if weights.ndim == 2 else weights
    return Filters(weights, np.arange(len(weights), dtype=np.float32 if dtype == np.float32 else np.int32))


def listed(arrays, *names):
    return [arrays[name].tolist() for name in names]


@st.composite
def formats_and_filters(draw):
    groups = draw(st.integers(1, 3))
    count, channels = draw(st.sampled_from([(1, 1), (3, 5), (8, 8), (2, 300), (300, 2)]))
    shape = (groups * count, draw(st.integers(1, 3)), draw(st.integers(1, 3)), channels)
    rng = np.random.default_rng(draw(st.integers(0, 1 << 16)))
    weights = rng.choice(draw(st.sampled_from([[-128, 127], [3], [*range(-128, 0), *range(1, 128)]])), shape)
    weights *= rng.random(shape) < draw(st.sampled_from([0, 0.002, 0.1, 0.5, 1]))
    if draw(st.booleans()):
        weights[::2] = weights[..., ::3] = 0
    format = draw(
        st.builds(Lists, st.just(shape), st.just(groups), st.sampled_from(["channel", "filter"]), st.integers(1, 600))
        | st.builds(Columns, st.just(shape), st.just(groups), st.integers(1, 4), st.integers(1, 9), st.booleans())
        | st.builds(RunLengths, st.just(shape), st.just(groups), st.integers(1, 5), st.booleans())
    )
    return format, filters_of(weights, draw(st.sampled_from([np.int8, np.int16, np.float32])))


@settings(quick, max_examples=300)
@given(formats_and_filters())
def test_filters_survive_encoding_and_saving(pair):
    format, filters = pair
    arrays = format.encode(filters)
    assert all(array.ndim == 1 for array in arrays.values())
    loaded = records.load(io.BytesIO(records.dump(PackedFilters(format=format, arrays=arrays))))
    np.testing.assert_array_equal(loaded.weights, filters.weights, strict=True)
    np.testing.assert_array_equal(loaded.bias, filters.bias, strict=True)


@quick
@given(formats_and_filters(), st.sampled_from(["bytes", "words"]), st.integers(-128, 127))
def test_interleaved_lists_and_moved_biases_survive(pair, layout, zero):
    filters = filters_of(pair[1].weights)
    format = Lists(filters.weights.shape, by="filter", page=255, layout=layout, input_zero=zero)
    decoded = format.decode(format.encode(filters))
    np.testing.assert_array_equal(decoded.weights, filters.weights, strict=True)
    np.testing.assert_array_equal(decoded.bias, filters.bias, strict=True)


def test_interleaved_lists_hold_their_lengths():
    filters = filters_of([[0, 5, -1], [0, 0, 0]])
    arrays = Lists(filters.weights.shape, by="filter", layout="bytes").encode(filters)
    assert arrays["entries"].tolist() == [2, 1, 5, 2, 255, 0, 0]


def test_lists_in_words_go_by_fours_and_end_with_a_pair():
    filters = filters_of([[1, 2, 3, 0, 4, 5], [0, 0, 0, 0, 0, 0]])
    arrays = Lists(filters.weights.shape, by="filter", layout="words").encode(filters)
    assert listed(arrays, "lengths", "entries") == [[3, 0], [0x04020100, 0x04030201, 0x00050005]]


@pytest.mark.parametrize("kind", [Lists, Columns, RunLengths])
def test_scaled_floats_are_stored_as_bytes(kind):
    scale = np.float32([0.5, 0.1])
    weights = (np.float32([[0, -128, 0], [127, 0, 3]]) * scale[:, None])[:, None, None]
    filters, format = Filters(weights, np.float32([1, 2]), scale=scale), kind(weights.shape, scaled=True)
    arrays = format.encode(filters)
    assert arrays.get("values", arrays.get("elements")).dtype == np.int8
    np.testing.assert_array_equal(format.decode(arrays).weights, weights, strict=True)


def test_a_list_mirrors_its_kernel_about_the_centre():
    filters = filters_of(np.reshape([7, 0, 9], (1, 1, 3, 1)))
    format, columns = Lists(filters.weights.shape), Axis(8, 3, before=1, after=1)
    arrays = format.encode(filters)
    assert listed(arrays, "lengths", "indices", "values") == [[2], [0, 2], [9, 7]]
    assert format.listed(arrays, Window(Axis(1), columns)).column.tolist() == [-1, 1]
    assert feature_bias(columns) == 0


@quick
@given(st.data())
def test_adding_listed_indices_convolves(data):
    small = st.integers(1, 3)
    axes = st.builds(Axis, st.just(8), st.integers(1, 4), small, st.integers(1, 2), st.integers(0, 3), small)
    window, rng = Window(data.draw(axes), data.draw(axes)), np.random.default_rng(0)
    filters = filters_of(rng.integers(-1, 2, (4, window.rows.kernel, window.columns.kernel, 2)))
    x, format = rng.integers(-9, 9, (8, 8, 4), np.int8), Lists(filters.weights.shape, 2, page=5)
    (want,) = Conv(window, filters, groups=2).evaluate(x)
    got = np.zeros_like(want) + filters.bias
    for channel, filter, *offsets, value in zip(*format.listed(format.encode(filters), window)):
        pairs = []
        for axis, offset in zip((window.rows, window.columns), offsets):
            output, remainder = np.divmod(np.arange(8) + feature_bias(axis) + offset, axis.stride)
            kept = np.flatnonzero((remainder == 0) & (output >= 0) & (output < axis.outputs))
            pairs.append((kept, output[kept]))
        features, outputs = (np.ix_(*pair) for pair in zip(*pairs))
        got[..., filter][outputs] += int(value) * x[..., channel][features]
    np.testing.assert_array_equal(got, want)


def test_columns_of_submatrices_are_interleaved():
    filters = filters_of([[1, 0], [2, 3], [0, 0], [4, 0]])
    arrays = Columns(filters.weights.shape, submatrices=2).encode(filters)
    assert listed(arrays, "lengths", "rows", "values") == [[2, 1, 1, 0], [0, 1, 1, 1], [1, 2, 4, 3]]


def test_rows_are_balanced_over_all_submatrices():
    lengths = np.array([2, 0, 2, 1, 1, 1, 1, 0])
    filters = filters_of(np.arange(2) < lengths[:, None])
    for balanced, loads in ((True, [4, 4]), (False, [6, 2])):
        owners = Columns(filters.weights.shape, 1, 2, 2, balanced).encode(filters)["owners"]
        assert np.bincount(owners, lengths[:4] + lengths[4:]).tolist() == loads


def test_balancing_beats_dealing_the_longest_first():
    lengths = np.array([3, 3, 2, 2, 2])
    assert np.bincount(balance(lengths, 2), lengths).tolist() == [6, 6]


@quick
@given(st.lists(st.integers(0, 30), min_size=1, max_size=7), st.integers(2, 3))
def test_balancing_is_near_the_best_deal(lengths, pes):
    deals = np.array(list(itertools.product(range(pes), repeat=len(lengths))))
    best = ((deals[:, None] == np.arange(pes)[:, None]) @ lengths).max(axis=1).min()
    assert np.bincount(balance(np.array(lengths), pes), lengths).max() <= best * 7 / 6


def test_runs_replace_zeros():
    arrays = RunLengthCode.encode([np.int8([5, 0, 0, 0, 7, 0, 9])]).to_arrays()
    assert listed(arrays, "header", "elements", "validity") == [[0, 1, 5], [5, 3, 7, 1, 9], [0b10101]]


def test_long_runs_are_split():
    for repeats, runs in ((False, [255, 45]), (True, [127, 127, 46])):
        assert RunLengthCode.encode([np.zeros(300, np.int8)], repeats=repeats).data.view(np.uint8).tolist() == [runs]


def test_the_top_bit_of_a_run_repeats_the_last_value():
    arrays = RunLengthCode.encode([np.int8([4, 4, 4, 4, 0, 0, 6, 6])], repeats=True).to_arrays()
    assert listed(arrays, "header", "elements", "validity") == [[1, 1, 5], [4, 3 - 128, 2, 6, 6], [0b11001]]


def test_parallel_streams_are_padded_with_empty_runs():
    code = RunLengthCode.encode([np.int8([1, 2, 3]), np.int8([0, 0, 0])])
    assert (code.data.tolist(), code.valid.tolist()) == ([[1, 2, 3], [3, 0, 0]], [[True] * 3, [False] * 3])


int8s = st.integers(-128, 127)
runs = st.lists(st.tuples(int8s | st.sampled_from([0, -128]), st.sampled_from([1, 2, 127, 128, 129, 255, 256, 600])))


@quick
@given(st.lists(runs, min_size=1, max_size=3), st.sampled_from([0, -128, 5]), st.sampled_from([0, 40]), st.booleans())
def test_streams_lose_only_what_the_threshold_drops(lists, zero, threshold, repeats):
    streams = [np.int8([value for value, count in pairs for _ in range(count)]) for pairs in lists]
    code = RunLengthCode.from_arrays(RunLengthCode.encode(streams, zero, threshold, repeats).to_arrays())
    for got, stream in zip(code.decode(zero), streams, strict=True):
        np.testing.assert_array_equal(got, np.where(abs(stream - float(zero)) > threshold, stream, zero), strict=True)
