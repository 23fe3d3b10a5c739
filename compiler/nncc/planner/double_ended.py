"""The baseline: one whole layer at a time, with its input at one end of the arena and its output at the other.

If the two do not fit together, the output is drained to external memory through a small buffer. The next layer reads
it from there, and its own output returns to the arena if it fits there alone.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace

from nncc.ir import Tensor
from nncc_runtime.types import round_up

from .packing import Buffer, Overlap
from .scheduler import External, Scheduler
from .selection import Choice, Selector
from .stages import Stage
from .workload import footprint


class DoubleEnded(Scheduler):
    shares_bytes = False

    def fastest(self, selector: Selector, limit: int, spill: bool) -> list[Choice] | None:
        workload, lives = self.workload, self.workload.lives
        external: set[Tensor] = set()
        choices: list[Choice] = []
        while (position := len(choices)) < len(workload.tasks):
            waiting = sum(footprint(t) for t in external if lives[t].born < position <= lives[t].dies)
            if choice := self._best(selector, position, external, limit - workload.held[position] + waiting):
                choices.append(choice)
                continue
            # The output goes first. An input follows only if it leaves no room even for the buffer that drains.
            live = [t for t, life in lives.items() if life.born <= position <= life.dies and t.type.size]
            inside = [tensor for tensor in live if spill and tensor not in external]
            if not inside:
                return None
            victim = max(inside, key=lambda tensor: (lives[tensor].born == position, footprint(tensor)))
            external.add(victim)
            del choices[max(0, lives[victim].born) :]
        return choices

    def _best(self, selector: Selector, position: int, external: set[Tensor], room: int) -> Choice | None:
        span = range(position, position + 1)
        touched = frozenset(external.intersection(self.workload.tasks[position].cuts))
        whole = self.whole(span, touched)
        assert whole
        tiled = self.fitting(selector, span, touched, room) if touched else ()
        choices = filter(None, [selector.choose(whole, room - whole.growth), *tiled])
        return min(choices, key=lambda choice: choice.score, default=None)

    def smallest(self, selector: Selector, spill: bool) -> list[Choice]:
        best = self.fastest(selector, sys.maxsize, spill)
        assert best is not None
        too_small, enough = -1, max(self.workload.loads) + max((choice.scratch_bytes for choice in best), default=0)
        while enough - too_small > 1:
            limit = (too_small + enough) // 2
            if (choices := self.fastest(selector, limit, spill)) is None:
                too_small = limit
            else:
                best, enough = choices, limit
        return best

    def place(self, buffers: Sequence[Buffer], overlaps: Sequence[Overlap]) -> list[int]:
        """Each buffer lies as near its end as it can. Where the graph branches, several pile up there."""
        grain = max((buffer.alignment for buffer in buffers), default=1)
        depths, is_high = [0] * len(buffers), [False] * len(buffers)
        stops = [round_up(buffer.size, grain) for buffer in buffers]
        live: list[int] = []
        height = 0
        for i in sorted(range(len(buffers)), key=lambda i: (buffers[i].start, -buffers[i].end)):
            start = buffers[i].start
            live = [j for j in live if buffers[j].end > start]
            # What this step reads is most likely the largest of the buffers that die first.
            older = [j for j in live if buffers[j].start < start]
            is_high[i] = bool(older) and not is_high[min(older, key=lambda j: (buffers[j].end, -buffers[j].size))]
            for j in sorted((j for j in live if is_high[j] == is_high[i]), key=depths.__getitem__):
                if depths[i] + stops[i] > depths[j]:
                    depths[i] = max(depths[i], stops[j])
            stops[i] += depths[i]
            live.append(i)
            ends = (max((stops[j] for j in live if is_high[j] == end), default=0) for end in (False, True))
            height = max(height, sum(ends))
        return [height - stop if high else depth for depth, stop, high in zip(depths, stops, is_high)]


class Untiled(DoubleEnded):
    """For hardware that reaches external memory by itself: layers read and write spilled tensors where they lie."""

    def whole(self, span: range, external: External) -> Stage | None:
        stage = super().whole(span, frozenset())
        return stage and replace(stage, external=external)

    def banded(self, span: range, external: External, prefetch: bool) -> list[Stage]:
        return []
