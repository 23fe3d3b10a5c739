"""The vectorised counts equal those of stepping the same units cycle by cycle."""

from dataclasses import replace

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nncc_runtime.formats import RunLengthCode
from nncc_runtime.npu.bus import count_accesses
from nncc_runtime.npu.dense_engine import decode_stream
from nncc_runtime.npu.matrix_engine import time_weights
from nncc_runtime.npu.pipeline import BEAT, Pipeline
from nncc_runtime.ops import Window
from npu import rig, stepping
from support import layers


def chips(**choices):
    fields = {name: st.sampled_from(values) for name, values in choices.items()}
    return st.fixed_dictionaries(fields).map(lambda changes: replace(rig.DEFAULT, **changes))


@st.composite
def beats(draw):
    work, reads, writes, weight_reads, slack, external, spilled = (draw(st.integers(0, 40)) for _ in range(7))
    external, spilled = (amount * draw(st.booleans()) for amount in (external, spilled))
    return work, reads, writes, weight_reads, writes + slack, external, spilled and spilled + slack // 2, spilled


commands = st.tuples(
    st.sampled_from([0, 0, 0, -300, 900]), st.integers(1, 700), st.integers(0, 600), st.lists(beats(), max_size=5)
)


@given(
    chips(weight_bytes=[1024], weight_port=[4, 16], external_port=[1, 3], drain_period=[1, 2, 5], auxiliary_bytes=[64]),
    st.lists(commands, min_size=1, max_size=5),
)
def test_ports_loader_and_drain(hardware, commands):
    counted, stepped, offset = Pipeline(hardware), stepping.Ports(hardware), 0
    for jump, length, kept, listed in commands:
        span = range(start := max(0, offset + jump), offset := start + length)
        for model in (counted, stepped):
            model.await_command(span, range(max(0, start - kept), 2500))
        counted.run(np.array(listed, BEAT))
        for beat in listed:
            stepped.beat(*beat)
        for model in (counted, stepped):
            model.idle(kept // 20)
        held = (counted.held.start, counted.held.stop)
        assert (counted.time, counted.auxiliary_level, held) == (
            stepped.time,
            stepped.level,
            (stepped.low, stepped.high),
        )


@given(st.lists(st.sampled_from([1, 1, 1, 1, 0, 3]), min_size=1), st.sampled_from([1, 2, 4]), st.integers(1, 9))
def test_accesses(steps, itemsize, port):
    addresses = np.cumsum(steps) * itemsize
    counted = count_accesses(addresses, np.zeros(len(steps)), itemsize, port)
    assert counted.sum() == stepping.accesses(addresses, itemsize, port)


runs = st.lists(st.tuples(st.sampled_from([0, 0, 5, -7]), st.sampled_from([1, 1, 2, 3, 130, 300])), min_size=1)


@given(st.lists(runs, min_size=1, max_size=3), st.booleans())
def test_run_length_decoder(streams, repeats):
    code = RunLengthCode.encode([np.repeat(*zip(*x)).astype(np.int8) for x in streams], repeats=repeats)
    for stream in range(len(streams)):
        issued = decode_stream(code, stream)
        cycles = [
            None if gated else (at, value) for at, value, gated in zip(issued.address, issued.value, issued.gated)
        ]
        assert cycles == stepping.Decoder(code.data[stream], code.valid[stream], repeats).run()


@settings(max_examples=200)
@given(
    chips(group_size=[1, 3, 8], local_groups=[2, 3], queue_length=[1, 2, 20], local_prefetch=[True, False]),
    layers.generators,
    st.integers(1, 6),
    st.sampled_from([1, 1, 4]),
)
def test_matrix_engine(hardware, rng, width, sweeps):
    columns = np.sort(rng.integers(0, 40, (sweeps, rng.integers(0, 50)))).ravel()
    pes = rng.integers(0, 4, len(columns))
    assert time_weights(pes, columns, width, hardware) == stepping.matrix_engine(pes, columns, width, hardware)


small_windows = st.builds(Window, layers.axes(4, (1, 2, 3)), layers.axes(4, (1, 2, 3)))


@settings(max_examples=60)
@given(small_windows, st.integers(1, 3), st.integers(1, 4), st.integers(1, 5), st.booleans(), st.booleans())
def test_index_engine(window, groups, channels, members, listed, skipping):
    changes = {"pes": 8, "accumulator_bytes": 1024, "list_length": 6, "weight_port": 8, "remappers": 4}
    changes["zero_skipping"] = skipping
    weights = rig.sparse((groups * members, window.rows.kernel, window.columns.kernel, channels), 0.5)
    x = rig.sparse((window.rows.size, window.columns.size, groups * channels), 0.5, seed=1, zero=-9)
    run = rig.run(rig.sums(weights, window, -9, groups), x, way=("index", "list" if listed else "dense"), **changes)
    assume(len(run.commands) == 1)
    (command,), hardware = run.commands, replace(rig.DEFAULT, **changes)
    passes, multiplies = stepping.index_engine(command, x, weights if listed else None, hardware)

    heights, widths = (
        np.diff([*range(0, axis.outputs, size), axis.outputs])
        for axis, size in ((window.rows, command.tiling.rows), (window.columns, command.tiling.columns))
    )
    emptying = -(-np.outer(heights, widths).ravel() * len(weights) // hardware.pes)
    assert run.beats["work"].tolist() == (np.append(passes, 0) + np.append(0, emptying)).tolist()
    assert run.multiplies == multiplies


@settings(max_examples=25)
@given(st.sampled_from(rig.WAYS), layers.convolutions(most_channels=4, most_filters=4, windows=small_windows))
def test_a_whole_layer(way, layer):
    run = rig.run(*layer, way=way, far={1}, drain_period=2)
    assume(run)
    ports, offset = stepping.Ports(replace(rig.DEFAULT, drain_period=2)), 12
    assume(len(run.commands) == 1)
    ports.idle(int(run.host_cycles))
    ports.await_command(range(offset, len(run.image)), range(offset, len(run.image)))
    for beat in run.beats.tolist():
        ports.beat(*beat)
    while ports.level:
        ports.tick()
    assert ports.time == run.cycles
