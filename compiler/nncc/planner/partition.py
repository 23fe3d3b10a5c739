"""The default scheduler: dynamic programming over the places where one stage ends and the next begins.

With spill, what is known at such a cut includes which of the live tensors are in external memory.
"""

import heapq
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from nncc.ir import Tensor
from nncc_runtime.ops import RowwiseOp

from .packing import Buffer, Overlap, pack
from .scheduler import External, Scheduler
from .selection import Choice, Selector
from .workload import Workload, common_cut, footprint

LONGEST_STREAM = 32
RUNS = 2400
"""The tasks times the length of the longest stream, which bounds the work in a very long graph."""
PACKING_EFFORT = 120
BEAM = 6
"""The most sets of external tensors that are followed beyond a cut."""


@dataclass(frozen=True)
class _Run:
    """Tasks that could be one stage."""

    workload: Workload
    span: range
    line_bytes: int
    """Of the line buffers that it cannot do without."""

    @cached_property
    def results(self) -> list[Tensor]:
        made = self.workload.made_in(self.span)
        return sorted((t for t in made if self.workload.lives[t].dies >= self.span.stop), key=footprint, reverse=True)

    @cached_property
    def dying(self) -> list[Tensor]:
        return self.workload.dying_in(self.span)

    @cached_property
    def touched(self) -> frozenset[Tensor]:
        return frozenset(tensor for position in self.span for tensor in self.workload.tasks[position].cuts)

    def least_growth(self, external: External) -> int:
        results, dying = ([footprint(t) for t in some if t not in external] for some in (self.results, self.dying))
        return self.line_bytes + sum(results) - min(max(results, default=0), max(dying, default=0))


class _Cost(NamedTuple):
    moved: int
    score: int
    peak: int


class _Route(NamedTuple):
    """The stages up to a cut."""

    cost: _Cost
    last: Choice | None = None
    before: "_Route | None" = None

    def then(self, choice: Choice, held: int, *, timed: bool) -> "_Route":
        moved, score, peak = self.cost
        if timed:
            moved, score = moved + choice.stage.moved_bytes, score + choice.score
        return _Route(_Cost(moved, score, max(peak, held + choice.growth)), choice, self)


#: Given a route, a run, its external tensors, the bytes held before it and a cost to beat: a better, longer route.
_Extend = Callable[[_Route, _Run, External, int, _Cost], _Route | None]
_WORST = _Cost(1 << 200, 0, 0)


class Partitioner(Scheduler):
    def place(self, buffers: Sequence[Buffer], overlaps: Sequence[Overlap]) -> list[int]:
        return pack(buffers, overlaps, effort=PACKING_EFFORT)

    def fastest(self, selector: Selector, limit: int, spill: bool) -> list[Choice] | None:
        """Moves the fewest bytes, and after that has the best score."""
        tasks = self.workload.tasks
        ideal = [0, *accumulate(map(selector.best_score, tasks))]

        def extend(route: _Route, run: _Run, external: External, held: int, to_beat: _Cost) -> _Route | None:
            span, best = run.span, None
            hope = route.cost.score + ideal[span.stop] - ideal[span.start]
            banded_hope = hope + 1 + selector.negligible(hope - route.cost.score)  # Bands only ever add to the time.
            hope = banded_hope if len(span) > 1 else hope
            if (route.cost.moved, hope) > to_beat[:2] or held + run.least_growth(external) > limit:
                return None
            whole = self.whole(span, external)
            if not whole or (route.cost.moved + whole.moved_bytes, hope) > to_beat[:2]:
                return None
            if len(span) == 1 and (choice := selector.choose(whole, limit - held - whole.growth)):
                best = route.then(choice, held, timed=True)
                if best.cost.score < banded_hope:
                    return best
            banded = (route.then(x, held, timed=True) for x in self.fitting(selector, span, external, limit - held))
            return min(filter(None, [best, *banded]), key=lambda longer: longer.cost, default=None)

        return self._search(extend, self._crowded(selector, limit) if spill else (), limit)

    def smallest(self, selector: Selector, spill: bool) -> list[Choice]:
        def extend(route: _Route, run: _Run, external: External, held: int, to_beat: _Cost) -> _Route | None:
            best, floor = None, max(route.cost.peak, held + run.least_growth(external))
            if _Cost(0, 0, floor) >= to_beat:
                return None
            whole = self.whole(run.span, external) if len(run.span) == 1 else None
            for stage in filter(None, [whole, *self.banded(run.span, external, False)[:1]]):
                if _Cost(0, 0, floor) < to_beat and _Cost(0, 0, held + stage.growth) < to_beat:
                    choice = selector.choose(stage, selector.least_scratch(stage))
                    assert choice
                    if (longer := route.then(choice, held, timed=False)).cost < to_beat:
                        best, to_beat = longer, longer.cost
            return best

        choices = self._search(extend, {t for t in self.workload.lives if t.type.size} if spill else (), None)
        assert choices is not None
        return choices

    def _crowded(self, selector: Selector, limit: int) -> set[Tensor]:
        """The tensors that are live where a task does not fit as it is. Spilling any other could not help."""
        workload = self.workload
        stages = filter(None, (self.whole(range(i, i + 1), frozenset()) for i in range(len(workload.tasks))))
        needs = [load + selector.least_scratch(stage) for load, stage in zip(workload.loads, stages)]
        before = [0, *accumulate(need > limit for need in [*needs, workload.loads[-1]])]
        return {
            t for t, life in workload.lives.items() if t.type.size and before[life.dies + 1] > before[max(life.born, 0)]
        }

    def _search(self, extend: _Extend, spillable: Collection[Tensor], limit: int | None) -> list[Choice] | None:
        workload = self.workload

        def spills(tensors: Sequence[Tensor]) -> Iterator[External]:
            """The largest tensors go first."""
            chosen = [tensor for tensor in tensors if tensor in spillable]
            return (frozenset(chosen[:n]) for n in sorted({*range(len(chosen))[:BEAM], len(chosen)}))

        def held(cut: int, outside: External) -> int:
            return workload.held[cut] - sum(map(footprint, outside))

        inputs = sorted((x.view.tensor for x in workload.graph.inputs), key=footprint, reverse=True)
        starts = {outside: _Route(_Cost(0, 0, held(0, outside))) for outside in spills(inputs)}
        cuts = [{outside: route for outside, route in starts.items() if limit is None or route.cost.peak <= limit}]
        for stop, runs in enumerate(self._runs, 1):
            routes: dict[External, _Route] = {}
            for run in runs:
                for outside, route in cuts[run.span.start].items():
                    before = held(run.span.start, outside)
                    staying = frozenset(tensor for tensor in outside if workload.lives[tensor].dies >= stop)
                    for leaving in spills(run.results):
                        to_beat = routes[key].cost if (key := staying | leaving) in routes else _WORST
                        longer = extend(route, run, (outside & run.touched) | leaving, before, to_beat)
                        if longer and longer.cost < to_beat:
                            routes[key] = longer
            if len(routes) > BEAM:  # The emptiest arena is kept too, as it is the last to run out of room.
                kept = heapq.nsmallest(BEAM - 1, routes, key=lambda outside: routes[outside].cost)
                routes = {x: routes[x] for x in (*kept, min(routes, key=lambda outside: held(stop, outside)))}
            cuts.append(routes)

        best = min(cuts[-1].values(), key=lambda route: route.cost, default=None)
        if not best:
            return None
        choices = []
        while best.last and best.before:
            choices.append(best.last)
            best = best.before
        return choices[::-1]

    @cached_property
    def _runs(self) -> list[list[_Run]]:
        """For each task, the runs that end with it, shortest first."""
        count = len(self.workload.tasks)
        longest = max(1, min(LONGEST_STREAM, RUNS // max(1, count)))
        return [list(self._runs_until(stop, longest)) for stop in range(1, count + 1)]

    def _runs_until(self, stop: int, longest: int) -> Iterator[_Run]:
        workload, line_bytes = self.workload, 0
        yield _Run(workload, range(stop - 1, stop), 0)
        used_later: set[Tensor] = set()
        for start in reversed(range(max(0, stop - longest), stop)):
            task, span = workload.tasks[start], range(start, stop)
            # A state may only be written when all of it has been read.
            if task.rows < 2 or workload.pinned.intersection(task.writes):
                return
            for tensor in used_later.intersection(task.writes):
                if not common_cut(tensor, workload.tasks[start:stop]):
                    return
                if workload.lives[tensor].born == start and workload.lives[tensor].dies < stop:
                    line_bytes += self._window_bytes[tensor]
            if used_later.intersection(task.reads + task.writes):
                yield _Run(workload, span, line_bytes)
            used_later.update(task.reads + task.writes)

    @cached_property
    def _window_bytes(self) -> dict[Tensor, int]:
        """For each tensor, the size of the tallest window on it that carries rows from one call to the next."""
        sizes = dict.fromkeys(self.workload.lives, 0)
        for task in self.workload.tasks:
            for index, view in enumerate(task.inputs):
                if isinstance(task.op, RowwiseOp) and task.rows > 1 and view.tensor in sizes and task.cuts[view.tensor]:
                    middle = task.rows // 2
                    one, two = (task.op.rows_read(index, range(row, row + 1)) for row in (middle - 1, middle))
                    size = view.tensor.type.nbytes // view.shape[0] * len(two) * (one.stop > two.start)
                    sizes[view.tensor] = max(sizes[view.tensor], size)
        return sizes
