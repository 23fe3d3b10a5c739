"""A convolution's weights in a command: the arrays of a weight format, in a fixed order."""

import numpy as np

from ..formats.lists import weight_indices
from ..ops import Window
from ..types import Array, Shape
from .commands import DTYPES, Convolution, Packed, Weights

_ARRAYS = {
    Weights.DENSE: ("weights",),
    Weights.LIST: ("lengths", "indices", "values"),
    Weights.COLUMNS: ("lengths", "rows", "values", "owners"),
    Weights.RLE: ("header", "validity", "elements"),
}


def pack_arrays(format: Weights, arrays: dict[str, Array]) -> tuple[Packed, ...]:
    present = (arrays[name] for name in _ARRAYS[format] if name in arrays)
    return tuple(Packed(DTYPES.index(array.dtype), array.tobytes()) for array in present)


def arrays_of(command: Convolution, *formats: Weights) -> dict[str, Array]:
    if command.format not in formats:
        raise ValueError(f"this engine does not take the {command.format.name.lower()} format")
    return {name: np.frombuffer(x.data, DTYPES[x.type]) for name, x in zip(_ARRAYS[command.format], command.arrays)}


def stored_bytes(command: Convolution) -> int:
    return sum(len(array.data) for array in command.arrays)


def filter_shape(command: Convolution, groups: int = 1) -> Shape:
    return command.filters, command.window.rows.kernel, command.window.columns.kernel, command.channels // groups


def taps_by_phase(window: Window) -> Array:
    """The mirrored kernel's taps, numbered row by row, with those together that survive a stride together."""
    rows, columns = (weight_indices(axis) % axis.stride for axis in (window.rows, window.columns))
    return np.argsort(rows[:, None] * window.columns.stride + columns, axis=None, kind="stable")


def complete_lists(weights: Array, groups: int, window: Window) -> Array:
    """Dense weights for the index engine, as [channel, tap, filter of the group]. Positions imply the indices."""
    count, rows, columns, channels = weights.shape
    mirrored = weights[:, ::-1, ::-1].reshape(groups, count // groups, rows * columns, channels)
    return mirrored[:, :, taps_by_phase(window)].swapaxes(1, 3).reshape(groups * channels, rows * columns, -1)
