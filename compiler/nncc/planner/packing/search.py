"""Runs the strategies, cheapest first, until one is good enough or the effort is spent."""

import sys
from collections.abc import Callable, Sequence

from nncc.planner.packing.greedy import first_fit, greedy_packings
from nncc.planner.packing.problem import Budget, Buffer, Overlap, Problem
from nncc.planner.packing.skyline import Skyline, can_finish
from nncc.planner.packing.sweep import Sweep

DEFAULT_EFFORT = 400

# The work that a unit of effort gives each search.
_SWEEP_WORK = 600
_SKYLINE_WORK = 1400
_BISECTIONS = 6

#: Offsets that stay within a capacity, or None if it found none.
Search = Callable[[int, Budget], list[int] | None]


def lower_bound(buffers: Sequence[Buffer], overlaps: Sequence[Overlap] = ()) -> int:
    """The most bytes live at once, counting each overlapping pair at its tightest span. No packing is lower."""
    return Problem(buffers, overlaps).lower_bound


def pack(
    buffers: Sequence[Buffer], overlaps: Sequence[Overlap] = (), *, effort: int = DEFAULT_EFFORT, enough: int = 0
) -> list[int]:
    """An offset for each buffer, the same on every machine.

    Stops as soon as the height is down to `enough`, or to the lower bound plus unavoidable padding. A unit of
    `effort` buys roughly a millisecond of search, and more in a very long graph; 0 leaves only the greedy strategies.
    """
    problem = Problem(buffers, overlaps)
    best = _Best(problem, goal=max(problem.aligned_bound(), enough))
    for offsets in greedy_packings(problem):
        best.offer(offsets)
        if best.is_enough:
            return best.offsets
    sweeps = [Sweep(problem, backwards=backwards).fit for backwards in (False, True)]
    best.bisect(sweeps, Budget(effort * max(_SWEEP_WORK, len(buffers) // 2)))
    budget = Budget(effort * _SKYLINE_WORK)
    if not best.is_enough and can_finish(problem, budget):
        skyline = Skyline(problem)
        while not best.is_enough and budget.left > 0:
            best.bisect([skyline.fit], budget)
    return best.offsets


class _Best:
    """The lowest packing so far."""

    def __init__(self, problem: Problem, goal: int) -> None:
        self._problem = problem
        self._goal = goal
        self._height = sys.maxsize
        self.offsets: list[int] = []

    @property
    def is_enough(self) -> bool:
        return self._height <= self._goal

    def offer(self, offsets: list[int]) -> None:
        height = self._problem.height(offsets)
        if height < self._height:
            self.offsets, self._height = offsets, height

    def bisect(self, searches: Sequence[Search], budget: Budget) -> None:
        """Asks for the goal, then for capacities between the last that failed and the best height."""
        capacity = least = self._goal
        for _ in range(_BISECTIONS):
            if capacity >= self._height or budget.left <= 0:
                return
            offsets = next(filter(None, (search(capacity, budget) for search in searches)), None)
            if offsets is None:
                least = capacity + 1
            else:
                self.offer(offsets)
                # A search may leave buffers against the ceiling that it was given, so let them fall.
                self.offer(first_fit(self._problem, sorted(self._problem.solid, key=offsets.__getitem__)))
            if self.is_enough:
                return
            capacity = (least + self._height) // 2
