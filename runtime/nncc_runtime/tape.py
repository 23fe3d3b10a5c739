"""An expression as a flat list of NumPy calls, since a loop evaluates the same small one very many times."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .scalars import convert
from .types import Array, DType


class Tape:
    """Each value has a numbered register. Equal values share theirs, and so are computed once."""

    def __init__(self) -> None:
        self.result = 0
        self._registers: dict[Hashable, int] = {}
        self._initial: list[Any] = []
        self._inputs: dict[int, int] = {}
        self._calls: dict[int, tuple[Callable[..., Array], tuple[int, ...], DType]] = {}

    def input(self, index: int) -> int:
        return self._inputs.setdefault(index, self._register(index))

    def constant(self, value: Array) -> int:
        value.flags.writeable = False
        return self._register((value.dtype, value.shape, value.tobytes()), value)

    def call(self, function: Callable[..., Array], operands: Sequence[int], dtype: DType) -> int:
        """The function's result is converted to `dtype`."""
        call = (function, tuple(operands), dtype)
        register = self._register(call)
        self._calls[register] = call
        return register

    def run(self, inputs: Sequence[Array]) -> Array:
        values = self._initial.copy()
        for index, register in self._inputs.items():
            values[register] = inputs[index]
        read = values.__getitem__
        with np.errstate(all="ignore"):
            for register, (function, operands, dtype) in self._calls.items():
                value = np.asarray(function(*map(read, operands)))
                values[register] = value if value.dtype is dtype else convert(value, dtype)
        return np.asarray(values[self.result])

    def _register(self, key: Hashable, initial: Array | None = None) -> int:
        if key not in self._registers:
            self._registers[key] = len(self._initial)
            self._initial.append(initial)
        return self._registers[key]
