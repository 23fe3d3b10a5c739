"""What `--optimize`, `--ram`, `--flash` and `--external-ram` ask of the search."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from nncc.errors import NnccError
from nncc.ir import Graph
from nncc.options import Options
from nncc.passes.tally import tally_of
from nncc_targets import Target

from .assembly import assemble
from .checker import check
from .double_ended import DoubleEnded, Untiled
from .lowering import plain_workload, workloads
from .partition import Partitioner
from .plan import Plan
from .search import UNLIMITED, Draft, Search
from .selection import FINEST, Catalogue
from .workload import WORD, Workload

KIB = 1024
SLACKS = (0, 3, 7, 12, 20)
"""The limits that `--optimize ram` weighs, in percent above the least."""
FLASH_PRECISION = 32
"""One part in this many of flash is not worth a slower kernel, when the limit is missed in any case."""


@contextmanager
def _without_collection() -> Iterator[None]:
    """The search keeps nearly all that it makes, so looking for garbage in it would only double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collection()
def plan(graph: Graph, target: Target, options: Options, *, tiles: bool = True) -> Plan:
    """The best plan for the options' goal and budgets, checked. Raises `NnccError` if a budget cannot be met.

    Without `tiles`, it is the baseline's, and layers reach into external memory themselves.
    """
    plain = plain_workload(graph)
    catalogue = Catalogue(target, plain.tasks)
    search = baseline = Search([(DoubleEnded if tiles else Untiled)(plain, target.cache_line)], catalogue)
    if options.allocator == "auto" and tiles:
        search = Search([Partitioner(workload, target.cache_line) for workload in workloads(graph)], catalogue)

    flash = options.flash
    if flash is None:
        flash = {"speed": UNLIMITED, "flash": 0}.get(options.optimize, interpreter_flash(graph))
    budget = ram = UNLIMITED if options.ram is None else options.ram
    rival = None
    if options.optimize == "ram":
        ram = min(budget, _thrifty_ram(search))
    elif options.optimize == "balanced" and options.ram is None:
        ram = _interpreter_ram(plain)
        # The default is never worse than the baseline: not larger, and not slower.
        if search is not baseline and (rival := baseline.sketch(ram, flash)):
            ram = rival.ideal_ram

    if options.flash is None and options.optimize != "flash" and (nearest := search.leanest_if_over(ram, flash)):
        flash = within_reach(flash, nearest.flash)

    # A budget for flash comes before a mere wish for less RAM.
    for limits in dict.fromkeys([(ram, flash), (budget, flash), (budget, 0)]):
        draft = _nearest(search, *limits, options)
        if rival and rival.flash <= max(flash, draft.flash) and _beats(rival, draft):
            draft = rival
        if options.flash is None or draft.flash <= options.flash:
            break
    else:
        raise NnccError(
            f"--flash {flash} is too small: the least that fits is {draft.flash} bytes. "
            "Raise it, or shrink the weights with --quantize int8 or --prune."
        )
    if (needed := draft.placement.size("external")) > (options.external_ram or 0):
        raise NnccError(
            f"--external-ram {options.external_ram} is too small: with --ram {options.ram}, "
            f"{needed} bytes spill. Raise either."
        )
    result = assemble(draft.placement, catalogue)
    check(result.program, tiles)
    return result


def _nearest(search: Search, ram: int, flash: int, options: Options) -> Draft:
    """Within `ram` if anything is, and within the budget in any case. Spill is the last resort."""
    draft = search.fastest(ram, flash) or search.smallest(flash)
    if options.ram is None or draft.ram <= options.ram:
        return draft
    advice = "Raise it, or let tensors spill with --external-ram."
    if options.external_ram:
        spilled = search.fastest(options.ram, flash, spill=True) or search.smallest(flash, spill=True)
        draft, advice = min(draft, spilled, key=lambda x: x.ram), "Raise it: tensors spill already."
    if draft.ram > options.ram:
        raise NnccError(f"--ram {options.ram} is too small: the least that fits is {draft.ram} bytes. {advice}")
    return draft


def _beats(baseline: Draft, draft: Draft) -> bool:
    """By more than the estimates can tell apart, and with no more than the RAM that it promised."""
    return baseline.cycles + baseline.cycles // FINEST < draft.cycles and baseline.ram <= baseline.ideal_ram + WORD


def _thrifty_ram(search: Search) -> int:
    """Near the least, where giving up one more percent of RAM would cost more than a percent of time."""
    least = search.smallest_sketch()
    best, fastest = least, search.sketch(UNLIMITED, UNLIMITED) or least
    for limit in (least.ideal_ram * (100 + slack) // 100 for slack in SLACKS):
        if draft := search.sketch(limit, UNLIMITED):
            best = min(best, draft, key=lambda x: x.ideal_ram * x.cycles)
        if limit * fastest.cycles * 102 >= best.ideal_ram * best.cycles * 100:
            break
    return best.ram


def _interpreter_ram(plain: Workload) -> int:
    peak = max(plain.loads)
    return peak + peak // 10 + 3 * KIB // 2


def interpreter_flash(graph: Graph) -> int:
    tally = graph.tally or tally_of(graph)
    return tally.weight_bytes + 4 * KIB + tally.layers * KIB


def within_reach(wish: int, least: int) -> int:
    """Where no plan has as little flash as is wished, those that estimates cannot tell from the least are as near."""
    return wish if least <= wish else least + max(KIB, least // FLASH_PRECISION)
