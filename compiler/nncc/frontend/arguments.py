"""Reads the arguments that decide shapes. Each may be an attribute or, in a newer opset, a constant input."""

from collections.abc import Collection, Sequence

import numpy as np

from nncc_runtime.ops.base import require
from nncc_runtime.types import Array

from ..errors import UnsupportedError
from ..ir import View

Integers = View | Sequence[int]


def known(x: View | Sequence[float] | float, role: str) -> Array:
    if not isinstance(x, View):
        return np.asarray(x)
    if x.data is None:
        raise UnsupportedError(
            f"its {role} must be known at compile time. If that comes from an input of the model, fix it with --const"
        )
    return x.data


def integers(x: Integers, role: str) -> list[int]:
    return [int(value) for value in known(x, role).flat]


def integer(x: View | int, role: str) -> int:
    values = known(x, role)
    require(values.size == 1, f"its {role} must be one number")
    return int(values.item())


def axis_of(axis: View | int, rank: int) -> int:
    """An axis counted from the front."""
    axis = integer(axis, "axis")
    require(-rank <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def axes_of(axes: Integers, rank: int) -> list[int]:
    return [axis_of(axis, rank) for axis in integers(axes, "axes")]


def one_of(value: str | int, choices: Collection[str | int], role: str) -> None:
    require(value in choices, f"its {role} is {value!r}, not one of {', '.join(map(repr, choices))}")
