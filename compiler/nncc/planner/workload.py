"""What is to be scheduled: tasks in a fixed order, and how long each of their tensors lives."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

from nncc.ir import Graph, Node, Tensor, View
from nncc_runtime.layout import Layout
from nncc_runtime.ops import Elementwise, Op, RowwiseOp
from nncc_runtime.types import round_up

WORD = 4
"""Every buffer is aligned to at least this."""


def footprint(tensor: Tensor) -> int:
    return round_up(tensor.type.nbytes, WORD)


def first_row(view: View) -> range:
    """The positions that row 0 of a view spans."""
    return _first_row(view.layout)


@lru_cache(maxsize=1024)
def _first_row(layout: Layout) -> range:
    return Layout(layout.shape[1:], layout.strides[1:], layout.offset).span


def row_cut(view: View) -> int:
    """The number of equal rows into which a view cuts its whole tensor, each within its own; 0 if it does not."""
    if not view.rank or view.shape[0] * view.layout.strides[0] != view.tensor.type.size:
        return 0
    return view.shape[0] if first_row(view).stop <= view.layout.strides[0] else 0


@dataclass(frozen=True, eq=False)
class Task:
    """A node whose results may be boxes inside larger tensors. It becomes one layer."""

    op: Op
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    origins: tuple[str, ...] = ()

    @staticmethod
    def of(node: Node) -> "Task":
        return Task(node.op, node.inputs, tuple(tensor.view for tensor in node.outputs), node.origins)

    @cached_property
    def rows(self) -> int:
        """0 if it cannot be computed a few rows at a time."""
        return self.op.row_count(*(x.type for x in self.inputs)) if isinstance(self.op, RowwiseOp) else 0

    @property
    def accumulates(self) -> bool:
        return isinstance(self.op, RowwiseOp) and self.op.accumulates

    @cached_property
    def reads(self) -> list[Tensor]:
        """The tensors in RAM that it reads, each once."""
        return list(dict.fromkeys(x.tensor for x in self.inputs if x.tensor.data is None))

    @cached_property
    def writes(self) -> list[Tensor]:
        return [x.tensor for x in self.outputs]

    @cached_property
    def row_bytes(self) -> int:
        """How much of its largest operand in RAM there is to each of its rows."""
        tensors = [x for x in (*self.inputs, *self.outputs) if x.tensor.data is None]
        return max(1, max(min(x.type.nbytes, x.tensor.type.nbytes) for x in tensors) // self.rows)

    @cached_property
    def cuts(self) -> dict[Tensor, int]:
        """`row_cut` for each tensor that it touches; 0 where it does not go through the tensor row by row."""
        cuts: dict[Tensor, int] = {}
        for x in (*self.inputs, *self.outputs):
            cut = row_cut(x) if self.rows and not (self.accumulates and x in self.outputs) else 0
            cuts[x.tensor] = cut if cuts.get(x.tensor, cut) == cut else 0
        return cuts

    def may_overwrite(self, tensor: Tensor) -> bool:
        """Whether its result may lie exactly on `tensor`."""
        if not isinstance(self.op, Elementwise):
            return False
        (result,) = self.outputs
        same_bytes = result.dtype.itemsize == tensor.type.dtype.itemsize and result.type.size == tensor.type.size
        same_layout = all(x.layout == result.layout for x in self.inputs if x.tensor is tensor)
        return result.is_whole and same_bytes and same_layout


def common_cut(tensor: Tensor, tasks: Iterable[Task]) -> int:
    """The number of rows in `tensor`, if all of `tasks` that touch it agree on one. Otherwise 0."""
    cuts = {task.cuts[tensor] for task in tasks if tensor in task.cuts}
    return cuts.pop() if len(cuts) == 1 else 0


class Life(NamedTuple):
    """Positions of tasks. An input is born at -1, and an output dies at the number of tasks."""

    born: int
    dies: int


class Workload:
    def __init__(self, graph: Graph, tasks: Sequence[Task], next_states: Sequence[Tensor]) -> None:
        """Each of `next_states` is written straight over its state."""
        self.graph = graph
        self.tasks = tasks
        self.next_states = next_states
        self.pinned = {*next_states, *(state.current for state in graph.states)}
        self.state_bytes = sum(footprint(state.current) for state in graph.states)

        self.writers: defaultdict[Tensor, list[int]] = defaultdict(list)
        self.readers: defaultdict[Tensor, list[int]] = defaultdict(list)
        lives = {x.view.tensor: Life(-1, 0) for x in graph.inputs}
        for position, task in enumerate(tasks):
            for users, tensors in ((self.readers, task.reads), (self.writers, task.writes)):
                for tensor in tensors:
                    users[tensor].append(position)
                    lives[tensor] = Life(lives[tensor].born if tensor in lives else position, position)
        for tensor in (x.view.tensor for x in graph.outputs if x.view.tensor not in self.pinned):
            lives[tensor] = Life(lives[tensor].born, len(tasks))
        #: Of every tensor in RAM but the states.
        self.lives = {tensor: life for tensor, life in lives.items() if tensor not in self.pinned}

    @cached_property
    def held(self) -> list[int]:
        """The bytes that are live just before each task, and after the last."""
        return self._loads(after_birth=1)

    @cached_property
    def loads(self) -> list[int]:
        """The bytes that are live during each task, and after the last, when nothing is shared or streamed."""
        return self._loads(after_birth=0)

    def _loads(self, after_birth: int) -> list[int]:
        changes = [self.state_bytes] + [0] * (len(self.tasks) + 1)
        for tensor, life in self.lives.items():
            changes[max(life.born + after_birth, 0)] += footprint(tensor)
            changes[life.dies + 1] -= footprint(tensor)
        return list(accumulate(changes[:-1]))

    def made_in(self, span: range) -> list[Tensor]:
        """The tensors that are born in a run of tasks."""
        written = dict.fromkeys(tensor for position in span for tensor in self.tasks[position].writes)
        return [tensor for tensor in written if tensor in self.lives and self.lives[tensor].born in span]

    def dying_in(self, span: range) -> list[Tensor]:
        """The tensors from before a run of tasks that nothing after it needs."""
        read = dict.fromkeys(tensor for position in span for tensor in self.tasks[position].reads)
        return [t for t in read if (life := self.lives.get(t)) and life.born < span.start and life.dies in span]
