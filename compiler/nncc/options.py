"""The options of a compile, as the Python API takes them and the command line passes them on."""

import os
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from .errors import NnccError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nncc_targets import Target

Goal = Literal["balanced", "speed", "ram", "flash"]
Allocator = Literal["auto", "double-ended"]
WeightFormat = Literal["auto", "dense", "list", "columns", "rle", "index"]
Quantize = Literal["int8"]
RoutingMode = Literal["exact", "approximate"]
Data: TypeAlias = "str | os.PathLike[str] | Mapping[str, ArrayLike] | ArrayLike"
Project = Literal["zephyr", "arduino", "platformio", "esp-idf"]

_CHOICES = {
    "quantize": (None, *get_args(Quantize)),
    "project": (None, *get_args(Project)),
    "optimize": get_args(Goal),
    "allocator": get_args(Allocator),
    "routing": get_args(RoutingMode),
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
    routing: RoutingMode = "exact"
    routing_threshold: float | None = None
    """The cosine above which approximate routing updates a coefficient."""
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
        return self.quantize is not None or self.prune is not None or self.routing == "approximate"

    @classmethod
    def from_keywords(cls, settings: Mapping[str, Any]) -> "Options":
        names = [option.name for option in fields(cls)]
        for name in sorted(settings.keys() - names):
            raise NnccError(f"There is no option {name!r}. The options are {', '.join(names)}.")
        for name, (is_right, kind) in _KINDS.items():
            if name in settings and not is_right(settings[name]):
                raise NnccError(f"The option {name} takes {kind}, not {reprlib.repr(settings[name])}.")
        return cls(**settings)

    def __post_init__(self) -> None:
        for option, choices in _CHOICES.items():
            if (value := getattr(self, option)) not in choices:
                named = ", ".join(filter(None, choices))
                raise NnccError(f"--{option.replace('_', '-')}: {value!r} is not one of {named}.")
        if self.int8_io and not self.quantize:
            raise NnccError("--int8-io takes its scales from quantising. Add --quantize int8.")
        if self.calibration is not None and not self.is_lossy:
            raise NnccError(
                "--calibration does nothing by itself. Add --quantize int8, --prune or --routing approximate."
            )
        if self.routing_threshold is not None and self.routing != "approximate":
            raise NnccError("--routing-threshold does nothing by itself. Add --routing approximate.")
        if not (isinstance(cosine := self.routing_threshold or 0, Real) and -1 <= cosine <= 1):
            raise NnccError(f"--routing-threshold: {cosine!r} is no cosine. Give a number from -1 to 1.")


def _is_size(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def _is_shape(value: Any) -> bool:
    return isinstance(value, Collection) and all(isinstance(size, Integral) for size in value)


def _is_numbers(value: Any) -> bool:
    from nncc_runtime.data import DataError, as_array

    try:
        return as_array(value).dtype.kind in "biufV"
    except DataError:
        return False


def _is_target(value: Any) -> bool:
    from nncc_targets import Target

    return isinstance(value, str | os.PathLike | Target)


def _by_name(is_right: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda given: isinstance(given, Mapping) and all(isinstance(k, str) and is_right(given[k]) for k in given)


_BUDGET = (lambda value: value is None or _is_size(value), "a number of bytes, such as 64 * 1024")
_KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "name": (lambda value: isinstance(value, str | None), "a string"),
    "target": (_is_target, "a target's name or the path of a .toml file"),
    "shape": (_by_name(_is_shape), 'a dictionary such as {"x": [1, 3, 96, 96]}'),
    "const": (_by_name(_is_numbers), 'a dictionary such as {"sr": 16000}'),
    "state": (_by_name(lambda value: isinstance(value, str)), 'a dictionary such as {"h_in": "h_out"}'),
    **dict.fromkeys(("ram", "flash", "external_ram"), _BUDGET),
}
"""What the command line's parser sees to, and a caller in Python may get wrong."""
