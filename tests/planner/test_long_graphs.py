"""In a long graph, layers that are alike share their kernels' costs, but never their code."""

from dataclasses import replace

import numpy as np
import pytest

from nncc.ir import interpret
from nncc.options import Options
from nncc.planner import plan, selection
from nncc_runtime.ops import QuantizedAdd
from nncc_targets import Site, Target, built_in_targets
from nncc_targets.likeness import likeness
from support.graphs import Maps
from support.sites import run_plan

M4 = built_in_targets()["cortex-m4"]


def residual_blocks(count):
    maps = Maps()
    x = maps.input(8, 8, 8)
    for block in range(count):
        x = maps.builder.add(QuantizedAdd((3, block % 5), block, 2, -128, 127), x, maps.conv(x, 8))
    return maps.finish(x)


def test_the_target_is_asked_no_more_often_for_more_layers(monkeypatch):
    sites, candidates = [], Target.candidates
    monkeypatch.setattr(Target, "candidates", lambda target, site: sites.append(site) or candidates(target, site))
    plan(residual_blocks(300), M4, Options(optimize="ram"))
    assert len(sites) < 100


def test_each_layer_is_written_with_its_own_factors(monkeypatch):
    monkeypatch.setattr(selection, "MOST_PRICED_SINGLY", 0)
    graph = residual_blocks(4)
    x = np.random.default_rng(0).integers(-128, 128, (8, 8, 8), np.int8)
    run = run_plan(plan(graph, M4, Options()), M4, {"x0": x[None]})
    assert np.array_equal(run.outputs["y0"][0], interpret(graph, [x])[0])


@pytest.mark.parametrize("target", built_in_targets().values(), ids=built_in_targets())
@pytest.mark.parametrize("kernel", [1, 3])
def test_convolutions_that_are_alike_have_the_same_kernels(target, kernel):
    maps, menus = Maps(), {}
    x = maps.input(8, 8, 8)
    for bias, least in [(0, -127), (0, -128), *((1 << bits, -127) for bits in (19, 23, 27, 30))] * 2:
        op = replace(maps.conv_op(x, 8, kernel), pad_value=-128)
        op.filters.bias[:] += bias
        op.filters.weights[1, 0, 0, 0] = least
        operands = [(x.dtype, x.layout, 0)]
        menu = [replace(found, emit=None) for found in target.candidates(Site.of(op, operands, operands))]
        assert menus.setdefault(likeness(op, target), menu) == menu
    assert len(menus) < 12 or target.hardware
