"""What is to be packed, and the facts about it that every strategy uses."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from math import gcd
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Buffer:
    """`size` bytes that are live from step `start` up to, but not in, step `end`."""

    size: int
    start: int
    end: int
    alignment: int = 4

    def __post_init__(self) -> None:
        if self.size < 0 or self.end < self.start or self.alignment < 1:
            raise ValueError(f"{self} needs size >= 0, end >= start and alignment >= 1")

    @property
    def takes_room(self) -> bool:
        return self.size > 0 and self.start < self.end


@dataclass(frozen=True)
class Overlap:
    """Lets buffer `result` share bytes with buffer `source`, which dies in the step where `result` is born.

    A kernel that walks forwards needs the result to begin at least `lead` bytes below the source. One that walks
    backwards needs it to end at least `lag` bytes above the source's end. None rules that direction out.
    """

    source: int
    result: int
    lead: int | None
    lag: int | None


class Conflict(NamedTuple):
    """A buffer must begin at least `below` bytes below the offset of `other`, or at least `above` bytes above it."""

    other: int
    below: int
    above: int


class Problem:
    """Buffers and overlaps, with time reduced to sections: the largest sets of buffers that are live together."""

    def __init__(self, buffers: Sequence[Buffer], overlaps: Iterable[Overlap]) -> None:
        self.buffers = buffers
        #: The buffers that take room. The rest stay at offset 0.
        self.solid = [i for i, buffer in enumerate(buffers) if buffer.takes_room]
        events = sorted(event for i in self.solid for event in ((buffers[i].start, True), (buffers[i].end, False)))
        peaks = [step for (step, born), (_, next_born) in pairwise(events) if born and not next_born]
        self.section_count = len(peaks)
        self.sections = [range(bisect_left(peaks, b.start), bisect_left(peaks, b.end)) for b in buffers]

        self._distances: dict[tuple[int, int], int] = {}
        self.overlaps = [overlap for overlap in overlaps if self._allow(overlap)]
        self.lower_bound = max([*self.loads(), *(buffers[i].size for i in self.solid)], default=0)

    def _allow(self, overlap: Overlap) -> bool:
        """Records how close the pair may lie, unless one of them takes no room."""
        s, r = overlap.source, overlap.result
        source, result = self.buffers[s], self.buffers[r]
        if s == r or source.end - 1 != result.start or min(overlap.lead or 0, overlap.lag or 0) < 0:
            raise ValueError(f"{overlap} needs a source that dies where its result is born, and no negative margin")
        if overlap.lead is not None:
            self._distances[r, s] = min(self.distance(r, s), overlap.lead)
        if overlap.lag is not None:
            self._distances[s, r] = min(self.distance(s, r), source.size + overlap.lag - result.size)
        return source.takes_room and result.takes_room

    def loads(self, grain: int = 1) -> list[int]:
        """The least room that each section needs, when it is handed out in multiples of `grain`."""
        changes = [0] * (self.section_count + 1)
        for i in self.solid:
            size = round_up(self.buffers[i].size, grain)
            changes[self.sections[i].start] += size
            changes[self.sections[i].stop] -= size
        loads = list(accumulate(changes[:-1]))
        for overlap in self.overlaps:
            loads[self.sections[overlap.result].start] -= self.shared(overlap, grain)
        return loads

    def shared(self, overlap: Overlap, grain: int = 1) -> int:
        """The most bytes that the pair can have in common."""
        s, r = overlap.source, overlap.result
        source, result = (round_up(self.buffers[i].size, grain) for i in (s, r))
        forwards, backwards = round_up(self.distance(r, s), grain), round_up(self.distance(s, r), grain)
        return min(max(result - forwards, source - backwards), source)

    def aligned_bound(self) -> int:
        """The lower bound with the padding that no packing avoids: that of all but the top buffer."""
        grain = gcd(*(self.buffers[i].alignment for i in self.solid))
        spared = np.zeros(self.section_count, np.int64)
        for i in self.solid:
            during = spared[self.sections[i].start : self.sections[i].stop]
            np.maximum(during, -self.buffers[i].size % grain, out=during)
        return int((np.array(self.loads(grain), np.int64) - spared).max(initial=self.lower_bound))

    def distance(self, lower: int, upper: int) -> int:
        """The least difference of offsets when `upper` lies above `lower`."""
        return self._distances.get((lower, upper), self.buffers[lower].size)

    @cached_property
    def conflicts(self) -> list[list[Conflict]]:
        """For each buffer, all that are live together with it."""
        conflicts: list[list[Conflict]] = [[] for _ in self.buffers]
        live: list[int] = []
        for i in sorted(self.solid, key=lambda i: self.buffers[i].start):
            live = [j for j in live if self.buffers[j].end > self.buffers[i].start]
            for j in live:
                below, above = self.distance(i, j), self.distance(j, i)
                conflicts[i].append(Conflict(j, below, above))
                conflicts[j].append(Conflict(i, above, below))
            live.append(i)
        return conflicts

    def height(self, offsets: Sequence[int]) -> int:
        return max((offsets[i] + self.buffers[i].size for i in self.solid), default=0)


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


def free_ranges(
    buffer: Buffer, placed: Iterable[Conflict], offsets: Sequence[int], capacity: int
) -> Iterator[tuple[int, int]]:
    """The lowest and highest offset that `buffer` can take in each hole among `placed`, from the bottom up."""
    limit = capacity - buffer.size
    low = 0
    for high, resume in [*sorted([(offsets[j] - below, offsets[j] + above) for j, below, above in placed]), (limit, 0)]:
        if low <= high and low <= limit:
            high = min(high, limit)
            yield low, high - high % buffer.alignment
        if resume > low:
            low = round_up(resume, buffer.alignment)


class Budget:
    """Work left to do, which is counted and not timed, so that all machines agree."""

    def __init__(self, work: int) -> None:
        self.left = work

    def spend(self, work: int) -> bool:
        self.left -= work
        return self.left > 0
