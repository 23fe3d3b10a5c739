"""What each of the planner's techniques buys, on graphs small enough to work out by hand."""

import re
from dataclasses import replace
from itertools import pairwise

import pytest

from nncc.errors import NnccError
from nncc.ir import State, Tensor
from nncc.options import Options
from nncc.planner import plan
from nncc_runtime.ops import Transfer, Wait
from nncc_runtime.records import dump
from nncc_targets import built_in_targets
from support.graphs import ADD, Maps, assert_keeps_meaning, random_graph

PORTABLE = built_in_targets()["portable"]
MAP = 32 * 32 * 8
ROW = MAP // 32


def planned(graph, target=PORTABLE, **options):
    result = plan(graph, target, Options(**options))
    assert_keeps_meaning(graph, result)
    return result


def labels(result):
    return [layer.op.label for layer in result.program.layers]


def chain(*channels, kernel=3):
    maps = Maps()
    x = maps.input(32, 32, channels[0])
    for filters in channels[1:]:
        x = maps.conv(x, filters, kernel)
    return maps.finish(x)


def test_an_elementwise_layer_works_in_place():
    maps = Maps()
    x = maps.input(32, 32, 8)
    assert planned(maps.finish(maps.builder.add(ADD, x, x))).program.arena_bytes == MAP


def test_a_chain_overlaps_its_inputs_by_walking_both_ways():
    program = planned(chain(8, 8, 8, 8, 8), optimize="ram").program
    assert program.arena_bytes < MAP + 6 * ROW
    firsts = [next(step.call for step in program.steps if step.layer == layer) for layer in range(4)]
    assert [bool(call) for call in firsts] in ([False, True] * 2, [True, False] * 2)


def test_a_residual_block_streams_with_nothing_computed_twice():
    maps = Maps()
    x = maps.input(32, 32, 8)
    wide = maps.conv(maps.conv(x, 48, 1), 48, depthwise=True)
    program = planned(maps.finish(maps.builder.add(ADD, x, maps.conv(wide, 8, 1))), optimize="ram").program
    assert program.arena_bytes < 3 * MAP  # Each wide map alone is 6 * MAP.
    assert len(set(program.steps)) == len(program.steps)


def test_branches_are_finished_one_at_a_time():
    maps = Maps()
    x = maps.input(32, 32, 1)
    wide = [maps.conv(x, 8, 1) for _ in range(4)]
    result = planned(maps.finish(*(maps.conv(y, 1, 1, stride=4) for y in wide)), optimize="speed")
    assert result.program.arena_bytes < 2 * MAP


def test_concatenation_and_splitting_copy_nothing():
    maps = Maps()
    x = maps.input(32, 32, 8)
    halves = [maps.conv(x.slice(2, range(start, start + 4)), 4, 1) for start in (0, 4)]
    graph = maps.finish(maps.builder.concat(halves, 2))
    assert labels(planned(graph)) == ["pointwise", "pointwise"]
    assert labels(planned(graph, allocator="double-ended")) == ["pointwise", "pointwise", "concat"]


def test_a_state_is_updated_where_it_lies_unless_it_is_still_needed():
    def counter(output_reads_the_old_state):
        maps = Maps()
        x, state = maps.input(4, 4, 4), Tensor(maps.graph.inputs[0].view.type)
        total = maps.builder.add(ADD, x, state.view)
        maps.graph.states.append(State("total", state, total))
        return maps.finish(maps.builder.add(ADD, total, state.view if output_reads_the_old_state else x))

    assert labels(planned(counter(False))) == ["add", "add"]
    assert labels(planned(counter(True))) == ["add", "add", "copy"]


def test_double_ended_alternates_between_the_ends():
    program = planned(chain(8, 4, 8, 2, kernel=1), allocator="double-ended").program
    results = [layer.outputs[0] for layer in program.layers]
    assert program.inputs[0].place.address == results[1].address == 0
    assert [x.address + x.type.nbytes for x in results[::2]] == [program.arena_bytes] * 2


def test_double_ended_spills_outputs_until_one_fits_alone():
    graph = chain(4, 16, 16, 8, 2, kernel=1)
    result = planned(graph, allocator="double-ended", ram=MAP + MAP // 2, external_ram=1 << 20)
    work = [label for label in labels(result) if label != "wait"]
    assert work == ["pointwise", "store", "load", "pointwise", "store", "load", "pointwise", "pointwise"]
    assert result.moved_bytes == 8 * MAP
    assert planned(graph, ram=MAP + MAP // 2, external_ram=1 << 20).moved_bytes == 0


def test_spill_moves_only_the_ports_if_the_rest_can_stream():
    result = planned(chain(8, 8, 8), ram=MAP * 3 // 4, external_ram=1 << 20)
    assert result.moved_bytes == 2 * MAP
    assert [port.place.memory for port in (*result.program.inputs, *result.program.outputs)] == ["external"] * 2


def test_transfers_run_beside_the_computation_where_ram_allows():
    def hidden(ram):
        """How many calls compute while a transfer is in flight."""
        program = planned(chain(8, 8), ram=ram, external_ram=1 << 20).program
        ops = [program.layers[step.layer].op for step in program.steps]
        return sum(isinstance(a, Transfer) and not isinstance(b, Transfer | Wait) for a, b in pairwise(ops))

    with pytest.raises(NnccError) as error:
        planned(chain(8, 8), ram=1, external_ram=1 << 20)
    assert hidden(int(re.search(r"fits is (\d+)", str(error.value))[1])) == 0
    assert hidden(MAP * 3 // 4) > 4


def test_tiles_own_whole_cache_lines():
    program = planned(chain(3, 5, 3), replace(PORTABLE, cache_line=64), ram=2600, external_ram=1 << 20).program
    ends = [x for layer in program.layers if isinstance(layer.op, Transfer) for x in (*layer.inputs, *layer.outputs)]
    assert ends
    assert program.alignment == 64
    assert all(place.address % 64 == 0 for place in ends)


@pytest.mark.parametrize(
    ("budget", "others"), [("ram", {}), ("flash", {}), ("flash", {"ram": 12_000}), ("external_ram", {"ram": 4000})]
)
def test_an_error_gives_the_least_budget_that_works(budget, others):
    graph, target = chain(8, 8, 8), built_in_targets()["cortex-m4"]
    with pytest.raises(NnccError, match=f"--{budget.replace('_', '-')} 100 is too small") as error:
        planned(graph, target, **{budget: 100}, **others)
    least = int(re.search(r"(\d+) bytes", str(error.value))[1])
    planned(graph, target, **{budget: least}, **others)
    with pytest.raises(NnccError):
        planned(graph, target, **{budget: least - 1}, **others)


def test_each_goal_wins_on_its_own_measure():
    graph, target = chain(8, 16, 16, 8), built_in_targets()["cortex-m4"]
    plans = {goal: planned(graph, target, optimize=goal) for goal in ("speed", "balanced", "ram", "flash")}
    measures = {
        "speed": lambda x: sum(kernel.cycles for kernel in x.kernels),
        "ram": lambda x: x.program.arena_bytes,
        "flash": lambda x: x.flash_bytes,
    }
    for goal, measure in measures.items():
        assert measure(plans[goal]) == min(map(measure, plans.values())) < max(map(measure, plans.values()))


@pytest.mark.parametrize("seed", range(4))
def test_a_plan_does_not_depend_on_where_objects_lie(seed):
    options = Options(optimize="ram", ram=4000, external_ram=1 << 20)
    graphs = [random_graph(seed, 10) for _ in range(3)]
    assert len({dump(plan(graph, PORTABLE, options).program) for graph in graphs}) == 1
