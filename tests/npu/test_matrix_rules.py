"""The matrix engine: interleaved columns, row balancing and the two levels of buffer."""

from dataclasses import replace

import numpy as np
import pytest

from nncc_runtime.expr import Input, Lookup
from nncc_runtime.npu.commands import Fault, Packed
from nncc_runtime.npu.matrix_engine import deal, shift_groups
from nncc_runtime.npu.weights import arrays_of
from nncc_runtime.ops import Fused, Map
from nncc_runtime.types import INT8
from npu import rig

TWO_PES = {"pes": 2, "streams": 2, "operand_ports": 2}


def multiply(matrix, **how):
    x = rig.sparse((1, 1, matrix.shape[1]), 1)
    return rig.run(rig.sums(matrix), x, way=("matrix", "columns"), **how)


def dealt(matrix, **hardware):
    (command,) = multiply(matrix, **hardware).commands
    return command, deal(command, replace(rig.DEFAULT, **hardware))


def test_four_gates_lie_side_by_side_and_share_rows():
    command, weights = dealt(rig.sparse((32, 10), 0.5), **TWO_PES)
    assert command.submatrices == 4
    assert np.array_equal(weights.pe, arrays_of(command, command.format)["owners"][weights.filter % 8])
    assert dealt(rig.sparse((7, 10), 0.5), **TWO_PES)[0].submatrices == 1


def test_the_vector_is_read_once_in_order():
    matrix = rig.sparse((32, 96), 0.3)
    _, weights = dealt(matrix, **TWO_PES)
    assert list(zip(weights.column, weights.filter)) == list(zip(*np.nonzero(matrix.T)))
    by_columns, by_rows = (multiply(matrix, column_order=on, **TWO_PES) for on in (True, False))
    assert by_columns.feature_read_bytes == 96
    assert by_rows.stall_local_buffer > 10 * by_columns.stall_local_buffer


def test_only_non_zero_weights_are_stored_and_multiplied():
    run = multiply(np.array([[1, 0, 0], [2, 0, 3]]))
    arrays = arrays_of(run.commands[0], run.commands[0].format)
    assert [arrays[name].tolist() for name in ("lengths", "rows", "values")] == [[2, 0, 1], [0, 1, 1], [1, 2, 3]]
    assert (run.multiplies, run.skipped_multiplies) == (3, 3)


def test_balanced_rows_finish_sooner_than_round_robin():
    matrix = rig.sparse((4, 64), 1)
    matrix[1::2, 1:] = 0
    assert np.bincount(dealt(matrix, **TWO_PES)[1].pe).tolist() == [65, 65]
    balanced, round_robin = (multiply(matrix, row_balancing=on, **TWO_PES) for on in (True, False))
    assert round_robin.stall_imbalance > 60 > 10 * balanced.stall_imbalance


def test_weights_go_where_the_stored_assignment_says():
    def give_all_to(pe):
        return lambda command: replace(command, arrays=(*command.arrays[:3], Packed(1, bytes([pe] * 4))))

    matrix = rig.sparse((4, 64), 1)
    matrix[:, 5:9] = 0  # Empty columns have a length too, or those after them would be misnumbered.
    shared, alone = (multiply(matrix, edit=edit, **TWO_PES) for edit in (None, give_all_to(1)))
    assert alone.cycles - shared.cycles == 120
    with pytest.raises(Fault, match="PE 2"):
        multiply(matrix, edit=give_all_to(2), **TWO_PES)


def test_the_global_buffer_holds_a_long_vector_in_parts():
    matrix = rig.sparse((4, 100), 0.5)
    assert [n for n in multiply(matrix).beats["reads"] if n] == [13]
    assert [n for n in multiply(matrix, operand_bytes=80).beats["reads"] if n] == [5, 5, 3]


def test_a_miss_stalls_for_each_group_that_shifts_in():
    stalls, shifts = shift_groups(np.array([0, 3, 9, 9, 42]), rig.DEFAULT)
    assert (stalls.tolist(), shifts) == ([1, 0, 1, 0, 4], 6)
    matrix = np.zeros((1, 64))
    matrix[0, 60] = 1
    assert multiply(matrix, pes=1, streams=1).stall_local_buffer == 8


def test_selecting_the_highest_element_fetches_the_next_group():
    for prefetch, stalls in ((True, [1, 0, 0, 0, 1]), (False, [1, 0, 1, 0, 1])):
        hardware = replace(rig.DEFAULT, local_prefetch=prefetch)
        assert shift_groups(np.array([7, 7, 8, 14, 16]), hardware)[0].tolist() == stalls
    early, late = (multiply(np.ones((1, 64)), local_prefetch=on) for on in (True, False))
    assert late.cycles - early.cycles == 7


def test_the_output_circuit_finishes_the_sums_without_the_host():
    conv = replace(rig.scaled(rig.sums(rig.sparse((16, 20), 0.3))), zero_point=-4, low=-4, high=9)
    conv = replace(conv, filters=replace(conv.filters, bias=np.arange(-8000, 8000, 1000, dtype=np.int32)))
    gate = Map(Lookup(INT8, tuple(range(-128, 128)), Input(INT8, 0)) * Input(INT8, 1))
    run = rig.run(Fused(conv, gate), rig.sparse((1, 1, 20), 1), rig.sparse((1, 1, 16), 1), way=("matrix", "columns"))
    assert (len(run.commands), run.feature_write_bytes, run.output_multiplies) == (1, 16, 32)
