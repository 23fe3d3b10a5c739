"""Spreads a share of the weights over the layers, by how much error each would cause at the model's results."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nncc_runtime.ops import Conv
from nncc_runtime.types import Array

from ..ir import Graph, Node
from .batches import layer_inputs
from .calibration import Calibration
from .patterns import Channels, Pattern
from .regression import Regression

THINNING = 0.85
"""The share of a layer's units that each step of the survey keeps."""
PROBED_ERROR = 0.02
"""A layer's effect on the model's results is measured where its own error reaches this."""
PROBING_MACS = 10**10


@dataclass(eq=False)
class Job:
    """Layers that lose the same units: one layer, or all that read the same channels."""

    layers: list[Node]
    pattern: Pattern
    kept: int = 0
    """How many units are to stay."""
    merits: Array | None = None
    """Of whole channels, as the survey ranked them for all of their readers at once."""
    curve: list[tuple[int, float]] = field(default_factory=list)
    """For falling counts of units, the error that leaving so few would cause."""

    def magnitudes(self) -> Array:
        """Each unit's share of its layers' squared weights."""
        squares = [np.square(conv_in(layer).filters.weights, dtype=np.float64) for layer in self.layers]
        return np.asarray(sum(self.pattern.pool(x / (x.sum() or 1)) for x in squares))


def conv_in(layer: Node) -> Conv:
    assert isinstance(layer.op, Conv)
    return layer.op


def spread(share: float, jobs: Sequence[Job], graph: Graph, data: Calibration | None) -> None:
    """Sets what each job keeps. With no data, a weight's error is taken to be its square."""
    if data:
        _survey(graph, jobs, data)
    for job in jobs:
        job.curve = job.curve or _curve_by_magnitude(job)
    _allocate(jobs, share)


def _levels(scores: Array) -> list[int]:
    """Falling counts of units, from all that are not zero to one."""
    levels = [max(1, int(np.count_nonzero(scores)))]
    while levels[-1] > 1:
        levels.append(int(levels[-1] * THINNING) if levels[-1] * 500 > levels[0] else 1)
    return levels


def _curve_by_magnitude(job: Job) -> list[tuple[int, float]]:
    scores = job.magnitudes()
    lost = np.concatenate([[0], np.sort(scores, axis=None).cumsum()])
    return [(count, float(lost[scores.size - count])) for count in _levels(scores)]


def _survey(graph: Graph, jobs: Sequence[Job], data: Calibration) -> None:
    """Thins each layer of the dense model in turn, and weighs its error by how much of that reaches the results."""
    probe = data[: int(np.clip(PROBING_MACS // (graph.macs * len(jobs)), 4, 256))]
    expected = probe.run(graph)
    waiting: defaultdict[Job, dict[Node, Regression]] = defaultdict(dict)
    owners = {layer: job for job in jobs for layer in job.layers}
    for layer, (x,) in layer_inputs(graph, [data.start(graph)], "Measuring sensitivity"):
        if job := owners.get(layer):
            waiting[job][layer] = Regression(conv_in(layer), x, x)
            if len(waiting[job]) == len(job.layers):
                _thin(job, waiting.pop(job), graph, probe, expected)


def _thin(job: Job, fits: dict[Node, Regression], graph: Graph, probe: Calibration, expected: list[Array]) -> None:
    def scores() -> Array:
        return np.asarray(sum(job.pattern.pool(fit.scores()) for fit in fits.values()))

    levels, errors, gain = _levels(scores()), [], None
    if isinstance(job.pattern, Channels):
        job.merits = scores() / (2 * scores().max() or 1)
    for count in levels:
        for _ in range(2):
            kept = job.pattern.keep(scores(), count)
            for fit in fits.values():
                fit.restrict(job.pattern.spread(kept, fit.conv.filters.weights.shape))
        if job.merits is not None:
            job.merits += kept
        errors.append(sum(fit.error() for fit in fits.values()))
        if gain is None and errors[-1] > (PROBED_ERROR if count > 1 else 0):
            for layer, fit in fits.items():
                layer.op = fit.fitted()
            gain = sum(map(_relative_error, probe.run(graph), expected)) / errors[-1]
            for layer, fit in fits.items():
                layer.op = fit.conv
    # No layer is taken to be free to empty just because the few samples of the probe did not notice.
    job.curve = [(count, error * max(gain or 0, 1e-4)) for count, error in zip(levels, errors)]


def _relative_error(got: Array, expected: Array) -> float:
    finite = np.isfinite(got) & np.isfinite(expected)
    got, expected = got[finite].astype(np.float64), expected[finite].astype(np.float64)
    return float(np.square(got - expected).mean() / (expected.var() or 1)) if finite.any() else 0.0


def _allocate(jobs: Sequence[Job], share: float) -> None:
    """Takes the steps that cost the least error for each weight, or each channel, until the share is gone."""
    steps, excess = [], 0.0
    for job in jobs:
        weights = conv_in(job.layers[0]).filters.weights
        units = job.pattern.pool(weights).size
        size = 1 if isinstance(job.pattern, Channels) else weights.size / units
        counts, errors = np.array(job.curve).T
        prices = np.maximum.accumulate(np.diff(errors) / -np.diff(counts) / size)
        steps += [(price, job, int(count), size) for price, count in zip(prices, counts[1:])]
        job.kept = int(counts[0])
        excess += (job.kept - (1 - share) * units) * size
    for _, job, count, size in sorted(steps, key=lambda step: step[0]):
        removed = int(np.clip(np.ceil(excess / size - 1e-6), 0, job.kept - count))
        job.kept -= removed
        excess -= removed * size
