"""The C of every scalar function equals its NumPy meaning, and the elementary functions are accurate."""

import ctypes
import itertools
import math
import shutil
import subprocess

import numpy as np
import pytest

from nncc_runtime.expr import DEFINITIONS, Input, apply, literal
from nncc_runtime.scalars import SCALARS, convert
from nncc_runtime.types import BOOL, FLOAT16, FLOAT32, FLOAT64, highest, lowest
from nncc_targets import Unit
from nncc_targets.csyntax import c_type
from nncc_targets.portable import scalars

INTEGERS = [np.dtype(code) for code in "bhiqBHIQ"]
FLOATS = [FLOAT16, FLOAT32, FLOAT64]
ORDER = "add sub mul min max equal less less_equal"
ARITHMETIC = f"{ORDER} div rem pow"
BITS = "and or xor"
ELEMENTARY = "floor round sigmoid sqrt exp expm1 log log1p tanh erf sin cos tan atan"
COUNT = 4096


def values(dtype, argument):
    """Every pair of edge values across the first two arguments, then random bits."""
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, 0.5, 1, 1.5, 2.5, 127.5, 255.5, 2.0**-25, 65519.99, 65520, 2.0**31, 2.0**32, 2.0**63, 2.0**64]
        sizes += [info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan]
        with np.errstate(over="ignore"):
            edges = np.array([float(size) * sign for size in sizes for sign in (1, -1)]).astype(dtype)
    else:
        edges = np.array([0, 1, -1, 2, -2, 3, 7, 8, 15, 16, 31, 32, 63, 64]).astype(dtype)
        edges = np.append(edges, np.array([lowest(dtype), highest(dtype)], dtype))
    rng = np.random.default_rng(argument)
    noise = rng.integers(0, 2 if dtype == BOOL else 256, COUNT * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind == "f":
        noise[::2] = rng.standard_normal(COUNT // 2) * 4
    pairs = np.resize(np.repeat(edges, 41) if argument else edges, 41 * 41)
    return np.concatenate([pairs, noise])[:COUNT]


def expressions():
    for dtype in [BOOL, *INTEGERS, *FLOATS]:
        x, y = Input(dtype, 0), Input(dtype, 1)
        binary = {"b": f"add mul min max equal {BITS}", "f": ARITHMETIC}
        names = binary.get(dtype.kind, f"{ARITHMETIC} {BITS} shift_left shift_right").split()
        yield from (apply(name, x, y) for name in names)
        # Constants at the ends of the type are what draws warnings.
        yield from (
            apply(name, x, end) for name in names for end in {0, lowest(dtype), highest(dtype)} if name != "pow"
        )
        yield apply("where", Input(BOOL, 2), x, y)
        yield from (x.cast(other) for other in [BOOL, *INTEGERS, *FLOATS])
        if dtype != BOOL:
            yield from (x.bitcast(other) for other in INTEGERS if other.itemsize == dtype.itemsize)
            yield from (-x, abs(x))
        if dtype in (FLOAT32, FLOAT64):
            yield from (apply(name, x) for name in ELEMENTARY.split())
    for real, whole in itertools.product([FLOAT16, FLOAT32], map(np.dtype, "bBhHi")):
        yield apply("quantize", Input(real, 0), literal(0.5, real), Input(whole, 1))
        if real == FLOAT32:
            yield apply("dequantize", Input(whole, 0), literal(0.3, real), Input(whole, 1))


def test_every_function_is_covered():
    assert {getattr(expr, "function", "cast") for expr in expressions()} == set(SCALARS)


BUILDS = {
    "gcc": ["gcc", "-O1", "-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error"],
    "clang, with no root instruction": [
        shutil.which("clang") or "clang-19",
        "-O1",
        "-U__SSE_MATH__",
        "-Wno-builtin-macro-redefined",
    ],
}


@pytest.mark.parametrize("command", BUILDS.values(), ids=BUILDS)
def test_c_equals_numpy(command, tmp_path):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    unit, functions, exprs = Unit("t"), [], list(expressions())
    for number, expr in enumerate(exprs):
        types = {leaf.index: c_type(leaf.dtype) for leaf in expr.walk() if isinstance(leaf, Input)}
        lines, value = scalars.statements(unit, expr, [f"(({types.get(i)} *)in[{i}])[i]" for i in range(3)])
        loop = f"for (int i = 0; i < {COUNT}; i++) {{ {lines} out[i] = {value}; }}"
        functions.append(f"void f{number}(void **in, {c_type(expr.dtype)} *out) {{ {loop} }}")
    head = ["#define T_INLINE inline", *(f"#include <{header}>" for header in unit.headers)]
    (tmp_path / "t.c").write_text("\n".join(head + unit.routines + functions) + "\n")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run([*command, *flags, "t.c", "-lm", "-o", "t.so"], cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "t.so"))

    for number, expr in enumerate(exprs):
        types = {leaf.index: leaf.dtype for leaf in expr.walk() if isinstance(leaf, Input)}
        inputs = [values(types.get(i, BOOL), i) for i in range(3)]
        got, want = np.empty(COUNT, expr.dtype), expr.evaluate(inputs)
        library[f"f{number}"]((ctypes.c_void_p * 3)(*(x.ctypes.data for x in inputs)), ctypes.c_void_p(got.ctypes.data))
        function, message = getattr(expr, "function", ""), f"{expr} of {types}"
        is_ours = expr.dtype == FLOAT32 and (function, FLOAT32) in DEFINITIONS
        if expr.dtype.kind == "f" and function in f"pow {ELEMENTARY}".split() and not is_ours and function != "sqrt":
            info = np.finfo(expr.dtype)
            np.testing.assert_allclose(got, want, rtol=8 * info.eps, atol=info.tiny, err_msg=message)
        else:
            np.testing.assert_array_equal(got, want, err_msg=message)


@pytest.mark.parametrize("name", [name for name, dtype in DEFINITIONS if dtype == FLOAT32])
def test_accuracy(name):
    """In units of the last place, over the whole range of float32."""
    rng = np.random.default_rng(0)
    noise = [rng.integers(0, 2**32, 2**17, np.uint32).view(FLOAT32), *(rng.normal(0, s, 2**16) for s in (1, 30))]
    with np.errstate(all="ignore"):
        x = np.concatenate([values(FLOAT32, 0), *noise], dtype=FLOAT32)
        exact = SCALARS[name].meaning(x.astype(FLOAT64))
        rounded, got = exact.astype(FLOAT32), apply(name, Input(FLOAT32, 0)).evaluate([x])
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    # The sigmoid flushes results that would be subnormal.
    unit = np.maximum(
        2.0 ** (np.frexp(exact[finite])[1] - 24) * (exact[finite] != 0), 2.0 ** (-126 if name == "sigmoid" else -149)
    )
    limit = {"round": 0, "floor": 0, "exp": 1.5, "log": 1.5, "tanh": 7}.get(name, 4)
    assert (np.abs(got[finite] - exact[finite]) / unit).max() <= limit


def test_floats_become_integers_by_truncating_and_saturating():
    x = np.array([-1.9, 1.9, 1e30, -math.inf, math.nan], FLOAT32)
    assert convert(x, np.dtype("int64")).tolist() == [-1, 1, 2**63 - 1, -(2**63), 0]
    assert convert(x, np.dtype("uint8")).tolist() == [0, 1, 255, 0, 0]
