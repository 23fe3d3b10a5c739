"""Cross-builds a compiled folder for the emulated board, and reads the image."""

import re
import struct
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nncc_targets.portable.scalars import LIBRARY

from .cores import Core
from .folder import CompiledFolder
from .toolchain import BOARDS, DROP_UNUSED, ZIG_CC, Builder, choose_compiler, require_extra

_MARK_BYTES = 2
_LIBRARY_CALL = re.compile(rf"\b({'|'.join(LIBRARY.values())})f?\(".encode())


@dataclass(frozen=True)
class Section:
    name: str
    address: int
    data: bytes
    writable: bool
    executable: bool

    @property
    def end(self) -> int:
        return self.address + len(self.data)


@dataclass(frozen=True)
class Firmware:
    compiler: str
    sections: Sequence[Section]
    functions: Mapping[str, range]
    """The addresses of each function's instructions."""
    marks: Mapping[int, int]
    """By address, the index of the layer that begins there, or -1 where one ends."""

    @property
    def code(self) -> range:
        sections = [section for section in self.sections if section.executable]
        return range(min(section.address for section in sections), max(section.end for section in sections))

    @property
    def flash_bytes(self) -> int:
        stored = sum(len(section.data) for section in self.sections if section.name not in (".bss", ".harness"))
        return stored - _MARK_BYTES * len(self.marks)

    @property
    def static_ram_bytes(self) -> int:
        return sum(len(section.data) for section in self.sections if section.writable)

    def function_at(self, address: int) -> str:
        return next((name for name, span in self.functions.items() if address in span), f"code at {address:#x}")


def build_firmware(model: CompiledFolder, core: Core, compiler: str | None, flags: Sequence[str]) -> Firmware:
    compiler = choose_compiler(compiler, core.architecture.gcc)
    prefix = model.name.upper()
    board_flags: list[str | Path] = [
        *("-include", BOARDS / "layer-marks.h"),
        f"-D{prefix}_LAYER_BEGIN(index)=NNCC_LAYER_MARK(index)",
        f"-D{prefix}_LAYER_END(index)=NNCC_LAYER_MARK(-1)",
        *DROP_UNUSED,
        f"-Wl,-e,{model.name}_run",
        *("-T", BOARDS / "emulator.ld"),
    ]
    command, library_flags = cross_compiler(model, core, compiler)
    with tempfile.TemporaryDirectory(prefix="nncc-") as scratch:
        builder = Builder(command, Path(scratch))
        image = builder.build_model(model, "emulator.c.j2", [*board_flags, *flags, *library_flags], "firmware.elf")
        return read_image(image, core, compiler)


def cross_compiler(model: CompiledFolder, core: Core, compiler: str) -> tuple[list[str], list[str]]:
    """The command, and the flags that give it a C library."""
    if compiler == "gcc":
        return [core.architecture.gcc, *core.gcc_flags], ["-nostartfiles", "-lm"]
    require_extra(f"Building for the {core.name} without {core.architecture.gcc}", "ziglang")
    # Zig's defaults spend a register on a frame pointer, and drop the symbols at -Os.
    command = [*ZIG_CC, f"-mcpu={core.zig_cpu}", "-fomit-frame-pointer", "-fno-stack-protector", "-fno-pic", "-g"]
    # Zig takes half a minute to build its C library the first time, so only those who need it wait.
    if core.zig_libm_target and any(_LIBRARY_CALL.search(file.read_bytes()) for file in model.c_files):
        return [*command, "-target", core.zig_libm_target], ["-static"]
    return [*command, "-target", core.zig_target], ["-isystem", str(BOARDS / "include"), "-fbuiltin"]


def read_image(path: Path, core: Core, compiler: str) -> Firmware:
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        elf = ELFFile(file)
        sections = [
            Section(
                section.name,
                section["sh_addr"],
                section.data(),
                writable=bool(section["sh_flags"] & SH_FLAGS.SHF_WRITE),
                executable=bool(section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR),
            )
            for section in elf.iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_size"]
        ]
        functions = {}
        for symbol in elf.get_section_by_name(".symtab").iter_symbols():
            if symbol["st_info"]["type"] == "STT_FUNC":
                start = symbol["st_value"] & ~core.architecture.code_address_tag
                functions[symbol.name] = range(start, start + symbol["st_size"])
        table = elf.get_section_by_name(".layer_marks")
        marks = dict(struct.iter_unpack("<Ii", table.data())) if table else {}
    return Firmware(compiler, sections, functions, marks)
