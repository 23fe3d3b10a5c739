"""Plans a graph with its loops and branches. A body is planned first, and is then one kernel to the graph around it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from nncc_runtime.ops import Control
from nncc_runtime.program import Layer
from nncc_runtime.subprogram import Subprogram
from nncc_targets import Kernel, Target
from nncc_targets.portable.control import CompiledBody

from .backends.c_steps import write_steps
from .backends.npu import Linker, plan_in_feature_buffer, with_matrices_in_routing, with_offloadable_layers
from .errors import NnccError
from .ir import Graph, Node, Tally
from .options import Goal, Options
from .planner import Plan, plan
from .planner.goals import interpreter_flash, within_reach

_SPARING: tuple[Goal, ...] = ("flash", "ram")


def plan_nested(graph: Graph, target: Target, options: Options) -> Plan:
    """Where a budget cannot be met, it tries again with bodies that spare what is short."""
    goals = [options.optimize]
    if any(node.bodies for node in graph.nodes):
        goals += [goal for goal in _SPARING if getattr(options, goal) is not None and goal != options.optimize]
    for goal in goals[:-1]:
        with suppress(NnccError):
            return _plan_whole(graph, target, options, goal)
    return _plan_whole(graph, target, options, goals[-1])


def _plan_whole(graph: Graph, target: Target, options: Options, goal: Goal) -> Plan:
    """A balanced body is held to its own share of flash, unless the whole model has room for a faster one."""
    thrifty = _plan_linked(graph, target, options, goal)
    if goal != "balanced" or not any(node.bodies for node in graph.nodes):
        return thrifty
    try:
        generous = _plan_linked(graph, target, options, goal, graph.tally)
    except NnccError:
        return thrifty
    flash = within_reach(interpreter_flash(graph), thrifty.flash_bytes) if options.flash is None else options.flash
    return generous if generous.flash_bytes <= flash and generous.cycles < thrifty.cycles else thrifty


def _plan_linked(graph: Graph, target: Target, options: Options, goal: Goal, tally: Tally | None = None) -> Plan:
    """With `tally`, each body may take the flash that a model of that size may."""
    if not target.hardware:
        return _plan_nested(graph, target, options, goal, tally, plan, None)
    linker = Linker(target.hardware, options.external_ram)
    return linker.finish(_plan_nested(graph, target, options, goal, tally, plan_in_feature_buffer, linker))


def _plan_nested(
    graph: Graph,
    target: Target,
    options: Options,
    goal: Goal,
    tally: Tally | None,
    planner: Callable[[Graph, Target, Options], Plan],
    linker: Linker | None,
) -> Plan:
    plans: dict[object, Plan] = {}
    inside = replace(options, optimize=goal, ram=None, flash=None, external_ram=None, allocator="auto")

    def with_compiled_bodies(node: Node) -> Node:
        if not isinstance(node.op, Control):
            return node
        repeated = replace(target, trips=target.trips * node.op.repeats)
        allowed = (replace(body, tally=tally or body.tally) for body in node.bodies)
        planned = [_plan_nested(body, repeated, inside, goal, tally, plan, linker) for body in allowed]
        bodies = tuple(map(_compiled, planned))
        plans.update(zip(bodies, planned))
        return replace(node, op=replace(node.op, bodies=bodies))

    def with_subprograms(layer: Layer) -> Layer:
        if not isinstance(layer.op, Control):
            return layer
        return replace(layer, op=replace(layer.op, bodies=tuple(Subprogram(plans[x].program) for x in layer.op.bodies)))

    graph = with_matrices_in_routing(with_offloadable_layers(graph), linker.hardware) if linker else graph
    outer = planner(replace(graph, nodes=list(map(with_compiled_bodies, graph.nodes))), target, options)
    layers = outer.program.layers
    bodies = {
        i: tuple(plans[x] for x in layer.op.bodies) for i, layer in enumerate(layers) if isinstance(layer.op, Control)
    }
    whole = replace(outer, program=replace(outer.program, layers=tuple(map(with_subprograms, layers))), bodies=bodies)
    return linker.link(whole, repeats=target.trips > 1) if linker else whole


def _compiled(body: Plan) -> CompiledBody:
    shared = {key: size for kernel in body.kernels for key, size in kernel.shared_code.items()}
    steps = Kernel(
        "body",
        partial(write_steps, plan=body, hooks=False),
        cycles=body.cycles,
        code_bytes=body.flash_bytes - body.weight_bytes - sum(shared.values()),
        stack_bytes=body.stack_bytes,
        scratch_bytes=body.program.arena_bytes,
        weight_bytes=body.weight_bytes,
        shared_code=shared,
        may_fail=any(kernel.may_fail for kernel in body.kernels),
    )
    return CompiledBody(body.program, steps, body.program.alignment)
