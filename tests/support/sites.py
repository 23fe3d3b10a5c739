"""Runs every kernel that a target offers for a site, in one program, with no planner in between."""

import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from nncc.backends import c_files
from nncc.backends.report import build_report
from nncc.planner import Plan, site_of
from nncc_runtime.expr import Input
from nncc_runtime.formats import with_packed_filters
from nncc_runtime.layout import Layout
from nncc_runtime.machine import Machine
from nncc_runtime.ops import Map
from nncc_runtime.program import Layer, Place, Port, Program, Step
from nncc_runtime.types import TensorType, ceil_div, round_up
from nncc_targets import built_in_targets

from .checks import assert_close, run_folder

GAP = 8


@dataclass(frozen=True)
class Placement:
    """How a site's operands lie, and how its rows are called for."""

    band: int = 0
    rings: bool = False
    backwards: bool = False
    margin: int = 0
    """Extra channels around each operand, as in a split or a concatenation."""
    channels_first: bool = False


placements = st.one_of(
    st.just(Placement()),
    st.builds(Placement, st.integers(0, 3), st.booleans(), st.booleans(), st.sampled_from([0, 0, 1, 4])),
    st.builds(Placement, channels_first=st.just(True)),
)


class _Bench:
    def __init__(self, target, placement):
        self.target, self.placement = target, placement
        self.size, self.layers, self.kernels, self.steps = 0, [], [], []

    def allocate(self, nbytes):
        address, self.size = self.size, round_up(self.size + nbytes, 8) + GAP
        return address

    def tensor(self, kind, transposed=False):
        """The whole of a new tensor, and the operand inside it."""
        margin, rank = self.placement.margin, len(kind.shape)
        order = [rank - 1, *range(rank - 1)] if transposed else list(range(rank))
        shape = (*kind.shape[:-1], kind.shape[-1] + 2 * margin)
        whole = Layout.dense([shape[axis] for axis in order])
        inner = whole.transpose(np.argsort(order).tolist()).slice(rank - 1, range(margin, margin + kind.shape[-1]))
        place = Place("arena", self.allocate(whole.size * kind.dtype.itemsize), kind.dtype, whole)
        return place, replace(place, layout=inner)

    def ring(self, place, rows):
        layout = Layout.dense(place.layout.shape)
        nbytes = layout.size // layout.shape[0] * rows * place.dtype.itemsize
        return Place("arena", self.allocate(nbytes), place.dtype, layout, min(rows, layout.shape[0]))

    def add(self, layer, kernel):
        self.layers.append(replace(layer, name=f"layer_{len(self.layers)}"))
        self.kernels.append(kernel)
        return len(self.layers) - 1

    def copier(self, source, destination):
        layer = Layer("", (), Map(Input(source.dtype, 0)), (source,), (destination,), band=1)
        return self.add(layer, self.target.candidates(site_of(layer))[-1])


def run_every_kernel(
    target_name, op, inputs, placement=Placement(), keep=lambda kernel: True, weight_format="auto", **build
):
    """Checks each against the operation's NumPy meaning, and against its stated stack. Gives the kernels."""
    target = replace(built_in_targets()[target_name], weight_format=weight_format)
    bench, band = _Bench(target, placement), placement.band
    types = [TensorType(x.dtype, x.shape) for x in inputs]
    result, rows = op.result_type(*types), op.row_count(*types)
    calls = [range(at, min(at + band, rows)) for at in range(0, rows, band or rows)] if band else []
    wholes, sources = zip(*(bench.tensor(kind, placement.channels_first) for kind in types))
    operands, rings = list(sources), band and placement.rings
    if rings:
        operands = [
            bench.ring(x, max(1, *(len(op.rows_read(i, call)) for call in calls))) for i, x in enumerate(sources)
        ]
    feeds = [bench.copier(source, ring) for source, ring in zip(sources, operands) if rings]
    ring = bench.ring(bench.tensor(result)[1], band + placement.margin) if rings and not op.accumulates else None

    layer = Layer("", (), op, tuple(operands), (ring or bench.tensor(result)[1],), band=band)
    kernels = [kernel for kernel in target.candidates(site_of(layer)) if keep(kernel)]
    ports, windows = [], []
    for kernel in kernels:
        whole, window = bench.tensor(result)
        scratch = {"scratch_address": bench.allocate(kernel.scratch_bytes), "scratch_bytes": kernel.scratch_bytes}
        packed = with_packed_filters(op, kernel.format)
        index = bench.add(replace(layer, op=packed, outputs=(ring or window,), **scratch), kernel)
        drain = ring and bench.copier(ring, window)
        if not band:
            bench.steps.append(Step(index))
        for call in calls[::-1] if placement.backwards and not op.accumulates else calls:
            bench.steps += [Step(feed, row) for i, feed in enumerate(feeds) for row in op.rows_read(i, call)]
            bench.steps += [Step(index, ceil_div(call.start, band)), *(Step(drain, row) for row in call if ring)]
        ports.append(Port(f"{kernel.name} {len(ports)}", whole))
        windows.append(window)
    # The gaps after scratch are outputs too, so that a kernel which overruns its own shows.
    for layer in bench.layers:
        end = layer.scratch_address + layer.scratch_bytes
        if layer.scratch_bytes:
            ports.append(Port(f"after {layer.name}", Place("arena", end, np.dtype("u1"), Layout.dense([GAP]))))

    feeding = tuple(Port(f"x{i}", whole) for i, whole in enumerate(wholes))
    used = sorted({step.layer for step in bench.steps})
    layers, chosen = (tuple(items[i] for i in used) for items in (bench.layers, bench.kernels))
    steps = tuple(replace(step, layer=used.index(step.layer)) for step in bench.steps)
    program = Program(feeding, tuple(ports), (), layers, steps, (), bench.size)
    machine = Machine(program)
    for source, x in zip(sources, inputs):
        machine.window(source)[...] = x
    samples = {port.name: machine.window(port.place).copy()[None] for port in feeding}
    reference = machine.run_samples(samples)
    for window in windows:
        assert_close({"y": machine.window(window)}, {"y": op.evaluate(*inputs)[0]})

    stack = target.run_frame_bytes + max(kernel.stack_bytes for kernel in chosen)
    run = run_plan(Plan(program, chosen, 0, stack, 0), target, samples, **build)
    assert_close(run.outputs, reference)
    assert not run.profile or run.profile.stack_bytes <= stack
    return kernels


def run_plan(plan, target, samples, **build):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "report.json").write_text(json.dumps(build_report(plan, "net", target, "", 0)))
        for path, content in c_files(plan, "net", target, "").items():
            (folder / path).write_bytes(content)
        return run_folder(folder, target.core, samples, **build)
