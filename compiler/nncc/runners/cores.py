"""The cores that the emulator knows: how to build for each, run it and time it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..errors import NnccError


@dataclass(frozen=True)
class Cost:
    """The cycles that an instruction takes."""

    cycles: int
    per_word: int = 0
    """More for each word that its register list moves."""
    pipelined_saving: int = 0
    """Fewer straight after an instruction that `opens_pipeline`."""
    opens_pipeline: bool = False


@dataclass(frozen=True)
class Timing:
    costs: Mapping[str, Cost]
    """By a pattern for the start of an instruction's text; the first match counts. Anything else takes 1."""
    taken_branch: int
    cache_lines: int = 64
    """The instruction cache is fully associative, and evicts its least recently used line."""
    cache_line_bytes: int = 16
    cache_miss: int = 0

    def cost(self, instruction: str) -> Cost:
        return next((cost for pattern, cost in self.costs.items() if re.match(pattern, instruction)), Cost(1))


@dataclass(frozen=True)
class Architecture:
    """An instruction set, by the names of Unicorn's and Capstone's constants, so that neither need be installed."""

    unicorn_arch: str
    unicorn_mode: str
    unicorn_constants: str
    unicorn_register_prefix: str
    capstone_arch: str
    capstone_modes: tuple[str, ...]
    argument_registers: tuple[str, ...]
    """The first also holds the result."""
    stack_register: str
    link_register: str
    pc_register: str
    code_address_tag: int
    """Set in the address of a function, though not of its first instruction."""
    word_aligned_access: str
    """A pattern for instructions that fault unless their `base` register is a multiple of 4. Unicorn lets them pass."""
    gcc: str

    def unicorn_constant(self, name: str) -> int:
        import unicorn

        return int(getattr(getattr(unicorn, self.unicorn_constants), name))

    def register_id(self, name: str) -> int:
        return self.unicorn_constant(self.unicorn_register_prefix + name.upper())


@dataclass(frozen=True)
class Core:
    name: str
    architecture: Architecture
    unicorn_model: str
    gcc_flags: tuple[str, ...]
    zig_cpu: str
    zig_target: str
    zig_libm_target: str
    """Zig has a maths library only for targets with an operating system. Its functions make no system call."""
    timing: Timing


THUMB = Architecture(
    unicorn_arch="UC_ARCH_ARM",
    unicorn_mode="UC_MODE_THUMB",  # UC_MODE_MCLASS would override the model with a Cortex-M33
    unicorn_constants="arm_const",
    unicorn_register_prefix="UC_ARM_REG_",
    capstone_arch="CS_ARCH_ARM",
    capstone_modes=("CS_MODE_THUMB", "CS_MODE_MCLASS"),
    argument_registers=("r0", "r1"),
    stack_register="sp",
    link_register="lr",
    pc_register="pc",
    code_address_tag=1,
    word_aligned_access=r"(?:(?:ldrd|strd|vldr|vstr).*\[|v?(?:ldm|stm)\S* )(?!pc)(?P<base>\w+)",
    gcc="arm-none-eabi-gcc",
)

RISCV32 = Architecture(
    unicorn_arch="UC_ARCH_RISCV",
    unicorn_mode="UC_MODE_RISCV32",
    unicorn_constants="riscv_const",
    unicorn_register_prefix="UC_RISCV_REG_",
    capstone_arch="CS_ARCH_RISCV",
    capstone_modes=("CS_MODE_RISCV32", "CS_MODE_RISCVC"),
    argument_registers=("a0", "a1"),
    stack_register="sp",
    link_register="ra",
    pc_register="pc",
    code_address_tag=0,
    word_aligned_access=r"c\.[ls]w .*\((?P<base>\w+)\)",
    gcc="riscv64-unknown-elf-gcc",
)

CORTEX_M4 = Core(
    name="cortex-m4",
    architecture=THUMB,
    unicorn_model="UC_CPU_ARM_CORTEX_M4",
    gcc_flags=("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"),
    zig_cpu="cortex_m4+vfp4d16sp",
    zig_target="thumb-freestanding-eabihf",
    zig_libm_target="thumb-linux-musleabihf",
    # Data has no wait states, and an unaligned access costs no more than an aligned one.
    timing=Timing(
        costs={
            "ldrd|strd": Cost(3),
            "v?(ldm|stm|push|pop)": Cost(1, per_word=1),
            "v?ldr": Cost(2, pipelined_saving=1, opens_pipeline=True),
            "v?str": Cost(1, opens_pipeline=True),
            "[su]div": Cost(7),
            "vn?ml[as]|vfn?m[as]": Cost(3),
            "vdiv|vsqrt": Cost(14),
            "vmov.*,.*,": Cost(2),  # to or from a pair of core registers
        },
        taken_branch=2,
        cache_lines=64,
        cache_line_bytes=16,
        cache_miss=5,
    ),
)

# These two have no timing of their own. The Cortex-M7 issues two instructions at once, so it takes fewer cycles.
CORTEX_M7 = replace(
    CORTEX_M4,
    name="cortex-m7",
    unicorn_model="UC_CPU_ARM_CORTEX_M7",
    gcc_flags=("-mcpu=cortex-m7", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"),
    zig_cpu="cortex_m7+fp_armv8d16sp",
)
CORTEX_M33 = replace(
    CORTEX_M4,
    name="cortex-m33",
    unicorn_model="UC_CPU_ARM_CORTEX_M33",
    gcc_flags=("-mcpu=cortex-m33", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"),
    zig_cpu="cortex_m33+dsp+fp_armv8d16sp",
)

CORTEX_M0PLUS = Core(
    name="cortex-m0plus",
    architecture=THUMB,
    unicorn_model="UC_CPU_ARM_CORTEX_M0",
    gcc_flags=("-mcpu=cortex-m0plus", "-mthumb"),
    zig_cpu="cortex_m0plus",
    zig_target="thumb-freestanding-eabi",
    zig_libm_target="thumb-linux-musleabi",
    timing=Timing({"ldm|stm|push|pop": Cost(1, per_word=1), "ldr|str": Cost(2)}, taken_branch=1),
)

RV32IMC = Core(
    name="rv32imc",
    architecture=RISCV32,
    unicorn_model="UC_CPU_RISCV32_SIFIVE_E31",
    # Toolchains ship no libraries for plain rv32imc, and nothing here is atomic.
    gcc_flags=("-march=rv32imac", "-mabi=ilp32", "--specs=picolibc.specs"),
    zig_cpu="generic_rv32+m+c",
    zig_target="riscv32-freestanding-none",
    zig_libm_target="riscv32-linux-musl",
    timing=Timing({"div|rem": Cost(34)}, taken_branch=1),  # a plain pipeline, not any one core
)

CORES = {core.name: core for core in (CORTEX_M0PLUS, CORTEX_M4, CORTEX_M7, CORTEX_M33, RV32IMC)}


def core_named(name: str | None) -> Core:
    """The core of a report. Portable code, which names none, runs on the Cortex-M4."""
    if name is None:
        return CORTEX_M4
    if name not in CORES:
        raise NnccError(f"The emulator has no {name}. Compile the model for one of: portable, {', '.join(CORES)}.")
    return CORES[name]
