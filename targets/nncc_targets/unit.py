"""The C file being written, as kernels see it: a place for the routines and tables that they share."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from nncc_runtime.types import Array

from .csyntax import array_definition, bulk_definition, indent

_READABLE_ELEMENTS = 1 << 20
"""How many constants a file spells as numbers, each of which costs a C compiler microseconds and a hundred bytes."""


class Unit:
    """Equal definitions are written once. Each comes before its users, since it has to be named first."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.headers = {"stddef.h", "stdint.h"}
        self.tables: list[str] = []
        self.routines: list[str] = []
        self._names: dict[object, str] = {}
        self._uses: Counter[str] = Counter()
        self._elements = 0

    def macro(self, name: str) -> str:
        return f"{self.prefix.upper()}_{name}"

    def table(self, stem: str, values: Array) -> str:
        """The name of a constant array."""
        key = (values.dtype, hashlib.sha256(values.tobytes()).digest())
        if key not in self._names:
            self._names[key] = self._fresh(stem)
            self._elements += values.size
            define = bulk_definition if self._elements > _READABLE_ELEMENTS and values.size > 64 else array_definition
            self.tables.append(define(self._names[key], values, self.macro("WEIGHTS")))
            if not np.isfinite(values).all():
                self.headers.add("math.h")
        return self._names[key]

    def declare(self, text: str) -> None:
        """Any C at file scope, as it is."""
        if text not in self.routines:
            self.routines.append(text)

    def routine(
        self, stem: str, parameters: str, body: str, *, returns: str = "void", qualifier: str = "", comment: str = ""
    ) -> str:
        """The name of a static function. `qualifier` may be the macro `INLINE` or `NOINLINE`."""
        key = (returns, parameters, body, comment)
        if key not in self._names:
            self._names[key] = self._fresh(stem)
            head = " ".join(filter(None, ["static", qualifier, returns, self._names[key]]))
            statements = indent(body, 1)
            heading = f"/* {comment} */\n" if comment else ""
            self.routines.append(f"{heading}{head}({parameters})\n{{\n{statements}\n}}\n")
        return self._names[key]

    def assembly(self, stem: str, parameters: Sequence[str], lines: Sequence[str], comment: str = "") -> str:
        """The name of a function that is all assembly. It is naked, as no other way builds at every -O level."""
        text = "\n".join(f'"{line}\\n"' if line.endswith(":") else f'"    {line}\\n"' for line in lines)
        declared = ", ".join(f"{parameter} __attribute__((unused))" for parameter in parameters)
        qualifier = "__attribute__((naked, noinline))"
        return self.routine(stem, declared, f"__asm__(\n{text});", qualifier=qualifier, comment=comment)

    def _fresh(self, stem: str) -> str:
        self._uses[stem] += 1
        return f"{self.prefix}_{stem}" + (f"_v{self._uses[stem]}" if self._uses[stem] > 1 else "")


def mentions(code: str, name: str) -> bool:
    """Whether C code uses an identifier. Declaring one that it does not would draw a warning."""
    return name in _identifiers(code)


@lru_cache(maxsize=8)
def _identifiers(code: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", code, flags=re.DOTALL)))
