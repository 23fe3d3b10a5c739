"""Runs a compiled folder's C on this machine, in a process of its own."""

import platform
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..errors import NnccError
from .folder import CompiledFolder
from .results import Run
from .toolchain import Builder, diagnostics, host_compiler

_STATUS_BYTES = 4


def run_on_host(
    folder: Path, inputs: Mapping[str, np.ndarray], *, compiler: str | None = None, flags: Sequence[str] = ("-O2",)
) -> Run:
    """Builds the C and runs the samples in order, on one arena.

    `compiler` is the name or path of a program that takes gcc's options. The default is $CC, else cc, else zig's.
    """
    model = CompiledFolder.read(folder)
    if model.core not in (None, platform.machine().lower().replace("arm64", "aarch64")):
        raise NnccError(
            f"{folder} holds code for a {model.core}, which this machine cannot run. "
            "Run it with `--on emulator`, or compile the model with `--target portable`."
        )
    samples = model.split_samples(inputs)
    with tempfile.TemporaryDirectory(prefix="nncc-") as name:
        scratch = Path(name)
        builder = Builder([compiler] if compiler else host_compiler(), scratch)
        native = ["-march=native"] if model.target in ("host", "aarch64") else []
        program = builder.build_model(model, "host.c.j2", [*native, *flags, "-lm"], "model.exe")
        return Run(run_program(model, samples, [program, str(len(samples)), "inputs", "results"], scratch))


def run_program(
    model: CompiledFolder,
    samples: Sequence[Sequence[bytes]],
    command: Sequence[str | Path],
    scratch: Path,
    seconds: float | None = None,
) -> dict[str, np.ndarray]:
    """The outputs of a process that works in `scratch`, where it reads the file `inputs` and writes `results`."""
    with (scratch / "inputs").open("wb") as file:
        file.writelines(data for sample in samples for data in sample)
    try:
        process = subprocess.run(command, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired as error:
        raise NnccError(f"The C in {model.path} was stopped after {seconds:.0f} s. It may never end.") from error
    if process.returncode != 0:
        raise NnccError(f"The C in {model.path} crashed: {_cause(process.returncode)}.\n{diagnostics(process)}".strip())
    return model.stack_outputs(_read_results(model, scratch / "results", len(samples)))


def _cause(returncode: int) -> str:
    return f"exit status {returncode}" if returncode > 0 else str(signal.strsignal(-returncode))


def _read_results(model: CompiledFolder, path: Path, count: int) -> list[list[bytes]]:
    results = []
    with path.open("rb") as file:
        for sample in range(count):
            if status := int.from_bytes(file.read(_STATUS_BYTES), sys.byteorder, signed=True):
                raise model.status_error(status, sample)
            results.append([file.read(port.type.nbytes) for port in model.outputs])
    return results
