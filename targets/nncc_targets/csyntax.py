"""Types, numbers and arrays as C spells them."""

import math
import re

import numpy as np

from nncc_runtime.types import Array, DType

_TYPES = {"bool": "uint8_t", "float16": "uint16_t", "float32": "float", "float64": "double"}
_LINE_BYTES = 32
_STRING_BYTES = 1000
_PLAIN = frozenset(range(32, 127)) - frozenset(b'"\\?*')


def c_type(dtype: DType) -> str:
    """The type that stores `dtype`. C99 has no float16, so that is kept as its bits."""
    return _TYPES.get(dtype.name, f"{dtype.name}_t")


def c_number(value: float, dtype: DType) -> str:
    """A constant expression with exactly this value. Infinities and NaN need <math.h>."""
    if dtype == np.float16:
        return str(np.float16(value).view(np.uint16))
    if dtype.kind == "f":
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return f"{np.float32(value)!s}f" if dtype.itemsize == 4 else repr(float(value))
    if dtype.itemsize >= 4 and value == np.iinfo(dtype).min != 0:
        return f"{dtype.name.upper()}_MIN"
    if dtype.itemsize == 8:
        return f"{dtype.name.upper()}_C({int(value)})"
    return f"{int(value)}u" if dtype == np.uint32 else str(int(value))


def array_definition(name: str, values: Array, qualifier: str = "") -> str:
    values = values.reshape(-1)
    if values.dtype == np.uint32:
        items = list(map("0x{:08x}".format, values.tolist()))
    elif values.dtype == np.float32 and np.isfinite(values).all():
        items = list(map("{:.8e}f".format, values.tolist()))
    elif values.dtype.kind in "iu" and values.itemsize <= 2:
        items = list(map(str, values.tolist()))
    else:
        items = [c_number(value, values.dtype) for value in values.tolist()]
    width = min(24, _LINE_BYTES // values.itemsize)
    lines = "".join(f"    {', '.join(items[i : i + width])},\n" for i in range(0, len(items), width))
    head = " ".join(filter(None, ["static const", qualifier, c_type(values.dtype), name]))
    return f"{head}[{max(1, len(items))}] = {{\n{lines or '    0'}}};\n"


def bulk_definition(name: str, values: Array, qualifier: str) -> str:
    """As `array_definition`, with the little-endian bytes in a string, which compilers read many times faster."""
    data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    spellings = np.array([_escaped(bytes([byte])) for byte in range(256)], "S4")
    lines = b'"\n"'.join(
        spellings[data[start : start + _STRING_BYTES]].tobytes().translate(None, b"\0")
        for start in range(0, len(data), _STRING_BYTES)
    )
    kind = c_type(values.dtype)
    return (
        "#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__\n"
        '#error "A model this large needs a little-endian core."\n#endif\n'
        f"static const {qualifier} union {{ char bytes[{len(data) + 1}]; {kind} values[{values.size}]; }} {name}_data"
        f' = {{\n"{lines.decode()}"\n}};\n'
        f"static const {kind} *const {name} = {name}_data.values;\n"
    )


def c_identifier(text: str) -> str:
    """Letters, digits and single underscores, starting with a letter."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def c_string(text: str) -> str:
    """A string literal, in ASCII, that is also safe inside a comment."""
    return f'"{_escaped(text.encode(errors="backslashreplace"))}"'


def _escaped(data: bytes) -> str:
    return "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in data)


def indent(code: str, depth: int) -> str:
    """Statements, each on a line of its own, indented by their braces, so that templates need not be."""
    lines = []
    for line in filter(None, map(str.strip, code.splitlines())):
        depth -= line.startswith("}")
        lines.append("    " * depth + line)
        depth += line.endswith("{")
    return "\n".join(lines)


def linear(*terms: tuple[str, int], constant: int = 0) -> str:
    """A sum of multiples of variables, with no term that is 0 and no factor that is 1."""
    parts = [name if factor == 1 else f"{name} * {factor}" for name, factor in terms if factor]
    return " + ".join([*parts, str(constant)] if constant or not parts else parts).replace("+ -", "- ")
