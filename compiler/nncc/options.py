"""The options of a compile, as the Python API takes them and the command line passes them on."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from .errors import NnccError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nncc_targets import Target

Goal = Literal["balanced", "speed", "ram", "flash"]
Allocator = Literal["auto", "double-ended"]
WeightFormat = Literal["auto", "dense", "list", "columns", "rle", "index"]
Quantize = Literal["int8"]
Data: TypeAlias = "str | os.PathLike[str] | Mapping[str, ArrayLike] | ArrayLike"
Project = Literal["zephyr", "arduino", "platformio", "esp-idf"]

_CHOICES = {
    "quantize": (None, *get_args(Quantize)),
    "project": (None, *get_args(Project)),
    "optimize": get_args(Goal),
    "allocator": get_args(Allocator),
    "weight_format": get_args(WeightFormat),
}


@dataclass(frozen=True)
class Options:
    name: str | None = None
    target: "str | os.PathLike[str] | Target" = "portable"
    """A built-in target's name, or the path of a .toml file."""
    project: Project | None = None

    shape: Mapping[str, Sequence[int]] = field(default_factory=dict)
    const: Mapping[str, "ArrayLike"] = field(default_factory=dict)
    state: Mapping[str, str] = field(default_factory=dict)
    """From an input's name to that of the output which feeds it on the next run."""

    quantize: Quantize | None = None
    int8_io: bool = False
    prune: float | str | None = None
    """A share of the weights, or a pattern: "2:4", "channels:0.25" or "1x4:0.8"."""
    calibration: "Data | None" = None
    """A data file, or its arrays."""

    optimize: Goal = "balanced"
    allocator: Allocator = "auto"
    weight_format: WeightFormat = "auto"
    ram: int | None = None
    flash: int | None = None
    external_ram: int | None = None

    @property
    def is_lossy(self) -> bool:
        return self.quantize is not None or self.prune is not None

    def __post_init__(self) -> None:
        for option, choices in _CHOICES.items():
            if (value := getattr(self, option)) not in choices:
                named = ", ".join(filter(None, choices))
                raise NnccError(f"--{option.replace('_', '-')}: {value!r} is not one of {named}.")
        if self.int8_io and not self.quantize:
            raise NnccError("--int8-io takes its scales from quantising. Add --quantize int8.")
        if self.calibration is not None and not self.is_lossy:
            raise NnccError("--calibration does nothing by itself. Add --quantize int8 or --prune.")
