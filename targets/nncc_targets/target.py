"""A target: a core, its costs, and the families of kernels that run on it."""

import importlib
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from nncc_runtime.npu import Hardware
from nncc_runtime.types import round_up

from .kernel import Kernel, Site
from .settings import SettingError, build, merged

FORMAT_VERSION = 1
"""Of a target's .toml file."""
_ADDRESS_REGISTERS = 3
"""Those that a tile leaves for its pointers and its count."""
_FEWEST_TILE_REGISTERS = 6


@dataclass(frozen=True)
class Costs:
    """Cycles that compiled C takes, for the estimates."""

    load: float
    store: float
    loop: float
    """Of each trip."""
    call: float
    """Of entering a layer, with the instruction cache cold."""
    integer_mac: float
    requantize: float
    float_op: float
    divide: float
    external_byte: float
    """Of moving a byte to or from external memory."""
    cold_code_byte: float = 5 / 16
    """Of fetching a byte of a layer's code again, after other layers have pushed it out of the instruction cache."""


@dataclass(frozen=True)
class Target:
    name: str
    description: str
    kernels: tuple[str, ...]
    """Packages here that each have a function `kernels(site, target)`. All of them are asked."""
    costs: Costs
    registers: int
    """How many integers C can keep in registers."""
    float_registers: int
    """0 without a floating-point unit."""
    frame_bytes: int
    """An upper bound on the stack frame of one C function that has no arrays."""
    core: str | None = None
    """None if the code runs on any core."""
    long_multiply: bool = True
    """Whether one instruction gives the upper half of a 64-bit product."""
    cache_line: int = 0
    """Of the data cache, in bytes; 0 without one."""
    weight_format: str = field(default="auto", metadata={"setting": False})
    """The one that all layers must use, if not "auto"."""
    hardware: Hardware | None = None
    """The accelerator on the core's bus, if there is one."""
    trips: int = field(default=1, metadata={"setting": False})
    """How often the code being planned runs in one inference: more than once inside a loop."""

    @cached_property
    def host(self) -> "Target":
        """The core alone. A kernel in C is made only of others in C."""
        return replace(self, hardware=None)

    @property
    def run_frame_bytes(self) -> int:
        """Of a function that only calls layers: it saves registers, and has next to nothing to spill."""
        return round_up(self.frame_bytes // 3, 8)

    def tile_registers(self, is_integer: bool) -> int:
        """How many values a tile of C may keep. With no floating-point unit, floats get the least that tiles need."""
        return max(_FEWEST_TILE_REGISTERS, self.registers - _ADDRESS_REGISTERS if is_integer else self.float_registers)

    def candidates(self, site: Site) -> list[Kernel]:
        """Every kernel that could serve `site`. There is at least one."""
        if self.hardware:
            found: list[Kernel] = importlib.import_module(f"{__package__}.npu").candidates(site, self)
        else:
            families = (importlib.import_module(f"{__package__}.{family}") for family in (*self.kernels, "sparse"))
            found = [kernel for family in families for kernel in family.kernels(site, self)]
        forced = [k for k in found if self.weight_format in (k.format.names if k.format else (k.name,))]
        return forced or found


@cache
def built_in_targets() -> dict[str, Target]:
    return {name: build(Target, _settings(path)) for name, path in _built_in_files().items()}


def read_target(path: Path) -> Target:
    """A user's target. Raises OSError, or ValueError with a message that names the key or the line."""
    target: Target = build(Target, _settings(path, {"format_version", "extends"}))
    built_in = built_in_targets().values()
    families, cores = {family for x in built_in for family in x.kernels}, {x.core for x in built_in if x.core}
    if not families.issuperset(target.kernels) or "portable" not in target.kernels:
        raise SettingError(f"kernels is {list(target.kernels)}, but must be from {sorted(families)}, with 'portable'.")
    if target.core is not None and target.core not in cores:
        raise SettingError(f"core is {target.core!r}, but must be one of {', '.join(sorted(cores))}.")
    if target.hardware and target.core is None:
        raise SettingError('[hardware] needs a core to drive it. Write extends = "npu".')
    return target


def _built_in_files() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in Path(__file__).parent.glob("*/*.toml")))


def _settings(path: Path, required: Collection[str] = ()) -> dict[str, Any]:
    """The file's keys, over those of the target that it extends."""
    table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if missing := sorted(set(required) - table.keys()):
        raise SettingError(
            f"it has no {' and no '.join(missing)}. "
            f'Start it with the lines format_version = {FORMAT_VERSION} and extends = "cortex-m4", or another target.'
        )
    if (version := build(int, table.pop("format_version", FORMAT_VERSION), "format_version")) != FORMAT_VERSION:
        raise SettingError(f"format_version is {version}, but this nncc reads only {FORMAT_VERSION}.")
    base = {}
    if "extends" in table:
        files = _built_in_files()
        if (parent := build(str, table.pop("extends"), "extends")) not in files:
            raise SettingError(f"extends is {parent!r}, but must be one of {', '.join(files)}.")
        base = _settings(files[parent])
    return merged(base | {"name": path.stem}, table)
