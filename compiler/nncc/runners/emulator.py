"""Runs a compiled folder's C as firmware on an emulated core, and profiles it."""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from . import qemu
from .accelerator import Accelerator
from .cores import core_named
from .firmware import build_firmware
from .folder import CompiledFolder
from .machine import Machine
from .results import LayerProfile, Profile, Run
from .toolchain import require_extra


def run_on_emulator(
    folder: Path,
    inputs: Mapping[str, np.ndarray],
    *,
    compiler: str | None = None,
    flags: Sequence[str] = ("-O2",),
    instruction_limit: int | None = None,
) -> Run:
    """Cross-builds the C and runs the samples in order, on one arena. The result has a profile, except on aarch64.

    `compiler` is "gcc" or "clang" (zig's); the default is gcc where it is installed. An inference that takes more than
    `instruction_limit` instructions is stopped; the default lies far above what the report expects.
    """
    model = CompiledFolder.read(folder)
    limit = instruction_limit or _generous_limit(model)
    if model.core in qemu.RUNNERS:
        return qemu.RUNNERS[model.core](model, inputs, compiler, flags, limit)
    require_extra("The emulator", "capstone", "elftools", "unicorn")
    samples = model.split_samples(inputs)
    core = core_named(model.core)
    firmware = build_firmware(model, core, compiler, flags)
    machine = Machine(core, firmware, model.layer_names, limit)

    def harness(function: str, *arguments: int) -> int:
        return machine.call(f"{model.name}_harness_{function}", *arguments)

    buffer = machine.allocate("arena", harness("arena_bytes"))
    accelerator = model.hardware and Accelerator(model.hardware, machine, buffer, model.layer_names)
    arena = buffer.address
    external = machine.allocate("external memory", harness("external_bytes")).address
    harness("init", arena, external)

    results = []
    cycles, instructions = np.zeros((2, 1 + len(model.layer_names)))
    for sample, tensors in enumerate(samples):
        for index, data in enumerate(tensors):
            machine.write(harness(f"input_{index}", arena), data)
        with accelerator.inference() if accelerator else nullcontext():
            status = machine.call(f"{model.name}_run", arena)
        if status:
            raise model.status_error(ctypes.c_int32(status).value, sample)
        cycles += machine.stopwatch.accounts["cycles"] / len(samples)
        instructions += machine.stopwatch.accounts["instructions"] / len(samples)
        addresses = (harness(f"output_{index}", arena) for index in range(len(model.outputs)))
        results.append([machine.read(at, port.type.nbytes) for at, port in zip(addresses, model.outputs)])

    profile = Profile(
        core=core.name,
        compiler=firmware.compiler,
        cycles=round(cycles.sum()),
        instructions=round(instructions.sum()),
        layers=tuple(map(LayerProfile, model.layer_names, map(round, cycles[1:]), map(round, instructions[1:]))),
        stack_bytes=machine.stack_bytes,
        flash_bytes=firmware.flash_bytes,
        static_ram_bytes=firmware.static_ram_bytes,
    )
    return Run(model.stack_outputs(results), profile, accelerator.recorder if accelerator else None)


def _generous_limit(model: CompiledFolder) -> int:
    """Room for a build at -O0, and for library calls in software floating point on every element of the arena."""
    return 100_000_000 + 100 * model.estimated_cycles + 2_000 * model.arena_bytes
