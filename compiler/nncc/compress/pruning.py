"""Takes weights away, and with data refits those that are left."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncc_runtime.ops import Conv

from ..errors import NnccError, UnsupportedError
from ..ir import Graph, Node
from ..passes.dead_channels import channel_families
from .batches import MOST_BYTES, layer_inputs, live_bytes
from .calibration import Calibration
from .patterns import Channels, Request, Runs
from .regression import Regression
from .sensitivity import Job, conv_in, spread
from .steps import dequantized_tensors, rounded

THINNING_STEPS = 40
SETTLING_STEPS = 20


def prune(graph: Graph, request: Request, data: Calibration | None) -> None:
    jobs = _jobs(graph, request)
    data = data and data[: max(1, MOST_BYTES // live_bytes(graph))]
    if isinstance(request.pattern, Runs):
        for job in jobs:
            job.kept = request.pattern.count(conv_in(job.layers[0]).filters.weights.shape)
    else:
        spread(request.share, jobs, graph, data)

    refitted = _refit(graph, jobs, data) if data else set()
    for job in jobs:
        if others := [layer for layer in job.layers if layer not in refitted]:
            kept = job.pattern.keep(job.magnitudes() if job.merits is None else job.merits, job.kept)
            for layer in others:
                conv = conv_in(layer)
                weights = np.where(job.pattern.spread(kept, conv.filters.weights.shape), conv.filters.weights, 0)
                layer.op = replace(conv, filters=replace(conv.filters, weights=weights))


def _jobs(graph: Graph, request: Request) -> list[Job]:
    for node in graph.all_nodes():
        # The terms for its input's zero point were summed from the weights, and lie elsewhere in the graph.
        if isinstance(node.op, Conv) and node.op.is_integer:
            raise UnsupportedError(
                f"--prune: {', '.join(map(repr, node.origins))} multiplies plain integers, as dynamic quantisation "
                "does, and cannot be pruned. Prune the float model, or one in the QDQ form."
            )
    if request.pattern:
        jobs = [Job([node], request.pattern) for node in graph.all_nodes() if isinstance(node.op, Conv)]
        complaint = "the model has no convolution, dense or recurrent layer with constant weights"
    else:
        families = [family for part in graph.walk() for family in channel_families(part)]
        jobs = [Job(family.mixers, Channels(conv_in(family.source).outputs)) for family in families if family.mixers]
        complaint = "no layer's channels can go, since each is an output or is added to others. Prune weights instead"
    if not jobs:
        raise NnccError(f"--prune: {complaint}.")
    return jobs


def _refit(graph: Graph, jobs: Sequence[Job], data: Calibration) -> set[Node]:
    """Each layer sees what the pruned layers before it give, and so makes up for their errors too."""
    shrinking = {layer: job for job in jobs if job.kept < np.count_nonzero(job.magnitudes()) for layer in job.layers}
    quantized = dequantized_tensors(graph)
    refitted: set[Node] = set()
    for layer, (dense, actual) in layer_inputs(graph, [data.start(graph), data.start(graph)], "Pruning and refitting"):
        if refitted or layer in shrinking:
            fit = Regression(conv_in(layer), dense, actual)
            if layer in shrinking:
                _shrink(fit, shrinking[layer])
            fit.polish()
            was_quantized, x = fit.conv.filters.scale is not None, quantized.get(layer.inputs[0].tensor)
            layer.op = rounded(fit.fitted(), actual.mean(axis=0), x) if was_quantized else fit.fitted()
            refitted.add(layer)
    return refitted


def _shrink(fit: Regression, job: Job) -> None:
    """Little by little, so that the weights which stay can take over from those that go."""
    start = max(int(np.count_nonzero(job.pattern.pool(fit.scores()))), job.kept)
    for step in range(1, THINNING_STEPS + SETTLING_STEPS + 1):
        if job.merits is None:
            progress = 1 - max(0, 1 - step / THINNING_STEPS) ** 2
            kept = job.pattern.keep(job.pattern.pool(fit.scores()), round(start * (job.kept / start) ** progress))
        else:
            kept = job.pattern.keep(job.merits, job.kept)
        fit.restrict(job.pattern.spread(kept, fit.conv.filters.weights.shape))
