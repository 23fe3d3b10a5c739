"""The checker must refuse each kind of damage to a sound program, and whatever it accepts must be right."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncc.options import Options
from nncc.planner import plan
from nncc.planner.checker import InvalidPlanError, check
from nncc_runtime.ops import SumPixels, Wait
from nncc_targets import built_in_targets
from support.graphs import Maps, assert_keeps_meaning


@cache
def sound():
    """A stream with a load, line buffers, scratch and a running total."""
    maps = Maps()
    graph = maps.finish(maps.builder.add(SumPixels(), maps.conv(maps.conv(maps.input(48, 8, 8), 8), 8)))
    return graph, plan(graph, built_in_targets()["portable"], Options(ram=2000, external_ram=1 << 20))


def with_places(program, tensor, change):
    def changed(places):
        return tuple(change(x) if x.tensor == tensor and x.memory != "constant" else x for x in places)

    layers = (replace(x, inputs=changed(x.inputs), outputs=changed(x.outputs)) for x in program.layers)
    return replace(program, layers=tuple(layers))


def with_layer(program, index, **changes):
    layers = list(program.layers)
    layers[index] = replace(layers[index], **changes)
    return replace(program, layers=tuple(layers))


def steps_without(program, unwanted):
    return replace(program, steps=tuple(step for step in program.steps if not unwanted(step)))


DAMAGE = {
    "a short line buffer": lambda p: with_places(p, p.layers[1].outputs[0].tensor, lambda x: replace(x, ring=2)),
    "a result on its input": lambda p: with_places(
        p, p.layers[1].outputs[0].tensor, lambda x: replace(x, address=p.layers[1].inputs[0].address)
    ),
    "scratch on an input": lambda p: with_layer(p, 1, scratch_address=p.layers[1].inputs[0].address, scratch_bytes=4),
    "scratch on the total": lambda p: with_layer(p, 1, scratch_address=p.outputs[0].place.address, scratch_bytes=4),
    "no waits": lambda p: steps_without(p, lambda step: isinstance(p.layers[step.layer].op, Wait)),
    "a missing band": lambda p: steps_without(p, lambda step: (step.layer, step.call) == (2, 1)),
    "a band summed twice": lambda p: replace(p, steps=(*p.steps, next(x for x in p.steps[::-1] if x.layer == 3))),
    "a small arena": lambda p: replace(p, arena_bytes=p.arena_bytes - 4),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_refused(damage):
    program = sound()[1].program
    assert [layer.op.label for layer in program.layers] == ["load", "conv", "conv", "sum_pixels", "wait"]
    with pytest.raises(InvalidPlanError):
        check(DAMAGE[damage](program))


@settings(max_examples=40)
@given(st.integers(0, 2), st.integers(0, 3), st.integers(0, 10_000), st.integers(1, 4))
def test_what_it_accepts_computes_the_graph(layer, slide, step, distance):
    graph, planned = sound()
    tensor = planned.program.layers[layer].outputs[0].tensor
    program = with_places(planned.program, tensor, lambda x: replace(x, address=x.address + 64 * (slide == 0)))
    steps = list(program.steps)
    steps.insert(max(0, step % len(steps) - distance), steps.pop(step % len(steps)))
    program = replace(program, steps=tuple(steps))
    with suppress(InvalidPlanError):
        check(program)
        assert_keeps_meaning(graph, replace(planned, program=program))
