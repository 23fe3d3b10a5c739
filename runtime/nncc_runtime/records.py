"""Saves and loads trees of dataclasses, as JSON beside its arrays in one .npz file. Nothing is pickled."""

import dataclasses
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from .types import Array


class Record:
    """A dataclass that can be saved. Its class name is its tag in the file, so it must be unique."""

    classes: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls) -> None:
        assert cls.__name__ not in Record.classes, cls.__name__
        Record.classes[cls.__name__] = cls


def dump(root: Record) -> bytes:
    arrays: dict[int, tuple[str, Array]] = {}

    def encode(value: Any) -> Any:
        match value:
            case np.ndarray():
                return {"array": arrays.setdefault(id(value), (f"a{len(arrays)}", value))[0]}
            case np.dtype():
                return {"dtype": value.name}
            case np.generic():
                return value.item()
            case tuple():
                return [encode(item) for item in value]
            case dict():
                return {"dict": {key: encode(item) for key, item in value.items()}}
            case Record() if dataclasses.is_dataclass(value):
                fields = {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value) if f.init}
                return {"record": type(value).__name__, "fields": fields}
        return value

    tree = np.frombuffer(json.dumps(encode(root)).encode(), np.uint8)
    return write_arrays({"tree": tree, **dict(arrays.values())})


def write_arrays(arrays: Mapping[str, Array]) -> bytes:
    """An .npz file. Unlike `np.savez`, this takes any name, and gives the same bytes every time."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array)
    return buffer.getvalue()


def load(source: Path | io.BytesIO) -> Any:
    with np.load(source) as arrays:

        def decode(value: Any) -> Any:
            match value:
                case list():
                    return tuple(map(decode, value))
                case {"array": name}:
                    return arrays[name]
                case {"dtype": name}:
                    return np.dtype(name)
                case {"dict": items}:
                    return {key: decode(item) for key, item in items.items()}
                case {"record": name, "fields": fields}:
                    return Record.classes[name](**{key: decode(item) for key, item in fields.items()})
            return value

        return decode(json.loads(arrays["tree"].tobytes()))
