"""A search from the bottom of the arena up, for crowded problems.

Any packing can be let fall until each buffer rests on the floor or on another. So the search takes the buffer that
would rest lowest, and either places it there or decides that it must rest on one that is not placed yet. It turns
back as soon as some section cannot hold what is left for it, straight to the last decision that had a part in that.
Each attempt is short, and the buffers that it failed on go earlier in the next.
"""

from dataclasses import dataclass
from random import Random

import numpy as np
from numpy.typing import NDArray

from nncc.planner.packing.problem import Budget, Problem

Array = NDArray[np.int64]

_NEVER = 1 << 60
_STEPS_PER_BUFFER = 3  # Many short attempts find more than one long one.
_BLAME_KEPT = 0.9  # From one attempt to the next.
_NOISE = 0.3


@dataclass
class _State:
    floors: Array  # The least offset of each buffer; _NEVER once it is placed.
    rests: Array  # The same where the buffer would rest on something there, and otherwise _NEVER.
    loads: Array  # The room that each section's unplaced buffers need.

    def copy(self) -> "_State":
        return _State(self.floors.copy(), self.rests.copy(), self.loads.copy())


def _step_cost(problem: Problem) -> int:
    return 30 + sum(len(problem.sections[i]) for i in problem.solid) // 300


def can_finish(problem: Problem, budget: Budget) -> bool:
    """Whether `budget` pays for a whole attempt, whose work grows with the square of the graph's length."""
    return len(problem.solid) * _step_cost(problem) < budget.left


class Skyline:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._random = Random(0)
        buffers, conflicts = problem.buffers, problem.conflicts
        self._sizes = np.array([buffer.size for buffer in buffers])
        self._loads = np.array(problem.loads())
        self._others = [np.array([c.other for c in row], np.int64) for row in conflicts]
        self._below = [np.array([c.below for c in row], np.int64) for row in conflicts]
        self._above = [np.array([c.above for c in row], np.int64) for row in conflicts]
        self._alignments = [np.array([buffers[c.other].alignment for c in row], np.int64) for row in conflicts]
        self._touches = [sum(1 << c.other for c in row) | 1 << i for i, row in enumerate(conflicts)]
        self._partners: list[list[tuple[int, int, int]]] = [[] for _ in buffers]
        for overlap in problem.overlaps:
            meeting = problem.sections[overlap.result].start, problem.shared(overlap)
            self._partners[overlap.source].append((overlap.result, *meeting))
            self._partners[overlap.result].append((overlap.source, *meeting))
        members: list[list[int]] = [[] for _ in range(problem.section_count)]
        for i in problem.solid:
            for section in problem.sections[i]:
                members[section].append(i)
        self._members = [np.array(row) for row in members]
        self._all_members = np.concatenate(self._members)
        self._section_starts = np.cumsum([0, *map(len, self._members[:-1])])
        self._blame = np.zeros(len(buffers))
        self._step_cost = _step_cost(problem)

    def fit(self, capacity: int, budget: Budget) -> list[int] | None:
        """One attempt at offsets that stay within `capacity`."""
        problem = self._problem
        urgency = self._urgency()
        floors = np.full(len(problem.buffers), _NEVER)
        floors[problem.solid] = 0
        state = _State(floors, floors.copy(), self._loads.copy())
        offsets = [0] * len(problem.buffers)
        # Each decision: its buffer, the state to return to while the second branch is open, and the first's culprits.
        trail: list[tuple[int, _State | None, int]] = []
        failures = np.zeros(len(problem.buffers))
        for _ in range(_STEPS_PER_BUFFER * len(problem.solid) + 100):
            if not budget.spend(self._step_cost):
                break
            i = int(urgency[state.rests[urgency].argmin()])
            stuck = self._stuck(state, i, capacity)
            if stuck is None:
                if state.rests[i] == _NEVER:
                    return offsets
                trail.append((i, state.copy(), 0))
                offsets[i] = int(state.rests[i])
                self._place(state, i)
                continue
            failures[stuck] += 1
            culprits = 0  # A bit for each buffer whose floor the failure depends on.
            for j in stuck.tolist():
                culprits |= self._touches[j] if state.rests[j] == _NEVER else 1 << j
            while trail:
                i, before, earlier = trail.pop()
                if not culprits & self._touches[i]:
                    continue
                if before is not None:
                    trail.append((i, None, culprits))
                    state = before
                    self._defer(state, i)
                    break
                culprits |= earlier | self._touches[i]
            else:
                break
        self._blame = _BLAME_KEPT * self._blame + failures / max(failures.max(), 1)
        return None

    def _urgency(self) -> Array:
        """The buffers in the order that settles ties between equally low ones."""
        lengths = np.array([len(sections) for sections in self._problem.sections])
        noise = np.array([self._random.random() for _ in lengths])
        weight = lengths * np.sqrt(self._sizes) * (1 + _NOISE * noise) * np.square(1 + self._blame)
        return np.argsort(-weight, kind="stable")

    def _stuck(self, state: _State, lowest: int, capacity: int) -> Array | None:
        """Unplaced buffers that cannot all fit any more, if there are such."""
        floors = np.minimum.reduceat(state.floors[self._all_members], self._section_starts)
        tops = np.where(floors < _NEVER, np.maximum(floors, state.rests[lowest]) + state.loads, 0)
        section = tops.argmax()
        if tops[section] > capacity:
            members: Array = self._members[section]
            return members[state.floors[members] < _NEVER]
        if capacity - self._sizes[lowest] < state.rests[lowest] < _NEVER:
            return np.array([lowest])
        return None

    def _place(self, state: _State, i: int) -> None:
        others, sections = self._others[i], self._problem.sections[i]
        tops = state.rests[i] + self._below[i]
        tops += -tops % self._alignments[i]
        raised = tops >= state.floors[others]
        lifted = others[raised]
        state.floors[lifted] = state.rests[lifted] = tops[raised]
        state.floors[i] = state.rests[i] = _NEVER
        state.loads[sections.start : sections.stop] -= self._sizes[i]
        for partner, section, shared in self._partners[i]:
            if state.floors[partner] < _NEVER:
                state.loads[section] += shared

    def _defer(self, state: _State, i: int) -> None:
        """Decides that buffer `i` rests on one that is not placed yet."""
        support = (state.floors[self._others[i]] + self._above[i]).min(initial=_NEVER)
        state.floors[i] = max(state.floors[i], min(support, _NEVER // 2))
        state.rests[i] = _NEVER
