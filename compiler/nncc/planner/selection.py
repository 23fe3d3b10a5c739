"""Fetches the kernels that could serve a stage, and picks among them."""

import sys
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from nncc.ir import Tensor
from nncc_runtime.ops import Op, Transfer
from nncc_runtime.types import round_up
from nncc_targets import Kernel, Site, Target, Unit
from nncc_targets.likeness import likeness

from .stages import Stage
from .workload import WORD, Task

CYCLE = 16
"""The score of one cycle. Scores are whole numbers, so that all machines agree."""
FINEST = 256
"""One part in this many of a score is below what the estimates can tell apart."""
COARSE_TASKS = 2048
"""The search is coarser in a long graph, to stay quick: with this many tasks, it ignores a factor of two."""
MOST_PRICED_SINGLY = 128
"""With more tasks, those that are alike share their kernels' costs."""
STEP_BYTES = 4
"""Of flash, for each call of a stream."""


class Catalogue:
    """The one place that asks the target for kernels."""

    def __init__(self, target: Target, tasks: Sequence[Task]) -> None:
        self.target = target
        self.task_count = len(tasks)
        self._firsts: dict[Hashable, Op] = {}
        self._stand_ins: dict[Op, Op] = {}
        self._whole: dict[Task, list[Kernel]] = {}
        self._kernels: dict[object, list[Kernel]] = {}
        self._menus: dict[Stage, list[list[Kernel]]] = {}
        self._tasks = tasks

    def kernels(self, task: Task, band: int = 0, rings: Mapping[Tensor, int] = {}) -> list[Kernel]:
        """They may be those of a task that is alike. `own` gives one that can be written out."""
        if band or rings:
            return self._fetch(self._stand_in(task.op), task, band, rings)
        if task not in self._whole:
            self._whole[task] = self._fetch(self._stand_in(task.op), task, band, rings)
        return self._whole[task]

    def own(self, kernel: Kernel, site: Site) -> Kernel:
        """`kernel`, for this very site. The target is asked again only when the C is written."""
        if self._stand_in(site.op) is site.op:
            return kernel

        def emit(unit: Unit) -> str:
            alike = (x for x in self.target.candidates(site) if _needs(x) == _needs(kernel))
            return min(
                alike, key=lambda x: (abs(x.cycles - kernel.cycles), abs(x.flash_bytes - kernel.flash_bytes))
            ).emit(unit)

        return replace(kernel, emit=emit)

    def _stand_in(self, op: Op) -> Op:
        if self.task_count > MOST_PRICED_SINGLY and op not in self._stand_ins:
            self._stand_ins[op] = self._firsts.setdefault(likeness(op, self.target), op)
        return self._stand_ins.get(op, op)

    def _fetch(self, op: Op, task: Task, band: int, rings: Mapping[Tensor, int]) -> list[Kernel]:
        inputs, outputs = (
            [(x.dtype, x.layout, rings.get(x.tensor, 0)) for x in views] for views in (task.inputs, task.outputs)
        )
        key = (op, band, *inputs, *outputs)
        if (kernels := self._kernels.get(key)) is None:
            kernels = self._kernels[key] = self.target.candidates(Site.of(op, inputs, outputs, band))
        return kernels

    def menus(self, stage: Stage) -> list[list[Kernel]]:
        if stage not in self._menus:
            self._menus[stage] = [self.kernels(*pair, stage.rings) for pair in zip(stage.tasks, stage.bands)]
        return self._menus[stage]

    @cached_property
    def _sharers(self) -> Counter[str]:
        return Counter(key for task in self._tasks for key in {k for x in self.kernels(task) for k in x.shared_code})

    def flash_share(self, kernel: Kernel) -> int:
        """Its flash, if every task that could share its routines did."""
        shared = sum(size // max(1, self._sharers[key]) for key, size in kernel.shared_code.items())
        return kernel.code_bytes + kernel.weight_bytes + shared


def _needs(kernel: Kernel) -> tuple[object, ...]:
    return kernel.name, kernel.format, kernel.scratch_bytes


class Choice(NamedTuple):
    stage: Stage
    kernels: tuple[Kernel, ...]
    score: int

    @property
    def scratch_bytes(self) -> int:
        return round_up(max(kernel.scratch_bytes for kernel in self.kernels), WORD)

    @property
    def growth(self) -> int:
        """As `Stage.growth`, with the scratch."""
        return self.stage.growth + self.scratch_bytes


@dataclass(frozen=True)
class Selector:
    """Scores kernels by their cycles and, at a price, their flash."""

    catalogue: Catalogue
    stack_bytes: int
    """The stack is as deep as the deepest kernel's, so all keep to one depth if they can."""
    flash_price: int = 0

    def score(self, kernel: Kernel) -> int:
        return CYCLE * kernel.cycles + (self.flash_price and self.flash_price * self.catalogue.flash_share(kernel))

    def negligible(self, score: int) -> int:
        """A gain on `score` that is not worth searching for."""
        return max(score // FINEST, score * self.catalogue.task_count**2 // COARSE_TASKS**2)

    def best_score(self, task: Task) -> int:
        return min(map(self.score, self._shallow(self.catalogue.kernels(task))))

    def least_scratch(self, stage: Stage) -> int:
        menus = map(self._shallow, self.catalogue.menus(stage))
        return round_up(max(min(kernel.scratch_bytes for kernel in menu) for menu in menus), WORD)

    def choose(self, stage: Stage, room: int) -> Choice | None:
        """The best kernels whose scratch fits in `room`."""
        kernels, score = [], 0
        for task, menu in zip(stage.tasks, self.catalogue.menus(stage)):
            fitting = [kernel for kernel in self._shallow(menu) if round_up(kernel.scratch_bytes, WORD) <= room]
            if not fitting:
                return None
            kernels.append(min(fitting, key=lambda k: (self.score(k), k.scratch_bytes, k.stack_bytes, k.flash_bytes)))
            # Without prefetch the core also stands idle for as long as a transfer takes.
            score += self.score(kernels[-1]) * (2 if isinstance(task.op, Transfer) and not stage.prefetch else 1)
        return Choice(stage, tuple(kernels), score + self.flash_price * step_bytes(stage))

    def is_best(self, choice: Choice) -> bool:
        """Whether more room would gain its stage next to nothing."""
        unlimited = self.choose(choice.stage, sys.maxsize)
        return unlimited is not None and choice.score <= unlimited.score + self.negligible(unlimited.score)

    def _shallow(self, menu: list[Kernel]) -> list[Kernel]:
        depth = max(self.stack_bytes, min(kernel.stack_bytes for kernel in menu))
        return [kernel for kernel in menu if kernel.stack_bytes <= depth]


def step_bytes(stage: Stage) -> int:
    return STEP_BYTES * len(stage.stream.calls) if len(stage.tasks) > 1 or any(stage.bands) else 0


def stack_of(choices: Sequence[Choice], target: Target) -> int:
    return target.run_frame_bytes + max(
        (kernel.stack_bytes for choice in choices for kernel in choice.kernels), default=0
    )


def flash_of(choices: Sequence[Choice]) -> int:
    kernels = [kernel for choice in choices for kernel in choice.kernels]
    shared = {key: size for kernel in kernels for key, size in kernel.shared_code.items()}
    constants = {x.tensor for choice in choices for task in choice.stage.tasks for x in task.inputs}
    return (
        sum(kernel.code_bytes + kernel.weight_bytes for kernel in kernels)
        + sum(shared.values())
        + sum(tensor.data.nbytes for tensor in constants if tensor.data is not None)
        + sum(step_bytes(choice.stage) for choice in choices)
    )
