"""The options of a compile, as the Python API takes them and the command line passes them on."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, get_args

from .errors import NnccError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nncc_targets import Target

Goal = Literal["balanced", "speed", "ram", "flash"]
Allocator = Literal["auto", "double-ended"]
Project = Literal["zephyr", "arduino", "platformio", "esp-idf"]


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

    optimize: Goal = "balanced"
    allocator: Allocator = "auto"
    ram: int | None = None
    flash: int | None = None
    external_ram: int | None = None

    def __post_init__(self) -> None:
        if self.project not in (None, *get_args(Project)):
            raise NnccError(f"--project: {self.project!r} is not one of {', '.join(get_args(Project))}.")
        for option, choices in (("optimize", get_args(Goal)), ("allocator", get_args(Allocator))):
            if getattr(self, option) not in choices:
                raise NnccError(f"--{option}: {getattr(self, option)!r} is not one of {', '.join(choices)}.")
