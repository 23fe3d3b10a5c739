"""A target: a core, its costs, and the families of kernels that run on it."""

import importlib
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .kernel import Kernel, Site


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
    frame_bytes: int
    """An upper bound on the stack frame of one C function that has no arrays."""
    core: str | None = None
    """None if the code runs on any core."""
    cache_line: int = 0
    """Of the data cache, in bytes; 0 without one."""

    def candidates(self, site: Site) -> list[Kernel]:
        """Every kernel that could serve `site`. There is at least one."""
        families = (importlib.import_module(f"{__package__}.{family}") for family in self.kernels)
        return [kernel for family in families for kernel in family.kernels(site, self)]


@cache
def built_in_targets() -> dict[str, Target]:
    targets = {}
    for path in sorted(Path(__file__).parent.glob("*/*.toml"), key=lambda path: path.stem):
        facts = tomllib.loads(path.read_text(encoding="utf-8"))
        facts |= {"kernels": tuple(facts["kernels"]), "costs": Costs(**facts["costs"])}
        targets[path.stem] = Target(path.stem, **facts)
    return targets
