"""Runs one operation on one engine, with no planner in between."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np

import nncc
from nncc.backends.npu import Linker
from nncc.exploration import with_hardware
from nncc.planner import Plan, site_of
from nncc_runtime.layout import Layout
from nncc_runtime.npu.system import System
from nncc_runtime.ops import Axis, Conv, Filters, Window
from nncc_runtime.program import Layer, Place, Port, Program, Step
from nncc_runtime.types import TensorType, ceil_div, round_up
from nncc_targets import built_in_targets, npu
from support.checks import assert_close, samples_for
from support.nets import Net

WAYS = [("dense", "dense"), ("dense", "rle"), ("index", "dense"), ("index", "list"), ("matrix", "columns")]
DEFAULT = built_in_targets()["npu"].hardware


def target(**hardware):
    return with_hardware(built_in_targets()["npu"], hardware)


def way_of(kernel):
    return kernel.runs_on, kernel.format.family if kernel.format else "dense"


def run(op, *inputs, way=None, band=0, channels_first=False, far=(), edit=None, **hardware):
    """Checks the result against the operation's meaning. None if the way is not offered.

    `far` numbers the operands, the result last, that lie in external memory. `edit` changes each command.
    """
    types = [TensorType(x.dtype, x.shape) for x in inputs]
    places, size = [], 0
    for index, kind in enumerate([*types, op.result_type(*types)]):
        layout = Layout.dense(kind.shape)
        if channels_first and index == 0:
            layout = Layout.dense(np.roll(kind.shape, 1).tolist()).transpose([1, 2, 0])
        places.append(Place("external" if index in far else "arena", size, kind.dtype, layout))
        size = round_up(size + kind.nbytes, 8)
    layer = Layer("layer", (), op, tuple(places[:-1]), (places[-1],), band=band)
    chip = target(**{"feature_bytes": max(size, DEFAULT.feature_bytes)} | hardware)
    kernel = next((x for x in npu.kernels(site_of(layer), chip) if way in (None, way_of(x))), None)
    if not kernel:
        return None
    commands = [edit(command) if edit else command for command in kernel.commands()]
    ports = [Port(str(index), place) for index, place in enumerate(places)]
    steps = tuple(Step(0, call) for call in range(ceil_div(layer.row_count, band) if band else 1))
    program = Program(tuple(ports[:-1]), (ports[-1],), (), (layer,), steps, (), size, size)
    linker = Linker(chip.hardware)
    plan = linker.finish(linker.link(Plan(program, (replace(kernel, commands=lambda: commands),), 0, 0, 0), False))

    system, beats = System(plan.program), []
    pipeline = system.recorder.device.pipeline
    pipeline.run = lambda more, run=pipeline.run: (beats.append(more), run(more))
    (result,) = system.run({str(index): x for index, x in enumerate(inputs)}).values()
    np.testing.assert_array_equal(result, op.evaluate(*inputs)[0], strict=True)
    counters = system.recorder.counters()
    assert_within_limits(counters, chip.hardware)
    return SimpleNamespace(**counters, commands=commands, beats=np.concatenate(beats), image=plan.program.image)


def assert_within_limits(counters, hardware):
    """Every cycle has one cause, and no count beats the multipliers or a port."""
    x = SimpleNamespace(**counters)
    causes = [count for name, count in counters.items() if name.startswith("stall_")]
    assert min(*causes, x.compute_cycles, x.skipped_multiplies) >= 0
    assert abs(x.cycles - x.host_cycles - x.compute_cycles - sum(causes)) < 1e-6
    assert x.multiplies <= x.compute_cycles * hardware.pes
    busy = x.cycles - x.host_cycles
    assert x.output_multiplies <= busy * hardware.output_lanes
    assert x.feature_read_bytes + x.feature_write_bytes <= x.feature_accesses * hardware.feature_port
    assert x.feature_accesses <= busy
    assert x.weight_read_bytes + x.weight_write_bytes <= x.cycles * hardware.weight_port
    assert x.external_read_bytes + x.external_write_bytes <= x.cycles * hardware.external_port


def sums(weights, window=None, zero=0, groups=1):
    """A convolution that gives its int32 sums. A matrix is a dense layer."""
    weights = np.asarray(weights, np.int8)
    weights = weights[:, None, None] if weights.ndim == 2 else weights
    filters = Filters(weights, np.zeros(len(weights), np.int32))
    return Conv(window or Window(Axis(1), Axis(1)), filters, groups, zero)


def scaled(conv):
    return replace(conv, filters=replace(conv.filters, multiplier=np.full(conv.outputs, 1 << 22, np.int32)))


def sparse(shape, density, seed=0, zero=0):
    """Exactly the elements that are kept differ from `zero`."""
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < density, zero + rng.integers(1, 100, shape), zero).astype(np.int8)


def chain(*channels, side=16, pool=False):
    """Quantised 3x3 convolutions with ReLUs, on maps that have their channels last."""
    net = Net()
    x = net.Transpose(net.dequantize(net.input([1, side, side, channels[0]], np.int8), 0.02, -128), perm=[0, 3, 1, 2])
    for inputs, outputs in pairwise(channels):
        steps = net.rng.integers(-127, 128, (outputs, inputs, 3, 3)).astype(np.int8)
        steps -= steps.mean(axis=(1, 2, 3), keepdims=True).astype(np.int8) * (np.abs(steps) < 100)
        weights = net.weights(steps, np.full(outputs, 0.006 / inputs**0.5))
        x = net.requantize(net.Relu(net.Conv(x, weights, pads=[1] * 4)), 0.02, -128)
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]) if pool else x
    return net.model(net.quantize(net.Transpose(x, perm=[0, 2, 3, 1]), 0.02, -128))


def compile_and_run(model, samples=None, options=None, **hardware):
    """Checks the bits against the portable target's."""
    options = options or {}
    compiled = nncc.compile(model, target=target(**hardware), **options)
    samples = samples or samples_for(compiled, 1)
    lossy = {name: value for name, value in options.items() if name in ("quantize", "calibration", "prune")}
    outputs = nncc.compile(model, **lossy).run(samples)
    assert_close(compiled.run(samples), outputs, share=0)
    assert_within_limits(compiled.counters, compiled.target.hardware)
    assert compiled.report["arena_bytes"] <= compiled.target.hardware.feature_bytes
    program = compiled.plan.program
    return SimpleNamespace(**compiled.counters, compiled=compiled, program=program, samples=samples, outputs=outputs)
