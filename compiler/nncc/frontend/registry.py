"""The table of ONNX operators.

Each is a function of a `Context`, then the node's inputs by position, then its attributes by keyword with their
defaults. Where a newer opset turned an attribute into an input, one parameter takes either. A lowering raises
ValueError for a malformed node, and UnsupportedError for a valid one that it cannot compile. Its docstring states
its limits for users: `nncc ops` shows it.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ..ir import View

Lowering = Callable[..., View | Sequence[View | None]]
F = TypeVar("F", bound=Lowering)


@dataclass(frozen=True)
class Operator:
    lowering: Lowering
    raw_types: bool
    """Whether it takes every element type as it is. Otherwise it sees float16 as float32, and never int4 and such."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.lowering)

    @property
    def notes(self) -> str:
        return " ".join((self.lowering.__doc__ or "").split())


OPERATORS: dict[tuple[str, str], Operator] = {}
"""By domain and name. The standard domain is ""."""


def operator(*names: str, domain: str = "", raw_types: bool = False) -> Callable[[F], F]:
    def register(lowering: F) -> F:
        for name in names:
            assert (domain, name) not in OPERATORS, name
            OPERATORS[domain, name] = Operator(lowering, raw_types)
        return lowering

    return register


def operator_table() -> list[tuple[str, list[str], str]]:
    """Rows of a domain, the operators in it that have the same notes, and those notes."""
    rows = defaultdict(list)
    for (domain, name), found in sorted(OPERATORS.items(), key=lambda x: (x[0][0], bool(x[1].notes), x[0][1])):
        rows[domain or "ai.onnx", found.notes].append(name)
    return [(domain, names, notes) for (domain, notes), names in rows.items()]
