"""Cheap strategies: put each buffer as low as it goes, in some promising order."""

import sys
from collections.abc import Iterable, Iterator

from nncc.planner.packing.problem import Problem, free_ranges


def greedy_packings(problem: Problem) -> Iterator[list[int]]:
    buffers = problem.buffers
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
