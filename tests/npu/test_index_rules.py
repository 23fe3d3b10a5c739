"""The index engine: lists, remapped indices, strides and pooling."""

from dataclasses import replace

import numpy as np
import pytest

from nncc_runtime.expr import Input
from nncc_runtime.formats import Lists
from nncc_runtime.npu.feature_lists import DROPPED, remap
from nncc_runtime.npu.weights import arrays_of
from nncc_runtime.ops import Axis, Pool, Window
from nncc_runtime.types import INT8, INT32
from npu import rig

LISTS = ("index", "list")
ONES = np.ones((1, 3, 1, 1))


def line(values):
    return np.array(values, np.int8).reshape(-1, 1, 1)


def along(*axis, **named):
    return Window(Axis(*axis, **named), Axis(1))


def test_the_list_maker_leaves_out_the_zero_point():
    x, conv = rig.sparse((6, 6, 64), 0.25, zero=-5), rig.sums(np.ones((64, 64)), Window(Axis(6), Axis(6)), zero=-5)
    skipping, plain = (rig.run(conv, x, way=("index", "dense"), zero_skipping=on) for on in (True, False))
    assert (skipping.multiplies, skipping.skipped_multiplies) == (64 * (x != -5).sum(), 64 * (x == -5).sum())
    assert plain.multiplies == 64 * x.size
    assert skipping.compute_cycles < plain.compute_cycles / 3


def test_padding_is_a_bias_and_stores_nothing():
    for before, outputs in ((0, [2, 3, 4]), (1, [3, 4, 5]), (4, [6, 7, 8])):
        assert remap(Axis(9, 3, before=before), np.array([4]), range(20)).tolist() == [outputs]
    run = rig.run(rig.sums(ONES, along(2, 3, before=5, after=5)), line([1, 2]), way=LISTS)
    assert (run.feature_read_bytes, run.multiplies) == (2, 6)


@pytest.mark.parametrize(("kernel", "dilation", "indices"), [(3, 1, [1, -1]), (3, 2, [2, -2]), (4, 1, [2, 0, -1])])
def test_a_kernel_is_a_mirrored_list_of_its_non_zero_weights(kernel, dilation, indices):
    weights = np.array([7, 0, 8, 9][:kernel]).reshape(1, -1, 1, 1)
    window = along(9, kernel, dilation=dilation)
    (command,) = rig.run(rig.sums(weights, window), line(range(9)), way=LISTS).commands
    listed = Lists(weights.shape).listed(arrays_of(command, command.format), window)
    assert dict(zip(listed.value, listed.row)) == dict(zip([7, 8, 9], indices))


def test_indices_add_and_those_outside_are_dropped():
    axis = Axis(6, 3, before=1, after=1)
    assert remap(axis, np.array([0, 4, 5]), range(6)).tolist() == [[DROPPED, 0, 1], [3, 4, 5], [4, 5, DROPPED]]
    assert rig.run(rig.sums(ONES, Window(axis, Axis(1))), line([1, 0, 0, 0, 2, 3]), way=LISTS).multiplies == 7


def test_a_stride_drops_pairs_before_the_multiply():
    axis = Axis(6, 3, stride=2, before=1, after=1)
    assert remap(axis, np.array([3, 4]), range(3)).tolist() == [[1, DROPPED, 2], [DROPPED, 2, DROPPED]]
    assert rig.run(rig.sums(ONES, Window(axis, Axis(1))), line([0, 0, 0, 0, 9, 0]), way=LISTS).multiplies == 1


def test_pooling_divides_indices_and_counts_unlisted_zeros():
    tiling, overlapping = along(6, 2, 2), along(6, 3, 1, before=1)
    assert remap(tiling.rows, np.arange(6), range(3), pooling=True).ravel().tolist() == [0, 0, 1, 1, 2, 2]
    x = line([-3, 5, -4, -9, 5, 5])
    for window, updates in ((tiling, 3), (overlapping, 8)):
        for pool in (Pool(window, "max", Input(INT8, 0)), Pool(window, "add", Input(INT32, 0), pad_value=5)):
            run = rig.run(pool, x, edit=lambda command: replace(command, zero=5))
            assert run.accumulator_accesses == 2 * updates + window.rows.outputs


def test_updates_of_one_bank_take_turns():
    window = Window(Axis(4, 3, before=1, after=1), Axis(4, 3, before=1, after=1))
    layer = rig.sums(np.ones((8, 3, 3, 32)), window), rig.sparse((4, 4, 32), 1)

    def crowd(command):
        return replace(command, tiling=replace(command.tiling, pixel_pitch=64, row_pitch=256))

    spread, crowded = (rig.run(*layer, way=("index", "dense"), edit=edit) for edit in (None, crowd))
    assert crowded.stall_bank_conflict > 4 * spread.stall_bank_conflict
