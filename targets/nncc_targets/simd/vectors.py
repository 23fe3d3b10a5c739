"""The layer of vector operations that the kernels are written on."""

from dataclasses import dataclass
from typing import Any

from ..target import Target
from ..templating import render
from ..unit import Unit


@dataclass(frozen=True)
class Vectors:
    instruction_set: str
    """Names the template that defines the operations."""
    lanes: int
    """Words in the widest vector, which the estimates assume."""
    input_offset: int
    """Added to int8 inputs, because x86 multiplies unsigned bytes by signed ones."""

    @staticmethod
    def of(target: Target) -> "Vectors":
        return Vectors("neon", 4, 0) if target.core == "aarch64" else Vectors("avx", 16, 128)

    def render(self, unit: Unit, template: str, **values: Any) -> str:
        """In a template, `vec_` and `VEC_` start the names of the operations, which get the model's prefix."""

        def prefixed(code: str) -> str:
            return code.replace("vec_", f"{unit.prefix}_vec_").replace("VEC_", unit.macro("VEC_"))

        unit.declare(prefixed(render("simd", "vectors", vectors=self, inline=unit.macro("INLINE"))))
        return prefixed(render("simd", template, vectors=self, **values))
