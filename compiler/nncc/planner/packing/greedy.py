"""Cheap strategies: put each buffer as low as it goes, in some promising order."""

import sys
from collections.abc import Iterable, Iterator

import numpy as np

from nncc.planner.packing.problem import Problem, free_ranges, round_up


def greedy_packings(problem: Problem) -> Iterator[list[int]]:
    buffers = problem.buffers
    yield _stack(problem)
    low, scratch, high = _double_ended(problem)
    yield first_fit(problem, low + scratch + high)
    if problem.overlaps:  # Scratch between the two ends would keep overlapping pairs apart.
        yield first_fit(problem, low + high + scratch)
    yield first_fit(problem, sorted(problem.solid, key=lambda i: -buffers[i].size))
    yield first_fit(problem, sorted(problem.solid, key=lambda i: (buffers[i].start - buffers[i].end, -buffers[i].size)))


def first_fit(problem: Problem, order: Iterable[int]) -> list[int]:
    offsets = [0] * len(problem.buffers)
    done = [False] * len(problem.buffers)
    for i in order:
        placed = [conflict for conflict in problem.conflicts[i] if done[conflict.other]]
        offsets[i], _ = next(free_ranges(problem.buffers[i], placed, offsets, sys.maxsize))
        done[i] = True
    return offsets


def _stack(problem: Problem) -> list[int]:
    """Leaves holes unfilled, and so needs no list of conflicts, which is huge when thousands of buffers pile up."""
    peak = int(np.argmax(problem.loads())) if problem.solid else 0

    def turn(i: int) -> tuple[bool, int, int]:
        # Equally long buffers go in rounds of disjoint lifetimes, or a chain of them would climb like a stair.
        sections = problem.sections[i]
        return peak not in sections, -len(sections), sections.start % len(sections)

    offsets = [0] * len(problem.buffers)
    tops = np.zeros(problem.section_count, np.int64)
    for i in sorted(problem.solid, key=turn):
        buffer, sections = problem.buffers[i], problem.sections[i]
        offsets[i] = round_up(int(tops[sections.start : sections.stop].max()), buffer.alignment)
        tops[sections.start : sections.stop] = offsets[i] + buffer.size
    return offsets


def _double_ended(problem: Problem) -> tuple[list[int], list[int], list[int]]:
    """The tensors of the low end, the one-step buffers, and the tensors of the high end, each from the bottom up."""
    buffers = problem.buffers
    scratch: list[int] = []
    is_high: dict[int, bool] = {}
    for i in sorted(problem.solid, key=lambda i: (buffers[i].start, -buffers[i].end)):
        if buffers[i].end - buffers[i].start == 1:
            scratch.append(i)
            continue
        # The tensor that dies next is most likely the one that this one is computed from.
        older = [j for j, _, _ in problem.conflicts[i] if j in is_high]
        is_high[i] = bool(older) and not is_high[min(older, key=lambda j: (buffers[j].end, -buffers[j].size))]
    return [i for i in is_high if not is_high[i]], scratch, [i for i in reversed(is_high) if is_high[i]]
