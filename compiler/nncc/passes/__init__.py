"""Rewrites of the IR. None changes an integer result, and floats change only by rounding."""

from collections.abc import Callable

from ..ir import Graph, verify
from . import epilogues, fusion, integers, layouts, maps, movement, polynomials, products, reductions, small_constants
from .capsules import find_capsules
from .dead_channels import remove_dead_channels
from .loops import trim_bodies
from .pools import separate_maximum
from .rewriting import rewriting
from .shuffles import fold_shuffle
from .signed_bytes import read_signed, store_signed
from .tally import record_tally

_SIMPLIFY = (
    layouts.read_through_copies,
    layouts.fold_padding,
    layouts.fold_permutation,
    layouts.sum_pixels,
    epilogues.fold_into_conv,
    epilogues.fold_into_pool,
    epilogues.clamp_pieces,
)
_FIND_INTEGERS = (
    integers.convolution,
    integers.softmax,
    integers.add,
    integers.table,
    integers.average,
    integers.pool,
    integers.assemble,
    integers.quantize_pieces,
    movement.index_integers,
    movement.join_integers,
    reductions.integer_reduction,
)

BEFORE_INTEGERS = (trim_bodies, find_capsules, rewriting(*_SIMPLIFY, maps.inline_within_quantization), trim_bodies)
"""Folds what it can, but leaves quantised layers as floats between their maps, so that their weights can change."""

PASSES: dict[str, Callable[[Graph], None]] = {
    "trim bodies": trim_bodies,
    "capsules": find_capsules,
    "integers": rewriting(*_SIMPLIFY, *_FIND_INTEGERS, maps.inline_within_quantization),
    "fixed point": rewriting(
        *_SIMPLIFY,
        *_FIND_INTEGERS,
        products.scaled_sums,
        products.bytewise_sums,
        small_constants.shrink_constants,
        polynomials.fixed_point_map,
        maps.inline_within_quantization,
    ),
    "signed bytes": rewriting(read_signed, store_signed),
    "simplify": rewriting(
        *_SIMPLIFY,
        separate_maximum,
        maps.inline,
        reductions.fold_into_finish,
        layouts.map_channels_last,
    ),
    "trim bodies again": trim_bodies,
    "tally": record_tally,
    "dead channels": remove_dead_channels,
    "shuffles": rewriting(fold_shuffle),
    "fuse": rewriting(fusion.fuse_elementwise, fusion.fuse_pool),
}


def optimize(graph: Graph, until: str | None = None) -> None:
    """Stops before the pass that `until` names."""
    for name, run in PASSES.items():
        if name == until:
            return
        apply(graph, run)


def apply(graph: Graph, *passes: Callable[[Graph], None]) -> None:
    """Each in turn, on the graph and on the bodies inside it."""
    for run in passes:
        for part in graph.walk():
            run(part)
        verify(graph)
