"""The report as one HTML page, which needs no other file and no network."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nncc_runtime.ops import conv_of
from nncc_runtime.program import Program

from ..options import Options
from ..planner import Plan
from .memory_map import Patch, memory_map
from .pictures import sparsity_picture
from .templating import render
from .trial import Trial

_MOST_PICTURES = 48
_MOST_BODIES = 8
_SPARSE = 0.05
"""The share of zeros from which a picture shows anything."""


@dataclass(frozen=True)
class _Shape:
    """All that one layer writes to one memory, as an SVG path in a square of 1000 units."""

    path: str
    title: str
    owner: int | None
    is_scratch: bool


@dataclass(frozen=True)
class _Chart:
    title: str
    size: int
    layers: list[str]
    shapes: list[_Shape]


@dataclass(frozen=True)
class _Picture:
    layer: str
    shape: tuple[int, int]
    zeros: float
    url: str


def html_files(plan: Plan, trial: Trial, report: Mapping[str, Any], options: Options) -> dict[str, bytes]:
    charts = list(_charts(plan.program, "The arena"))
    bodies = [
        (part.program.layers[i].name, body) for part in plan.walk() for i in part.bodies for body in part.bodies[i]
    ]
    for name, body in bodies[:_MOST_BODIES]:
        charts += _charts(body.program, f"Inside the scratch of {name}, for one trip")
    return {
        "report.html": render(
            "report.html",
            report=report,
            options=options,
            charts=charts,
            counters=trial.counters,
            pictures=_pictures(plan),
        )
    }


def _charts(program: Program, title: str) -> Iterator[_Chart]:
    names, patches = [layer.name for layer in program.layers], memory_map(program)
    memories = (("arena", title, program.arena_bytes), ("external", "External memory", program.external_bytes))
    for memory, heading, size in memories:
        groups = defaultdict(list)
        for patch in patches:
            if patch.memory == memory:
                groups[patch.owner, patch.is_scratch].append(patch)
        if size:
            yield _Chart(heading, size, names, [_shape(group, names, size) for group in groups.values()])


def _shape(patches: list[Patch], names: list[str], size: int) -> _Shape:
    across, up, first = 1000 / (len(names) + 1), 1000 / size, patches[0]
    path = "".join(
        f"M{x.start * across:.2f} {1000 - x.addresses.start * up:.2f}H{x.end * across:.2f}"
        f"V{1000 - x.addresses.stop * up:.2f}H{x.start * across:.2f}Z"
        for x in patches
    )
    low, high = min(x.addresses.start for x in patches), max(x.addresses.stop for x in patches)
    kind = "scratch" if first.is_scratch else "result"
    what = "inputs and states" if first.owner is None else f"{kind} of {names[first.owner]}"
    return _Shape(path, f"{what}: {high - low:,} bytes from {low:,}", first.owner, first.is_scratch)


def _pictures(plan: Plan) -> list[_Picture]:
    """Of the layers with the most zeros, in the order that they run."""
    layers = [(x.name, conv.filters.weights) for p in plan.walk() for x in p.program.layers if (conv := conv_of(x.op))]
    zeros = [weights.size - int(np.count_nonzero(weights)) for _, weights in layers]
    chosen = set(sorted(range(len(layers)), key=lambda index: -zeros[index])[:_MOST_PICTURES])
    return [
        _Picture(name, (len(weights), weights[0].size), zeros[index] / weights.size, sparsity_picture(weights))
        for index, (name, weights) in enumerate(layers)
        if index in chosen and zeros[index] > _SPARSE * weights.size
    ]
