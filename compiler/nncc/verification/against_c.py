"""Compares each step of the C with the reference, on the same inputs.

A second build of the C copies what each step wrote into one more output. The reference then follows that trace: it
runs a step, is compared, and takes over the C's values for the next.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nncc_runtime.layout import Layout
from nncc_runtime.ops import Transfer, Wait
from nncc_runtime.program import Layer, Place, Port, Program
from nncc_runtime.reference import Reference
from nncc_runtime.types import UINT8, Array
from nncc_targets.csyntax import array_definition

from .. import progress
from ..backends.footprints import byte_span, places_written
from ..backends.report import describe_port
from ..backends.templating import render
from ..runners import Run
from .results import Difference, Tally

if TYPE_CHECKING:
    from ..api import Compiled

Runner = Callable[[Path, Mapping[str, Array]], Run]
_TRACE = "nncc:trace"


def compare_with_c(
    compiled: "Compiled", samples: Mapping[str, Array], run: Runner, scratch: Path
) -> tuple[dict[int, Difference], dict[str, Difference]]:
    """The difference in each layer, in the order that they first run, and in each output of the C as it is shipped."""
    program = compiled.plan.program
    writes = list(_writes(program))
    with progress.stage("Building and running the C", 2) as advance:
        compiled.save(scratch / "plain")
        shipped = run(scratch / "plain", samples).outputs
        advance()
        _save_traced(compiled, [[place for _, place in results] for results in writes], scratch / "traced")
        traces = run(scratch / "traced", samples).outputs[_TRACE]

    machine = Reference(program).machine
    layers = {step.layer: Tally(_steps_allowed(program.layers[step.layer])) for step in program.steps}
    outputs: defaultdict[str, Tally] = defaultdict(Tally)
    for sample, trace in enumerate(traces):
        for port in program.inputs:
            machine.window(port.place)[...] = samples[port.name][sample]
        for step, results in zip(program.steps, writes):
            machine.run_step(step)
            for layer, place in results:
                got, trace = _take(trace, place)
                layers[layer].add(got, machine.window(place))
                machine.window(place)[...] = got
        for port in program.outputs:
            outputs[port.name].add(shipped[port.name][sample, ...], machine.window(port.place))
    return {i: x.difference for i, x in layers.items()}, {name: x.difference for name, x in outputs.items()}


def _writes(program: Program) -> Iterator[list[tuple[int, Place]]]:
    """For each step, the results that are whole after it, with their layers. A transfer's is whole after a wait."""
    in_flight: list[tuple[int, Place]] = []
    for step in program.steps:
        layer = program.layers[step.layer]
        results = [(step.layer, place) for place in places_written(layer, step.call)]
        if isinstance(layer.op, Transfer):
            in_flight, results = in_flight + results, []
        elif isinstance(layer.op, Wait):
            in_flight, results = [], in_flight
        yield results


def _steps_allowed(layer: Layer) -> int:
    """Floats may be summed in another order, and then be rounded to the neighbouring step."""
    return int(any(place.dtype.kind == "f" for place in layer.inputs))


def _take(trace: Array, place: Place) -> tuple[Array, Array]:
    """The elements of `place` from the front of the trace, and the rest of it."""
    size, layout = len(byte_span(place)), place.layout
    flat = trace[:size].copy().view(place.dtype)
    return replace(layout, offset=layout.offset - layout.span.start).on(flat), trace[size:]


def _with_trace(program: Program, size: int) -> Program:
    port = Port(_TRACE, Place("arena", program.arena_bytes, UINT8, Layout.dense([size])))
    return replace(program, outputs=(*program.outputs, port), arena_bytes=program.arena_bytes + size)


def _save_traced(compiled: "Compiled", writes: list[list[Place]], folder: Path) -> None:
    script = []
    for places in writes:
        script.append(len(places))
        script += [x for p in places for x in (p.memory == "external", byte_span(p).start, len(byte_span(p)))]
    program, name = compiled.plan.program, compiled.report["name"]
    traced = _with_trace(program, sum(len(byte_span(place)) for places in writes for place in places))
    report = compiled.report | {
        "outputs": [describe_port(port.spec) for port in traced.outputs],
        "arena_bytes": traced.arena_type_bytes,
    }
    replace(compiled, plan=replace(compiled.plan, program=traced), report=report).save(folder)
    if script:
        table = array_definition("nncc_trace_script", np.array(script, np.int32))
        hook = render("trace.c", NAME=name.upper(), program=program, table=table, length=len(script))
        source = folder / f"{name}.c"
        source.write_bytes(hook + source.read_bytes())
