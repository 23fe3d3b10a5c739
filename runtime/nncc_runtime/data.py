"""Data files, and the samples in them as a model takes them."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from .records import write_arrays
from .scalars import SCALARS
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
    try:
        loaded = np.load(path)
        return as_samples(loaded if isinstance(loaded, np.ndarray) else dict(loaded), specs)
    except DataError as error:
        raise DataError(f"{path}: {error}") from error
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}.") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} is not a .npz or .npy file of numbers. Save it with numpy.savez.") from error


def write_samples(path: Path, arrays: Mapping[str, Array]) -> None:
    try:
        path.write_bytes(write_arrays(arrays))
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}.") from error


def by_name(data: Mapping[str, ArrayLike] | ArrayLike, specs: Sequence[Spec]) -> dict[str, Array]:
    """A model's only input may also come with no name, or as the `x` of a labelled file."""
    names = [spec.name for spec in specs]
    if not isinstance(data, Mapping):
        if len(names) != 1:
            raise DataError(f"the model takes the inputs {names}. Give an array for each, by name.")
        return {names[0]: np.asarray(data)}
    if len(names) == 1 and names[0] not in data and "x" in data:
        return {names[0]: np.asarray(data["x"])}
    if missing := [name for name in names if name not in data]:
        raise DataError(f"there is no array for {missing}, only {list(data)}. Key each by its input's name.")
    return {name: np.asarray(data[name]) for name in names}


def as_samples(data: Mapping[str, ArrayLike] | ArrayLike, specs: Sequence[Spec]) -> dict[str, Array]:
    arrays = by_name(data, specs)
    samples = {spec.name: _converted(_stacked(arrays[spec.name], spec), spec) for spec in specs}
    counts = {name: len(x) for name, x in samples.items()}
    if len(set(counts.values())) > 1 or 0 in counts.values():
        raise DataError(f"every input needs the same number of samples, at least one, but they have {counts}.")
    return samples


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
    if x.shape == shape:
        return x[None]
    if x.ndim and (x.shape[1:] == shape or (1, *x.shape[1:]) == shape):
        return x.reshape(len(x), *shape)
    raise DataError(f"input {spec.name!r} is {spec.type}, which an array shaped {list(x.shape)} holds no samples of.")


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
