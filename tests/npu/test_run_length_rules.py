"""The run-length codec, as it feeds the dense engine."""

from dataclasses import replace

import numpy as np

from nncc_runtime.formats import RunLengthCode
from nncc_runtime.npu.dense_engine import decode_stream
from nncc_runtime.npu.weights import arrays_of, pack_arrays
from nncc_runtime.ops import Axis, Window
from npu import rig, stepping

EXAMPLE = [5, 0, 0, 0, 7, 0, 9]
ONE_STREAM = {"pes": 1, "streams": 1, "operand_bytes": 2000}


def code_of(*streams, **how):
    return RunLengthCode.encode([np.array(stream, np.int8) for stream in streams], **how)


def multiply(*filters, pixels=1, **how):
    conv = rig.sums(filters, Window(Axis(1), Axis(pixels)))
    return rig.run(conv, rig.sparse((1, pixels, len(filters[0])), 1), way=("dense", "rle"), **how)


def recoded(code):
    return lambda command: replace(command, arrays=pack_arrays(command.format, code.to_arrays()))


def stored(run):
    return RunLengthCode.from_arrays(arrays_of(run.commands[0], run.commands[0].format))


def test_an_element_is_valid_above_the_threshold():
    assert multiply([1, -1, 0, 2]).multiplies == 3
    assert multiply([0, 0, 0, -2], edit=recoded(code_of([1, -1, 0, -2], threshold=1))).multiplies == 1


def test_runs_become_lengths_and_long_ones_are_split():
    code = stored(multiply(EXAMPLE))
    assert (code.data.tolist(), code.valid.tolist()) == ([[5, 3, 7, 1, 9]], [[1, 0, 1, 0, 1]])
    assert stored(multiply([1, *[0] * 300, 2], **ONE_STREAM)).counts.tolist() == [[1, 255, 45, 1]]


def test_a_stream_may_repeat_its_last_value():
    weights = [4, 4, 4, 4, 0, 0, 6]
    run = multiply(weights, edit=recoded(code_of(weights, repeats=True)))
    assert stored(run).data.view(np.uint8).tolist() == [[4, 0x83, 2, 6]]
    assert (run.multiplies, run.gated_cycles) == (5, 0)


def test_the_current_and_next_pointers_need_a_ring_of_only_two():
    code = code_of(EXAMPLE * 5)
    decoder, issued = stepping.Decoder(code.data[0], code.valid[0], size=2), decode_stream(code, 0)
    assert decoder.run() == list(zip(issued.address, issued.value))
    assert decoder.reads == code.data.size


def test_only_valid_elements_reach_the_engine():
    run = multiply(EXAMPLE, pixels=8)
    assert (run.multiplies, run.skipped_multiplies) == (3 * 8, 4 * 8)


def test_a_run_after_a_value_costs_no_cycle():
    assert decode_stream(code_of(EXAMPLE), 0).address.tolist() == [0, 4, 6]
    assert multiply(EXAMPLE).beats["work"].tolist() == multiply([5, 7, 9]).beats["work"].tolist()


def test_other_runs_gate_the_clock_and_spend_no_multiply_energy():
    plain = multiply([1, 2], **ONE_STREAM)
    for weights in ([0, 0, 1, 2], [1, *[0] * 300, 2]):
        run = multiply(weights, **ONE_STREAM)
        assert (run.gated_cycles, run.compute_cycles) == (1, plain.compute_cycles + 1)
        assert run.energy_pj_by_place["multipliers"] == plain.energy_pj_by_place["multipliers"]


def test_the_decoder_rewinds_to_its_mark():
    weights = rig.sparse(100, 0.5)
    for ring, passes in ((512, [True, False, False]), (16, [True] * 3)):
        reads = multiply(weights, pixels=24, ring_bytes=ring).beats["weight_reads"]
        assert (reads[1:4] > [0, 1, 1]).tolist() == passes  # From the second pass on, one read is the bias.

    code = code_of(weights)
    decoder = stepping.Decoder(code.data[0], code.valid[0], size=128)
    first = decoder.run()
    decoder.rewind()
    assert (decoder.run(), decoder.reads) == (first, code.data.size)


def test_parallel_streams_are_padded_to_one_length():
    run = multiply([1, 2, 3, 4, 5], [1, 0, 0, 0, 0])
    assert stored(run).counts.tolist() == [[1] * 5, [1, 4, 0, 0, 0]]
    assert (run.gated_cycles, run.beats["work"][1]) == (3, 5)
