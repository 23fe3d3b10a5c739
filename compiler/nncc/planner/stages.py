"""A stage is a run of tasks that are in memory together: one task called once, or a stream of several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from nncc.ir import Tensor
from nncc_runtime.ops import Transfer
from nncc_runtime.types import ceil_div, round_up

from .streams import Stream
from .workload import WORD, Task, Workload, common_cut, footprint

MOST_CALLS = 256
"""Of one task. More would save little RAM, and each is an entry in the firmware's table of steps."""
FEWEST_CALLS = 4
ALL_CALLS = 32_768
"""Of all tasks together, which bounds the work in a very long graph."""


def band_of(task: Task, grain: int, task_count: int) -> int:
    """The rows to a call that make `grain` bytes or more. Powers of two divide each other, which keeps rings short."""
    calls = min(MOST_CALLS, max(FEWEST_CALLS, ALL_CALLS // task_count))
    rows = max(ceil_div(grain, task.row_bytes), ceil_div(task.rows, calls))
    return min(1 << (rows - 1).bit_length(), task.rows)


class Reuse(NamedTuple):
    """A result takes over the bytes of an input that dies in the same stage."""

    source: Tensor
    result: Tensor
    lead: int | None
    """As `Overlap.lead`; None if it lies exactly on the input."""
    saved: int


@dataclass(frozen=True, eq=False)
class Stage:
    workload: Workload
    span: range
    tasks: Sequence[Task]
    """Those of the span, and the transfers."""
    bands: tuple[int, ...]
    external: frozenset[Tensor] = frozenset()
    """Of the tensors that it touches."""
    prefetch: bool = False
    cache_line: int = 0
    may_reuse: bool = True

    @cached_property
    def results(self) -> list[Tensor]:
        """The tensors that it leaves behind in the arena."""
        made = self.workload.made_in(self.span)
        return [t for t in made if self.workload.lives[t].dies >= self.span.stop and t not in self.external]

    @cached_property
    def stream(self) -> Stream:
        lives, pinned = self.workload.lives, self.workload.pinned
        written = dict.fromkeys(tensor for task in self.tasks for tensor in task.writes)
        cuts = {tensor: common_cut(tensor, self.tasks) if all(self.bands) else 0 for tensor in written}
        passing = [t for t in written if t not in pinned and all(at in self.span for at in lives.get(t, ()))]
        return Stream(self.tasks, self.bands, cuts, passing, self.prefetch)

    @cached_property
    def rings(self) -> dict[Tensor, int]:
        """The rows of each line buffer."""
        stream = self.stream
        lines = stream.lines if stream.passing else {}
        return {tensor: line.rows for tensor, line in lines.items() if line.rows < stream.cuts[tensor]}

    @cached_property
    def pool(self) -> Mapping[Tensor, range]:
        """Where the tensors that never leave the stage lie in one buffer. Those that take turns share their bytes."""
        places: dict[Tensor, range] = {}
        for tensor in sorted(self.stream.passing, key=self._held_bytes, reverse=True):
            lines, size, start = self.stream.lines, self._held_bytes(tensor), 0
            rivals = (place for other, place in places.items() if lines[other].busy & lines[tensor].busy)
            for place in sorted(rivals, key=lambda place: place.start):
                if start + size > place.start:
                    start = max(start, place.stop)
            places[tensor] = range(start, start + size)
        return places

    @cached_property
    def pool_alignment(self) -> int:
        """Tiles own whole cache lines, so that cleaning or invalidating them harms nothing else."""
        sizes = (tensor.type.dtype.itemsize for tensor in self.stream.passing)
        return max(WORD, self.cache_line if self.external else 0, *sizes)

    @property
    def pool_bytes(self) -> int:
        return max((place.stop for place in self.pool.values()), default=0)

    def _held_bytes(self, tensor: Tensor) -> int:
        size, ring = tensor.type.nbytes, self.rings.get(tensor)
        return round_up(size // self.stream.cuts[tensor] * ring if ring else size, self.pool_alignment)

    @cached_property
    def reuse(self) -> Reuse | None:
        sources = [t for t in self.workload.dying_in(self.span) if t not in self.external]
        if not (self.may_reuse and sources and self.results):
            return None
        result = max(self.results, key=footprint)
        if not all(self.bands):
            fitting = (source for source in sources if self.workload.tasks[self.span.start].may_overwrite(source))
            return next((Reuse(source, result, None, footprint(result)) for source in fitting), None)
        offers = []
        for source in sources:
            lead = self.stream.margin(source, result)
            offers.append(Reuse(source, result, lead, min(footprint(result) - round_up(lead, WORD), footprint(source))))
        return max((offer for offer in offers if offer.saved > 0), key=lambda offer: offer.saved, default=None)

    @cached_property
    def mirror(self) -> Stream | None:
        """The same stream from its last row to its first, if that can run in the same line buffers."""
        if any(task.accumulates for task in self.tasks):
            return None
        mirror, pool = replace(self.stream, backwards=True), self.pool
        lines = mirror.lines
        sharing = [(a, b) for a in pool for b in pool if a is not b and pool[a].start in pool[b]]
        fits = all(lines[tensor].rows <= ring for tensor, ring in self.rings.items())
        return mirror if fits and not any(lines[a].busy & lines[b].busy for a, b in sharing) else None

    @cached_property
    def growth(self) -> int:
        """The bytes of the arena that it needs, without scratch, beyond those that are live when it starts."""
        return sum(map(footprint, self.results)) + self.pool_bytes - (self.reuse.saved if self.reuse else 0)

    @cached_property
    def moved_bytes(self) -> int:
        return sum(task.inputs[0].type.nbytes for task in self.tasks if isinstance(task.op, Transfer))
