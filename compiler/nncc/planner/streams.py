"""Runs tasks together, a band of rows at a time: the order of their calls, and the memory that this order needs."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby

from nncc.ir import Tensor, View
from nncc_runtime.ops import Op, RowwiseOp, Transfer
from nncc_runtime.types import round_up

from .workload import Task, first_row

Rows = tuple[int, int]
"""The first and just past the last. Walking backwards they are negated, so that they still rise."""
Call = tuple[int, int]
"""A task's index in the stream, and which of its bands."""

WAIT: Call = (-1, 0)
"""Waits for every transfer that has been started."""
_OUTPUT = -1


@lru_cache(maxsize=4096)
def _bands(op: Op, rows: int, band: int, operand: int) -> Sequence[Rows]:
    """For each call, the rows that it touches of an input, or of the output."""
    assert isinstance(op, RowwiseOp)
    bands = (range(start, min(start + band, rows)) for start in range(0, rows, band))
    touched = bands if operand == _OUTPUT else (op.rows_read(operand, rows) for rows in bands)
    return [(rows.start, rows.stop) for rows in touched]


@dataclass
class Line:
    """What a tensor that passes from task to task inside a stream needs."""

    rows: int = 1
    """The most that it holds at once."""
    busy: int = 0
    """A bit for each moment at which it holds something."""
    _reached: list[int] = field(default_factory=list)
    _moments: list[int] = field(default_factory=list)

    def write(self, rows: Rows, moment: int) -> None:
        if not self._reached or rows[1] > self._reached[-1]:
            self._reached.append(rows[1])
            self._moments.append(moment)
        self.busy |= 1 << moment

    def read(self, rows: Rows, moment: int) -> None:
        if rows[0] < rows[1]:
            self.rows = max(self.rows, self._reached[-1] - rows[0])
            self.busy |= (2 << moment) - (1 << self._moments[bisect_right(self._reached, rows[0])])


@dataclass(frozen=True)
class Stream:
    """Each row is computed once, when a task that leaves a result behind first needs it."""

    tasks: Sequence[Task]
    bands: Sequence[int]
    """As `Layer.band`, for each task."""
    cuts: Mapping[Tensor, int]
    """For each tensor that is written here, its number of rows; 0 if it must be complete before it is read."""
    passing: Collection[Tensor]
    """The tensors that nothing outside the stream needs."""
    prefetch: bool = False
    """Whether transfers run beside the computation, which takes room for the tiles in flight."""
    backwards: bool = False

    @cached_property
    def calls(self) -> list[Call]:
        calls = self._on_demand()
        return self._with_waits(calls) if any(isinstance(task.op, Transfer) for task in self.tasks) else calls

    @cached_property
    def lines(self) -> dict[Tensor, Line]:
        lines = {tensor: Line() for tensor in self.passing}
        writes, reads = (
            [[(lines[x.tensor], rows) for x, rows in operands if x.tensor in lines] for operands in table]
            for table in (self._writes, self._reads)
        )
        transfers = [isinstance(task.op, Transfer) for task in self.tasks]
        in_flight: list[tuple[Line, Rows]] = []
        for moment, (index, call) in enumerate(self.calls):
            if index < 0:
                while in_flight:
                    line, moving = in_flight.pop()
                    line.read(moving, moment)
                continue
            for line, rows in writes[index]:
                line.write(rows[call], moment)
            if transfers[index]:
                in_flight += [(line, rows[call]) for line, rows in reads[index] + writes[index]]
                continue
            for line, rows in reads[index]:
                line.read(rows[call], moment)
        for band, operands in zip(self.bands, writes):
            for line, _ in operands:
                # A band that wrapped round the end of its buffer would be computed in two short pieces.
                line.rows = round_up(line.rows, band or 1)
        return lines

    def margin(self, source: Tensor, result: Tensor) -> int:
        """How many bytes `result` must start ahead of `source`, for no call to write what is still to be read."""
        writes = [list(self._spans(i, task.outputs, result, _OUTPUT)) for i, task in enumerate(self.tasks)]
        reads = [list(self._spans(i, task.inputs, source)) for i, task in enumerate(self.tasks)]
        written = margin = 0
        for index, call in self.calls:
            if index >= 0:
                for spans in writes[index]:
                    written = max(written, spans[call][1])
                for spans in reads[index]:
                    margin = max(margin, written - spans[call][0])
        return margin

    def _spans(self, index: int, views: Sequence[View], tensor: Tensor, operand: int = 0) -> Iterator[list[Rows]]:
        """For each view of `tensor`, the bytes that each call touches, counted from the end where the walk starts."""
        for position, view in enumerate(views):
            if view.tensor is tensor:
                row, step, size = first_row(view), view.layout.strides[0], view.dtype.itemsize
                spans = []
                for start, stop in self._touched(index, view, operand or position):
                    low, high = sorted((start * step, (stop - 1) * step))
                    low, high = (row.start + low) * size, (row.stop + high) * size
                    spans.append(
                        (tensor.type.nbytes - high, tensor.type.nbytes - low) if self.backwards else (low, high)
                    )
                yield spans

    def _touched(self, index: int, view: View, operand: int) -> Sequence[Rows]:
        task, band = self.tasks[index], self.bands[index]
        if not band or (task.accumulates and operand == _OUTPUT):
            return [(0, view.shape[0])] * self._counts[index]
        return _bands(task.op, task.rows, band, operand)

    def _walked(self, index: int, view: View, operand: int) -> Sequence[Rows]:
        if not self.cuts[view.tensor]:
            return [(0, 1)] * self._counts[index]
        rows = self._touched(index, view, operand)
        return [(-stop, -start) for start, stop in rows] if self.backwards else rows

    @cached_property
    def _counts(self) -> list[int]:
        return [-(-task.rows // band) if band else 1 for task, band in zip(self.tasks, self.bands)]

    @cached_property
    def _writes(self) -> list[list[tuple[View, Sequence[Rows]]]]:
        return [[(x, self._walked(i, x, _OUTPUT)) for x in task.outputs] for i, task in enumerate(self.tasks)]

    @cached_property
    def _reads(self) -> list[list[tuple[View, Sequence[Rows]]]]:
        return [
            [(x, self._walked(i, x, operand)) for operand, x in enumerate(task.inputs) if x.tensor in self.cuts]
            for i, task in enumerate(self.tasks)
        ]

    def _demands(self, index: int) -> list[tuple[int, list[int]]]:
        """The earlier tasks that feed one, and for each of its calls, how many calls they must have made."""
        demands = []
        for view, reads in self._reads[index]:
            for feeder in range(index):
                for output, writes in self._writes[feeder]:
                    if output.tensor is view.tensor:
                        starts = sorted(start for start, _ in writes)
                        demands.append((feeder, [bisect_right(starts, stop - 1) for _, stop in reads]))
        return demands

    def _on_demand(self) -> list[Call]:
        counts, calls = self._counts, []
        indices = range(len(self.tasks))
        order = [range(count)[:: -1 if self.backwards else 1] for count in counts]
        demands = [self._demands(index) for index in indices]
        feeders = {feeder for demand in demands for feeder, _ in demand}
        last = [i for i in indices if i not in feeders or any(t not in self.passing for t in self.tasks[i].writes)]
        stores = [i for i in last if isinstance(self.tasks[i].op, Transfer)]
        made = [0] * len(counts)

        def run(index: int) -> None:
            call = order[index][made[index]]
            for feeder, needed in demands[index]:
                while made[feeder] < needed[call]:
                    run(feeder)
            calls.append((index, call))
            made[index] += 1
            for store in stores:  # The sooner rows leave, the fewer are held.
                while made[store] < counts[store] and all(
                    made[feeder] >= needed[order[store][made[store]]] for feeder, needed in demands[store]
                ):
                    calls.append((store, order[store][made[store]]))
                    made[store] += 1

        leaders = [next(iter(demands[i]))[0] if i in stores else i for i in last]
        leaders += [feeder for i in stores for feeder, _ in demands[i][1:]]
        # The tasks at the ends keep pace with each other, or the rows between them would pile up.
        common = math.lcm(*(counts[i] for i in leaders))
        turns = sorted(((n + 1) * common // counts[i], -i, n) for i in set(leaders) for n in range(counts[i]))
        for _, negated, turn in turns:
            if made[-negated] == turn:
                run(-negated)
        return calls

    def _with_waits(self, calls: list[Call]) -> list[Call]:
        rounds: list[tuple[list[Call], list[Call], list[Call]]] = []
        for transfers, group in groupby(calls, lambda call: isinstance(self.tasks[call[0]].op, Transfer)):
            if transfers or not rounds:
                rounds.append(([], [], []))
            loads, stores, work = rounds[-1]
            for call in group:
                op = self.tasks[call[0]].op
                (work if not isinstance(op, Transfer) else stores if op.is_store else loads).append(call)
        if not self.prefetch:
            return [
                call
                for loads, stores, work in rounds
                for call in (*stores, *loads, *[WAIT][: bool(loads + stores)], *work)
            ]
        # Each round computes while the last one's results leave and the next one's inputs arrive.
        calls = list(rounds[0][0])
        for (_, stores, work), (loads, _, _) in zip(rounds, [*rounds[1:], ([], [], [])]):
            calls += [WAIT, *stores, *loads, *work]
        return [*calls, WAIT]
