"""Data files, and the samples in them as a model takes them."""

import math
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from .records import write_arrays
from .scalars import SCALARS
from .sheets import SheetError, read_sheet
from .types import Array, TensorType


class DataError(ValueError):
    """The data does not suit the model. The message names the cause."""


@dataclass(frozen=True)
class Spec:
    """An input or an output, as its user sees it."""

    name: str
    type: TensorType
    scale: float | None = None
    zero_point: int | None = None


def read_samples(path: Path, specs: Sequence[Spec]) -> dict[str, Array]:
    """Each input's samples, along a leading axis."""
    return read_labelled(path, specs)[0]


def read_labelled(path: Path, specs: Sequence[Spec]) -> tuple[dict[str, Array], Array | None]:
    try:
        data = _read_csv(path, specs) if path.suffix.lower() in (".csv", ".tsv", ".txt") else _read_numpy(path)
        return labelled_samples(data, specs)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (DataError, SheetError) as error:
        raise DataError(f"{path}: {error}") from error


def _read_numpy(path: Path) -> dict[str, Array] | Array:
    try:
        with path.open("rb") as file:
            loaded = np.load(file)
            return loaded if isinstance(loaded, np.ndarray) else {key: np.asarray(x) for key, x in loaded.items()}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError("it is no .npz or .npy file of numbers. Save it with numpy.savez, or as .csv.") from error


def _read_csv(path: Path, specs: Sequence[Spec]) -> dict[str, Array]:
    """A row is a sample, or the rows together are one."""
    if len(specs) != 1:
        raise DataError(f"a CSV file holds one input, but the model takes {[x.name for x in specs]}. Use an .npz file.")
    (spec,) = specs
    values, labels = read_sheet(path.read_text(encoding="utf-8-sig"))
    rows, columns = values.shape
    last_axes = {math.prod(spec.type.shape[axis:]) for axis in range(len(spec.type.shape) + 1)}
    if columns != spec.type.size and not (values.size == spec.type.size and columns in last_axes):
        raise DataError(
            f"input {spec.name!r} is {spec.type}, but the file has {rows} rows of {columns} numbers. "
            f"Put a sample of {spec.type.size} in each row; a column of labels needs the heading y."
        )
    if spec.scale is not None and values.dtype.kind == "f" and np.array_equal(values, np.rint(values)):
        raise DataError(
            f"its numbers are all whole, so they may be real values or the {spec.type.dtype} steps of {spec.name!r}. "
            "Write steps with no decimal point, or save real values as .npy."
        )
    return {spec.name: values.reshape(-1, *spec.type.shape)} | ({} if labels is None else {"y": labels})


def check_destination(option: str, path: Path | None, suffix: str, *in_use: Path | None) -> None:
    """A result may replace an earlier file of its kind, but none of another kind, and none that the command uses."""
    if not path:
        return
    try:
        exists = path.is_file()
        for other in filter(None, in_use):
            if path.samefile(other) if exists and other.exists() else os.path.realpath(path) == os.path.realpath(other):
                raise DataError(f"{option} would replace {other}, which this command also uses. Choose another name.")
        if exists and path.suffix.lower() != suffix and path.stat().st_size:
            raise DataError(f"{option} would replace {path}, which is no {suffix} file. Choose another name.")
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}.") from error


def write_samples(path: Path, arrays: Mapping[str, Array]) -> None:
    try:
        path.write_bytes(write_arrays(arrays))
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}.") from error


def as_array(values: ArrayLike) -> Array:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise DataError("the values are no array of numbers. Give rows of one length.") from error


def by_name(data: Mapping[str, ArrayLike] | ArrayLike, specs: Sequence[Spec]) -> dict[str, Array]:
    """A model's only input may also come with no name, or as the `x` of a labelled file."""
    names = [spec.name for spec in specs]
    if not isinstance(data, Mapping):
        if len(names) != 1:
            raise DataError(f"the model takes the inputs {names}. Give an array for each, by name.")
        return {names[0]: as_array(data)}
    if len(names) == 1 and (keys := [key for key in (names[0], "x", "arr_0") if key in data]):
        return {names[0]: as_array(data[keys[0]])}
    if missing := [name for name in names if name not in data]:
        raise DataError(f"there is no array for {missing}, only {list(data)}. Key each by its input's name.")
    return {name: as_array(data[name]) for name in names}


def as_samples(data: Mapping[str, ArrayLike] | ArrayLike, specs: Sequence[Spec]) -> dict[str, Array]:
    arrays = by_name(data, specs)
    samples = {spec.name: _converted(_stacked(arrays[spec.name], spec), spec) for spec in specs}
    counts = {name: len(x) for name, x in samples.items()}
    if len(set(counts.values())) > 1 or 0 in counts.values():
        raise DataError(f"every input needs the same number of samples, at least one, but they have {counts}.")
    return samples


def labelled_samples(
    data: Mapping[str, ArrayLike] | ArrayLike, specs: Sequence[Spec]
) -> tuple[dict[str, Array], Array | None]:
    """The samples, and `y` if there is one that is no input."""
    labels = data.get("y") if isinstance(data, Mapping) and all(spec.name != "y" for spec in specs) else None
    return as_samples(data, specs), None if labels is None else np.asarray(labels)


def random_samples(specs: Sequence[Spec], count: int = 1) -> dict[str, Array]:
    """Always the same ones. Integers wider than 8 bits may be indices, so they are 0 or 1."""
    generator = np.random.default_rng(0)

    def draw(wanted: TensorType) -> Array:
        shape, dtype = (count, *wanted.shape), wanted.dtype
        if dtype.kind == "f":
            return generator.standard_normal(shape).astype(dtype)
        return generator.integers(256 if dtype.kind != "b" and dtype.itemsize == 1 else 2, size=shape).astype(dtype)

    return {spec.name: draw(spec.type) for spec in specs}


def _stacked(x: Array, spec: Spec) -> Array:
    shape = spec.type.shape
    if _long_axes(x.shape) == _long_axes(shape):
        return x.reshape(1, *shape)
    if x.ndim and _long_axes(x.shape[1:]) == _long_axes(shape):
        return x.reshape(len(x), *shape)
    raise DataError(
        f"input {spec.name!r} is {spec.type}, but the array is shaped {list(x.shape)}. "
        "Give it that shape, after a leading axis of samples."
    )


def _long_axes(shape: Sequence[int]) -> list[int]:
    """Axes of one element, such as the batch's, change no order, so people leave them out."""
    return [size for size in shape if size != 1]


def _converted(x: Array, spec: Spec) -> Array:
    dtype = spec.type.dtype
    if x.dtype.kind not in "biuf":
        raise DataError(f"input {spec.name!r} takes numbers, not {x.dtype}.")
    if x.dtype.kind == "f" and dtype.kind != "f" and spec.scale is not None:
        parameters = np.array(spec.scale, np.float32), np.array(spec.zero_point, dtype)
        x = SCALARS["quantize"].meaning(x.astype(np.float32), *parameters)
    with np.errstate(all="ignore"):
        converted = x.astype(dtype, copy=False)
    if dtype.kind != "f" and not np.array_equal(converted, x):
        raise DataError(f"input {spec.name!r} is {dtype}, which cannot hold {x[converted != x][0]}.")
    return converted
