"""Makes dataclasses from TOML tables, checking every key and value against the fields' types."""

import dataclasses
import difflib
import math
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

_LARGEST = 1 << 40
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


class SettingError(ValueError):
    """The message names the key."""


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key; any other value replaces the earlier one."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def build(kind: Any, value: Any, key: str = "") -> Any:
    """`value` as a `kind`. No number is negative; a dataclass refuses more by raising ValueError."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        (present,) = set(arguments) - {NoneType}
        return build(present, value, key)
    if dataclasses.is_dataclass(kind):
        _require(isinstance(value, dict), key, value, f"a table, [{key}]")
        return _build_record(kind, value, f"{key}." if key else "")
    if origin is tuple:
        _require(isinstance(value, list), key, value, "a list")
        return tuple(build(arguments[0], item, f"{key}[{index}]") for index, item in enumerate(value))
    if origin is Literal:
        _require(value in arguments, key, value, f"one of {', '.join(map(repr, arguments))}")
        return value
    _require(type(value) is kind or (kind, type(value)) == (float, int), key, value, _KINDS[kind])
    if kind in (int, float):
        _require(0 <= value <= _LARGEST and math.isfinite(value), key, value, f"from 0 to {_LARGEST:,}")
    return value


def as_table(record: Any) -> dict[str, Any]:
    """The keys of a dataclass that a file may set, with their values."""
    values = {key: getattr(record, key) for key in _fields(record)}
    return {key: as_table(x) if dataclasses.is_dataclass(x) else x for key, x in values.items() if x is not None}


def _fields(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(kind) if field.metadata.get("setting", field.init)}


def _build_record(kind: Any, table: Mapping[str, Any], prefix: str) -> Any:
    fields = _fields(kind)
    for key in table:
        if key not in fields:
            close = difflib.get_close_matches(key, fields, 1)
            advice = f"Did you mean {prefix + close[0]!r}?" if close else f"The keys here are {', '.join(fields)}."
            raise SettingError(f"there is no key {prefix + key!r}. {advice}")
    for key, field in fields.items():
        if key not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise SettingError(f"the key {prefix + key!r} is missing. Give it a value.")
    types = get_type_hints(kind)
    values = {key: build(types[key], value, prefix + key) for key, value in table.items()}
    try:
        return kind(**values)
    except ValueError as error:
        raise SettingError(f"[{prefix[:-1]}]: {error}" if prefix else str(error)) from error


def _require(holds: bool, key: str, value: Any, wanted: str) -> None:
    if not holds:
        raise SettingError(f"{key} is {value!r}, but must be {wanted}.")
