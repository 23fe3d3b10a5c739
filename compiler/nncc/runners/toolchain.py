"""Finds C compilers and runs them."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

import nncc_targets
from nncc_runtime.machine import POISON

from ..errors import NnccError
from .folder import CompiledFolder

BOARDS = Path(nncc_targets.__file__).parent / "boards"

# Unlike other drivers, zig's turns a sanitizer on by itself.
ZIG_CC = (sys.executable, "-m", "ziglang", "cc", "-fno-sanitize=undefined")

DROP_UNUSED = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
_STRICT_C99 = ("-std=c99", "-Wall", "-Wextra", "-Werror")
_MESSAGE_LINES = 40
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(BOARDS),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def require_extra(purpose: str, *modules: str) -> None:
    """Refuses unless these modules of the `emulate` extra are installed."""
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise NnccError(
            f"{purpose} needs {', '.join(missing)}. Install nncc-onnx with its `emulate` extra: "
            'in a checkout, pip install ".[emulate]".'
        )


def host_compiler() -> Sequence[str]:
    """The command that builds for this machine: $CC, else cc, else zig's."""
    if command := shlex.split(os.environ.get("CC", "")):
        return command
    if shutil.which("cc"):
        return ["cc"]
    require_extra("With no `cc` on the PATH and no $CC, building C", "ziglang")
    return ZIG_CC


def choose_compiler(wanted: str | None, gcc: str) -> str:
    """For an emulated core, "gcc" or "clang". The default is gcc, if the program of that name is installed."""
    if not wanted:
        return "gcc" if shutil.which(gcc) else "clang"
    if wanted not in ("gcc", "clang"):
        raise NnccError(f"The emulator's compiler is 'gcc' or 'clang', not {wanted!r}.")
    return wanted


def diagnostics(process: subprocess.CompletedProcess[bytes]) -> str:
    """The start of a failed process's messages, which is where the cause is."""
    return "\n".join(process.stderr.decode(errors="replace").splitlines()[:_MESSAGE_LINES])


@dataclass(frozen=True)
class Builder:
    """A C compiler at work in a scratch folder."""

    command: Sequence[str]
    scratch: Path

    def build(self, subject: Path, arguments: Sequence[str | Path], output_name: str) -> Path:
        """Compiles and links. An error names `subject`."""
        output = self.scratch / output_name
        # Zig would otherwise keep every object that it ever built in the user's cache.
        environment = {**os.environ, "ZIG_LOCAL_CACHE_DIR": str(self.scratch / "zig-cache")}
        try:
            process = subprocess.run(
                [*self.command, *_STRICT_C99, *arguments, "-o", output], capture_output=True, env=environment
            )
        except OSError as error:
            raise NnccError(
                f"Cannot start the C compiler {self.command[0]}: {error.strerror}. Install it, or choose another."
            ) from error
        if process.returncode != 0:
            raise NnccError(f"{subject} does not build with {shlex.join(self.command)}:\n{diagnostics(process)}")
        return output

    def build_model(self, model: CompiledFolder, harness: str, flags: Sequence[str | Path], output_name: str) -> Path:
        """Links a model with the harness that a template in `boards` makes for it."""
        # The sources are copied because zig cannot build in a folder whose path has a quote.
        for file in model.c_files:
            shutil.copyfile(file, self.scratch / file.name)
        text = _TEMPLATES.get_template(harness).render(model=model, name=model.name, poison=POISON)
        (self.scratch / "nncc-harness.c").write_text(text, encoding="utf-8")
        return self.build(model.path, [*sorted(self.scratch.glob("*.c")), *flags], output_name)
