"""Pieces of the routines that run on the floating-point unit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from .assembly import REGISTERS, Assembly, saved_registers

PRODUCTS = ("s0", "s1")
FREE = tuple(f"s{n}" for n in range(len(PRODUCTS), 32))
KEPT = FREE[-16:]
LARGEST_OFFSET = 1020
PARAMETERS = "float *result", "const float *x", "int32_t count", "const float *weights", "const float *bias"
STACK_BYTES = 4 * (len(saved_registers(REGISTERS)) + len(KEPT))
"""Also where the fifth argument lies."""


@contextmanager
def float_function(a: Assembly) -> Iterator[None]:
    with a.function():
        a(f"vpush {{{', '.join(KEPT)}}}")
        yield
        a(f"vpop {{{', '.join(KEPT)}}}")


def multiply_add(a: Assembly, terms: Sequence[tuple[str, str, str, str]]) -> None:
    """`total = before + x * w` for each term.

    A multiply and an add take two cycles, and a multiply-accumulate three. They go in pairs, so that no add has to
    wait for the multiply just before it.
    """
    for at in range(0, len(terms), len(PRODUCTS)):
        together = list(zip(PRODUCTS, terms[at:]))
        a(*(f"vmul.f32 {product}, {x}, {w}" for product, (_, _, x, w) in together))
        a(*(f"vadd.f32 {total}, {before}, {product}" for product, (total, before, _, _) in together))


def clamp(a: Assembly, values: Sequence[str], limits: tuple[float, float], temporary: str) -> None:
    """An unordered comparison meets neither condition, so NaN passes through."""
    for limit, open_end, condition in zip(limits, (-np.inf, np.inf), ("mi", "gt")):
        if limit != open_end:
            a.constant(temporary, int(np.float32(limit).view(np.uint32)))
            a(f"vmov {PRODUCTS[0]}, {temporary}")
            for value in values:
                a(f"vcmp.f32 {value}, {PRODUCTS[0]}", "vmrs APSR_nzcv, fpscr")
                a(f"it {condition}", f"vmov{condition}.f32 {value}, {PRODUCTS[0]}")
