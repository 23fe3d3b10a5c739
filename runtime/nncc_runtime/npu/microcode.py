"""Programs of the output circuit: an integer expression as a list of instructions, the last of which is the result.

An instruction is a byte for its operation, a byte for its type, and a byte for each operand, which numbers an earlier
instruction. An input's number, a literal's value or a table's 256 entries follow. A lookup takes a key and a table.
"""

import io
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ..expr import Apply, Expr, Input, Literal, Lookup
from ..types import ceil_div
from .commands import DTYPES
from .hardware import Hardware

_WIRING = ("input", "literal", "table", "cast", "bitcast")
_UNARY = ("cast", "bitcast", "neg", "abs")
_BINARY = ("add", "sub", "mul", "min", "max", "and", "or", "xor", "shift_left", "shift_right")
_COMPARISONS = ("equal", "less", "less_equal")
OPERATIONS = ("input", "literal", "table", "lookup", *_UNARY, *_BINARY, *_COMPARISONS, "where")
"""By their codes."""
MOST_INSTRUCTIONS = 256


@dataclass(frozen=True)
class Microcode:
    expr: Expr
    operations: int
    """Those that take a stage. Inputs, literals and changes of type are wiring."""
    multiplies: int
    lookups: int
    """Each is an access of the weight buffer, where the tables stay."""

    def trips(self, hardware: Hardware) -> int:
        """Through the stages, for one value. A lane has one multiplier."""
        return max(ceil_div(self.operations, hardware.output_stages), self.multiplies)


def assemble(expr: Expr) -> bytes | None:
    """None if the output circuit cannot compute it."""
    numbers: dict[int, int] = {}
    instructions: dict[bytes, int] = {}
    for step in expr.walk():
        if _operation(step) not in OPERATIONS or step.dtype not in DTYPES or len(instructions) + 2 > MOST_INSTRUCTIONS:
            return None
        code = bytes([OPERATIONS.index(_operation(step)), DTYPES.index(step.dtype)])
        code += bytes(numbers[id(operand)] for operand in step.operands)
        match step:
            case Input():
                code += bytes([step.index])
            case Literal():
                code += np.array(step.value, step.dtype).tobytes()
            case Lookup():
                table = bytes([OPERATIONS.index("table"), code[1]]) + np.array(step.table, step.dtype).tobytes()
                code += bytes([instructions.setdefault(table, len(instructions))])
        numbers[id(step)] = instructions.setdefault(code, len(instructions))
    return b"".join(instructions)


@lru_cache(maxsize=256)
def disassemble(program: bytes) -> Microcode:
    code, steps, names = io.BytesIO(program), list[Any](), []
    while head := code.read(2):
        operation, dtype = OPERATIONS[head[0]], DTYPES[head[1]]
        if operation == "input":
            steps.append(Input(dtype, code.read(1)[0]))
        elif operation == "literal":
            steps.append(Literal(dtype, np.frombuffer(code.read(dtype.itemsize), dtype).item()))
        elif operation == "table":
            steps.append(tuple(np.frombuffer(code.read(256 * dtype.itemsize), dtype).tolist()))
        else:
            arity = 1 if operation in _UNARY else 3 if operation == "where" else 2
            operands = tuple(steps[number] for number in code.read(arity))
            steps.append(Lookup(dtype, *operands[::-1]) if operation == "lookup" else Apply(dtype, operation, operands))
        if operation not in _WIRING:
            names.append(operation)
    return Microcode(steps[-1], len(names), names.count("mul"), names.count("lookup"))


def _operation(step: Expr) -> str:
    if isinstance(step, Apply):
        return step.function
    return {Input: "input", Literal: "literal", Lookup: "lookup"}.get(type(step), "")
