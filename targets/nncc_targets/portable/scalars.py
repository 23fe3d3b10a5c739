"""C for scalar expressions. It equals their NumPy meaning for every argument, and has no undefined behaviour."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nncc_runtime.expr import Apply, Expr, Input, Literal, Lookup, apply, where
from nncc_runtime.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, DType, highest, lowest

from ..csyntax import c_number, c_type
from ..kernel import Kernel
from ..target import Costs
from ..templating import render
from ..unit import Unit

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"equal": "==", "less": "<", "less_equal": "<="}
LIBRARY = {name: name for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "tan", "atan", "pow")}
LIBRARY |= {"rem": "fmod", "sqrt": "sqrt"}
"""What comes from <math.h>, unless it has a definition."""
_DIVIDING = ("div", "rem", "sqrt", "quantize")
_STEPS = {"quantize": 8, "dequantize": 3, "max": 4, "min": 4, "div": 0, "sqrt": 0} | dict.fromkeys(_COMPARISONS, 2)
"""Instructions besides a division, where that is not 1."""
_MOST_EXPANDED_TERMS = 96


def number(unit: Unit, value: float, dtype: DType) -> str:
    if dtype.kind == "f" and not np.isfinite(value):
        unit.headers.add("math.h")
    return c_number(value, dtype)


def statements(unit: Unit, expr: Expr, inputs: Sequence[str], stem: str = "v") -> tuple[str, str]:
    """Declarations that compute `expr` from C for its inputs, and C for its value.

    Each operation has a statement to itself, since ISO C may fuse a multiplication and an addition only within one.
    """
    lines: list[str] = []
    names: dict[int, str] = {}
    variables: dict[tuple[DType, str], str] = {}
    expr = expr.rewrite(_in_c_terms)
    for part in expr.walk():
        if isinstance(part, Literal):
            text = number(unit, part.value, part.dtype)
            names[id(part)] = f"({text})" if text.startswith("-") else text
            continue
        operands = [names[id(operand)] for operand in part.operands]
        value = inputs[part.index] if isinstance(part, Input) else _value(unit, part, operands)
        if not value.isidentifier() and (part.dtype, value) not in variables:
            variables[part.dtype, value] = f"{stem}{len(lines)}"
            lines.append(f"const {c_type(part.dtype)} {stem}{len(lines)} = {value};")
        names[id(part)] = variables.get((part.dtype, value), value)
    return "\n".join(lines), names[id(expr)]


def forms(expr: Expr) -> list[Expr]:
    """`expr`, and if that stays short, with its functions written out, so that a loop keeps their constants at hand."""

    def expand(part: Expr) -> Expr:
        if isinstance(part, Apply) and part.definition:
            return part.definition.rewrite(expand).substitute(part.arguments)
        return part

    expanded = expr.rewrite(expand)
    terms = len(list(expanded.walk()))
    return [expr, expanded] if len(list(expr.walk())) < terms <= _MOST_EXPANDED_TERMS else [expr]


def cycles(expr: Expr, costs: Costs) -> float:
    return sum(price(part, costs) for part in expr.walk())


def price(part: Expr, costs: Costs) -> float:
    """The cycles of one operation, without those of its operands."""
    if not isinstance(part, Apply):
        return 0 if isinstance(part, Literal) else costs.load
    if part.definition:
        # Unlike those of a loop, its constants are loaded on each call.
        constants = sum(isinstance(step, Literal) for step in part.definition.walk())
        return cycles(part.definition, costs) + constants * costs.load + costs.loop
    dtype = part.arguments[0].dtype
    step = 1 if dtype.kind != "f" else costs.float_op if dtype == FLOAT32 else 60
    if _from_library(part):
        return 120 * step
    if part.function == "cast" and "f" not in (dtype.kind, part.dtype.kind):
        return 0
    return costs.divide * (part.function in _DIVIDING) + step * _STEPS.get(part.function, 1)


def code_bytes(expr: Expr) -> int:
    """Without its tables and the routines that it calls, which `calling` adds."""
    return sum(_bytes(part) for part in expr.walk())


def calling(kernel: Kernel, *exprs: Expr) -> Kernel:
    """`kernel` with the tables that these expressions read, and the code and stack of the routines that they call."""
    routines = {name: sizes for expr in exprs for name, *sizes in _routines(expr)}
    return replace(
        kernel,
        shared_code={**kernel.shared_code, **{name: code for name, (code, _) in routines.items()}},
        stack_bytes=kernel.stack_bytes + max((stack for _, stack in routines.values()), default=0),
    )


def _bytes(part: Expr) -> int:
    if not isinstance(part, Apply):
        return 8
    if part.function == "cast" and "f" not in (part.dtype.kind, part.arguments[0].dtype.kind):
        return 4
    return {"quantize": 64, "dequantize": 32, "cast": 40, "max": 24, "min": 24}.get(part.function, 12)


def _routines(expr: Expr) -> Iterator[tuple[str, int, int]]:
    """The name, the size and the deepest stack of each."""
    for part in expr.walk():
        if isinstance(part, Lookup):
            table = np.array(part.table, part.dtype)
            yield f"table {zlib.crc32(table.tobytes()):x}", table.nbytes, 0
        elif isinstance(part, Apply):
            name, dtypes = f"{part.function}_{part.dtype}", [part.dtype, *(x.dtype for x in part.arguments)]
            if part.definition:
                inner = list(_routines(part.definition))
                yield from inner
                yield name, code_bytes(part.definition) // 2, 48 + max((stack for *_, stack in inner), default=0)
            elif _from_library(part):
                yield name, 4096, 1024
            elif FLOAT64 in dtypes or (part.dtype.itemsize == 8 and part.function in ("div", "rem", "pow", "cast")):
                yield "64-bit arithmetic", 3072, 96
            elif FLOAT16 in dtypes or part.function in ("sqrt", "pow"):
                yield name, 160, 32


def _from_library(expr: Apply) -> bool:
    return expr.function in LIBRARY and expr.dtype.kind == "f" and (expr.function, expr.dtype) != ("sqrt", FLOAT32)


def _in_c_terms(expr: Expr) -> Expr:
    """Says what C has no direct form for in other terms."""
    match expr:
        case Apply(_, "where" | "bitcast"):
            return expr
        case Apply(dtype, "cast", (x,)):
            is_direct = FLOAT16 not in (dtype, x.dtype) or FLOAT32 in (dtype, x.dtype) or x.dtype == FLOAT64
            return expr if is_direct else x.cast(FLOAT32).cast(dtype)
        case Apply(dtype, "quantize", (x, scale, zero_point)) if x.dtype != FLOAT32 or dtype.itemsize > 2:
            steps = apply("round", (x / scale).cast(FLOAT64)).cast(x.dtype) + zero_point.cast(x.dtype)
            return where(steps.equals(steps), steps.cast(dtype), lowest(dtype)).rewrite(_in_c_terms)
        case Apply(dtype, "quantize", (x, scale, zero_point)):
            # Adding 1.5 * 2^23 leaves no fraction, so it rounds to even, and the sum's bits count the steps. The
            # further 2^23 - 1 wraps every NaN round to below the lowest step.
            rank = (x / scale + 1.5 * 2**23).bitcast(INT32) + 0x7FFFFF
            steps = (rank & ~(rank >> 31)) - (0x4BBFFFFF - zero_point.cast(INT32))
            return _in_c_terms(steps.clamp(lowest(dtype), highest(dtype))).cast(dtype)
        case Apply(dtype, function, arguments) if any(x.dtype == FLOAT16 for x in arguments):
            wide = (x.cast(FLOAT32) if x.dtype == FLOAT16 else x for x in arguments)
            return apply(function, *wide).cast(dtype)
        case Apply(dtype, "min", (Apply(_, "max", (x, Literal(_, low))), Literal(_, high))) if dtype == INT32:
            if high == -low - 1 and high > 0 and int(-low).bit_count() == 1:
                return Apply(dtype, f"saturate{int(-low).bit_length()}", (x,))
        case Apply(dtype, "add" | "mul" as function, arguments) if dtype == BOOL:
            return apply("or" if function == "add" else "and", *arguments)
    return expr


def _value(unit: Unit, expr: Expr, operands: Sequence[str]) -> str:
    if isinstance(expr, Lookup):
        return f"{unit.table('table', np.array(expr.table, expr.dtype))}[(uint8_t){operands[0]}]"
    assert isinstance(expr, Apply)
    function, source, result = expr.function, expr.arguments[0].dtype, c_type(expr.dtype)
    unsigned = "uint64_t" if source.itemsize == 8 else "uint32_t"

    match function, operands:
        case "where", [condition, a, b]:
            return f"{condition} ? {a} : {b}"
        case "cast", [x] if FLOAT16 not in (source, expr.dtype) and expr.dtype != BOOL:
            if source.kind != "f" or expr.dtype.kind == "f":
                return f"({result}){x}"
        case "add" | "sub" | "mul" | "div", _ if source.kind == "f":
            return f" {_INFIX[function]} ".join(operands)
        case "add" | "sub" | "mul", [a, b]:
            return f"({result})(({unsigned}){a} {_INFIX[function]} ({unsigned}){b})"
        case "and" | "or" | "xor", [a, b]:
            return f"({result})({a} {_INFIX[function]} {b})"
        case "neg", [x]:
            return f"-{x}" if source.kind == "f" else f"({result})(0u - ({unsigned}){x})"
        case "equal" | "less" | "less_equal", _ if source.kind == "f":
            return f" {_COMPARISONS[function]} ".join(operands)
    if _from_library(expr) and not expr.definition:
        unit.headers.add("math.h")
        return f"{LIBRARY[function]}{'f' if source == FLOAT32 else ''}({', '.join(operands)})"
    return f"{_routine(unit, expr, unsigned)}({', '.join(operands)})"


def _routine(unit: Unit, expr: Apply, unsigned: str) -> str:
    """In a routine, a constant argument draws no warning about a comparison that is always true."""
    function, source, dtype = expr.function, expr.arguments[0].dtype, expr.dtype
    types = [x.dtype for x in expr.arguments]
    if expr.definition:
        lines, value = statements(unit, expr.definition, ["a"])
        body = f"{lines}\nreturn {value};"
    else:
        limits = {"low": lowest(dtype), "high": highest(dtype)} if dtype.kind in "iu" else {}
        body = render(
            "portable",
            "scalar",
            function=function,
            source=source,
            result=dtype,
            unsigned=unsigned,
            comparison=_COMPARISONS.get(function),
            format=np.finfo(source) if source.kind == "f" else None,
            **limits,
        )
    converts = function in ("cast", "bitcast")
    is_long = expr.definition or FLOAT16 in (source, dtype) or function in ("pow", "sqrt")
    return unit.routine(
        f"{function}_{source}_to_{dtype}" if converts else f"{function}_{source}",
        ", ".join(f"{c_type(kind)} {name}" for kind, name in zip(types, "abc")),
        body,
        returns=c_type(dtype),
        qualifier="" if is_long else unit.macro("INLINE"),
    )
