"""A search along time, for graphs of any length that keep few buffers live at once.

Each buffer, as it is born, goes to either end of a hole. What can follow depends only on where the live buffers
lie, so no such layout is explored twice, and the time grows linearly with the graph.
"""

from collections.abc import Iterator

from nncc.planner.packing.problem import Budget, Problem, free_ranges

#: A search that gets no further gives up after this share of the work that was left, so that others have their turn.
_PATIENCE = 1 / 8


class Sweep:
    def __init__(self, problem: Problem, *, backwards: bool) -> None:
        self._buffers = problem.buffers
        spans = [(-s.stop, -s.start) if backwards else (s.start, s.stop) for s in problem.sections]
        self._order = sorted(problem.solid, key=lambda i: (spans[i][0], -spans[i][1], -self._buffers[i].size))
        turn = {i: position for position, i in enumerate(self._order)}
        self._earlier = [[c for c in problem.conflicts[i] if turn[c.other] < turn[i]] for i in self._order]

    def fit(self, capacity: int, budget: Budget) -> list[int] | None:
        offsets = [0] * len(self._buffers)
        seen: set[tuple[int, ...]] = set()
        choices = [self._choices(0, offsets, capacity)]
        patience = int(budget.left * _PATIENCE)
        furthest, give_up = 0, budget.left - patience
        while choices and budget.left > give_up:
            depth = len(choices)
            offset = next(choices[-1], None)
            if offset is None:
                choices.pop()
                continue
            offsets[self._order[depth - 1]] = offset
            if depth == len(self._order):
                return offsets
            if not budget.spend(4 + len(self._earlier[depth]) // 2):
                break
            if depth > furthest:
                furthest, give_up = depth, budget.left - patience
            layout = (depth, *[offsets[j] for j, _, _ in self._earlier[depth]])
            if layout not in seen:
                seen.add(layout)
                choices.append(self._choices(depth, offsets, capacity))
        return None

    def _choices(self, depth: int, offsets: list[int], capacity: int) -> Iterator[int]:
        """Offsets for the next buffer, nearest an end of the arena first, which keeps the free room in one piece."""
        buffer = self._buffers[self._order[depth]]
        ends = [end for hole in free_ranges(buffer, self._earlier[depth], offsets, capacity) for end in hole]
        return iter(sorted(dict.fromkeys(ends), key=lambda offset: min(offset, capacity - buffer.size - offset)))
