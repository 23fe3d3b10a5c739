"""Lays commands out in the order in which they run, so that the loader can stream them ahead of the engines."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, groupby

import numpy as np

from nncc_runtime.npu import Hardware
from nncc_runtime.npu.commands import FIRST_OFFSET, Command, RoutingCommand, image_of, pack
from nncc_runtime.ops import Control, Conv, Fused, Op
from nncc_runtime.program import Layer, Program
from nncc_runtime.types import UINT8, ceil_div
from nncc_targets.npu import EngineKernel

from ...planner import Plan
from .constants import with_constants
from .spills import code_spills


class Linker:
    def __init__(self, hardware: Hardware, most_external_bytes: int | None = None) -> None:
        self.hardware = hardware
        self._most_external_bytes = most_external_bytes or math.inf
        self._commands = bytearray()

    def link(self, plan: Plan, repeats: bool) -> Plan:
        """Adds one plan's commands to the image. `repeats` says that it is the body of a loop."""
        program, kernels = plan.program, list(plan.kernels)
        commands = {
            i: [
                x
                if isinstance(x, RoutingCommand)
                else with_constants(x, program.layers[i], program, self.hardware.weight_bytes // 2)
                for x in kernel.commands()
            ]
            for i in dict.fromkeys(step.layer for step in program.steps)
            if isinstance(kernel := kernels[i], EngineKernel)
        }
        if self.hardware.spill_coding:
            program = code_spills(program, commands, self._most_external_bytes)
        sizes = {index: [len(pack(command)) for command in listed] for index, listed in commands.items()}
        bounds = list(accumulate(map(sum, sizes.values()), initial=FIRST_OFFSET + len(self._commands)))
        spans = {index: range(start, stop) for index, start, stop in zip(commands, bounds, bounds[1:])}

        kept = self._kept(program, spans, repeats)
        layers = [replace(layer, host_cycles=_host_cycles(plan, i)) for i, layer in enumerate(program.layers)]
        # Each core has a loader, which runs on as far as the commands are that core's.
        runs = [list(run) for _, run in groupby(spans, lambda i: kernels[i].runs_on == "routing")]
        limits = {index: spans[run[-1]].stop for run in runs for index in run}
        for index, span in spans.items():
            self._append(commands[index], kept.get(index), limits[index])
            layers[index] = replace(layers[index], op=_unpacked(layers[index].op), command=span.start)
            kernels[index] = replace(kernels[index], weight_bytes=len(span))
        linked = replace(plan, program=replace(program, layers=tuple(layers)), kernels=tuple(kernels))
        return replace(linked, flash_bytes=plan.flash_bytes - plan.weight_bytes + linked.weight_bytes)

    def finish(self, plan: Plan) -> Plan:
        image = np.frombuffer(image_of(bytes(self._commands)), UINT8)
        return replace(plan, program=replace(plan.program, hardware=self.hardware, image=image))

    def _append(self, commands: list[Command], kept: int | None, limit: int) -> None:
        for number, command in enumerate(commands, 1):
            ahead = range(kept or FIRST_OFFSET + len(self._commands), limit)
            self._commands += pack(command, ends_call=number == len(commands), ahead=ahead)

    def _kept(self, program: Program, spans: Mapping[int, range], repeats: bool) -> dict[int, int]:
        """For layers that take turns, and that fit the weight buffer together, where the first of them begins."""
        turns = [list(spans)] if repeats else []
        last_calls = {step.layer: position for position, step in enumerate(program.steps)}
        reach = list(accumulate((last_calls[step.layer] for step in program.steps), max))
        for _, run in groupby(enumerate(program.steps), lambda entry: _run_end(reach, entry[0])):
            steps = [step.layer for _, step in run if step.layer in spans]
            if len(steps) > len(set(steps)):
                turns.append(steps)

        kept: dict[int, int] = {}
        for layers in filter(None, turns):
            start, stop = min(spans[i].start for i in layers), max(spans[i].stop for i in layers)
            if stop - start <= self.hardware.weight_bytes:
                kept = dict.fromkeys(layers, start) | kept
        return kept


def _run_end(reach: list[int], position: int) -> int:
    """The first step from `position` on after which no layer called so far is called again."""
    while reach[position] > position:
        position = reach[position]
    return position


def _host_cycles(plan: Plan, index: int) -> int:
    """Of one call, without the layers that it calls."""
    layer: Layer = plan.program.layers[index]
    kernel = plan.kernels[index]
    cycles = kernel.host_cycles if isinstance(kernel, EngineKernel) else kernel.cycles
    if isinstance(layer.op, Control):
        cycles -= layer.op.repeats * max(sum(x.cycles for x in body.kernels) for body in plan.bodies[index])
    return ceil_div(cycles, ceil_div(layer.row_count, layer.band) if layer.band else 1)


def _unpacked(op: Op) -> Op:
    """The image holds its weights, so the firmware needs no other arrays of them."""
    if isinstance(op, Fused):
        conv = _unpacked(op.conv)
        assert isinstance(conv, Conv)
        return replace(op, conv=conv)
    return replace(op, filters=op.filters.select(np.arange(op.outputs))) if isinstance(op, Conv) else op
