"""What every allocator shares: the stages that a run of tasks could become, and the best of them for some room."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from nncc.ir import Tensor

from .packing import Buffer, Overlap
from .selection import Choice, Selector
from .spilling import with_transfers
from .stages import Stage, band_of
from .workload import Workload

FIRST_GRAIN = 32
"""The fewest bytes to a call that are tried."""

External = frozenset[Tensor]


class Scheduler(ABC):
    """Cuts a workload into stages. Limits are on the bytes of the arena that are live at once."""

    shares_bytes = True
    """Whether a result may lie on its input."""

    def __init__(self, workload: Workload, cache_line: int) -> None:
        self.workload = workload
        self.cache_line = cache_line
        self._whole: dict[tuple[range, External], Stage | None] = {}
        self._banded: dict[tuple[range, External, bool], list[Stage]] = {}

    @abstractmethod
    def fastest(self, selector: Selector, limit: int, spill: bool) -> list[Choice] | None: ...

    @abstractmethod
    def smallest(self, selector: Selector, spill: bool) -> list[Choice]: ...

    @abstractmethod
    def place(self, buffers: Sequence[Buffer], overlaps: Sequence[Overlap]) -> list[int]: ...

    def whole(self, span: range, external: External) -> Stage | None:
        """The stage that calls each task once."""
        if (span, external) not in self._whole:
            tasks = self.workload.tasks[span.start : span.stop]
            tiled = with_transfers(self.workload, span, external) if external else tasks
            self._whole[span, external] = (
                None
                if tiled is None
                else Stage(
                    self.workload, span, tiled, (0,) * len(tiled), external, False, self.cache_line, self.shares_bytes
                )
            )
        return self._whole[span, external]

    def banded(self, span: range, external: External, prefetch: bool) -> list[Stage]:
        """From the thinnest bands to the thickest."""
        key, whole = (span, external, prefetch), self.whole(span, external)
        if key not in self._banded:
            stages = self._banded[key] = []
            if whole and all(task.rows for task in whole.tasks):
                rows = tuple(task.rows for task in whole.tasks)
                for grain in (FIRST_GRAIN << n for n in count()):
                    bands = tuple(band_of(task, grain, len(self.workload.tasks)) for task in whole.tasks)
                    if bands == rows:
                        break
                    if not stages or bands != stages[-1].bands:
                        stages.append(replace(whole, bands=bands, prefetch=prefetch))
        return self._banded[key]

    def fitting(self, selector: Selector, span: range, external: External, room: int) -> Iterator[Choice]:
        """Banded stages that fit in `room` bytes, from the thickest until the room holds no kernel back."""
        for prefetch in (False, True) if external else (False,):
            for stage in reversed(self.banded(span, external, prefetch)):
                if stage.growth <= room and (choice := selector.choose(stage, room - stage.growth)):
                    yield choice
                    if selector.is_best(choice):
                        break
