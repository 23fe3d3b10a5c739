"""Every plan, whatever its budget, computes what the unplanned graph does: on poisoned memory, twice in a row."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncc.errors import NnccError
from nncc.options import Options
from nncc.planner import plan
from nncc_targets import built_in_targets
from support.graphs import assert_keeps_meaning, random_graph, runs_of
from support.sites import run_plan

graphs = st.builds(random_graph, st.integers(0, 2**32), st.integers(1, 12))
allocators = st.sampled_from(["auto", "auto", "double-ended"])
PORTABLE, M4 = (built_in_targets()[name] for name in ("portable", "cortex-m4"))
EXTERNAL = 1 << 20


def ram_of(planned):
    return planned.program.arena_type_bytes + planned.stack_bytes


def least_ram(graph, target, options):
    with pytest.raises(NnccError, match="--ram 1 is too small") as error:
        plan(graph, target, replace(options, ram=1))
    return int(re.search(r"least that fits is (\d+) bytes", str(error.value))[1])


def plan_in_budget(graph, target, options, share):
    """`share` runs from 0 for the least RAM to 1 for what the fastest plan takes."""
    least, most = least_ram(graph, target, options), ram_of(plan(graph, target, replace(options, optimize="speed")))
    budget = least + int(share * max(0, most - least))
    planned = plan(graph, target, replace(options, ram=budget))
    assert ram_of(planned) <= budget
    assert planned.lower_bound_bytes <= planned.program.arena_bytes
    return planned


shares = st.sampled_from([0, 0, 0.1, 0.3, 0.6])


@settings(max_examples=60)
@given(graphs, st.sampled_from(["balanced", "speed", "ram", "flash"]), allocators)
def test_every_goal_keeps_the_meaning(graph, goal, allocator):
    assert_keeps_meaning(graph, plan(graph, PORTABLE, Options(optimize=goal, allocator=allocator)))


@settings(max_examples=50)
@given(graphs, shares, allocators, st.sampled_from([None, EXTERNAL]), st.sampled_from([0, 32]))
def test_every_budget_from_the_stated_least_is_met(graph, share, allocator, external, cache_line):
    options = Options(allocator=allocator, external_ram=external)
    assert_keeps_meaning(graph, plan_in_budget(graph, replace(PORTABLE, cache_line=cache_line), options, share))


@settings(max_examples=25)
@given(graphs)
def test_the_default_never_needs_more_than_double_ended(graph):
    ours, baseline = (least_ram(graph, PORTABLE, Options(allocator=name)) for name in ("auto", "double-ended"))
    assert ours <= baseline
    ours, baseline = (plan(graph, M4, Options(allocator=name)) for name in ("auto", "double-ended"))
    assert ram_of(ours) <= ram_of(baseline)


@settings(max_examples=6)
@given(graphs, shares, st.sampled_from([None, EXTERNAL]), st.sampled_from([PORTABLE, M4, replace(M4, cache_line=32)]))
def test_the_c_keeps_the_meaning(graph, share, external, target):
    planned = plan_in_budget(graph, target, Options(external_ram=external), share)
    inputs, expected = runs_of(graph)
    run = run_plan(planned, target, inputs)
    np.testing.assert_equal(run.outputs, expected)
    assert not run.profile or run.profile.stack_bytes <= planned.stack_bytes
