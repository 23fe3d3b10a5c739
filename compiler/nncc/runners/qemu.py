"""Runs a compiled folder's C under an installed QEMU, for the cores whose vector instructions Unicorn lacks."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import NnccError
from .cores import CORTEX_M4
from .firmware import cross_compiler, read_image
from .folder import CompiledFolder
from .host import run_program
from .results import LayerProfile, Profile, Run
from .toolchain import BOARDS, DROP_UNUSED, ZIG_CC, Builder, choose_compiler, require_extra

_CORTEX_M55 = replace(
    CORTEX_M4,
    name="cortex-m55",
    gcc_flags=("-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard"),
    zig_cpu="cortex_m55+mve_fp",
    zig_libm_target="",  # musl does not build for this core
)
_AARCH64_GCC = "aarch64-linux-gnu-gcc"
_BOARD = "-M mps3-an547 -display none -monitor none -serial none -nic none -semihosting -icount shift=8,sleep=off"
_RULER_INSTRUCTIONS = 100_001
"""The length of a loop that the board times, to turn its counter's ticks into instructions."""
_SLOWEST_INSTRUCTIONS_PER_SECOND = 2_000_000


def run_on_cortex_m55(
    model: CompiledFolder, inputs: Mapping[str, np.ndarray], compiler: str | None, flags: Sequence[str], limit: int
) -> Run:
    """QEMU has no model of the pipeline, so the profile counts one cycle for each instruction."""
    qemu = _installed("qemu-system-arm", "qemu-system-arm", model)
    require_extra("The emulator", "elftools")
    samples, prefix = model.split_samples(inputs), model.name.upper()
    compiler = choose_compiler(compiler, _CORTEX_M55.architecture.gcc)
    command, library_flags = cross_compiler(model, _CORTEX_M55, compiler)
    board_flags: list[str | Path] = [
        *("-include", BOARDS / "an547.h", "-T", BOARDS / "an547.ld"),
        *(f"-DNNCC_BOARD_SAMPLES={len(samples)}", f"-DNNCC_BOARD_RULER={_RULER_INSTRUCTIONS}"),
        f"-D{prefix}_LAYER_BEGIN(index)=nncc_board_charge(index + 1)",
        f"-D{prefix}_LAYER_END(index)=nncc_board_charge(0)",
        *DROP_UNUSED,
        "-Wl,-e,nncc_board_reset",
    ]
    with tempfile.TemporaryDirectory(prefix="nncc-") as name:
        builder = Builder(command, Path(name))
        image = builder.build_model(model, "an547.c.j2", [*board_flags, *flags, *library_flags], "firmware.elf")
        launch = [qemu, *_BOARD.split(), "-kernel", image.name]
        outputs = run_program(model, samples, launch, builder.scratch, _seconds(limit, len(samples)))
        words = np.fromfile(builder.scratch / "profile", "<u8")
        firmware = read_image(image, _CORTEX_M55, compiler)

    ticks, visits = words[1:].reshape(-1, 2)[:-1].T
    # The last account is open for no time at all, so it shows what each visit costs by itself.
    *own, ruler, _ = np.maximum(0, ticks - visits * (ticks[-1] / visits[-1]))
    counts = [round(share / ruler * _RULER_INSTRUCTIONS) for share in own]
    firmware = replace(firmware, sections=[x for x in firmware.sections if not x.name.startswith(".board")])
    profile = Profile(
        core=_CORTEX_M55.name,
        compiler=compiler,
        cycles=sum(counts),
        instructions=sum(counts),
        layers=tuple(map(LayerProfile, model.layer_names, counts[1:], counts[1:])),
        stack_bytes=int(words[0]),
        flash_bytes=firmware.flash_bytes,
        static_ram_bytes=firmware.static_ram_bytes,
    )
    return Run(outputs, profile)


def run_on_aarch64(
    model: CompiledFolder, inputs: Mapping[str, np.ndarray], compiler: str | None, flags: Sequence[str], limit: int
) -> Run:
    """As a Linux program. There is no profile."""
    qemu = _installed("qemu-aarch64", "qemu-user", model)
    samples = model.split_samples(inputs)
    compiler = choose_compiler(compiler, _AARCH64_GCC)
    if compiler == "gcc":
        command = [_AARCH64_GCC, "-march=armv8.2-a+dotprod"]
    else:
        require_extra(f"Building for aarch64 without {_AARCH64_GCC}", "ziglang")
        command = [*ZIG_CC, "-target", "aarch64-linux-musl", "-mcpu=generic+dotprod"]
    with tempfile.TemporaryDirectory(prefix="nncc-") as name:
        builder = Builder(command, Path(name))
        program = builder.build_model(model, "host.c.j2", [*flags, "-static", "-lm"], "model.exe")
        launch: list[str | Path] = [qemu, "-cpu", "max", program, str(len(samples)), "inputs", "results"]
        return Run(run_program(model, samples, launch, builder.scratch, _seconds(limit, len(samples))))


RUNNERS = {"cortex-m55": run_on_cortex_m55, "aarch64": run_on_aarch64}


def _installed(program: str, package: str, model: CompiledFolder) -> str:
    if path := shutil.which(program):
        return path
    raise NnccError(
        f"Emulating the {model.core} needs {program}, which is not on the PATH. "
        f"Install QEMU (on Debian and Ubuntu, the package {package}), or run the model with `--on reference`."
    )


def _seconds(limit: int, samples: int) -> float:
    return 5 + samples * limit / _SLOWEST_INSTRUCTIONS_PER_SECOND
