"""The memory system: the feature buffer and its port, the weight buffer, and spills."""

from dataclasses import replace

import numpy as np

from nncc_runtime.expr import Input
from nncc_runtime.npu.pipeline import BEAT, Pipeline
from nncc_runtime.ops import Axis, Map, Transfer, Window, conv_of
from nncc_runtime.types import INT8
from npu import rig, stepping

BASELINE = {"allocator": "double-ended"}
PIXELS = 16 * 16


def convolutions(run):
    return [layer for layer in run.program.layers if conv_of(layer.op)]


def labels(run):
    return [layer.op.label for layer in run.program.layers if layer.op.label != "wait"]


def test_maps_stay_in_the_feature_buffer_from_layer_to_layer():
    run = rig.compile_and_run(rig.chain(8, 16, 8))
    first, second = convolutions(run)
    assert first.outputs[0].address == second.inputs[0].address
    assert (run.feature_write_bytes, run.external_write_bytes) == (PIXELS * (16 + 8), 0)
    assert run.external_read_bytes == run.weight_write_bytes


def test_the_port_does_one_access_a_cycle_and_writes_go_first():
    copy = rig.run(Map(Input(INT8, 0)), rig.sparse((10, 80), 1))
    assert (copy.feature_accesses, copy.stall_output + copy.stall_feature_port) == (200, 200)

    hardware, beat = replace(rig.DEFAULT, pass_latency=0), (0, 20, 10, 0, 40, 0, 0, 0)
    counted, reads_first = Pipeline(hardware), stepping.Ports(hardware, writes_first=False)
    counted.run(np.array([beat], BEAT))
    reads_first.beat(*beat)
    assert counted.time == 40 < reads_first.time


def test_outputs_go_to_the_two_ends_in_turn():
    run = rig.compile_and_run(rig.chain(8, 16, 4, 12), options=BASELINE)
    layers, size = convolutions(run), run.program.arena_bytes
    places = [layers[0].inputs[0], *(layer.outputs[0] for layer in layers)]
    assert [x.address for x in places[::2]] == [0, 0]
    assert [x.address + x.type.nbytes for x in places[1::2]] == [size, size]
    assert size == PIXELS * (8 + 16)


def test_only_the_pooled_map_is_written():
    run = rig.compile_and_run(rig.chain(8, 16, pool=True))
    assert (labels(run), run.feature_write_bytes) == (["conv+max_pool"], PIXELS * 16 // 4)


def test_weights_load_once_and_share_one_port_with_the_engine():
    run = rig.compile_and_run(rig.chain(16, 16, 16, 16))
    assert run.weight_write_bytes == len(run.program.image) - 12
    assert [layer["stall_weight_load"] > 0 for layer in run.layers] == [True, False, False]
    assert rig.compile_and_run(rig.chain(16, 16, 16, 16), weight_prefetch=False).cycles > run.cycles + 2 * 16 * 16 * 9

    times = []
    for ahead in (range(0), range(9999)):
        pipeline = Pipeline(replace(rig.DEFAULT, weight_port=4, command_latency=0, pass_latency=0))
        pipeline.await_command(range(4), ahead)
        pipeline.run(np.array([(0, 0, 0, 300, 0, 0, 0, 0)], BEAT))
        times.append(pipeline.time - 4)
    assert times == [300, 399]


def test_weights_larger_than_their_buffer_go_through_it_in_tiles():
    conv = rig.sums(rig.sparse((40, 200), 1), Window(Axis(2), Axis(2)))
    run = rig.run(conv, rig.sparse((2, 2, 200), 1), weight_bytes=2048)
    assert len(run.commands) >= 4
    assert run.external_read_bytes == len(run.image) - 12


def test_an_output_that_does_not_fit_beside_its_input_is_drained():
    model, both = rig.chain(8, 32, 4), PIXELS * (32 + 8)
    assert rig.compile_and_run(model, options=BASELINE, feature_bytes=both).external_write_bytes == 0
    run = rig.compile_and_run(model, options=BASELINE, feature_bytes=both - 8, spill_coding=False)
    assert labels(run)[:2] == ["conv", "store"]
    assert run.auxiliary_bytes == run.external_write_bytes == PIXELS * 32


def test_a_full_auxiliary_buffer_stalls_the_engine():
    x = rig.sparse((8, 512), 1)
    for period in (1, 3):
        run = rig.run(Transfer(is_store=True), x, far={1}, auxiliary_bytes=1024, drain_period=period)
        assert x.size * period <= run.cycles - run.host_cycles <= x.size * period + 300
        assert run.stall_auxiliary > 0.8 * x.size * period

    def stall(auxiliary_bytes):
        pipeline = Pipeline(replace(rig.DEFAULT, auxiliary_bytes=auxiliary_bytes, pass_latency=0))
        pipeline.run(np.array([(10, 0, 0, 0, 0, 0, 100, 100)] * 3, BEAT))
        return pipeline.counters.stall_auxiliary

    assert (stall(300), stall(200)) == (0, 90)


def test_the_next_output_returns_if_it_fits_alone():
    hardware = {"feature_bytes": PIXELS * 24, "spill_coding": False}
    returns = rig.compile_and_run(rig.chain(8, 32, 12), options=BASELINE, **hardware)
    assert labels(returns) == ["conv", "store", "load", "conv"]
    assert returns.external_read_bytes - returns.weight_write_bytes == PIXELS * 32
    spills_too = rig.compile_and_run(rig.chain(8, 32, 28, 4), options=BASELINE, **hardware)
    assert labels(spills_too) == ["conv", "store", "load", "conv", "store", "load", "conv"]


def test_without_room_for_a_tile_the_engine_itself_drains_and_reads_external_memory():
    run = rig.compile_and_run(rig.chain(8, 32, 1), feature_bytes=PIXELS + 8)
    assert labels(run) == ["conv", "conv"]
    assert [layer.outputs[0].memory for layer in run.program.layers] == ["external", "arena"]
    assert run.auxiliary_bytes == PIXELS * 32
    assert min(run.stall_auxiliary + run.stall_external, run.layers[1]["stall_external"]) > 0


def test_the_default_planner_spills_no_more_than_the_baseline():
    runs = [rig.compile_and_run(rig.chain(8, 32, 28, 4), options=x, feature_bytes=PIXELS * 24) for x in ({}, BASELINE)]
    assert runs[0].external_write_bytes < runs[1].external_write_bytes
    assert runs[0].cycles < runs[1].cycles


def test_spilled_maps_go_through_the_run_length_codec():
    model = rig.chain(8, 32, 12)
    for density, most in ((0.02, 0.4), (1, 1.01)):
        samples = {"x0": rig.sparse((1, 1, 16, 16, 8), density / 8, zero=-128)}
        run = rig.compile_and_run(model, samples, BASELINE, feature_bytes=PIXELS * 24)
        assert 0 < run.external_write_bytes < most * PIXELS * 32
        assert run.external_read_bytes - run.weight_write_bytes == run.external_write_bytes


def test_the_defaults_are_those_of_a_small_edge_accelerator():
    x = rig.DEFAULT
    assert (x.pes, x.feature_port, x.external_port) == (64, 8, 1)
    sizes = (x.feature_bytes, x.weight_bytes, x.auxiliary_bytes, x.accumulator_bytes)
    assert [size // 1024 for size in sizes] == [128, 32, 4, 16]
    assert x.other_bytes <= 8192
