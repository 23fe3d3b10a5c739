"""Finds the fastest schedule within limits on RAM and flash, or the smallest there is."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from nncc_runtime.program import POINTER_BYTES, arena_type_bytes
from nncc_targets import Target

from .placement import Placement
from .scheduler import Scheduler
from .selection import Catalogue, Choice, Selector, flash_of, stack_of
from .workload import WORD, footprint

UNLIMITED = sys.maxsize
HIGHEST_PRICE = 1 << 40
"""Of a byte of flash: more than any model's cycles."""
PRICE_PRECISION = 1.1
ATTEMPTS = 4
"""With a lower limit each time, if the buffers do not pack as tightly as their sizes promise."""
TOLERATED_GAP = 50
"""One part in this many of the arena. Half as much time may be given to close a larger gap."""


@dataclass(frozen=True)
class Draft:
    """A schedule, with its buffers packed only on demand."""

    scheduler: Scheduler
    choices: Sequence[Choice]
    target: Target

    @cached_property
    def placement(self) -> Placement:
        return Placement(self.scheduler, self.choices)

    @cached_property
    def ram(self) -> int:
        arena, external = self.placement.size("arena"), self.placement.size("external")
        return arena_type_bytes(arena, external, self.placement.alignment) + stack_of(self.choices, self.target)

    @cached_property
    def ideal_ram(self) -> int:
        """If its buffers packed with no gap."""
        workload = self.scheduler.workload
        external = {tensor for choice in self.choices for tensor in choice.stage.external}
        changes = [0] * (len(workload.held) + 1)
        for tensor in external:
            changes[workload.lives[tensor].born + 1] += footprint(tensor)
            changes[workload.lives[tensor].dies + 1] -= footprint(tensor)
        peak, outside = workload.held[0] - changes[0], 0
        for choice in self.choices:
            span = choice.stage.span
            peak = max(peak, workload.held[span.start] - outside - changes[span.start] + choice.growth)
            outside += sum(changes[span.start : span.stop])
        return peak + POINTER_BYTES * bool(external) + stack_of(self.choices, self.target)

    @cached_property
    def flash(self) -> int:
        return flash_of(self.choices)

    @property
    def cycles(self) -> int:
        return sum(kernel.cycles for choice in self.choices for kernel in choice.kernels)

    @property
    def cost(self) -> tuple[int, int]:
        return sum(choice.stage.moved_bytes for choice in self.choices), sum(choice.score for choice in self.choices)


class Search:
    """RAM is the arena's C type and the stack. A limit on flash is met if it can be, and otherwise approached."""

    def __init__(self, schedulers: Sequence[Scheduler], catalogue: Catalogue) -> None:
        self._schedulers = schedulers
        self._catalogue = catalogue
        self._target = catalogue.target
        menus = list(map(catalogue.kernels, schedulers[0].workload.tasks))
        shallowest = max((min(kernel.stack_bytes for kernel in menu) for menu in menus), default=0)
        deepest = max((min(menu, key=lambda kernel: kernel.cycles).stack_bytes for menu in menus), default=0)
        self._depths = list(dict.fromkeys([deepest, shallowest]))
        leanest = max((min(menu, key=catalogue.flash_share).stack_bytes for menu in menus), default=0)
        self._depths_at_a_price = list(dict.fromkeys([max(leanest, deepest), *self._depths]))
        self._smallest: dict[bool, Draft] = {}
        self._drafts: dict[tuple[int, int, bool], Draft | None] = {}

    def fastest(self, ram: int, flash: int, *, spill: bool = False) -> Draft | None:
        limit = ram
        for _ in range(ATTEMPTS):
            draft = self.sketch(limit, flash, spill=spill)
            if not draft or draft.ram <= ram:
                return draft and self._without_gaps(draft, flash, spill)
            limit = min(limit - WORD, draft.ideal_ram - (draft.ram - ram))
        return None

    def _without_gaps(self, draft: Draft, flash: int, spill: bool) -> Draft:
        """Overlaps of different depths can interlock and leave gaps. A slightly leaner schedule often has none."""
        best = leaner = draft
        for _ in range(ATTEMPTS if draft.scheduler.shares_bytes else 0):
            if best.ram <= best.ideal_ram + best.placement.lower_bound_bytes // TOLERATED_GAP:
                break
            found = self.sketch(leaner.ideal_ram - WORD, flash, spill=spill)
            slowest = draft.cycles + draft.cycles // TOLERATED_GAP // 2
            if (
                not found
                or found.cycles > slowest
                or found.cost[0] > draft.cost[0]
                or found.flash > max(flash, draft.flash)
            ):
                break
            best, leaner = min(best, found, key=lambda x: x.ram), found
        return best

    def smallest(self, flash: int, *, spill: bool = False) -> Draft:
        """Only the tightest stages need to be slow."""
        least = self.smallest_sketch(spill=spill)
        faster = self.sketch(least.ideal_ram, flash, spill=spill)
        return faster if faster and (faster.ram <= least.ideal_ram or faster.ram <= least.ram) else least

    def smallest_sketch(self, *, spill: bool = False) -> Draft:
        if spill not in self._smallest:
            drafts = (Draft(x, x.smallest(selector, spill), self._target) for x, selector in self._settings(0))
            self._smallest[spill] = min(drafts, key=lambda draft: draft.ideal_ram)
        return self._smallest[spill]

    def sketch(self, ram: int, flash: int, *, spill: bool = False) -> Draft | None:
        """Within `ram` if it packs ideally. Flash gets the lowest price in cycles at which it fits."""
        best = self._at_price(ram, 0, spill)
        if not best or best.flash <= flash:
            return best
        best = min(self._at_price(ram, HIGHEST_PRICE, spill) or best, best, key=lambda x: x.flash)
        too_low, enough = 1, HIGHEST_PRICE
        while best.flash <= flash and enough > PRICE_PRECISION * (too_low + 1):
            price = max(too_low + 1, math.isqrt(too_low * enough))
            draft = self._at_price(ram, price, spill)
            if draft and draft.flash <= flash:
                best, enough = min(draft, best, key=lambda x: (x.cost[0], x.cycles)), price
            else:
                too_low = price
        return best

    def leanest_if_over(self, ram: int, flash: int) -> Draft | None:
        """The draft with the least flash, unless the fastest is within `flash` already."""
        best = self._at_price(ram, 0, False)
        return self._at_price(ram, HIGHEST_PRICE, False) if best and best.flash > flash else None

    def _settings(self, price: int) -> Iterator[tuple[Scheduler, Selector]]:
        depths = self._depths_at_a_price if price else self._depths
        return ((x, Selector(self._catalogue, depth, price)) for x in self._schedulers for depth in depths)

    def _at_price(self, ram: int, price: int, spill: bool) -> Draft | None:
        if (ram, price, spill) not in self._drafts:
            self._drafts[ram, price, spill] = self._best(ram, price, spill)
        return self._drafts[ram, price, spill]

    def _best(self, ram: int, price: int, spill: bool) -> Draft | None:
        drafts: list[Draft] = []
        for scheduler, selector in self._settings(price):
            limit = ram - self._target.run_frame_bytes - selector.stack_bytes - POINTER_BYTES * spill
            ideal = sum(map(selector.best_score, scheduler.workload.tasks))
            if all(draft.cost > (0, ideal) for draft in drafts):
                choices = scheduler.fastest(selector, limit, spill)
                drafts += [] if choices is None else [Draft(scheduler, choices, self._target)]
        return min(drafts, key=lambda draft: draft.cost, default=None)
